//! Frames to names, lines and inlined calls, worked out on other threads while sampling goes on.
//!
//! Each source of names has a thread of its own, so that a slow one holds up no other. A frame in a
//! file is named from symbol tables first, and then refined from DWARF if that comes in time.

mod cache;
mod debuginfod;
mod demangle;
mod dwarf;
mod files;
mod jit;
mod kernel;
mod later;
mod plt;
mod remedy;
mod requests;
mod source;
mod starts;
mod table;
#[cfg(test)]
mod tests;
mod worker_thread;

use std::{path::PathBuf, sync::Arc};

pub use debuginfod::take_server_failures;
pub use demangle::{demangle, without_version};
pub use dwarf::{LineRow, LineTables, SourceLine, serve_if_dwarf_child};
pub use jit::PerfMap;
pub use kernel::KernelLookup;
pub use later::DebugFiles;
use profiler_common::{address::ElfAddress, script::ScriptEnd};
pub use remedy::remedy;
pub use requests::{Answers, SymbolRequests};
pub use source::Source;

use self::{requests::Ticket, worker_thread::WorkerThread};
use crate::{profile::Language, stacks::binary::Binary};

#[derive(Clone, Default)]
pub struct Options {
    pub debug_dirs: Vec<PathBuf>,
    /// Servers to ask before those in `DEBUGINFOD_URLS`.
    pub debuginfod: Vec<String>,
    /// Without it, kernel frames are named from `/proc/kallsyms`.
    pub kernel_lookup: Option<kernel::SharedLookup>,
}

/// A place in code. For a caller, its return address minus one.
#[derive(Clone)]
pub enum CodeAddress {
    File {
        binary: Arc<Binary>,
        address: ElfAddress,
    },
    Kernel(u64),
    Jit {
        map: Arc<PerfMap>,
        address: u64,
    },
    /// A frame of a language runtime, which has named it already.
    Named(Arc<NamedFrame>),
    /// Where such frames are missing.
    ScriptGap(ScriptEnd),
}

pub struct NamedFrame {
    pub language: Language,
    /// The interpreter, if its own frames on the way to this one are only plumbing.
    pub plumbing: Option<Arc<Binary>>,
    pub lines: Vec<NamedLine>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbolized {
    /// The function, then the calls inlined in it. Empty if the frame has no name.
    pub lines: Vec<NamedLine>,
    /// Why the frame has no name.
    pub missing: Option<UnresolvedReason>,
    /// The frame's file has DWARF that was not read in time, so lines and inlined calls are absent.
    pub lacks_debug_info: bool,
    /// Why the frame's DWARF could not be read.
    pub debug_info_fault: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedLine {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    /// Zero if unknown.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UnresolvedReason {
    /// The file has no symbol table, and no debug file was found.
    Stripped,
    /// The file has a symbol table, which leaves this address out.
    NoSymbol,
    /// The file could not be opened, or is malformed.
    Unreadable,
    /// The file, its debug file or its perf map could not be opened, for want of descriptors.
    OutOfDescriptors,
    /// We had mapped as many files as the kernel lets us.
    OutOfMappings,
    /// The file was truncated or overwritten.
    Changed,
    /// Its file or debuginfod server did not answer in time.
    Slow,
    KernelHidden,
    /// Generated code in the kernel, or a module that has been unloaded.
    NotInKernel,
    NoPerfMap,
    /// The perf map is another user's, or an earlier process's.
    ForeignPerfMap,
    NotInPerfMap,
    PerfMapsTooLarge,
}

impl Symbolized {
    fn function(function: Arc<str>) -> Self {
        Self::lines(vec![NamedLine {
            function,
            file: None,
            line: 0,
        }])
    }

    fn lines(lines: Vec<NamedLine>) -> Self {
        Self {
            lines,
            missing: None,
            lacks_debug_info: false,
            debug_info_fault: None,
        }
    }
}

impl From<UnresolvedReason> for Symbolized {
    fn from(reason: UnresolvedReason) -> Self {
        Self {
            lines: Vec::new(),
            missing: Some(reason),
            lacks_debug_info: false,
            debug_info_fault: None,
        }
    }
}

/// The naming threads. They end when every clone and every `SymbolRequests` is dropped.
#[derive(Clone)]
pub struct Symbols(Arc<Workers>);

struct Workers {
    files: WorkerThread<files::Job>,
    kernel: WorkerThread<kernel::Job>,
    jit: WorkerThread<jit::Job>,
}

impl Symbols {
    pub fn start(options: Options) -> Self {
        let lookup = options.kernel_lookup.clone();
        Self(Arc::new(Workers {
            files: WorkerThread::start("names", move || files::Files::new(options)),
            kernel: WorkerThread::start("kernel-names", move || kernel::Kernel::new(lookup)),
            jit: WorkerThread::start("jit-names", jit::Jit::default),
        }))
    }

    pub fn batch(&self) -> SymbolRequests {
        SymbolRequests::new(self.clone())
    }

    fn submit(&self, frame: CodeAddress, ticket: Ticket) {
        match frame {
            CodeAddress::File { binary, address } => self.0.files.push(files::Job {
                binary,
                address,
                ticket,
            }),
            CodeAddress::Named(frame) => ticket.answer(Symbolized::lines(frame.lines.clone())),
            CodeAddress::ScriptGap(_) => ticket.answer(Symbolized::lines(Vec::new())),
            CodeAddress::Kernel(address) => self.0.kernel.push(kernel::Job { address, ticket }),
            CodeAddress::Jit { map, address } => self.0.jit.push(jit::Job {
                map,
                address,
                ticket,
            }),
        }
    }

    fn flush(&self) {
        self.0.files.flush();
        self.0.kernel.flush();
        self.0.jit.flush();
    }
}
