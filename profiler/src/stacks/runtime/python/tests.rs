//! The walker and the names, over made-up memory in each version's layout, sound and damaged.

use bytemuck::Zeroable;
use profiler_common::script::{
    Attachment, Fields, Heap, MAX_SCRIPT_FRAMES, ScriptEnd, Thread, Walker,
    python::{KeyTable, Layout, Offsets, Python},
};
use proptest::prelude::*;

use super::{lines::line_at, objects::Objects, offsets::VERSIONS};
use crate::{
    stacks::runtime::walk,
    testing::{damage, damaged, overwrite, seeded},
};

const CODE_TYPE: u64 = 0xc0de;
const STRING_TYPE: u64 = 0x57e1;
const BYTES_TYPE: u64 = 0xb17e;
/// Leaf first. Each frame is a group of its own.
const NAMES: [&str; 3] = ["leaf", "middle", "<module>"];
/// Every structure has a slot of this size, and its number gives its address.
const SLOT: u64 = 320;
const fn slot(number: u64) -> u64 {
    SLOT * number
}
const THREAD: u64 = slot(1);
const STATE: u64 = slot(2);
const KEY: u64 = slot(3);
const FILE: u64 = slot(4);
/// Text that is in no string.
const SECRET: u64 = slot(5);

struct Memory(Vec<u8>);

impl Heap for Memory {
    fn word(&mut self, address: u64) -> Result<u64, ScriptEnd> {
        let mut fields = Fields::zeroed();
        self.read(address, 8, &mut fields).map(|()| fields.0[0])
    }

    fn read(&mut self, address: u64, len: u64, into: &mut Fields) -> Result<(), ScriptEnd> {
        let bytes = self.0.get(address as usize..);
        let bytes = bytes.and_then(|bytes| bytes.get(..len as usize));
        let bytes = bytes
            .filter(|_| address >= SLOT)
            .ok_or(ScriptEnd::UNREADABLE)?;
        bytemuck::bytes_of_mut(into)[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

impl Memory {
    fn put(&mut self, base: u64, offset: u32, bytes: &[u8]) {
        self.0[(base + u64::from(offset)) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn set(&mut self, base: u64, offset: u32, word: u64) {
        self.put(base, offset, &word.to_le_bytes());
    }

    fn string(&mut self, offsets: &Offsets, at: u64, text: &str) {
        let bits = [
            offsets.string_width_bit,
            offsets.string_compact_bit,
            offsets.string_ascii_bit,
        ];
        self.set(at, offsets.object_type, STRING_TYPE);
        self.set(at, offsets.object_length, text.len() as u64);
        self.set(
            at,
            offsets.string_state,
            bits.iter().map(|bit| 1 << bit).sum(),
        );
        self.put(at, offsets.ascii_text, text.as_bytes());
    }

    fn of(offsets: &Offsets) -> Self {
        let mut memory = Self(vec![0; slot(27) as usize]);
        memory.set(KEY, 0, 1);
        memory.set(THREAD, 0, THREAD + 8);
        memory.set(THREAD, 8, STATE);
        memory.set(STATE, offsets.state_thread_id, THREAD);
        memory.string(offsets, FILE, "a.py");
        memory.put(SECRET, 0, &b"secret..".repeat(SLOT as usize / 8));
        let frame_at = |depth: u64| if depth < 3 { slot(6 + 5 * depth) } else { 0 };
        let cframe_at = |depth: u64| slot(9 + 5 * depth);
        match offsets.state_frame {
            0 => {}
            offset => memory.set(STATE, offset, frame_at(0)),
        }
        memory.set(STATE, offsets.state_cframe, cframe_at(0));
        for (name, depth) in NAMES.into_iter().zip(0..) {
            let [frame, code, string, cframe, entry] =
                [0, 1, 2, 3, 4].map(|n| frame_at(depth) + slot(n));
            memory.string(offsets, string, name);
            memory.set(code, 0, 1);
            memory.set(code, offsets.object_type, CODE_TYPE);
            memory.set(code, offsets.code_name, string);
            memory.set(code, offsets.code_file, FILE);
            memory.set(cframe, offsets.cframe_frame, frame);
            memory.set(cframe, offsets.cframe_previous, cframe_at(depth + 1));
            memory.set(frame, offsets.frame_code, code);
            memory.set(frame, offsets.frame_previous, frame_at(depth + 1));
            if offsets.minor >= 11 {
                let first = code + u64::from(offsets.code_bytecode);
                memory.set(frame, offsets.frame_instruction, first);
            }
            if matches!(offsets.minor, 9 | 11) {
                memory.put(frame, offsets.frame_is_entry, &[1]);
            } else if offsets.minor >= 12 {
                memory.set(frame, offsets.frame_previous, entry);
                memory.set(entry, offsets.frame_previous, frame_at(depth + 1));
                memory.put(entry, offsets.frame_owner, &[3]);
            }
        }
        memory
    }

    /// Each frame's function and its name, if it has one.
    fn walk(&mut self, offsets: &Offsets) -> (Vec<(u64, Option<String>)>, ScriptEnd) {
        let keys = KeyTable {
            blocks: 0,
            keys_per_block: 32,
            entry_size: 8,
            value: 0,
        };
        let layout = Layout {
            runtime: KEY.wrapping_sub(offsets.runtime_key.into()),
            code_type: CODE_TYPE,
            key_tables: [keys; 2],
            offsets: *offsets,
        };
        let thread = Thread {
            pointer: THREAD,
            ..Thread::zeroed()
        };
        let walked = walk::<Python>(&Attachment::new(Python::PROGRAM, &layout), &thread, 1, self);
        let objects = Objects {
            pid: 0,
            offsets: *offsets,
            string_type: STRING_TYPE,
            bytes_type: BYTES_TYPE,
        };
        let name = |function: u64| {
            let mut all = walked.descriptions.iter();
            let described = all.find(|found| found.description.function == function)?;
            Some(objects.code(described)?.name)
        };
        let frames = walked.list.frames.iter();
        (
            frames
                .map(|frame| (frame.function, name(frame.function)))
                .collect(),
            walked.list.end,
        )
    }
}

#[test]
fn each_layout_is_walked_and_a_new_name_at_an_old_address_is_a_new_function() {
    for offsets in VERSIONS
        .iter()
        .flat_map(|version| [&version.x86_64, &version.aarch64])
    {
        let mut memory = Memory::of(offsets);
        let (before, end) = memory.walk(offsets);
        let names: Vec<_> = before.iter().map(|(_, name)| name.as_deref()).collect();
        assert_eq!(
            (&names[..], end),
            (&NAMES.map(Some)[..], ScriptEnd::ROOT),
            "{offsets:?}"
        );

        memory.string(offsets, slot(8), "loaf");
        let (after, _) = memory.walk(offsets);
        assert!(after[0].0 != before[0].0 && after[1..] == before[1..]);
    }
}

#[test]
fn a_cframe_that_holds_a_stale_frame_is_torn() {
    let all = VERSIONS.iter().map(|version| &version.x86_64);
    for offsets in all.filter(|offsets| matches!(offsets.minor, 11 | 12)) {
        let mut memory = Memory::of(offsets);
        memory.set(slot(9), offsets.cframe_frame, slot(11));
        assert_eq!(memory.walk(offsets).1, ScriptEnd::TORN);
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn hostile_memory_ends_every_walk_and_shows_nothing_but_strings(
        version in 0..VERSIONS.len(),
        damage in damage(),
        pointers in prop::collection::vec((any::<prop::sample::Index>(), 0..27u64), 0..4),
    ) {
        let offsets = &VERSIONS[version].x86_64;
        let mut memory = Memory::of(offsets);
        // Only words that are in use are worth changing.
        let words = (0..memory.0.len() as u64).step_by(8).filter(|at| !(SECRET..slot(6)).contains(at));
        let used: Vec<u64> = words.filter(|&at| memory.word(at).is_ok_and(|word| word != 0)).collect();
        for (at, target) in &pointers {
            memory.set(*at.get(&used), 0, slot(*target));
        }
        overwrite(&mut memory.0, &damage);
        let (frames, _) = memory.walk(offsets);
        prop_assert!(frames.len() <= MAX_SCRIPT_FRAMES);
        prop_assert!(frames.iter().all(|(_, name)| !name.as_ref().is_some_and(|name| name.starts_with("secret"))));
    }

    #[test]
    fn a_damaged_table_gives_a_line_near_the_first_or_none(
        minor in 9..12u32,
        damage in damage(),
        position in prop_oneof![0..64u64, any::<u64>()],
    ) {
        let table = damaged([0x90, 2, 0xd8, 4, 0xe8, 0x42, 1, 0xf8].repeat(4), &damage);
        let line = line_at(minor, &table, 5000, position);
        prop_assert!(minor == 11 || line == 0 || line.abs_diff(5000) <= 16 * 128);
        // A table that was copied only in part must not give another line.
        let of_start = line_at(minor, &table[..table.len() / 4 * 2], 5000, position);
        prop_assert!(minor == 9 || of_start == 0 || of_start == line);
    }
}
