//! PHP: finding it in a file, and telling the kernel where its frames are.

mod names;
mod offsets;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc};

use profiler_common::{
    address::ElfAddress,
    rule::{Kind, Rule},
    script::{
        Attachment, ScriptFrame, Thread, Walker,
        php::{Layout, Php},
    },
};

use self::offsets::VERSIONS;
use super::{
    Attached, Described, Known, NativeRole, Process, Refusal, Runtime, Walked,
    projects::Projects,
    references::{Function, Reference},
};
use crate::{
    profile::Language,
    stacks::{
        binary::Binary,
        process::{Backing, JitRules, Mapping},
        symbols::NamedLine,
        unwind::Unwinder,
    },
    sys::{memory::RemoteMemory, text::until_nul},
};

pub const KNOWN: Known = Known {
    language: Language::Php,
    program: Php::PROGRAM,
    versions,
    detect,
};

fn versions() -> String {
    let versions: Vec<&str> = VERSIONS.iter().map(|(version, _)| *version).collect();
    format!("PHP {}", versions.join(", "))
}

fn detect(binary: &Arc<Binary>) -> Option<Box<dyn Runtime>> {
    let evaluator = binary.exported("execute_ex")?.address;
    Some(match Interpreter::of(binary, evaluator) {
        Ok(interpreter) => Box::new(interpreter),
        Err(refusal) => Box::new(refusal),
    })
}

/// What the interpreter's file says. Addresses are the file's.
#[derive(Clone)]
struct Interpreter {
    layout: Layout,
    evaluator: Vec<Range<u64>>,
    /// The evaluator's rule, if compiled code runs on its frame.
    jit_rule: Option<Rule>,
}

impl Interpreter {
    fn of(binary: &Arc<Binary>, evaluator: u64) -> Result<Self, Refusal> {
        let version = version(binary).unwrap_or("of no known version");
        let series: Vec<&str> = version.splitn(3, '.').take(2).collect();
        let known = VERSIONS
            .iter()
            .find(|(known, _)| *known == series.join("."));
        let (_, offsets) = known.ok_or_else(|| Refusal {
            reason: "unknown_version",
            remedy: format!("it runs PHP {version}, and we know {}.", versions()),
        })?;
        let globals = binary.exported("executor_globals").ok_or_else(|| Refusal {
            reason: "unknown_build",
            remedy: "its PHP is thread-safe (ZTS). Use one built without `--enable-zts`.".into(),
        })?;
        let evaluator = Function::at(binary, evaluator).ok_or_else(|| Refusal {
            reason: "unknown_build",
            remedy: "its PHP has no unwind data. Build it with `-fasynchronous-unwind-tables`."
                .into(),
        })?;
        let is_hybrid = is_hybrid(binary);
        Ok(Self {
            layout: Layout {
                globals: globals.address,
                uses_registers: is_hybrid.into(),
                offsets: *offsets,
            },
            jit_rule: is_hybrid.then(|| body_rule(binary, &evaluator)).flatten(),
            evaluator: evaluator.parts(binary),
        })
    }
}

/// Every build has the header that it would send to a browser.
fn version(binary: &Binary) -> Option<&str> {
    const HEADER: &[u8] = b"X-Powered-By: PHP/";
    let section = binary
        .raw_section(".rodata")
        .and_then(|section| section.uncompressed());
    let data = section.or(binary.data())?;
    let rest = &data[memchr::memmem::find(data, HEADER)? + HEADER.len()..];
    str::from_utf8(until_nul(&rest[..rest.len().min(64)])?).ok()
}

/// Whether the evaluator is one function that holds its state in registers, as gcc builds it.
fn is_hybrid(binary: &Binary) -> bool {
    /// Putting `ZEND_VM_KIND_HYBRID` in the result's register, on x86-64 and on arm64.
    const RETURNS_HYBRID: [&[u8]; 2] = [b"\xb8\x04\0\0\0", b"\x80\0\x80\x52"];
    let function = binary.exported("zend_vm_kind");
    let code =
        function.and_then(|function| binary.bytes_at(ElfAddress(function.address))?.get(..12));
    let has =
        |instruction: &&[u8]| memchr::memmem::find(code.unwrap_or_default(), instruction).is_some();
    RETURNS_HYBRID.iter().any(has)
}

/// The rule where the evaluator jumps to an instruction's code, which may be compiled code.
fn body_rule(binary: &Arc<Binary>, evaluator: &Function) -> Option<Rule> {
    let jump = evaluator
        .references
        .iter()
        .find_map(|reference| match reference {
            Reference::Dispatch(address) => Some(*address),
            _ => None,
        })?;
    let rule = Unwinder::default().rule(binary, ElfAddress(jump));
    [Kind::SP, Kind::FP].contains(&rule.kind).then_some(rule)
}

impl Runtime for Interpreter {
    fn attach(&self, process: &Process) -> Result<Box<dyn Attached>, Refusal> {
        let layout = Layout {
            globals: self.layout.globals.wrapping_add(process.bias),
            ..self.layout
        };
        Ok(Box::new(AttachedPhp {
            attachment: Attachment::new(Php::PROGRAM, &layout),
            interpreter: self.clone(),
            binary: Arc::clone(process.binary),
            bias: process.bias,
            pid: process.pid,
            projects: Projects::new(process, "composer.json"),
        }))
    }
}

struct AttachedPhp {
    attachment: Attachment,
    interpreter: Interpreter,
    binary: Arc<Binary>,
    bias: u64,
    pid: u32,
    projects: Projects,
}

impl Attached for AttachedPhp {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    /// A program that holds its own copy of PHP has frames that are more than plumbing.
    fn plumbing(&self) -> Option<&Arc<Binary>> {
        self.binary.name().contains("php").then_some(&self.binary)
    }

    /// Opcache keeps its compiled code in memory that the workers share. PCRE's is private.
    fn role(&self, mapping: &Mapping, address: u64) -> NativeRole {
        let holds = |part: &Range<u64>| part.contains(&address.wrapping_sub(self.bias));
        let is_compiled = mapping.backing == Backing::Jit && mapping.is_shared;
        if self.interpreter.evaluator.iter().any(holds)
            || (is_compiled && self.interpreter.jit_rule.is_some())
        {
            NativeRole::Evaluator
        } else {
            NativeRole::Other
        }
    }

    fn jit_rules(&self) -> JitRules {
        JitRules {
            private: None,
            shared: self.interpreter.jit_rule,
        }
    }

    fn name(&mut self, frame: &ScriptFrame, described: Option<&Described>) -> Vec<NamedLine> {
        let offsets = &self.interpreter.layout.offsets;
        let function =
            described.and_then(|described| names::function(described, offsets, self.pid));
        let line = function.map(|function| self.projects.line(function, frame, names::short_path));
        line.into_iter().collect()
    }

    fn walk(&self, thread: &Thread, salt: u64, memory: &mut RemoteMemory) -> Option<Walked> {
        Some(super::walk::<Php>(&self.attachment, thread, salt, memory))
    }
}
