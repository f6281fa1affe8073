//! Rules for the four functions of Go's runtime that go between a goroutine's stack and the system's.
//!
//! Their code differs from release to release, and so do the records that they keep. Both are read
//! from the instructions: where the stack pointer changes, and which offsets are used.

use std::ops::Range;

use profiler_common::{
    address::ElfAddress,
    rule::{Kind, Rule},
};

use super::{
    arch::{self, Landmark, Role},
    code_of,
};
use crate::stacks::binary::{Binary, GoFunction};

/// Code in which the size of the frame does not lead to the caller.
struct Stretch {
    code: Range<u64>,
    kind: Kind,
    operand: i16,
}

pub struct Switches {
    /// Later ones win.
    stretches: Vec<Stretch>,
    saved_link: i16,
}

fn landmarks(binary: &Binary, function: &GoFunction) -> Vec<Landmark> {
    let whole = function.start.0..function.end.0;
    arch::go_landmarks(code_of(binary, &whole), whole.start)
}

/// The first landmark in this role that starts at or after an address.
fn next(landmarks: &[Landmark], role: Role, from: u64) -> Option<&Range<u64>> {
    let is_wanted = |landmark: &&Landmark| landmark.role == role && landmark.code.start >= from;
    Some(&landmarks.iter().find(is_wanted)?.code)
}

/// Where a thread has its goroutine: the last field that `systemstack` loads before it goes back.
/// The linker keeps one file's functions together, so that is near any of the four.
fn goroutine_offset(binary: &Binary, near: &GoFunction) -> Option<i16> {
    let table = binary.go()?;
    let before = (0..1024).filter_map(|step| near.start.0.checked_sub(16 * step));
    let mut functions = before.filter_map(|at| table.function_at(ElfAddress(at)));
    let function = functions.find(|function| function.name == "runtime.systemstack")?;
    let landmarks = landmarks(binary, &function);
    let back = landmarks
        .iter()
        .rposition(|landmark| landmark.role == Role::SetsSp)?;
    landmarks[..back]
        .iter()
        .rev()
        .find_map(|landmark| match landmark.role {
            Role::Loads(offset) if offset > 0 => Some(offset),
            _ => None,
        })
}

impl Switches {
    /// `None` for any other function, such as a wrapper with the same name.
    pub fn of(binary: &Binary, function: &GoFunction) -> Option<Self> {
        let kind = match function.name {
            "runtime.systemstack" => Kind::GO_SYSTEM_STACK,
            "runtime.morestack" => Kind::GO_MORESTACK,
            "runtime.asmcgocall" => Kind::GO_CALL_TO_C,
            "runtime.cgocallback" => Kind::GO_CALLBACK,
            _ => return None,
        };
        let landmarks = landmarks(binary, function);
        let switched = next(&landmarks, Role::SetsSp, 0)?.end;
        let whole = function.start.0..function.end.0;
        let stretches = goroutine_offset(binary, function)
            .and_then(|goroutine| stretches(kind, &landmarks, switched..whole.end, goroutine));
        let saved_link = landmarks.iter().find_map(|landmark| match landmark.role {
            Role::SavesLink(offset) => Some(offset),
            _ => None,
        });
        // Until it switches, `morestack` has its caller's return address in a scratch register.
        let is_unknown = stretches.is_none() || saved_link.is_some();
        let unknown = is_unknown.then(|| Stretch::new(whole, Kind::MISSING, 0));
        Some(Self {
            stretches: unknown
                .into_iter()
                .chain(stretches.into_iter().flatten())
                .collect(),
            saved_link: saved_link.unwrap_or(0),
        })
    }

    /// Gives the rules of a span in which the function's frame has this size. Later spans win.
    pub fn rules(&self, span: Range<u64>, size: i32, emit: &mut dyn FnMut(Range<u64>, Rule)) {
        let plain = arch::go_rule(size);
        emit(span.clone(), plain);
        for &Stretch {
            ref code,
            kind,
            operand,
        } in &self.stretches
        {
            let rule = match kind {
                Kind::MISSING => Rule::MISSING,
                // Where it has a frame, it leaves the frame pointer there, and that needs no `g`.
                Kind::GO_SYSTEM_STACK if size > 0 && arch::LINK.is_none() => Rule::STACK_SWITCH,
                Kind::GO_MORESTACK => Rule {
                    kind,
                    operand,
                    ra: self.saved_link.into(),
                    ..plain
                },
                _ => Rule {
                    kind,
                    operand,
                    ..plain
                },
            };
            emit(code.start.max(span.start)..code.end.min(span.end), rule);
        }
    }
}

impl Stretch {
    fn new(code: Range<u64>, kind: Kind, operand: i16) -> Self {
        Self {
            code,
            kind,
            operand,
        }
    }
}

/// `rest` is the function from its first change of stacks on.
fn stretches(
    kind: Kind,
    landmarks: &[Landmark],
    rest: Range<u64>,
    goroutine: i16,
) -> Option<Vec<Stretch>> {
    if kind == Kind::GO_MORESTACK {
        return Some(vec![Stretch::new(rest, kind, goroutine)]);
    }
    let call_from = |from: u64| {
        let call = next(landmarks, Role::Call, from)?.start;
        Some(call..next(landmarks, Role::SetsSp, call)?.end)
    };
    let call = call_from(rest.start)?;
    if kind != Kind::GO_CALL_TO_C {
        return Some(vec![Stretch::new(rest.start..call.end, kind, goroutine)]);
    }
    let slot = landmarks.iter().find_map(|landmark| match landmark.role {
        Role::Notes(slot) if landmark.code.start >= rest.start => Some(slot),
        _ => None,
    })?;
    // A second call follows the first return, for when it is on the system stack already.
    let second_part = next(landmarks, Role::Return, call.end)?.end;
    let second_call = call_from(second_part)?;
    Some(vec![
        Stretch::new(rest.start..call.start, Kind::GO_SYSTEM_STACK, goroutine),
        Stretch::new(call, kind, slot),
        Stretch::new(second_part..second_call.start, Kind::MISSING, 0),
        Stretch::new(second_call, kind, slot),
    ])
}
