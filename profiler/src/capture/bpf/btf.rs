//! Offsets of the kernel's fields, from its BTF. Rust emits no CO-RE relocations.
//!
//! This decodes only the few structures that we need. The crates that read BTF index all of
//! it, which would be most of our start-up time.

use std::{fs::File, io::Read};

use anyhow::{Context, Result};
use profiler_common::{arch::native::THREAD_POINTER, config::Offsets};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

fn with_btf<T>(read: impl Fn(&Btf) -> Result<T>) -> Result<T> {
    let mut file = File::open(PATH).with_context(|| {
        format!("this kernel does not describe itself (it needs CONFIG_DEBUG_INFO_BTF, and /sys mounted): {PATH}")
    })?;
    #[expect(unsafe_code, reason = "reading it takes a system call for each page")]
    // SAFETY: it is part of the kernel's image, and never changes.
    let mapped = unsafe { memmap2::MmapOptions::new().map_copy_read_only(&file) };
    let mut copy = Vec::new();
    // Only Linux 6.16 and later can map it.
    if mapped.is_err() {
        file.read_to_end(&mut copy)?;
    }
    let bytes = mapped.as_deref().unwrap_or(&copy);
    read(&Btf::parse(bytes).with_context(|| format!("{PATH} is not BTF that we know"))?)
}

pub fn offsets() -> Result<Offsets> {
    with_btf(all_offsets)
}

fn all_offsets(btf: &Btf) -> Result<Offsets> {
    let task = |path: &str| btf.byte_offset("task_struct", path);
    Ok(Offsets {
        task_flags: task("flags")?,
        task_mm: task("mm")?,
        task_tid: task("pid")?,
        task_on_cpu: task("on_cpu").unwrap_or(0),
        task_leader: task("group_leader")?,
        task_pid_struct: task("thread_pid")?,
        task_name: task("comm")?,
        task_start_time: task("start_time")?,
        task_exec_id: task("self_exec_id")?,
        task_thread_pointer: task(THREAD_POINTER)?,
        task_state: task("__state")?,
        task_runtime: task("se.sum_exec_runtime")?,
        task_earlier_runtime: task("se.prev_sum_exec_runtime")?,
        task_in_execve: btf.bit_offset("task_struct", "in_execve")?,
        padding: 0,
        mm_exec_vm: btf.byte_offset("mm_struct", "exec_vm")?,
        mm_start_stack: btf.byte_offset("mm_struct", "start_stack")?,
        pid_level: btf.byte_offset("pid", "level")?,
        pid_numbers: btf.byte_offset("pid", "numbers")?,
        namespace_inode: btf.byte_offset("pid_namespace", "ns.inum")?,
    })
}

/// Of fields of `task_struct` that only one program reads.
pub fn task_offsets(fields: &[&str]) -> Result<Vec<u32>> {
    with_btf(|btf| {
        fields
            .iter()
            .map(|field| btf.byte_offset("task_struct", field))
            .collect()
    })
}

const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Real types nest far less. This ends a cycle.
const DEEPEST: u32 = 8;

struct Btf<'a> {
    /// Each type's bytes. The first has id 1.
    types: Vec<&'a [u8]>,
    /// Those of them that are structures.
    structures: Vec<&'a [u8]>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    let word = bytes.get(4 * index..)?.first_chunk()?;
    Some(u32::from_ne_bytes(*word))
}

fn kind(bytes: &[u8]) -> Option<u32> {
    Some((word(bytes, 1)? >> 24) & 0x1f)
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let body = bytes.get(word(bytes, 1)? as usize..)?;
        let part = |index: usize| {
            let part = body.get(word(bytes, index)? as usize..)?;
            part.get(..word(bytes, index + 1)? as usize)
        };
        let (mut rest, strings) = (part(2)?, part(4)?);
        let mut types = Vec::new();
        while !rest.is_empty() {
            let items = (word(rest, 1)? & 0xffff) as usize;
            let words = match kind(rest)? {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * items,
                STRUCT | UNION | 15 | 19 => 3 * items,
                // A kind from a later kernel, of unknown size. Ours may have come already.
                _ => break,
            };
            let (this, after) = rest.split_at_checked(12 + 4 * words)?;
            types.push(this);
            rest = after;
        }
        let mut structures = types.clone();
        structures.retain(|candidate| kind(candidate) == Some(STRUCT));
        Some(Self {
            types,
            structures,
            strings,
        })
    }

    fn is_named(&self, item: &[u8], name: &str) -> bool {
        word(item, 0)
            .and_then(|at| {
                self.strings
                    .get(at as usize..)?
                    .strip_prefix(name.as_bytes())
            })
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    /// A member's offset in bits and its type, looking inside members that have no name.
    fn member(&self, parent: &[u8], name: &str, depth: u32) -> Option<(u32, &'a [u8])> {
        if depth > DEEPEST || !matches!(kind(parent)?, STRUCT | UNION) {
            return None;
        }
        parent[12..].chunks_exact(12).find_map(|member| {
            let inner = self.types.get((word(member, 1)? as usize).checked_sub(1)?);
            let inner = inner.copied().unwrap_or_default();
            // A bit field has its width in the top byte.
            let offset = word(member, 2)? & 0xff_ffff;
            if self.is_named(member, name) {
                Some((offset, inner))
            } else if word(member, 0)? == 0 {
                let (more, found) = self.member(inner, name, depth + 1)?;
                Some((offset + more, found))
            } else {
                None
            }
        })
    }

    /// `path` is member names joined by dots.
    fn bit_offset(&self, structure: &str, path: &str) -> Result<u32> {
        let follow = |start: &'a [u8]| {
            path.split('.')
                .try_fold((0, start), |(offset, parent), name| {
                    let (more, inner) = self.member(parent, name, 0)?;
                    Some((offset + more, inner))
                })
        };
        let mut candidates = (self.structures.iter().copied())
            .filter(|candidate| self.is_named(candidate, structure));
        let (offset, _) = candidates.find_map(follow).with_context(|| {
            format!("this kernel's `{structure}` has no `{path}`. Linux 5.15 or later is needed")
        })?;
        Ok(offset)
    }

    fn byte_offset(&self, structure: &str, path: &str) -> Result<u32> {
        Ok(self.bit_offset(structure, path)? / 8)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct outer { int a; struct { int b : 3 (at bit 5); } (at bit 64); }`
    fn example() -> Vec<u8> {
        let strings = b"\0int\0outer\0a\0b\0";
        let types: &[u32] = &[
            1,
            1 << 24,
            4,
            32, // int
            0,
            1 << 31 | STRUCT << 24 | 1,
            4,
            13,
            1,
            3 << 24 | 5, // the inner struct
            5,
            STRUCT << 24 | 2,
            16,
            11,
            1,
            0,
            0,
            2,
            64, // outer
        ];
        let size = 4 * types.len() as u32;
        let header = [0x1_eb9f, 24, 0, size, size, strings.len() as u32];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(types),
            strings,
        ]
        .concat()
    }

    #[test]
    fn finds_a_bit_field_inside_an_unnamed_member() {
        let bytes = example();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.bit_offset("outer", "a").unwrap(), 0);
        assert_eq!(btf.bit_offset("outer", "b").unwrap(), 69);
        assert!(btf.bit_offset("outer", "c").is_err());
        assert!(btf.bit_offset("out", "a").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn survives_damage(damage in crate::testing::damage()) {
            let bytes = crate::testing::damaged(example(), &damage);
            if let Some(btf) = Btf::parse(&bytes) {
                let _ = btf.bit_offset("outer", "b");
            }
        }
    }
}
