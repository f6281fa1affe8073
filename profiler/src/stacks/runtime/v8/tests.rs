//! The parsers against their inverses, and the step and the names over made-up and damaged memory.

use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_common::{
    arch::native::Registers,
    jit::JitFrame,
    script::ScriptEnd,
    v8::{Frame, Identity, Layout},
    walk::{Cursor, Memory, WalkEnd},
};
use proptest::prelude::*;

use super::{
    engine::Engine,
    heap::Heap,
    offsets::{Offsets, Slots, Types, VERSIONS},
    positions::{Position, bytecode_at, position_at},
    translations::{Call, Safepoints},
};
use crate::stacks::{
    runtime::{
        fake_heap::{FakeHeap, changes},
        jit::{Jit, JitCode, Source},
        projects::ScriptFunction,
    },
    symbols::NamedLine,
    unwind::JitStep,
};

mod kind {
    pub const LATIN_1: u16 = 8;
    pub const JOINED: u16 = 1;
    pub const SLICED: u16 = 3;
    pub const SCRIPT: u16 = 167;
    pub const BYTECODE: u16 = 186;
    pub const CODE: u16 = 187;
    pub const BYTES: u16 = 196;
    pub const ARRAY: u16 = 205;
    pub const SHARED: u16 = 282;
    pub const FUNCTION: u16 = 2065;
}

/// Those of Node 24.
fn offsets() -> Offsets {
    Offsets {
        version: &VERSIONS[2],
        layout: Layout {
            first_function_type: kind::FUNCTION.into(),
            last_function_type: 2081,
            bytecode_type: kind::BYTECODE.into(),
            shared: 32,
            script: 40,
            number: 60,
            bytecodes: 64,
        },
        types: Types {
            shared: kind::SHARED,
            scope: 280,
            script: kind::SCRIPT,
            code: kind::CODE,
            interpreter_data: 188,
            bytes: [kind::BYTES; 2],
        },
        slots: Slots {
            literals: 3,
            inlinings: 8,
        },
        code_header: 32,
        baseline_kind: 10,
        scope_variables: 5,
        bytecode_sizes: Vec::new(),
    }
}

fn unsigned(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 128 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

/// From pairs of an offset in the code and a position.
fn position_table(entries: &[(i64, u64)]) -> Vec<u8> {
    let zigzag = |number: i64| unsigned(((number << 1) ^ (number >> 63)) as u64);
    let (mut table, mut last) = (Vec::new(), (-1, 0));
    for (index, &(offset, position)) in entries.iter().enumerate() {
        let step = offset - last.0;
        table.extend(zigzag(if index % 2 == 0 { step } else { !step }));
        table.extend(zigzag(position.wrapping_sub(last.1) as i64));
        last = (offset, position);
    }
    table
}

fn small(number: u64) -> u64 {
    number << 32
}

/// V8's objects. Each method returns a tagged address.
impl FakeHeap {
    fn v8(&mut self, kind: u16, fields: &[(u32, u64)]) -> u64 {
        let map = self.object(&[(8, u64::from(kind) << 32)]);
        self.object(&[&[(0, map + 1)], fields].concat()) + 1
    }

    fn v8_bytes(&mut self, bytes: &[u8]) -> u64 {
        let array = self.v8(kind::BYTES, &[(8, small(bytes.len() as u64))]);
        self.write(array - 1, 16, bytes);
        array
    }

    fn v8_array(&mut self, elements: &[u64]) -> u64 {
        let array = self.v8(kind::ARRAY, &[(8, small(elements.len() as u64))]);
        self.write(array - 1, 16, bytemuck::cast_slice(elements));
        array
    }

    fn v8_string(&mut self, text: &str) -> u64 {
        let units: Vec<u16> = text.encode_utf16().collect();
        let (kind, bytes) = match text.is_ascii() {
            true => (kind::LATIN_1, text.as_bytes()),
            false => (0, bytemuck::cast_slice(&units)),
        };
        let string = self.v8(kind, &[(8, small(units.len() as u64))]);
        self.write(string - 1, 16, bytes);
        string
    }

    /// Its bytecodes from offset 4 on are at `position`.
    fn v8_shared(&mut self, script: u64, name: &str, position: u64) -> (u64, u64) {
        let table = self.v8_bytes(&position_table(&[(0, 2), (4, (position + 1) << 1)]));
        let bytecode = self.v8(kind::BYTECODE, &[(8, small(16)), (24, table)]);
        let name = self.v8_string(name);
        let fields = [
            (8, bytecode),
            (24, name),
            (40, script),
            (56, small(position)),
        ];
        (self.v8(kind::SHARED, &fields), bytecode)
    }
}

/// TurboFan's function, each instruction with how many words then lie below the return address.
/// After `pop r10` that address is in the register.
const LISTING: &[(&[u8], Option<u64>)] = &[
    (b"\x48\x8b\x59\xf8", Some(0)),
    (b"\xf6\x43\x35\x01", Some(0)),
    (b"\x0f\x85\0\x10\0\0", Some(0)),
    (b"\x55", Some(0)),
    (b"\x48\x89\xe5", Some(1)),
    (b"\x56", Some(1)),
    (b"\x57", Some(2)),
    (b"\x50", Some(3)),
    (b"\xff\xd0", Some(4)),
    (b"\x48\x8b\xe5", Some(4)),
    (b"\x5d", Some(1)),
    (b"\x48\x83\xf9\x03", Some(0)),
    (b"\x7f\x03", Some(0)),
    (b"\xc2\x18\0", Some(0)),
    (b"\x41\x5a", Some(0)),
    (b"\x48\x8d\x24\xcc", None),
    (b"\x41\x52", None),
    (b"\xc3", Some(0)),
];
/// Which of those instructions have the function's own frame pointer.
const FRAMED: std::ops::RangeInclusive<usize> = 5..=10;
const AFTER_CALL: u64 = 23;
const INTERPRETER: u64 = 0x7000_0030;

/// `main` is interpreted, and has called `outer`, which was optimised with `inner` in it.
struct Scene {
    heap: FakeHeap,
    code: u64,
    main: u64,
    /// Where `outer`'s return address is, and `main`'s frame pointer.
    return_at: u64,
    main_fp: u64,
}

fn scene() -> Scene {
    let mut heap = FakeHeap::default();
    let (pages, stack) = (heap.allocate(8192), heap.allocate(256));
    let [name, source] = ["a.js", "→\r\nb\nc\nd"].map(|text| heap.v8_string(text));
    let script = heap.v8(kind::SCRIPT, &[(8, source), (16, name), (64, small(9))]);
    let [(main, bytecode), (outer, _), (inner, _)] = [("main", 3), ("outer", 5), ("inner", 7)]
        .map(|(name, at)| heap.v8_shared(script, name, at));

    let instructions: Vec<u8> = LISTING.iter().flat_map(|line| line.0).copied().collect();
    let (code, size) = (pages + 64, instructions.len() as u32);
    heap.write(code, 0, &instructions);
    // One safepoint, with one byte for each field.
    heap.write(
        code,
        size + 4,
        bytemuck::cast_slice(&[1u32, 1 | 1 << 4 | 1 << 7]),
    );
    heap.write(code, size + 12, &[AFTER_CALL as u8, 1, 0]);
    let translation = heap.v8_bytes(&[14, 0, 4, 4, 1, 8, 0, 0, 0, 37, 1, 8, 2, 0, 0]);
    let mut data = [0; 15];
    (data[0], data[7]) = (translation, outer);
    data[3] = heap.v8_array(&[outer | 2, inner | 2]);
    let data = heap.v8_array(&data);
    let fields = [(8, data), (40, code), (48, small(12)), (56, size.into())];
    let object = heap.v8(kind::CODE, &fields);
    heap.write(code - 32, 0, bytemuck::cast_slice(&[object, object]));

    let (return_at, main_fp) = (stack + 64, stack + 160);
    let [main_function, outer_function] =
        [main, outer].map(|f| heap.v8(kind::FUNCTION, &[(32, f)]));
    let outer_frame = [outer_function, script, main_fp, INTERPRETER];
    heap.write(return_at - 24, 0, bytemuck::cast_slice(&outer_frame));
    let main_frame = [small(63 + 5), bytecode, 0, main_function, script, 0, 0x1234];
    heap.write(main_fp - 40, 0, bytemuck::cast_slice(&main_frame));
    Scene {
        heap,
        code,
        main,
        return_at,
        main_fp,
    }
}

impl Memory for FakeHeap {
    fn word(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.get(address).ok_or(WalkEnd::NOT_COPIED)
    }

    fn code(&mut self, _: u64) -> u64 {
        0
    }
}

fn reader(memory: &FakeHeap) -> Heap<FakeHeap> {
    Heap {
        memory: memory.clone(),
        offsets: Arc::new(offsets()),
    }
}

fn engine(memory: &FakeHeap) -> Engine<FakeHeap> {
    let title = |function: ScriptFunction| NamedLine {
        function: function.name.into(),
        file: Some(function.file.into()),
        line: 0,
    };
    Engine::new(reader(memory), Box::new(title))
}

impl Scene {
    /// The two frames from the cursor on, and the cursor after them.
    fn walk(&self, mut cursor: Cursor) -> Result<([JitFrame; 2], Cursor), WalkEnd> {
        let mut leaf = Registers::zeroed();
        (leaf.0[Registers::PC], leaf.0[19], leaf.0[7]) = (cursor.pc, cursor.sp, INTERPRETER);
        let (engine, mut frames) = (engine(&self.heap), [JitFrame::default(); 2]);
        for frame in &mut frames {
            engine.step(&leaf, &mut cursor, &mut self.heap.clone(), frame)?;
        }
        Ok((frames, cursor))
    }

    fn at_call(&self) -> Cursor {
        let (sp, fp) = (self.return_at - 32, self.return_at - 8);
        Cursor {
            returning: 1,
            ..Cursor::at_leaf(self.code + AFTER_CALL, sp, fp, 0)
        }
    }

    /// Root first, each as `name:line`.
    fn names(&self, [compiled, interpreted]: &[JitFrame; 2]) -> Vec<String> {
        let mut engine = engine(&self.heap);
        let names = [engine.name_in_file(interpreted), engine.name(compiled)];
        let text = |line: NamedLine| format!("{}:{}", line.function, line.line);
        let texts = names.into_iter().flat_map(|name| match name.code {
            _ if !name.is_step_right => vec!["cut".into()],
            JitCode::Function(lines) => lines.into_iter().map(text).collect(),
            JitCode::Gap(ScriptEnd::UNNAMED) => vec!["gone".into()],
            other => vec![format!("{other:?}")],
        });
        texts.collect()
    }
}

#[test]
fn the_caller_is_found_from_every_instruction() {
    let (scene, mut pc) = (scene(), 0);
    for (index, &(bytes, pushed)) in LISTING.iter().enumerate() {
        let sp = pushed.map_or(scene.return_at + 8, |words| scene.return_at - 8 * words);
        let fp = if FRAMED.contains(&index) {
            scene.return_at - 8
        } else {
            scene.main_fp
        };
        let (frames, end) = scene
            .walk(Cursor::at_leaf(scene.code + pc, sp, fp, 0))
            .unwrap();
        assert_eq!(scene.names(&frames), ["main:2", "outer:0"], "at {pc}");
        assert_eq!(end.pc, 0x1234);
        pc += bytes.len() as u64;
    }
}

#[test]
fn a_prologue_that_the_step_does_not_know_cuts_the_stack() {
    let mut scene = scene();
    scene.heap.write(scene.code, 0, b"\x90\x90\x90\x90");
    let mut cursor = Cursor::at_leaf(scene.code, scene.return_at, scene.main_fp, 0);
    let (mut engine, mut frame) = (engine(&scene.heap), JitFrame::default());
    let stepped = engine.step(
        &Registers::zeroed(),
        &mut cursor,
        &mut scene.heap,
        &mut frame,
    );
    assert!(stepped.is_ok() && !engine.name(&frame).is_step_right);
}

#[test]
fn a_successor_does_not_lend_its_name() {
    let mut scene = scene();
    let (frames, _) = scene.walk(scene.at_call()).unwrap();
    assert_eq!(scene.names(&frames), ["main:2", "outer:3", "inner:4"]);
    scene.heap.set(scene.main - 1, 56, small(99));
    scene.heap.write(scene.code, AFTER_CALL as u32, b"\x90");
    assert_eq!(scene.names(&frames), ["gone", "gone"]);
}

#[test]
fn a_translation_may_repeat_parts_of_an_earlier_one() {
    let call = |literal, bytecode_offset| Call {
        literal,
        bytecode_offset,
    };
    let first = [14, 0, 4, 4, 1, 3, 0, 0, 0, 37, 1, 8, 2, 0, 0];
    // A frame of its own, and then two operations of the first.
    let both = [&first[..], &[14, 15, 4, 4, 1, 20, 0, 0, 0, 45 + 2]].concat();
    let calls = |start| VERSIONS[2].opcodes.calls(&both, start).unwrap();
    assert_eq!(calls(0), [call(0, -1), call(1, 4)]);
    assert_eq!(calls(15), [call(0, 10), call(1, 4)]);
}

#[test]
fn baseline_code_leads_to_its_bytecode() {
    // The third kind of bytecode has two bytes, or three after the first prefix.
    let (sizes, bytecodes) = ([1, 1, 2, 1, 1, 3, 1, 1, 5], [2, 9, 0, 2, 9, 9, 2, 9]);
    let at = |offset| bytecode_at(&[20, 5, 0, 7], offset, &bytecodes, &sizes);
    assert_eq!(
        [19, 20, 24, 25, 32].map(at),
        [Some(-1), Some(0), Some(0), Some(6), None]
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn an_identity_survives_packing(
        shared in 0..1u64 << 45,
        (cookie, bytecode_check, position) in (0..1u32 << 30, 0..1u16 << 10, 0..1u32 << 22),
        (was_interrupted, code_check) in (any::<bool>(), 0..1u16 << 14),
    ) {
        let shared = shared << 3 | u64::from(shared != 0);
        let function = Frame::Function { shared, cookie, bytecode_check, position };
        for frame in [Frame::Unbuilt, Frame::Internal, function] {
            let (identity, mut words) = (Identity { frame, was_interrupted, code_check }, vec![]);
            JitFrame { address: 1, identity: identity.pack() }.write(|word| words.push(word));
            prop_assert_eq!(Identity::unpack(JitFrame::read(&words).unwrap().identity), identity);
        }
    }

    #[test]
    fn a_position_is_that_of_the_last_entry_before(
        entries in prop::collection::btree_map(-1..5000i64, 0..1u64 << 47, 0..40),
        offset in -1..5000i64,
    ) {
        let table = position_table(&Vec::from_iter(entries.clone()));
        let last = entries.range(..=offset).next_back().map_or(0, |(_, &position)| position);
        prop_assert_eq!(position_at(&table, offset), Position(last));
    }

    #[test]
    fn a_string_is_the_sum_of_its_pieces(first in "[a-z]{0,20}", second in "[aé→]{1,20}", skip in 0..20usize) {
        let mut heap = FakeHeap::default();
        let whole: Vec<char> = first.chars().chain(second.chars()).collect();
        let (len, skip) = (whole.len() as u64, skip.min(whole.len()));
        let [first, second] = [first, second].map(|text| heap.v8_string(&text));
        let joined = heap.v8(kind::JOINED, &[(8, small(len)), (16, first), (24, second)]);
        let fields = [(8, small(len - skip as u64)), (16, joined), (24, small(skip as u64))];
        let sliced = heap.v8(kind::SLICED, &fields);
        prop_assert_eq!(reader(&heap).text(sliced, 100), Some(whole[skip..].iter().collect()));
    }

    #[test]
    fn any_bytes_are_read_as_a_table_or_refused(
        bytes in prop::collection::vec(prop_oneof![0..50u8, any::<u8>()], 16..300),
        at in 0..300usize,
    ) {
        position_at(&bytes, at as i64);
        let found = bytecode_at(&bytes, at as u64, &bytes, &bytes);
        prop_assert!(found.is_none_or(|offset| offset < bytes.len() as i64));
        for version in &VERSIONS {
            version.opcodes.calls(&bytes, at);
            let table = Safepoints { count_at: version.safepoint_count, is_maglevs: at % 2 == 0 };
            let entries = table.entries(bytes.first_chunk().unwrap());
            entries.and_then(|entries| entries.point_at(&bytes, at as u64));
        }
    }

    #[test]
    fn damage_after_a_sample_or_before_it_is_survived(changes in changes()) {
        let mut scene = scene();
        let (before, _) = scene.walk(scene.at_call()).unwrap();
        scene.heap.damage(&changes);
        let after = scene.walk(scene.at_call()).map(|(frames, _)| frames);
        for frames in [before].iter().chain(&after) {
            prop_assert!(scene.names(frames).len() <= 3);
        }
    }
}
