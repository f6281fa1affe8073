//! Which CPython a file holds, and whether we know its layout.

use profiler_common::{address::ElfAddress, script::python::Offsets};
use regex::bytes::Regex;

use super::offsets::VERSIONS;
use crate::stacks::{binary::Binary, runtime::Refusal};

pub struct Version {
    pub is_free_threaded: bool,
    pub x86_64: Offsets,
    pub aarch64: Offsets,
    pub checks: &'static [Check],
}

/// One of the offsets that the runtime lists at its own start, and what it must be.
pub struct Check {
    pub at: usize,
    pub value: u64,
}

/// From 3.13, `_PyRuntime` starts with this, its version, and whether it is free-threaded.
const COOKIE: &[u8] = b"xdebugpy";

pub fn known() -> String {
    let minors = |is_free_threaded: bool| {
        let versions = VERSIONS.iter();
        let versions = versions.filter(move |version| version.is_free_threaded == is_free_threaded);
        let minors: Vec<u32> = versions.map(|version| version.x86_64.minor).collect();
        format!("3.{} to 3.{}", minors[0], minors[minors.len() - 1])
    };
    format!("CPython {}, free-threaded {}", minors(false), minors(true))
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// `runtime` is the address of `_PyRuntime`.
pub fn of(binary: &Binary, runtime: u64) -> Result<&'static Version, Refusal> {
    let listed = binary.bytes_at(ElfAddress(runtime));
    let listed = listed.filter(|bytes| bytes.starts_with(COOKIE));
    let listed = listed.unwrap_or_default();
    let is_free_threaded = word(listed, 16).is_some_and(|flag| flag != 0);
    let number = word(listed, 8).or_else(|| {
        let symbol = binary.defined("Py_Version")?;
        word(binary.bytes_at(ElfAddress(symbol.address))?, 0)
    });
    let minor = match number {
        Some(number) => (number >> 24 == 3).then_some((number >> 16 & 0xff) as u32),
        None => minor_in_text(binary),
    };
    let is_it = |version: &&Version| {
        Some(version.x86_64.minor) == minor && version.is_free_threaded == is_free_threaded
    };
    let name = minor.map_or("its Python".into(), |minor| format!("Python 3.{minor}"));
    let version = VERSIONS.iter().find(is_it).ok_or_else(|| Refusal {
        reason: "unknown_version",
        remedy: format!(
            "{name} is not among the versions that we know: {}.",
            known()
        ),
    })?;
    let agrees = |check: &Check| word(listed, check.at) == Some(check.value);
    if !version.checks.iter().all(agrees) {
        return Err(Refusal {
            reason: "unknown_layout",
            remedy: format!("this build of {name} is not laid out as its releases are."),
        });
    }
    Ok(version)
}

/// Before 3.11 only a string has the version. It is in read-only data, with few others like it.
fn minor_in_text(binary: &Binary) -> Option<u32> {
    let pattern = Regex::new(r"(?-u)\x003\.(\d\d?)\.\d\d?(?:(?:a|b|rc)\d)?\+?\x00").ok()?;
    let data = binary.raw_section(".rodata");
    let data = data.and_then(|section| section.uncompressed());
    let minors = pattern.captures_iter(data.or(binary.data())?);
    let minors = minors.filter_map(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
    // Others are those of Unicode's database, or of a library that is linked in.
    let is_borne_out = |minor: &u32| {
        let has = |name| binary.defined(name).is_some();
        match minor {
            9 => has("PyCMethod_New") && !has("Py_NewRef"),
            10 => has("Py_NewRef") && !has("PyType_GetName"),
            11.. => has("PyType_GetName"),
            6..9 => !has("PyCMethod_New"),
            _ => false,
        }
    };
    minors.into_iter().find(is_borne_out)
}
