//! Bytes and errors as text.

use std::{ffi::CStr, fmt::Display};

/// The bytes of a C string, or `None` if no zero ends it.
pub fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    Some(CStr::from_bytes_until_nul(bytes).ok()?.to_bytes())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An error's words, without the system's number for it or the name of a temporary file.
pub fn cause(error: &dyn Display) -> String {
    let text = format!("{error:#}");
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}
