//! Naming the frames that a JIT runtime's step has identified, each once in an interval.

use std::sync::Arc;

use profiler_common::{
    jit::JitFrame,
    script::{ScriptEnd, mix},
};

use super::aggregator::{Aggregator, FrameIndex, FrameKey};
use crate::{
    profile::Language,
    stacks::{
        runtime::{Jit, JitCode},
        symbols::{CodeAddress, NamedFrame, NamedLine},
    },
};

/// A name can be out of reach for a moment, as during a collection. So a frame that has none is
/// tried this many times, as its samples come.
const MAX_TRIES: u8 = 4;

/// What became of a frame.
#[derive(Clone, Copy)]
pub struct JitOutcome {
    /// Glue has none, and neither has native code.
    pub index: Option<FrameIndex>,
    /// It is to be named by its address, like any other frame.
    pub is_native: bool,
    /// If not, its callers cannot be trusted.
    pub is_step_right: bool,
    tries_left: u8,
}

/// The runtime of a sample's process.
pub struct JitNamer<'a> {
    pub jit: &'a mut dyn Jit,
    pub language: Language,
    /// Keeps its frames apart from those of other processes.
    pub salt: u64,
}

impl JitNamer<'_> {
    pub fn outcome(
        &mut self,
        frame: &JitFrame,
        is_in_file: impl FnOnce() -> bool,
        aggregator: &mut Aggregator,
    ) -> JitOutcome {
        let key = FrameKey::Script {
            function: mix(mix(self.salt, frame.identity[0]), frame.identity[1]),
            position: frame.address,
        };
        let tries = match aggregator.jit_outcomes.get(&key) {
            Some(&outcome) if outcome.tries_left == 0 => return outcome,
            Some(outcome) => outcome.tries_left,
            None => MAX_TRIES,
        };
        let name = match is_in_file() {
            true => self.jit.name_in_file(frame),
            false => self.jit.name(frame),
        };
        let (interned, tries_left) = match name.code {
            JitCode::Gap(end @ ScriptEnd::UNNAMED) => (FrameKey::ScriptGap(end), tries - 1),
            _ => (key, 0),
        };
        let outcome = JitOutcome {
            is_native: name.code == JitCode::Native,
            index: (self.code_address(name.code)).map(|code| aggregator.intern(interned, || code)),
            is_step_right: name.is_step_right,
            tries_left,
        };
        aggregator.jit_outcomes.insert(key, outcome);
        outcome
    }

    fn code_address(&self, code: JitCode) -> Option<CodeAddress> {
        let (language, lines) = match code {
            JitCode::Function(lines) => (self.language, lines),
            JitCode::Stub(function) => {
                let (file, line) = (None, 0);
                let line = NamedLine {
                    function,
                    file,
                    line,
                };
                (Language::Native, vec![line])
            }
            JitCode::Gap(end) => return Some(CodeAddress::ScriptGap(end)),
            JitCode::Glue | JitCode::Native => return None,
        };
        Some(CodeAddress::Named(Arc::new(NamedFrame {
            language,
            plumbing: None,
            lines,
        })))
    }
}
