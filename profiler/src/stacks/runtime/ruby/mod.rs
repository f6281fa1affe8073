//! CRuby: finding it in a file, and telling the kernel where its frames are.

mod locate;
mod names;
mod offsets;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc};

use profiler_common::{
    address::ElfAddress,
    rule::Rule,
    script::{
        Attachment, ScriptFrame, Thread, Walker,
        ruby::{Layout, Offsets, Ruby},
    },
};

use self::{locate::Context, offsets::VERSIONS};
use super::{
    Attached, Described, Known, NativeRole, Process, Refusal, Runtime, Walked, projects::Projects,
};
use crate::{
    profile::Language,
    stacks::{
        binary::Binary,
        process::{Backing, JitRules, Mapping},
        symbols::NamedLine,
    },
    sys::{memory::RemoteMemory, text::until_nul},
};

pub const KNOWN: Known = Known {
    language: Language::Ruby,
    program: Ruby::PROGRAM,
    versions,
    detect,
};

fn versions() -> String {
    let versions: Vec<&str> = VERSIONS.iter().map(|(version, _)| *version).collect();
    format!("CRuby {}", versions.join(", "))
}

fn detect(binary: &Arc<Binary>) -> Option<Box<dyn Runtime>> {
    binary.exported("rb_thread_current")?;
    let version = binary.bytes_at(ElfAddress(binary.exported("ruby_version")?.address))?;
    let version = str::from_utf8(until_nul(version.get(..16)?)?).ok()?;
    Some(match Interpreter::of(binary, version) {
        Ok(interpreter) => Box::new(interpreter),
        Err(refusal) => Box::new(refusal),
    })
}

/// What the interpreter's file says. Addresses are the file's.
struct Interpreter {
    offsets: Offsets,
    context: Context,
    symbol_names: u64,
    evaluator: Vec<Range<u64>>,
}

impl Interpreter {
    fn of(binary: &Arc<Binary>, version: &str) -> Result<Self, Refusal> {
        let series = version.rsplit_once('.').map(|(series, _)| series);
        let known = VERSIONS.iter().find(|(known, _)| Some(*known) == series);
        let (_, offsets) = known.ok_or_else(|| Refusal {
            reason: "unknown_version",
            remedy: format!("it runs Ruby {version}, and we know {}.", versions()),
        })?;
        let lacks = |what: &str| Refusal {
            reason: "unknown_build",
            remedy: format!(
                "we cannot find {what} in this build of Ruby {version}. One that gcc has made \
                 with `--enable-shared` should work."
            ),
        };
        Ok(Self {
            offsets: *offsets,
            context: locate::context(binary).ok_or_else(|| lacks("a thread's state"))?,
            symbol_names: locate::symbol_names(binary).ok_or_else(|| lacks("the symbols"))?,
            evaluator: locate::evaluator(binary).ok_or_else(|| lacks("the evaluator"))?,
        })
    }
}

impl Runtime for Interpreter {
    fn attach(&self, process: &Process) -> Result<Box<dyn Attached>, Refusal> {
        let needed = process.binary.dynamic_strings(object::elf::DT_NEEDED);
        let is_glibc = needed.iter().any(|library| library == "libc.so.6");
        let mut layout = Layout {
            context_index: 0,
            context_offset_at: 0,
            context_offset: 0,
            dtv_entry: if is_glibc { 16 } else { 8 },
            symbol_names: self.symbol_names.wrapping_add(process.bias),
            offsets: self.offsets,
        };
        match self.context {
            Context::Index(at) => layout.context_index = at.wrapping_add(process.bias),
            Context::OffsetAt(at) => layout.context_offset_at = at.wrapping_add(process.bias),
            Context::Offset(offset) => layout.context_offset = offset as u64,
        }
        Ok(Box::new(AttachedRuby {
            attachment: Attachment::new(Ruby::PROGRAM, &layout),
            binary: Arc::clone(process.binary),
            bias: process.bias,
            evaluator: self.evaluator.clone(),
            projects: Projects::new(process, "Gemfile"),
        }))
    }
}

struct AttachedRuby {
    attachment: Attachment,
    binary: Arc<Binary>,
    bias: u64,
    evaluator: Vec<Range<u64>>,
    projects: Projects,
}

impl Attached for AttachedRuby {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    /// A program that holds its own copy of Ruby has frames that are more than plumbing.
    fn plumbing(&self) -> Option<&Arc<Binary>> {
        self.binary.name().contains("ruby").then_some(&self.binary)
    }

    fn role(&self, mapping: &Mapping, address: u64) -> NativeRole {
        let holds = |part: &Range<u64>| part.contains(&address.wrapping_sub(self.bias));
        match &mapping.backing {
            _ if self.evaluator.iter().any(holds) => NativeRole::Evaluator,
            Backing::File { binary, .. } if binary.id() == self.binary.id() => {
                NativeRole::Interpreter
            }
            Backing::Jit => NativeRole::Compiled,
            _ => NativeRole::Other,
        }
    }

    /// On arm64, YJIT keeps a frame pointer.
    fn jit_rules(&self) -> JitRules {
        let mut segments = self.binary.segments().iter();
        let code = segments.find(|segment| cfg!(target_arch = "x86_64") && segment.executable);
        let rule =
            code.map(|code| Rule::yjit(code.address.0.wrapping_add(self.bias), code.file_size));
        JitRules {
            private: rule,
            shared: None,
        }
    }

    fn name(&mut self, frame: &ScriptFrame, described: Option<&Described>) -> Vec<NamedLine> {
        let literal = |at: u64| self.binary.bytes_at(ElfAddress(at.wrapping_sub(self.bias)));
        let function = described.and_then(|described| names::function(described, literal));
        let line = function.map(|function| self.projects.line(function, frame, names::short_path));
        line.into_iter().collect()
    }

    fn walk(&self, thread: &Thread, salt: u64, memory: &mut RemoteMemory) -> Option<Walked> {
        Some(super::walk::<Ruby>(&self.attachment, thread, salt, memory))
    }
}
