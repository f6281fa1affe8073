//! Naming the frames that a JIT runtime's step has identified, each once in an interval.

use std::sync::Arc;

use profiler_common::{jit::JitFrame, script::mix, walk::WalkEnd};

use super::aggregator::{Aggregator, FrameIndex, FrameKey};
use crate::{
    profile::Language,
    stacks::{
        runtime::{Jit, JitCode},
        symbols::{CodeAddress, NamedFrame, NamedLine},
    },
};

/// What became of a frame.
#[derive(Clone, Copy)]
pub struct JitOutcome {
    /// Glue has none.
    index: Option<FrameIndex>,
    is_step_right: bool,
}

/// The runtime of a sample's process.
pub struct JitNamer<'a> {
    pub jit: &'a mut dyn Jit,
    pub language: Language,
    /// Keeps its frames apart from those of other processes.
    pub salt: u64,
}

impl JitNamer<'_> {
    /// Adds the frame to `stack`. The error is why its callers cannot be trusted.
    pub fn add(
        &mut self,
        frame: &JitFrame,
        aggregator: &mut Aggregator,
        stack: &mut Vec<FrameIndex>,
    ) -> Result<(), WalkEnd> {
        let key = FrameKey::Script {
            function: mix(mix(self.salt, frame.identity[0]), frame.identity[1]),
            position: frame.address,
        };
        let outcome = match aggregator.jit_outcomes.get(&key) {
            Some(&outcome) => outcome,
            None => {
                let name = self.jit.name(frame);
                let code = self.code_address(name.code);
                let outcome = JitOutcome {
                    index: code.map(|code| aggregator.intern(key, || code)),
                    is_step_right: name.is_step_right,
                };
                aggregator.jit_outcomes.insert(key, outcome);
                outcome
            }
        };
        stack.extend(outcome.index);
        (outcome.is_step_right.then_some(())).ok_or(WalkEnd::JIT_FRAME)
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
            JitCode::Glue => return None,
        };
        Some(CodeAddress::Named(Arc::new(NamedFrame {
            language,
            plumbing: None,
            lines,
        })))
    }
}
