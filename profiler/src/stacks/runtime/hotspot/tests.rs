//! Naming and attaching, on a small made-up JVM, whole and damaged.

use bytemuck::Zeroable;
use profiler_common::{
    hotspot::{Field, Heap, Identity, Layout, Step, Zone, read_method},
    jit::JitFrame,
};
use proptest::prelude::*;

use super::{
    layout::Offsets,
    methods::class_name,
    numbers::{LineTable, Numbers},
    zones::Zones,
    *,
};
use crate::{
    stacks::runtime::jit::{JitCode, LiveMemory, Source},
    testing::{damage, overwrite, seeded},
};

#[derive(Clone)]
struct Image(Vec<u8>);

impl Source for Image {
    fn fill(&self, address: u64, into: &mut [u8]) -> bool {
        let bytes = self.0.get(address as usize..);
        let bytes = bytes.and_then(|bytes| bytes.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

impl Image {
    /// Adds some bytes, and returns their address.
    fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = self.0.len().next_multiple_of(8);
        self.0.resize(address, 0);
        self.0.extend(bytes);
        address as u64
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.add(bytemuck::cast_slice(words))
    }

    fn symbol(&mut self, text: &str) -> u64 {
        let bytes = cesu8::to_java_cesu8(text);
        self.add(&[&[0, 0, 7, 7, bytes.len() as u8, 0], &*bytes].concat())
    }

    /// Its eight bytecodes are on line 5 and, from the fourth, on line 7.
    fn method(&mut self, class: &str, name: &str) -> u64 {
        let [class, name, file] = [class, name, "Shop.java"].map(|text| self.symbol(text));
        let class = self.words(&[class]);
        let pool = self.words(&[class, 2, 0, name | 1, file]);
        let const_method = self.words(&[pool, 8, 1, 7, 1, 0, 5 | (3 << 3 | 2) << 8]);
        self.words(&[const_method])
    }
}

const COMPILE_ID: u32 = 9;

struct Made {
    jvm: Jvm<Image>,
    interpreted: JitFrame,
    compiled: JitFrame,
    class_name: usize,
    blob: usize,
}

fn made() -> Made {
    let word = |index: u64| Field {
        offset: 8 * index,
        mask: u64::MAX,
    };
    let mut image = Image(vec![0; 16]);
    let outer = image.method("shop/Cart", "total");
    let inner = image.method("shop/Item", "prix𝒳");
    let (name, metadata) = (image.add(b"nmethod\0"), image.words(&[outer, inner]));
    // The inner method at bytecode 0, inlined in Cart.total at bytecode 4.
    let scopes = image.add(&[0xff, 0, 1, 5, 1, 2, 1]);
    let descs = image.words(&[20 | 4 << 32, 0]);
    let block = image.words(&[1]);
    let (code, id) = (block + 100, COMPILE_ID.into());
    let blob = image.words(&[
        name,
        128,
        code,
        id,
        outer,
        descs,
        block,
        scopes,
        metadata,
        code + 30,
    ]);
    image.add(&[0; 384]);
    let mut layout = Layout {
        segment_bits: 7,
        block_header: 8,
        blob_name: word(0),
        blob_size: word(1),
        blob_code: word(2),
        compile_id: word(3),
        stubs: word(9),
        constants: word(0),
        code_length: word(1),
        name_index: word(2),
        bytecodes: 40,
        symbol_mask: !0xffff,
        ..Layout::zeroed()
    };
    layout.heaps = [block, Heap::UNUSED.start, Heap::UNUSED.start].map(|start| Heap {
        start,
        segment_map: 0,
    });
    let offsets = Offsets {
        blob_method: word(4),
        pcs_start: word(5),
        pcs_end: word(6),
        scopes: word(7),
        metadata: word(8),
        const_method_size: word(3),
        method_flags: word(4),
        pool_header: 16,
        source_file_index: 8,
        is_source_file_in_pool: true,
        symbol_length: 4,
        symbol_body: 6,
        ..Offsets::default()
    };
    let found = read_method(&layout, outer, &mut LiveMemory::new(&image, None)).unwrap();
    let frame = |identity: Identity| JitFrame {
        address: code + 19,
        identity: identity.pack(),
    };
    Made {
        interpreted: frame(Identity::Interpreted {
            method: outer,
            bytecode_index: 2,
            cookie: found.cookie,
        }),
        compiled: frame(Identity::Blob {
            compile_id: COMPILE_ID,
            step: Step::default(),
        }),
        class_name: found.class_name as usize,
        blob: blob as usize,
        jvm: Jvm::new(image, layout, offsets),
    }
}

fn text(jvm: &mut Jvm<Image>, frame: &JitFrame) -> Option<String> {
    let JitCode::Function(lines) = jvm.name(frame).code else {
        return None;
    };
    let lines = lines.iter().map(|line| {
        let file = line.file.as_deref().unwrap_or_default();
        format!("{} {file}:{}", line.function, line.line)
    });
    Some(lines.collect::<Vec<_>>().join(";"))
}

#[test]
fn frames_have_their_names_files_and_lines() {
    let mut made = made();
    assert_eq!(
        text(&mut made.jvm, &made.interpreted).unwrap(),
        "shop.Cart.total shop/Shop.java:5"
    );
    assert_eq!(
        text(&mut made.jvm, &made.compiled).unwrap(),
        "shop.Cart.total shop/Shop.java:7;shop.Item.prix𝒳 shop/Shop.java:5"
    );
}

#[test]
fn memory_that_was_freed_or_used_again_gives_no_name() {
    let mut other_class = made();
    other_class.jvm.memory.0[other_class.class_name + 2] += 1;
    assert_eq!(text(&mut other_class.jvm, &other_class.interpreted), None);

    let (is_used, compile_id, method) = (-8, 24, 32);
    for offset in [is_used, compile_id, method] {
        let mut made = made();
        made.jvm.memory.0[made.blob.wrapping_add_signed(offset)..][..8].fill(0);
        assert_eq!(text(&mut made.jvm, &made.compiled), None);
    }
}

#[test]
fn a_class_has_one_name_in_every_run() {
    for (internal, name) in [
        ("java/util/Map$Entry", "java.util.Map$Entry"),
        ("a/B$$Lambda$14", "a.B$$Lambda"),
        ("a/B$$Lambda$14+0x0000000800c0b000", "a.B$$Lambda"),
        ("a/B$$Lambda+0x00007f0000c0b000", "a.B$$Lambda"),
        ("a/B$1", "a.B$1"),
    ] {
        assert_eq!(class_name(internal), name);
    }
}

#[test]
fn the_interpreter_has_no_frame_on_its_way_in_and_out() {
    let mut zones = Zones::default();
    // nop; pop rax; lea r14, [rsp+rcx*8-8]; push rax; push rbp; mov rbp, rsp; push r13
    let entry = b"\x90\x58\x4c\x8d\x74\xcc\xf8\x50\x55\x48\x8b\xec\x41\x55";
    zones.add_x86_64(0, true, entry);
    // xor ecx, ecx; leave; pop r13; mov rsp, rbx; jmp r13; nop
    let exit = b"\x31\xc9\xc9\x41\x5d\x48\x8b\xe3\x41\xff\xe5\x90";
    zones.add_x86_64(20, false, exit);
    let (zones, _) = zones.finish().unwrap();
    let (r13, rbx, rax) = (2, 5, 10);
    let expected = [
        Zone::new(0, Zone::ENTERING, Zone::ON_STACK, r13),
        Zone::new(2, Zone::ENTERING, rax, r13),
        Zone::new(12, Zone::FRAMED, 0, 0),
        Zone::new(23, Zone::FRAMELESS, Zone::ON_STACK, rbx),
        Zone::new(25, Zone::FRAMELESS, r13, rbx),
        Zone::new(31, Zone::FRAMED, 0, 0),
        Zone::UNUSED,
    ];
    assert_eq!(zones[..7], expected);
}

#[test]
fn nor_has_it_on_arm64_where_a_barrier_makes_a_frame_of_its_own() {
    let entry: [u32; _] = [
        0xa905_7bfd, // stp x29, x30, [sp, #80]
        0x9101_43fd, // add x29, sp, #80
        0xa904_4fff, // stp xzr, x19, [sp, #64]
        0x9100_03fd, // mov x29, sp
        0x9100_03bf, // mov sp, x29
        0xa8c1_7bfd, // ldp x29, x30, [sp], #16
        0xd61f_0120, // br x9
    ];
    let exit: [u32; _] = [
        0x9100_03bf, // mov sp, x29
        0xa8c1_7bfd, // ldp x29, x30, [sp], #16
        0xaa09_03f4, // mov x20, x9
        0x927c_ee9f, // and sp, x20, #-16
        0xd65f_03c0, // ret
    ];
    let mut zones = Zones::default();
    zones.add_aarch64(0, true, bytemuck::cast_slice(&entry));
    zones.add_aarch64(100, false, bytemuck::cast_slice(&exit));
    let expected = [
        Zone::new(0, Zone::ENTERING, 30, 19),
        Zone::new(8, Zone::ENTERING, Zone::ON_STACK, 19),
        Zone::new(12, Zone::FRAMED, 0, 0),
        Zone::new(104, Zone::FRAMELESS, Zone::ON_STACK, 9),
        Zone::new(108, Zone::FRAMELESS, 30, 9),
        Zone::new(120, Zone::FRAMED, 0, 0),
        Zone::UNUSED,
    ];
    let (zones, caller_sp) = zones.finish().unwrap();
    assert_eq!((&zones[..7], caller_sp), (&expected[..], 19));
}

fn encoded(mut number: u32, excluded: u8) -> Vec<u8> {
    let (mut bytes, low) = (Vec::new(), 192 - u32::from(excluded));
    while number >= low && bytes.len() < 4 {
        bytes.push(192 + ((number - low) % 64) as u8);
        number = (number - low) / 64;
    }
    bytes.push(number as u8 + excluded);
    bytes
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn damaged_metadata_gives_bounded_text_or_nothing(damage in damage()) {
        let mut made = made();
        overwrite(&mut made.jvm.memory.0[..made.blob + 80], &damage);
        for frame in [made.interpreted, made.compiled] {
            let text = text(&mut made.jvm, &frame).unwrap_or_default();
            prop_assert!(text.len() < 1 << 16 && !text.contains(|c: char| c.is_ascii_control()));
        }
    }

    #[test]
    fn numbers_are_read_as_they_were_written(number: u32, shift in 0..32, excluded in 0..2u8) {
        let bytes = &encoded(number >> shift, excluded);
        prop_assert_eq!(Numbers { bytes, excluded }.unsigned(), Some(number >> shift));
    }

    #[test]
    fn any_bytes_are_a_bounded_line_table_and_ordered_zones(
        bytes in prop::collection::vec(
            prop_oneof![any::<u8>(), prop::sample::select(&b"\xc9\x5f\x48\x8b\xe3\xff\xe7"[..])],
            0..300,
        ),
    ) {
        let table = LineTable::read(Numbers { bytes: &bytes, excluded: 1 });
        prop_assert!(table.is_none_or(|table| table.0.len() < bytes.len()));
        let mut zones = Zones::default();
        zones.add_x86_64(0, true, b"\x58\x4c\x8d\x74\x50\x55\x48\x8b\xec");
        zones.add_x86_64(10, false, &[&bytes[..], b"\xc9\x5f\x48\x8b\xe3\xff\xe7"].concat());
        prop_assert!(zones.finish().is_none_or(|(zones, _)| zones.is_sorted_by_key(|zone| zone.start())));
    }

    #[test]
    fn any_instructions_of_arm64_give_ordered_zones(
        words in prop::collection::vec(
            prop::sample::select(&[0x9101_43fdu32, 0xa904_4fff, 0x9100_03bf, 0xa8c1_7bfd, 0x9100_029f, 0xd65f_03c0][..]),
            0..2000,
        ),
    ) {
        let mut zones = Zones::default();
        for (index, codelet) in words.chunks(100).enumerate() {
            zones.add_aarch64(400 * index, index % 2 == 0, bytemuck::cast_slice(codelet));
        }
        prop_assert!(zones.finish().is_none_or(|(zones, _)| zones.is_sorted_by_key(|zone| zone.start())));
    }

    #[test]
    fn any_memory_is_refused_as_a_jvm(words in prop::collection::vec(0..130u64, 64)) {
        let image = Image(bytemuck::cast_slice(&words).to_vec());
        let tables = Tables::read(&image, |name| Some(8 * name.len() as u64));
        prop_assert!(tables.is_none_or(|tables| layout::layout(&image, &tables).is_err()));
    }
}
