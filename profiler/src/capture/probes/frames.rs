//! The stack frames of the uprobe program, in the objects that are embedded.

use aya_obj::{Object, generated::bpf_insn};

const FRAME_POINTER: u8 = 10;
const MOVE_REGISTER: u8 = 0xbf;
const ADD_CONSTANT: u8 = 0x07;

/// The furthest that a function reaches below its frame pointer, or points there.
fn frame_size(code: &[bpf_insn]) -> i32 {
    let reach = |(index, instruction): (usize, &bpf_insn)| {
        let [from, to] = [instruction.src_reg(), instruction.dst_reg()];
        if instruction.code == MOVE_REGISTER && from == FRAME_POINTER {
            let mut later = code[index + 1..].iter();
            let next = later.find(|next| next.dst_reg() == to).unwrap();
            assert_eq!(
                next.code, ADD_CONSTANT,
                "an address that cannot be followed"
            );
            -next.imm
        } else if from == FRAME_POINTER || to == FRAME_POINTER {
            -i32::from(instruction.off)
        } else {
            0
        }
    };
    code.iter().enumerate().map(reach).max().unwrap()
}

/// From Linux 6.13, probes that preempt one another on a CPU would share a larger frame.
#[test]
fn every_frame_of_the_uprobe_program_rounds_up_to_less_than_64_bytes() {
    for bytes in [
        aya::include_bytes_aligned!("../../../ebpf/calls.x86_64.o"),
        aya::include_bytes_aligned!("../../../ebpf/calls.aarch64.o"),
    ] {
        let object = Object::parse(bytes).unwrap();
        let is_another_program =
            |name: &str| name != "on_probe" && object.programs.contains_key(name);
        let functions = object.functions.values();
        let sizes: Vec<(&str, i32)> = functions
            .filter(|function| !is_another_program(&function.name))
            .map(|function| (&*function.name, frame_size(&function.instructions)))
            .collect();
        // It holds a key of 24 bytes.
        assert!(
            sizes
                .iter()
                .any(|&(name, size)| name == "on_probe" && size >= 24),
            "{sizes:?}"
        );
        assert!(sizes.iter().all(|&(_, size)| size <= 48), "{sizes:?}");
    }
}
