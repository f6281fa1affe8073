//! CPython, from 3.9 on. Its walker is `profiler_common::script::python`.

mod keys;
mod lines;
mod names;
mod objects;
mod offsets;
mod scopes;
#[cfg(test)]
mod tests;
mod version;

use std::{ops::Range, sync::Arc};

use profiler_common::script::{
    Attachment, ScriptFrame, Thread, Walker,
    python::{Layout, Python},
};

use self::{names::Names, objects::Objects, version::Version};
use super::{Attached, Described, Known, NativeRole, Process, Refusal, Runtime, Walked};
use crate::{
    profile::Language,
    stacks::{
        binary::Binary,
        process::{Backing, Mapping},
        symbols::NamedLine,
    },
    sys::memory::RemoteMemory,
};

pub const KNOWN: Known = Known {
    language: Language::Python,
    program: Python::PROGRAM,
    versions: version::known,
    detect,
};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// An interpreter's file.
struct Interpreter {
    version: &'static Version,
    /// The addresses of the evaluator, and of its seldom used part if that has a symbol.
    evaluator: Vec<Range<u64>>,
    symbols: [Object; 4],
}

/// A variable of the interpreter's.
struct Object {
    name: &'static str,
    address: u64,
}

fn detect(binary: &Arc<Binary>) -> Option<Box<dyn Runtime>> {
    // A program that embeds Python may export nothing.
    let is_python = binary.exported(EVALUATOR).is_some()
        || (binary.entry().is_some() && binary.raw_section(".PyRuntime").is_some());
    is_python.then(|| match Interpreter::of(binary) {
        Ok(interpreter) => Box::new(interpreter) as Box<dyn Runtime>,
        Err(refusal) => Box::new(refusal),
    })
}

impl Interpreter {
    fn of(binary: &Binary) -> Result<Self, Refusal> {
        let symbol = |name: &'static str| {
            binary.defined(name).ok_or_else(|| Refusal {
                reason: "no_symbols",
                remedy: format!(
                    "its Python is stripped, and does not export {name}. Link it with -rdynamic."
                ),
            })
        };
        let object = |name| {
            symbol(name).map(|symbol| Object {
                name,
                address: symbol.address,
            })
        };
        let mut evaluator = vec![symbol(EVALUATOR)?.extent()];
        let runtime = object("_PyRuntime")?;
        let version = version::of(binary, runtime.address)?;
        // Only where evaluators are counted must every one be known.
        if version.x86_64.minor <= 10 {
            let cold = binary.defined(&format!("{EVALUATOR}.cold"));
            evaluator.extend(cold.map(|symbol| symbol.extent()));
        }
        Ok(Self {
            version,
            evaluator,
            symbols: [
                runtime,
                object("PyCode_Type")?,
                object("PyUnicode_Type")?,
                object("PyBytes_Type")?,
            ],
        })
    }
}

impl Object {
    /// A program that is linked with the library may have its own copy, which is then the real one.
    fn address_in(&self, process: &Process) -> u64 {
        let copy = process.files().find_map(|(binary, bias)| {
            let symbol = binary.exported(self.name)?;
            let is_copy = binary.exported(EVALUATOR).is_none();
            is_copy.then(|| symbol.address.wrapping_add(bias))
        });
        copy.unwrap_or(self.address.wrapping_add(process.bias))
    }
}

impl Runtime for Interpreter {
    fn attach(&self, process: &Process) -> Result<Box<dyn Attached>, Refusal> {
        let library = keys::library(process)?;
        let [runtime, code_type, string_type, bytes_type] =
            (self.symbols.each_ref()).map(|object| object.address_in(process));
        let layout = Layout {
            runtime,
            code_type,
            key_tables: library.key_tables,
            // They differ only by the size of a mutex, which musl has the same everywhere.
            offsets: match cfg!(target_arch = "aarch64") && !library.is_musl {
                true => self.version.aarch64,
                false => self.version.x86_64,
            },
        };
        let in_process = |range: &Range<u64>| {
            range.start.wrapping_add(process.bias)..range.end.wrapping_add(process.bias)
        };
        Ok(Box::new(AttachedPython {
            attachment: Attachment::new(Python::PROGRAM, &layout),
            binary: Arc::clone(process.binary),
            evaluator: self.evaluator.iter().map(in_process).collect(),
            objects: Objects {
                pid: process.pid,
                offsets: layout.offsets,
                string_type,
                bytes_type,
            },
            names: Names::new(process),
        }))
    }
}

struct AttachedPython {
    attachment: Attachment,
    binary: Arc<Binary>,
    evaluator: Vec<Range<u64>>,
    objects: Objects,
    names: Names,
}

impl Attached for AttachedPython {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    /// A program that holds its own copy of Python has frames that are more than plumbing.
    fn plumbing(&self) -> Option<&Arc<Binary>> {
        let name = self.binary.name();
        let name = name.strip_prefix("lib").unwrap_or(name);
        name.starts_with("python").then_some(&self.binary)
    }

    fn groups_come_first(&self) -> bool {
        false
    }

    fn role(&self, mapping: &Mapping, address: u64) -> NativeRole {
        match &mapping.backing {
            _ if self.evaluator.iter().any(|range| range.contains(&address)) => {
                NativeRole::Evaluator
            }
            Backing::File { binary, .. } if binary.name().starts_with("_greenlet") => {
                NativeRole::Boundary
            }
            Backing::File { .. } | Backing::Unknown => NativeRole::Other,
            _ => NativeRole::Trampoline,
        }
    }

    fn name(&mut self, frame: &ScriptFrame, described: Option<&Described>) -> Vec<NamedLine> {
        let Some(code) = described.and_then(|described| self.objects.code(described)) else {
            return Vec::new();
        };
        let minor = self.objects.offsets.minor;
        vec![NamedLine {
            function: self.names.of(&code, minor).into(),
            line: code.lines.map_or(0, |table| {
                lines::line_at(minor, &table, code.first_line, frame.position)
            }),
            file: Some(code.file.into()),
        }]
    }

    fn walk(&self, thread: &Thread, salt: u64, memory: &mut RemoteMemory) -> Option<Walked> {
        Some(super::walk::<Python>(
            &self.attachment,
            thread,
            salt,
            memory,
        ))
    }
}
