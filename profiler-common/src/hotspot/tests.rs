//! The step, on a small made-up code cache, whole and damaged.

use core::ops::Range;

use bytemuck::Zeroable;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    arch::{aarch64, x86_64},
    jit::is_identity,
};

const SEGMENT_MAP: u64 = 0x100;
const NAME: u64 = 0x200;
const CODE: u64 = 0x1000;
const BLOB: u64 = CODE + 16;
const ENTRY: u64 = CODE + 0x100;
const CALLER: u64 = CODE + 0x700;
const DEOPT_HANDLER: u64 = CODE + 0x3f0;
/// The caller's stack pointer and `rbp`.
const SP: u64 = 0x2800;
const FP: u64 = 0x2c00;
const COMPILE_ID: u32 = 77;

#[derive(Clone)]
struct Image {
    bytes: Vec<u8>,
    loaded: u64,
}

impl Image {
    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn put_word(&mut self, address: u64, word: u64) {
        self.put(address, &word.to_le_bytes());
    }

    fn word(&self, address: u64) -> Result<u64, WalkEnd> {
        let bytes = self.bytes.get(address as usize..);
        let bytes = bytes.and_then(<[u8]>::first_chunk);
        Ok(u64::from_le_bytes(*bytes.ok_or(WalkEnd::UNREADABLE)?))
    }
}

impl JitMemory for Image {
    fn stack(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.word(address)
    }

    fn peek(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.word(address)
    }

    fn load(&mut self, address: u64) -> Result<(), WalkEnd> {
        self.loaded = address;
        self.word(address).map(drop)
    }

    fn loaded(&self, offset: u64) -> u64 {
        self.word(self.loaded + offset).unwrap_or(0)
    }

    fn infer(&mut self, _: u64, _: Range<u64>, _: u64) -> Result<Rule, WalkEnd> {
        Err(WalkEnd::NO_TABLE)
    }
}

/// One method, with a frame of 48 bytes, and an interpreter after it.
fn jvm() -> (Layout, Image) {
    let mut image = Image {
        bytes: vec![0; 0x3000],
        loaded: 0,
    };
    image.put(SEGMENT_MAP, &[0, 1, 2, 3, 4, 1, 2, 3]);
    image.put(NAME, b"nmethod\0");
    let mut offset = 0;
    let mut field = |value: u64, mask: u64| {
        offset += 8;
        image.put_word(BLOB + offset, value);
        Field { offset, mask }
    };
    let (wide, narrow) = (u64::MAX, u32::MAX.into());
    let mut layout = Layout {
        code_start: CODE,
        code_size: 0x1000,
        segment_bits: 7,
        block_header: 16,
        blob_name: field(NAME, wide),
        blob_size: field(0x3f0, narrow),
        blob_code: field(ENTRY, wide),
        frame_size: field(6, narrow),
        frame_complete: field(24, narrow),
        compile_id: field(COMPILE_ID.into(), narrow),
        verified_entry: field(0, narrow),
        stubs: field(0x3e0, narrow),
        deopt_handlers: [field(DEOPT_HANDLER, wide), field(0, wide)],
        original_pc: field(8, narrow),
        interpreter_start: CODE + 0x800,
        interpreter_size: 0x800,
        zones: [Zone::UNUSED; MAX_ZONES],
        ..Layout::zeroed()
    };
    layout.heaps = [CODE, Heap::UNUSED.start, Heap::UNUSED.start].map(|start| Heap {
        start,
        segment_map: SEGMENT_MAP,
    });
    for kind in 0..4 {
        layout.zones[usize::from(kind)] =
            Zone::new(0x200 * u32::from(kind), kind, Zone::ON_STACK, 2);
    }
    image.put_word(SP - 8, CALLER);
    (layout, image)
}

fn at(pc: u64, sp: u64, fp: u64) -> Cursor {
    Cursor {
        pc,
        sp,
        fp,
        ..Cursor::default()
    }
}

fn take(layout: &Layout, image: &mut Image, cursor: &mut Cursor) -> (JitFrame, bool) {
    take_on(&x86_64::Registers::zeroed(), layout, image, cursor)
}

fn take_on(
    leaf: &impl Processor,
    layout: &Layout,
    image: &mut Image,
    cursor: &mut Cursor,
) -> (JitFrame, bool) {
    let mut frame = JitFrame::default();
    let stepped = step(layout, leaf, cursor, image, &mut frame);
    (frame, stepped.is_ok())
}

/// Any other slot looks like a return address too, as those that earlier calls left do.
fn litter(image: &mut Image) {
    for slot in (SP - 96..SP + 96).step_by(8).filter(|slot| *slot != SP - 8) {
        image.put_word(slot, CALLER + 1);
    }
}

#[test]
fn the_segment_map_may_end_where_memory_does() {
    let (mut layout, mut image) = jvm();
    let map = image.bytes.len() as u64 - 8;
    image.put(map, &[0, 1, 2, 3, 4, 1, 2, 3]);
    layout.heaps[0].segment_map = map;
    for address in (BLOB..BLOB + 0x3f0).step_by(16) {
        assert_eq!(find_blob(&layout, address, &mut image), Ok(BLOB));
    }
}

#[test]
fn every_instruction_of_a_method_leads_to_its_caller() {
    const BARRIER: &[u8] = b"\x41\x81\x7f\x20\0\0\0\0";
    // Each instruction, the bytes on the stack before it, and whether rbp is saved there.
    type Code<'a> = &'a [(&'a [u8], u64, bool)];
    let prologues: [Code; 2] = [
        &[
            (b"\x89\x84\x24\x00\xc0\xfe\xff", 8, false),
            (b"\x55", 8, false),
            (b"\x48\x83\xec\x20", 16, true),
        ],
        &[
            (b"\x48\x81\xec\x28\0\0\0", 8, false),
            (b"\x48\x89\x6c\x24\x20", 48, false),
        ],
    ];
    let body: Code = &[
        (BARRIER, 48, true),
        (b"\x0f\x85\x10\0\0\0", 48, true),
        // A loop's poll in version 11, which is also the one before a return.
        (b"\x4d\x8b\x97\x08\x01\0\0", 48, true),
        (b"\x41\x85\x02", 48, true),
        (b"\x48\x83\xc4\x20", 48, true),
        (b"\x5d", 16, true),
    ];
    let polls: [Code; 2] = [
        &[
            (b"\x4d\x8b\x97\x08\x01\0\0", 8, false),
            (b"\x41\x85\x02", 8, false),
        ],
        &[
            (b"\x49\x3b\x67\x28", 8, false),
            (b"\x0f\x87\x01\0\0\0", 8, false),
        ],
    ];
    for (prologue, poll) in prologues.into_iter().zip(polls) {
        let code = [prologue, body, poll, &[(b"\xc3", 8, false)]].concat();
        let (layout, mut image) = jvm();
        let bytes: Vec<u8> = code.iter().flat_map(|(bytes, ..)| bytes.to_vec()).collect();
        image.put(ENTRY, &bytes);
        litter(&mut image);
        let mut pc = ENTRY;
        for (bytes, stacked, is_saved) in code {
            image.put_word(SP - 16, if is_saved { FP } else { 1 });
            let mut cursor = at(pc, SP - stacked, if is_saved { 2 } else { FP });
            assert!(take(&layout, &mut image, &mut cursor).1, "{bytes:x?}");
            let caller = (cursor.pc, cursor.sp, cursor.fp);
            assert_eq!(caller, (CALLER, SP, FP), "{bytes:x?}");
            pc += bytes.len() as u64;
        }
    }
}

#[test]
fn every_instruction_of_a_method_leads_to_its_caller_on_arm64() {
    // Each instruction, the bytes on the stack before it, and whether the pair is saved there.
    let compiled = [
        (0xd503_201f, 0, false),  // nop
        (0xd140_53e9, 0, false),  // sub x9, sp, #0x14, lsl #12
        (0xf900_013f, 0, false),  // str xzr, [x9]
        (0xd100_c3ff, 0, false),  // sub sp, sp, #48
        (0xa902_7bfd, 48, false), // stp x29, x30, [sp, #32]
        (0xf900_013f, 48, true),  // str xzr, [x9]
        (0xa9bf_33e8, 48, true),  // stp x8, x12, [sp, #-16]!
        (0xa8c1_33e8, 64, true),  // ldp x8, x12, [sp], #16
        (0xa942_7bfd, 48, true),  // ldp x29, x30, [sp, #32]
        (0x9100_c3ff, 48, false), // add sp, sp, #48
        (0xf940_1788, 0, false),  // ldr x8, [x28, #40]
        (0xeb28_63ff, 0, false),  // cmp sp, x8
        (0x5400_0048, 0, false),  // b.hi .+8
        (0xd65f_03c0, 0, false),  // ret
    ];
    let wrapper = [
        (0xd503_201f, 0, false), // nop
        (0xa9bf_7bfd, 0, false), // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, 16, true), // mov x29, sp
        (0xd100_83ff, 16, true), // sub sp, sp, #32
        (0x9100_03bf, 48, true), // mov sp, x29
        (0xa8c1_7bfd, 16, true), // ldp x29, x30, [sp], #16
        (0xf940_0788, 0, false), // ldr x8, [x28, #8]
        (0xb500_0048, 0, false), // cbnz x8, .+8
        (0xd65f_03c0, 0, false), // ret
    ];
    for code in [&compiled[..], &wrapper] {
        let (layout, mut image) = jvm();
        litter(&mut image);
        let places = (ENTRY..).step_by(4).zip(code);
        (places.clone()).for_each(|(pc, (word, ..))| image.put(pc, &u32::to_le_bytes(*word)));
        for (pc, &(word, stacked, is_saved)) in places {
            let mut pairs = [[FP, CALLER], [2, CALLER + 1]];
            pairs.rotate_left(is_saved.into());
            let [[fp, lr], saved] = pairs;
            image.put(SP - 16, bytemuck::bytes_of(&saved));
            let mut cursor = Cursor::at_leaf(pc, SP - stacked, fp, lr);
            take_on(
                &aarch64::Registers::zeroed(),
                &layout,
                &mut image,
                &mut cursor,
            );
            assert_eq!(
                (cursor.pc, cursor.sp, cursor.fp),
                (CALLER, SP, FP),
                "{word:x}"
            );
        }
    }
}

#[test]
fn a_deoptimised_frame_is_where_it_was() {
    let (layout, mut image) = jvm();
    image.put_word(SP - 48 + 8, ENTRY + 40);
    let mut cursor = at(DEOPT_HANDLER, SP - 48, 0);
    cursor.returning = 1;
    let (frame, _) = take(&layout, &mut image, &mut cursor);
    assert_eq!((frame.address, cursor.pc), (ENTRY + 39, CALLER));
    let identity = Identity::unpack(frame.identity);
    assert!(matches!(identity, Identity::Blob { compile_id, .. } if compile_id == COMPILE_ID));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_step_through_any_memory_moves_or_changes_nothing(
        damage in prop::collection::vec(
            (
                prop_oneof![BLOB..BLOB + 96, SEGMENT_MAP..SEGMENT_MAP + 8, SP - 128..SP + 64],
                prop_oneof![0..0x3000u64, Just(u64::MAX), any::<u64>()],
            ),
            0..12,
        ),
        name in prop::sample::select(&[b"nmethod\0", b"I2C/C2I ", b"Safepoin", b"StubRout"][..]),
        pc in prop_oneof![CODE..CODE + 0x400, CODE..CODE + 0x1000],
        sp in prop_oneof![Just(SP - 48), SP - 128..SP, any::<u64>()],
        fp in prop_oneof![Just(SP - 16), any::<u64>()],
        returning in 0..2u64,
        link in prop::option::of(prop_oneof![Just(CALLER), CODE..CODE + 0x1000, any::<u64>()]),
    ) {
        let (layout, mut image) = jvm();
        image.put(NAME, name);
        damage.into_iter().for_each(|(address, word)| image.put_word(address, word));
        let before = Cursor { returning, lr: link.unwrap_or(0), ..at(pc, sp, fp) };
        let mut cursor = before;
        let mut arm = aarch64::Registers::zeroed();
        arm.0[29..33].copy_from_slice(&[fp, before.lr, sp, pc]);
        let (frame, moved) = match link {
            Some(_) => take_on(&arm, &layout, &mut image, &mut cursor),
            None => take(&layout, &mut image, &mut cursor),
        };
        prop_assert_eq!(moved, cursor != before);
        prop_assert!(layout.covers(frame.address.wrapping_add(returning)));
    }

    #[test]
    fn an_identity_survives_a_sample(
        method in 0..1u64 << 45,
        cookie in 0..1u64 << identity::COOKIE_BITS,
        (number, compile_id, was_interrupted, by_frame_pointer, by_link) in any::<(u16, u32, bool, bool, bool)>(),
    ) {
        let step = Step { was_interrupted, by_frame_pointer, by_link, words: number };
        for identity in [
            Identity::Unknown,
            Identity::Glue,
            Identity::Frozen,
            Identity::Interpreted { method: method << 3, bytecode_index: number, cookie },
            Identity::Blob { compile_id, step },
        ] {
            let mut words = Vec::new();
            JitFrame { address: CODE, identity: identity.pack() }.write(|word| words.push(word));
            prop_assert!(words[1..].iter().all(|word| is_identity(*word)));
            words.extend([0xffff_ffff_ff60_0000, words[1]]);
            let read = JitFrame::read(&words).map(|frame| Identity::unpack(frame.identity));
            prop_assert_eq!(read, Some(identity));
        }
    }

    #[test]
    fn an_address_is_in_the_last_zone_that_starts_by_it(
        starts in prop::collection::btree_set(1..4096u32, 0..MAX_ZONES),
        address in 0..4096u64,
    ) {
        let mut layout = Layout { zones: [Zone::UNUSED; MAX_ZONES], ..Layout::zeroed() };
        for (zone, start) in layout.zones.iter_mut().zip([0].iter().chain(&starts)) {
            *zone = Zone::new(*start, Zone::FRAMED, 0, 0);
        }
        let last = starts.range(..=address as u32).next_back().copied().unwrap_or(0);
        prop_assert_eq!(layout.zone(address).start(), u64::from(last));
    }
}
