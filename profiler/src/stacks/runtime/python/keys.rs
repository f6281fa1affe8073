//! Where a process's C library keeps the values of pthread keys.

use profiler_common::{address::ElfAddress, script::python::KeyTable};

use crate::stacks::{
    binary::Binary,
    runtime::{Process, Refusal},
};

pub struct Library {
    pub key_tables: [KeyTable; 2],
    pub is_musl: bool,
}

const fn glibc(blocks: i32) -> KeyTable {
    KeyTable {
        blocks,
        keys_per_block: 32,
        entry_size: 16,
        value: 8,
    }
}

const MUSL: KeyTable = KeyTable {
    blocks: if cfg!(target_arch = "x86_64") {
        128
    } else {
        -88
    },
    keys_per_block: 128,
    entry_size: 8,
    value: 0,
};

/// The same in every release.
const GLIBC_X86_64: KeyTable = glibc(1296);

pub fn library(process: &Process) -> Result<Library, Refusal> {
    let is_musl = process.files().any(|(binary, _)| {
        binary.name().starts_with("ld-musl-") || binary.exported("__dls3").is_some()
    });
    let key_tables = if is_musl {
        [MUSL; 2]
    } else if cfg!(target_arch = "x86_64") {
        [GLIBC_X86_64, MUSL]
    } else {
        let holds_threads = |binary: &Binary| {
            let is_library = |prefix: &&str| binary.name().starts_with(prefix);
            binary.id() == process.binary.id()
                || ["libc.so", "libc-", "libpthread"].iter().any(is_library)
        };
        let mut files = process.files().filter(|(binary, _)| holds_threads(binary));
        let found = files.find_map(|(binary, _)| as_told_to_debuggers(binary));
        [found.ok_or_else(unknown_library)?; 2]
    };
    Ok(Library {
        key_tables,
        is_musl,
    })
}

/// On arm64 a thread's descriptor ends at the thread pointer, and its size varies by release.
fn as_told_to_debuggers(binary: &Binary) -> Option<KeyTable> {
    let int = |name: &str, index: usize| {
        let bytes = binary.bytes_at(ElfAddress(binary.defined(name)?.address))?;
        Some(i32::from_le_bytes(*bytes.get(4 * index..)?.first_chunk()?))
    };
    let field = int("_thread_db_pthread_specific", 2)?;
    Some(glibc(
        field.checked_sub(int("_thread_db_sizeof_pthread", 0)?)?,
    ))
}

fn unknown_library() -> Refusal {
    Refusal {
        reason: "unknown_c_library",
        remedy: "its C library does not say where it keeps each thread's data. Use glibc with \
                 the symbols that debuggers need, or musl."
            .into(),
    }
}
