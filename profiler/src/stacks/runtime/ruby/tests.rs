//! The walker on made-up memory, whole and damaged, with each version's offsets.

use std::collections::BTreeSet;

use profiler_common::script::{ScriptEnd, ruby::env};
use proptest::prelude::*;

use super::*;
use crate::{
    stacks::runtime::fake_heap::{FakeHeap, changes},
    testing::seeded,
};

/// How many instructions the method has: enough for three blocks of ranks.
const WORDS: u64 = 1500;

struct Script {
    heap: FakeHeap,
    layout: Layout,
    thread: u64,
}

fn string(heap: &mut FakeHeap, at: &Offsets, text: &str) -> u64 {
    let bytes = heap.allocate(16);
    heap.write(bytes, 0, text.as_bytes());
    heap.object(&[
        (0, 0x2005),
        (at.string_len, text.len() as u64),
        (at.string_pointer, bytes),
    ])
}

/// The table that marks these instructions as the starts of lines, laid out the slow way.
fn ranks(heap: &mut FakeHeap, starts: &BTreeSet<u64>) -> u64 {
    let before = |position: u64| starts.range(..position).count() as u64;
    let table = heap.allocate(48 + 3 * 80);
    let mut words: Vec<u64> = (0..6)
        .map(|word| (0..9).map(|at| before(word * 9 + at + 1) << (7 * at)).sum())
        .collect();
    for first in (54..WORDS).step_by(512) {
        words.push(before(first));
        words.push(
            (1..8)
                .map(|at| (before(first + 64 * at) - before(first)) << (9 * (at - 1)))
                .sum(),
        );
        let bits = |from: u64| {
            starts
                .range(from..from + 64)
                .map(|at| 1 << (at - from))
                .sum::<u64>()
        };
        words.extend((0..8).map(|word| bits(first + 64 * word)));
    }
    heap.write(table, 0, bytemuck::cast_slice(&words));
    table
}

/// `Cart#total` runs a block, and both are at `position`. The lines are numbered from ten.
fn script(at: &Offsets, starts: &BTreeSet<u64>, position: u64) -> Script {
    let mut heap = FakeHeap::default();
    let imemo = |kind: u32| u64::from(kind) << 12 | 0x1a;
    let [path, class] = ["/a.rb", "Cart"].map(|text| string(&mut heap, at, text));
    // The flags come last, since a field that the version lacks is at their offset.
    let extension = (at.class_extension, heap.object(&[]));
    let owner = heap.object(&[extension, (at.class_path, class), (0, 0x02)]);
    let definition = heap.object(&[(at.definition_id, 300), (at.definition_serial, 5)]);
    let method = [(at.method_owner, owner), (at.method_definition, definition)];
    let method = heap.object(&[(0, imemo(at.imemo_method)), method[0], method[1]]);
    let method_env = heap.object(&[(0, method), (16, env::METHOD | env::LOCAL | env::FINISH)]) + 16;
    let block_env = heap.object(&[(8, method_env | 1), (16, env::BLOCK)]) + 16;

    let lines = heap.allocate(starts.len() * at.line_size as usize + 8);
    for index in 0..starts.len() as u32 {
        heap.write(lines, index * at.line_size, &(index + 10).to_le_bytes());
    }
    let (ranks, code) = (ranks(&mut heap, starts), 0x4000);
    let stack = heap.allocate(2 * at.frame_size as usize);
    for (index, label, env) in [(0, "block in total", block_env), (1, "total", method_env)] {
        let label = string(&mut heap, at, label);
        let body = heap.object(&[
            (at.body_words, WORDS),
            (at.body_code, code),
            (at.body_path, path),
            (at.body_label, label),
            (at.body_lines, lines),
            (at.body_line_count, starts.len() as u64),
            (at.body_ranks, ranks),
        ]);
        let iseq = heap.object(&[(0, imemo(at.imemo_iseq)), (at.iseq_body, body)]);
        heap.set(definition, at.definition_iseq, iseq);
        let frame = stack + index * u64::from(at.frame_size);
        heap.set(frame, at.frame_pc, code + 8 * (position + 1));
        heap.set(frame, at.frame_iseq, iseq);
        heap.set(frame, at.frame_env, env);
    }
    let context = heap.object(&[
        (at.context_stack, stack),
        (at.context_stack_words, (at.frame_size / 4).into()),
        (at.context_frame, stack),
    ]);
    // The second module's block has the context, 24 bytes in. The vector is glibc's.
    let block = heap.object(&[(24, context)]);
    let vector = heap.object(&[(0, 4), (16 + 2 * 16, block)]) + 16;
    let layout = Layout {
        context_index: heap.object(&[(0, 2), (8, 24)]),
        context_offset_at: 0,
        context_offset: 0,
        dtv_entry: 16,
        symbol_names: 0,
        offsets: *at,
    };
    let thread = heap.object(&[(8, vector)]);
    Script {
        heap,
        layout,
        thread,
    }
}

fn starts() -> impl Strategy<Value = BTreeSet<u64>> {
    let some = prop::collection::btree_set(0..WORDS, 0..400);
    some.prop_map(|starts| starts.into_iter().chain([0]).collect())
}

#[test]
fn a_thread_that_runs_no_ruby_has_no_frames_and_no_mark() {
    let Script {
        mut heap,
        layout,
        thread,
    } = script(&VERSIONS[0].1, &[0].into(), 0);
    // The module is beyond the thread's vector, has no block in it, or is not loaded yet.
    for module in [9, 3, 0] {
        heap.set(layout.context_index, 0, module);
        let list = heap.walk::<Ruby>(&layout, thread).list;
        assert_eq!((list.end, list.frames.len()), (ScriptEnd::ROOT, 0));
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn frames_have_their_names_and_lines(
        version in 0..VERSIONS.len(),
        starts in starts(),
        position in 0..WORDS,
    ) {
        let at = &VERSIONS[version].1;
        let Script { mut heap, layout, thread } = script(at, &starts, position);
        let Walked { list, descriptions } = heap.walk::<Ruby>(&layout, thread);
        prop_assert_eq!((list.end, list.frames.len()), (ScriptEnd::ROOT, 2));
        let method = if at.class_path == 0 { "total" } else { "Cart#total" };
        for (frame, blocks) in list.frames.iter().zip(["block in ", ""]) {
            let mut all = descriptions.iter();
            let described = all.find(|one| one.description.function == frame.function).unwrap();
            let function = names::function(described, |_| None).unwrap();
            prop_assert_eq!((function.name, &*function.file), (format!("{blocks}{method}"), "/a.rb"));
            prop_assert_eq!(frame.position, 9 + starts.range(..=position).count() as u64);
            prop_assert_eq!(frame.anchor != 0, blocks.is_empty());
        }
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn damage_ends_the_walk_soon_and_copies_little(version in 0..VERSIONS.len(), changes in changes()) {
        let Script { mut heap, layout, thread } = script(&VERSIONS[version].1, &[0, 9].into(), 70);
        heap.damage(&changes);
        let walked = heap.walk::<Ruby>(&layout, thread);
        prop_assert!(walked.list.frames.len() <= 2);
        for described in &walked.descriptions {
            prop_assert!(described.description.parts.iter().all(|part| part.len <= 4096));
            names::function(described, |_| None);
        }
    }
}
