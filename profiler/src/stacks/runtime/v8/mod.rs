//! V8, which runs Node's JavaScript. The step through its frames is in `profiler_common::v8`.

mod code;
mod engine;
mod functions;
mod heap;
mod offsets;
mod positions;
mod source;
#[cfg(test)]
mod tests;
mod translations;

use std::sync::Arc;

use profiler_common::{
    script::{Attachment, ScriptFrame},
    v8::PROGRAM,
};

use self::{engine::Engine, heap::Heap, offsets::Offsets};
use super::{Attached, Known, Process, Refusal, Runtime, jit::Jit, projects::Projects};
use crate::{profile::Language, stacks::binary::Binary, sys::memory::RemoteMemory};

pub const KNOWN: Known = Known {
    language: Language::JavaScript,
    program: PROGRAM,
    versions: || "Node 20, 22 and 24".into(),
    detect,
};

fn detect(binary: &Arc<Binary>) -> Option<Box<dyn Runtime>> {
    binary.exported("v8dbg_SmiTag")?;
    Some(match Offsets::of(binary) {
        Ok(offsets) => Box::new(V8(Arc::new(offsets))),
        Err(refusal) => Box::new(refusal),
    })
}

fn refusal(reason: &'static str, fault: &str) -> Refusal {
    Refusal {
        reason,
        remedy: format!("this V8 {fault}, so its names can only come from a perf map."),
    }
}

struct V8(Arc<Offsets>);

impl Runtime for V8 {
    fn attach(&self, process: &Process) -> Result<Box<dyn Attached>, Refusal> {
        let unreadable = || {
            refusal(
                "unreadable",
                "ended too soon, or we may not read its memory",
            )
        };
        let heap = Heap {
            memory: RemoteMemory::of(process.pid).ok_or_else(unreadable)?,
            offsets: Arc::clone(&self.0),
        };
        let mut projects = Projects::new(process, "package.json");
        let title = move |function| {
            let frame: ScriptFrame = bytemuck::Zeroable::zeroed();
            projects.line(function, &frame, functions::short_path)
        };
        Ok(Box::new(AttachedV8 {
            attachment: Attachment::new(PROGRAM, &self.0.layout),
            engine: Engine::new(heap, Box::new(title)),
        }))
    }
}

struct AttachedV8 {
    attachment: Attachment,
    engine: Engine<RemoteMemory>,
}

impl Attached for AttachedV8 {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    fn jit(&mut self) -> Option<&mut dyn Jit> {
        Some(&mut self.engine)
    }
}
