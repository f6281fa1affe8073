//! Runtimes whose frames are on the native stack. Their step leaves an identity with each frame, which
//! is named from the live process as soon as it is seen, since its code may soon be freed.

use std::{ops::Range, sync::Arc};

use bytemuck::Pod;
use profiler_common::{
    jit::{JitFrame, JitMemory, OBJECT_BYTES},
    rule::{Kind, Rule},
    script::ScriptEnd,
    walk::{Memory, WalkEnd},
};

use crate::{
    stacks::{
        symbols::NamedLine,
        unwind::{Ahead, JitStep, look_ahead},
    },
    sys::memory::RemoteMemory,
};

pub trait Jit: JitStep {
    /// Whether a function's memory may have gone to another since this time. A step that is taken
    /// later, in a handover, would then give the frame its successor's cookie. Each sample asks.
    fn may_have_reused_since(&mut self, _time: u64) -> bool {
        false
    }

    /// It must check the frame's cookie after reading as well as before.
    fn name(&mut self, frame: &JitFrame) -> JitName;

    /// As `name`, for a frame whose code is in a file.
    fn name_in_file(&mut self, frame: &JitFrame) -> JitName {
        self.name(frame)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitName {
    pub code: JitCode,
    /// If not, the frames after this one cannot be trusted.
    pub is_step_right: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JitCode {
    /// A function of the program's, then the calls inlined in it.
    Function(Vec<NamedLine>),
    /// Code of the runtime's own.
    Stub(Arc<str>),
    /// Frames that are not on the stack, or one that was freed before it could be named.
    Gap(ScriptEnd),
    /// Nothing worth a frame.
    Glue,
    /// Code that the runtime has no name for. Its file's symbols or a perf map may.
    Native,
}

/// A process's memory, or a test's stand-in for it.
pub trait Source {
    fn fill(&self, address: u64, into: &mut [u8]) -> bool;

    fn get<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(address, bytemuck::bytes_of_mut(&mut value))
            .then_some(value)
    }

    /// The caller bounds `len`.
    fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.fill(address, &mut bytes).then_some(bytes)
    }

    /// Printable ASCII that a zero ends within 128 bytes.
    fn c_string(&self, address: u64) -> Option<String> {
        const MAX: u64 = 128;
        // The next page may be unreadable.
        let in_page = (4096 - address % 4096).min(MAX);
        let bytes = [MAX, in_page]
            .into_iter()
            .find_map(|len| self.bytes(address, len as usize))?;
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?;
        let text = text.to_str().ok()?;
        let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        is_printable.then(|| text.to_owned())
    }
}

impl Source for RemoteMemory {
    fn fill(&self, address: u64, into: &mut [u8]) -> bool {
        self.read(address, into)
    }
}

/// What a runtime's step reads in user space.
pub struct LiveMemory<'a, S> {
    source: &'a S,
    stack: Option<&'a mut dyn Memory>,
    object: [u8; OBJECT_BYTES],
}

impl<'a, S: Source> LiveMemory<'a, S> {
    pub fn new(source: &'a S, stack: Option<&'a mut dyn Memory>) -> Self {
        Self {
            source,
            stack,
            object: [0; OBJECT_BYTES],
        }
    }

    pub fn look_ahead(&self, pc: u64, code: Range<u64>, is_method: bool) -> Ahead {
        look_ahead(pc, code, is_method, |at, into| self.source.fill(at, into))
    }
}

impl<S: Source> JitMemory for LiveMemory<'_, S> {
    fn stack(&mut self, address: u64) -> Result<u64, WalkEnd> {
        let stack = self.stack.as_mut().ok_or(WalkEnd::NOT_COPIED)?;
        stack.word(address)
    }

    fn peek(&mut self, address: u64) -> Result<u64, WalkEnd> {
        self.source.get(address).ok_or(WalkEnd::UNREADABLE)
    }

    fn load(&mut self, address: u64) -> Result<(), WalkEnd> {
        let is_read = self.source.fill(address, &mut self.object);
        is_read.then_some(()).ok_or(WalkEnd::UNREADABLE)
    }

    fn loaded(&self, offset: u64) -> u64 {
        let bytes = self.object.get(offset as usize..);
        let bytes = bytes.and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_ne_bytes(*bytes))
    }

    fn infer(&mut self, pc: u64, code: Range<u64>, size: u64) -> Result<Rule, WalkEnd> {
        let ahead = self.look_ahead(pc, code, size != 0);
        let beyond_frame = |pushed: u64| {
            let cfa = size.checked_add(pushed)?.try_into().ok()?;
            (size != 0 && pushed != 0).then_some(Rule {
                kind: Kind::SP,
                cfa,
                fp: -16,
                ra: -8,
                ..Rule::MISSING
            })
        };
        let rule = ahead.rule.or_else(|| beyond_frame(ahead.pushed?));
        rule.ok_or(WalkEnd::NO_RULE)
    }
}
