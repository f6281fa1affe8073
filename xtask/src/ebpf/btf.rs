//! Takes out of an object's BTF the one thing that differs from build to build.
//!
//! LLVM only declares a struct that is known by nothing but pointers to it. It lists those
//! declarations last, in the order of their addresses in its own memory. The kernel needs none.

use anyhow::{Context, Result, ensure};

const POINTER: u32 = 2;
const DECLARATION: u32 = 7;
/// The header's words, of which these are used.
const HEADER: usize = 6;
const TYPES_LEN: usize = 3;
const STRINGS_START: usize = 4;
const STRINGS_LEN: usize = 5;

/// A type starts with its name, then this word, and then its size or the type that it refers to.
fn kind(info: u32) -> u32 {
    info >> 24 & 31
}

fn words_of_type(info: u32) -> usize {
    let members = (info & 0xffff) as usize;
    3 + match kind(info) {
        // An integer, a variable, a tag.
        1 | 14 | 17 => 1,
        // An array.
        3 => 3,
        // A struct, a union, a section, an enum of 64 bits.
        4 | 5 | 15 | 19 => 3 * members,
        // An enum, a function's prototype.
        6 | 13 => 2 * members,
        _ => 0,
    }
}

/// Drops the closing declarations and their names. Pointers to them become pointers to void.
pub fn without_declarations(section: &[u8]) -> Result<Vec<u8>> {
    let words = section.as_chunks().0.iter().copied();
    let mut words: Vec<u32> = words.map(u32::from_le_bytes).collect();
    let end = HEADER + *words.get(TYPES_LEN).context("no BTF header")? as usize / 4;
    ensure!(end <= words.len(), "the BTF is cut short");
    let mut strings = &section[4 * end..];
    let mut starts = Vec::new();
    let mut start = HEADER;
    while start + 3 <= end {
        starts.push(start);
        start += words_of_type(words[start + 1]);
    }

    let mut kept_words = end;
    while let Some(start) = starts.pop_if(|start| kind(words[*start + 1]) == DECLARATION) {
        kept_words = start;
        let name = strings.get(words[start] as usize..).unwrap_or_default();
        if name.iter().filter(|&&byte| byte == 0).count() == 1 {
            strings = &strings[..strings.len() - name.len()];
        }
    }
    // Types are numbered from one.
    for &start in &starts {
        if kind(words[start + 1]) == POINTER && words[start + 2] as usize > starts.len() {
            words[start + 2] = 0;
        }
    }
    words.truncate(kept_words);
    let types_len = 4 * (kept_words - HEADER) as u32;
    (words[TYPES_LEN], words[STRINGS_START]) = (types_len, types_len);
    words[STRINGS_LEN] = strings.len() as u32;
    let bytes = words.into_iter().flat_map(u32::to_le_bytes);
    Ok(bytes.chain(strings.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn section(types: &[[u32; 3]], strings: &str) -> Vec<u8> {
        let len = 12 * types.len() as u32;
        let header = [0x0001_eb9f, 24, 0, len, len, strings.len() as u32];
        let words = header.iter().chain(types.as_flattened());
        let bytes = words.flat_map(|word| word.to_le_bytes());
        bytes.chain(strings.bytes()).collect()
    }

    #[test]
    fn both_orders_give_the_same_bytes() {
        let pointer = |to| [0, POINTER << 24, to];
        let declared = |name| [name, DECLARATION << 24, 0];
        let one = [pointer(4), pointer(5), pointer(1), declared(3), declared(6)];
        let other = [pointer(5), pointer(4), pointer(1), declared(3), declared(7)];
        let expected = section(&[pointer(0), pointer(0), pointer(1)], "\0a\0");
        for input in [
            section(&one, "\0a\0bb\0ccc\0"),
            section(&other, "\0a\0ccc\0bb\0"),
        ] {
            assert_eq!(without_declarations(&input).unwrap(), expected);
        }
    }
}
