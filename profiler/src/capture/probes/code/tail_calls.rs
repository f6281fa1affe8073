//! Where a function leaves by a tail call to another file, which no probe on a return will see.

use super::{Code, Flow, Walk, straight_on};

/// The most instructions in a PLT stub, on either architecture.
const LONGEST_STUB: usize = 6;

/// The addresses of its jumps to PLT stubs. The stubs themselves serve every caller.
pub fn tail_calls(code: &dyn Code, start: u64) -> Vec<u64> {
    let is_stub = |target: u64| {
        let instructions = straight_on(code, target).take(LONGEST_STUB);
        let mut flows = instructions.map(|(_, instruction)| instruction.flow);
        code.bounds(target).is_none()
            && flows.find(|&flow| flow != Flow::Next) == Some(Flow::Indirect)
    };
    let mut walk = Walk::new(code, start);
    if walk.run(start).is_none() {
        return Vec::new();
    }
    let jumps = walk.seen.iter().filter(|&(&address, instruction)| {
        matches!(instruction.flow, Flow::Jump(target) if is_stub(target))
            && instruction.can_probe
            && !walk.is_inside_another(address)
    });
    jumps.map(|(&address, _)| address).collect()
}
