//! The walker on made-up memory, whole and damaged, with each version's offsets.

use profiler_common::script::{ScriptEnd, php::Offsets};
use proptest::prelude::*;

use super::*;
use crate::{
    stacks::runtime::fake_heap::{FakeHeap, changes},
    testing::seeded,
};

struct Script {
    heap: FakeHeap,
    layout: Layout,
    /// Outermost first.
    frames: Vec<u64>,
}

fn string(heap: &mut FakeHeap, at: &Offsets, text: &str) -> u64 {
    let fields = [
        (at.string_type, at.type_string.into()),
        (at.string_len, text.len() as u64),
    ];
    let string = heap.object(&fields);
    heap.write(string, at.string_text, text.as_bytes());
    string
}

/// `Cart::f0` calls `Cart::f1`, and so on, each from the line of its number plus ten.
fn script(at: &Offsets, depth: u64) -> Script {
    let (mut heap, mut frames) = (FakeHeap::default(), Vec::new());
    let [file, class] = ["/a.php", "Cart"].map(|text| string(&mut heap, at, text));
    let class = heap.object(&[(at.class_name, class)]);
    for number in 0..depth {
        let name = string(&mut heap, at, &format!("f{number}"));
        let opcodes = heap.object(&[(at.opline_size + at.opline_line, number + 10)]);
        let function = heap.object(&[
            (0, at.user_function.into()),
            (at.function_name, name),
            (at.function_class, class),
            (at.function_opcode_count, 2),
            (at.function_opcodes, opcodes),
            (at.function_file, file),
        ]);
        frames.push(heap.object(&[
            (at.frame_opline, opcodes + u64::from(at.opline_size)),
            (at.frame_function, function),
            (
                at.frame_flags,
                if number == 0 { at.call_top.into() } else { 0 },
            ),
            (at.frame_previous, frames.last().copied().unwrap_or(0)),
        ]));
    }
    let globals = heap.allocate(1024);
    heap.set(globals, at.globals_frame, frames[frames.len() - 1]);
    let layout = Layout {
        globals,
        uses_registers: 1,
        offsets: *at,
    };
    Script {
        heap,
        layout,
        frames,
    }
}

#[test]
fn a_cycle_or_a_list_that_stops_short_is_torn() {
    let at = &VERSIONS[0].1;
    let Script {
        mut heap,
        layout,
        frames,
    } = script(at, 9);
    for previous in [frames[2], frames[7], 0] {
        heap.set(frames[2], at.frame_previous, previous);
        assert_eq!(heap.walk::<Php>(&layout, 0).list.end, ScriptEnd::TORN);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_frame_has_its_name_and_line(version in 0..VERSIONS.len(), depth in 1..12u64) {
        let at = &VERSIONS[version].1;
        let Script { mut heap, layout, .. } = script(at, depth);
        let Walked { list, descriptions } = heap.walk::<Php>(&layout, 0);
        prop_assert_eq!((list.end, list.frames.len() as u64), (ScriptEnd::ROOT, depth));
        for (frame, number) in list.frames.iter().rev().zip(0..) {
            let mut all = descriptions.iter();
            let described = all.find(|one| one.description.function == frame.function).unwrap();
            let function = names::function(described, at, 0).unwrap();
            prop_assert_eq!(function.name, format!("Cart::f{number}"));
            prop_assert_eq!((&*function.file, frame.position), ("/a.php", number + 10));
            prop_assert_eq!(frame.anchor != 0, number == 0);
        }
    }

    #[test]
    fn damage_never_has_anything_but_a_string_copied(changes in changes()) {
        let at = &VERSIONS[0].1;
        let Script { mut heap, layout, .. } = script(at, 4);
        heap.damage(&changes);
        let walked = heap.walk::<Php>(&layout, 0);
        prop_assert_ne!(walked.list.end, ScriptEnd::TOO_DEEP);
        for part in walked.descriptions.iter().flat_map(|one| one.description.parts) {
            let header = part.address.wrapping_sub((at.string_text - at.string_type).into());
            let kind = profiler_common::script::Heap::word(&mut heap, header);
            prop_assert!(part.len == 0 || kind.unwrap() & 0xf == u64::from(at.type_string));
            prop_assert!(part.len <= 4096);
        }
    }
}
