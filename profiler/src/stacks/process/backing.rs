//! What lies behind a mapping: a file and its place in it, or generated code.

use std::{mem, sync::Arc};

use profiler_common::arch::x86_64::TRAMPOLINE;

use super::Mapping;
use crate::{
    stacks::binary::{Binaries, Binary, Segment},
    sys::{memory::RemoteMemory, procfs::Mapped},
};

#[derive(Clone)]
pub enum Backing {
    /// A runtime address less `bias` is an ELF address, or an offset if the file is unreadable.
    File {
        binary: Arc<Binary>,
        bias: u64,
    },
    Jit,
    /// Generated too, but known to keep no frame pointer: see [`holds_trampolines`].
    Trampolines,
    /// Code that the kernel supplies, and we have no copy of.
    Unknown,
}

impl Backing {
    /// Whether it is a file that could be read as a program or a library.
    pub(super) fn is_elf(&self) -> bool {
        matches!(self, Self::File { binary, .. } if !binary.segments().is_empty())
    }
}

impl PartialEq for Backing {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::File { binary, bias },
                Self::File {
                    binary: other,
                    bias: other_bias,
                },
            ) => binary.id() == other.id() && bias == other_bias,
            _ => mem::discriminant(self) == mem::discriminant(other),
        }
    }
}

/// `time` is when it was mapped, or zero if that is not known.
pub fn mapping(binaries: &mut Binaries, pid: u32, mapped: &Mapped, time: u64) -> Mapping {
    let whole = |backing: Backing| Mapping::new(mapped.start..mapped.end, backing);
    let binary = match &mapped.path[..] {
        // A 32-bit process has another vDSO than ours.
        b"[vdso]" if mapped.start >> 32 != 0 => binaries.vdso(),
        b"[vdso]" | b"[vsyscall]" | b"[uprobes]" => return whole(Backing::Unknown),
        _ if mapped.inode == 0 && holds_trampolines(mapped) => return whole(Backing::Trampolines),
        _ if mapped.inode == 0 => return whole(Backing::Jit),
        _ => binaries.open(pid, mapped, time),
    };
    let is_memory = ["/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"]
        .iter()
        .any(|prefix| mapped.path.starts_with(prefix.as_bytes()));
    if is_memory && binary.segments().is_empty() {
        return Mapping {
            is_shared: !mapped.path.starts_with(b"/memfd:"),
            ..whole(Backing::Jit)
        };
    }
    place(binary, mapped)
}

/// Python 3.12 and 3.13 fill each arena with copies of one stub, and then make it executable. The
/// kernel reports neighbouring arenas as one mapping.
fn holds_trampolines(mapped: &Mapped) -> bool {
    const ARENA: u64 = 64 << 10;
    let size = mapped.end - mapped.start;
    let all_start_with_one = |memory: RemoteMemory| {
        (mapped.start..mapped.end)
            .step_by(ARENA as usize)
            .all(|arena| {
                let mut code = [0; 16];
                let read = memory.read(arena, &mut code);
                read && (code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(&code))
                    .starts_with(TRAMPOLINE)
            })
    };
    cfg!(target_arch = "x86_64")
        && size.is_multiple_of(ARENA)
        && size <= 1024 * ARENA
        && RemoteMemory::of(mapped.tid).is_some_and(all_start_with_one)
}

/// Finds the `PT_LOAD` that was mapped. Segments share pages of the file, and loaders first map
/// more than they keep, so the offset alone does not tell.
pub(super) fn place(binary: Arc<Binary>, mapped: &Mapped) -> Mapping {
    let file_start = mapped.start.wrapping_sub(mapped.offset);
    let file_end = mapped.offset.saturating_add(mapped.end - mapped.start);
    let shared = |segment: &Segment| {
        let end = segment.offset.0.saturating_add(segment.file_size);
        end.min(file_end)
            .saturating_sub(segment.offset.0.max(mapped.offset))
    };
    let bias_of = |segment: &Segment| {
        file_start
            .wrapping_add(segment.offset.0)
            .wrapping_sub(segment.address.0)
    };
    let code = || {
        binary
            .segments()
            .iter()
            .filter(|segment| segment.executable && shared(segment) > 0)
    };

    let Some(bias) = code().max_by_key(|segment| shared(segment)).map(bias_of) else {
        // Data that was made executable, or a file that we could not read.
        let backing = match binary.segments() {
            [] => Backing::File {
                binary,
                bias: file_start,
            },
            _ => Backing::Jit,
        };
        return Mapping::new(mapped.start..mapped.end, backing);
    };
    let ends = code().filter(|segment| bias_of(segment) == bias);
    let end = ends
        .map(|segment| {
            segment
                .address
                .0
                .wrapping_add(segment.file_size)
                .wrapping_add(bias)
        })
        .max();
    let end = end.unwrap_or(mapped.end).clamp(mapped.start, mapped.end);
    Mapping::new(mapped.start..end, Backing::File { binary, bias })
}
