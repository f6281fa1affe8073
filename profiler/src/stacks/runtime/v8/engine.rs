//! One running V8: stepping through its frames, and naming them.

use std::mem::offset_of;

use profiler_common::{
    arch::native::Registers,
    jit::JitFrame,
    records::LeafCode,
    rule::Rule,
    script::ScriptEnd,
    v8::{self, Frame, Identity},
    walk::{Cursor, Memory, WalkEnd},
};

use super::{
    code::{Code, Place, Tier},
    functions::{Functions, Titler},
    heap::Heap,
};
use crate::stacks::{
    runtime::jit::{Jit, JitCode, JitName, LiveMemory, Source},
    unwind::{JitStep, rule_without_frame},
};

const GONE: JitCode = JitCode::Gap(ScriptEnd::UNNAMED);
/// How far a function's start is looked for, and that of other code. WebAssembly's is never found.
const LARGEST_FUNCTION: u64 = 2 << 20;
const LARGEST_OTHER: u64 = 64 << 10;

pub struct Engine<S> {
    heap: Heap<S>,
    functions: Functions,
}

/// The code at a frame's address is not that of the function in the frame.
struct Mismatch;

impl<S: Source> Engine<S> {
    pub fn new(heap: Heap<S>, title: Titler) -> Self {
        let functions = Functions::new(title);
        Self { heap, functions }
    }

    /// The functions that this code runs at the address, or nothing if they cannot be read.
    fn places(
        &self,
        code: &Code,
        address: u64,
        identity: Identity,
    ) -> Result<Option<Vec<Place>>, Mismatch> {
        let heap = &self.heap;
        let (shared, cookie) = match identity.frame {
            // The function has moved since, so the code too may be another's by now.
            Frame::Function { shared: 0, .. } => return Ok(None),
            Frame::Function { shared, cookie, .. } => (shared, Some(cookie)),
            Frame::Internal => return Err(Mismatch),
            Frame::Unbuilt => (0, None),
        };
        if code.tier == Tier::Baseline {
            // Such code does not say whose it is.
            if cookie.is_none() || heap.cookie_of(shared) != cookie {
                return Ok(None);
            }
            let place = heap.baseline_place(code, address, shared).ok_or(Mismatch)?;
            return Ok(Some(vec![place]));
        }
        let places = heap.optimised_places(code, address, !identity.was_interrupted);
        let outer = (places.as_ref()).and_then(|places| heap.cookie_of(places.first()?.shared));
        match outer.zip(cookie) {
            Some((found, expected)) if found != expected => Err(Mismatch),
            _ => Ok(places),
        }
    }

    fn lines(&mut self, places: &[Place]) -> Option<JitCode> {
        let lines = places.iter().map(|&Place { shared, position }| {
            let cookie = self.heap.cookie_of(shared)?;
            Some(self.functions.get(&self.heap, shared, cookie)?.at(position))
        });
        lines.collect::<Option<_>>().map(JitCode::Function)
    }

    /// A built-in is running on this function's frame. Most often it is the interpreter.
    fn interpreted(&mut self, frame: Frame) -> Option<JitCode> {
        let Frame::Function {
            shared,
            cookie,
            bytecode_check,
            position,
        } = frame
        else {
            return Some(JitCode::Native);
        };
        if shared == 0 && position == 0 {
            return Some(JitCode::Native);
        }
        let function = self.functions.get(&self.heap, shared, cookie)?;
        let mut in_script = None;
        if position != 0 {
            let bytecode = self.heap.bytecode_of(shared)?;
            (v8::bytecode_check(bytecode) == bytecode_check).then_some(())?;
            in_script = self.heap.position_in(bytecode, i64::from(position) - 2);
            (self.heap.cookie_of(shared)? == cookie).then_some(())?;
        }
        Some(JitCode::Function(vec![function.at(in_script)]))
    }

    /// Whether the step went by a frame pointer that is not this code's. The check fails too if the
    /// code is gone.
    fn has_skipped(&self, address: u64, identity: Identity) -> bool {
        if !identity.was_interrupted || identity.frame == Frame::Unbuilt {
            return false;
        }
        let mut code = LeafCode::default();
        let ahead = &mut bytemuck::bytes_of_mut(&mut code)[offset_of!(LeafCode, at)..];
        !self.heap.memory.fill(address, ahead) || rule_without_frame(&code).is_some()
    }
}

impl<S: Source> JitStep for Engine<S> {
    fn takes(&self, rule: &Rule) -> bool {
        v8::takes(rule)
    }

    fn step(
        &self,
        leaf: &Registers,
        cursor: &mut Cursor,
        stack: &mut dyn Memory,
        frame: &mut JitFrame,
    ) -> Result<(), WalkEnd> {
        let memory = &mut LiveMemory::new(&self.heap.memory, Some(stack));
        v8::step(&self.heap.offsets.layout, leaf, cursor, memory, frame)
    }
}

impl<S: Source> Jit for Engine<S> {
    fn name(&mut self, frame: &JitFrame) -> JitName {
        let (address, identity) = (frame.address, Identity::unpack(frame.identity));
        let pc = address.wrapping_add((!identity.was_interrupted).into());
        let is_unchanged =
            |heap: &Heap<S>| heap.memory.get(pc).map(v8::code_check) == Some(identity.code_check);
        let gone = JitName {
            code: GONE,
            is_step_right: !identity.was_interrupted,
        };
        let is_function = matches!(identity.frame, Frame::Function { .. });
        if !is_unchanged(&self.heap) {
            let code = if is_function { GONE } else { JitCode::Native };
            return JitName { code, ..gone };
        }
        let mut is_step_right = !self.has_skipped(address, identity);
        let reach = if is_function {
            LARGEST_FUNCTION
        } else {
            LARGEST_OTHER
        };
        let found = self.heap.code_at(address, reach);
        let code = match found.as_ref().map(|code| (code, code.tier)) {
            Some((_, Tier::RegularExpression)) => JitCode::Stub("RegExp".into()),
            None if is_function => GONE,
            None | Some((_, Tier::Other)) => JitCode::Native,
            // The few instructions before it has a frame count as its caller's.
            Some((_, Tier::Baseline)) if identity.frame == Frame::Unbuilt => JitCode::Glue,
            Some((code, _)) => {
                let places = self.places(code, address, identity);
                is_step_right &= places.is_ok();
                let lines = places.ok().flatten().and_then(|places| self.lines(&places));
                if self.heap.code(code.object).as_ref() != Some(code) || !is_unchanged(&self.heap) {
                    return gone;
                }
                lines.unwrap_or(GONE)
            }
        };
        JitName {
            code,
            is_step_right,
        }
    }

    fn name_in_file(&mut self, frame: &JitFrame) -> JitName {
        let identity = Identity::unpack(frame.identity);
        JitName {
            code: self.interpreted(identity.frame).unwrap_or(GONE),
            is_step_right: true,
        }
    }
}
