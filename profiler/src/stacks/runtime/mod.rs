//! What we know of language runtimes. Each has a folder, and four duties:
//!
//! - **detect** itself in a file, once for each file;
//! - **attach** to a process that maps the file, which tells the kernel how to find its frames;
//! - **name** a frame that the kernel found;
//! - give a **remedy** when it cannot attach.

mod descriptions;
#[cfg(test)]
mod fake_heap;
mod frame_pointers;
mod hotspot;
mod jit;
mod merge;
mod php;
mod projects;
mod python;
mod references;
mod ruby;
mod v8;
mod walk;

use std::sync::Arc;

use profiler_common::script::{Attachment, ScriptFrame, Thread};

pub use self::{
    descriptions::{Described, Descriptions},
    frame_pointers::missing_frame_pointer_flag,
    jit::{Jit, JitCode},
    merge::{Merged, NativeFrame, NativeRole, NativeStack, merge},
    references::{Function, Reference},
    walk::{ScriptList, Walked, walk},
};
use crate::{
    profile::Language,
    stacks::{
        binary::Binary,
        process::{Backing, JitRules, Mapping},
        symbols::NamedLine,
    },
    sys::memory::RemoteMemory,
};

/// A runtime whose frames we can show.
pub struct Known {
    pub language: Language,
    /// See `Attachment::program`.
    pub program: u32,
    /// Its name and the versions that we know, for people.
    pub versions: fn() -> String,
    /// It is asked of every file that any target maps, so it must say no quickly.
    pub detect: fn(&Arc<Binary>) -> Option<Box<dyn Runtime>>,
}

/// A process that has several shows the frames of the first.
pub const KNOWN: &[Known] = &[
    python::KNOWN,
    ruby::KNOWN,
    php::KNOWN,
    hotspot::KNOWN,
    v8::KNOWN,
];

/// The runtime that a file has, and its place in `KNOWN`.
pub fn detect(binary: &Arc<Binary>) -> Option<(usize, Box<dyn Runtime>)> {
    let mut known = KNOWN.iter().enumerate().filter(|_| binary.is_64_bit());
    known.find_map(|(rank, known)| Some((rank, (known.detect)(binary)?)))
}

/// The runtime that a file has, or will load.
pub fn foresee(binary: &Arc<Binary>) -> Option<&'static Known> {
    match hotspot::is_launcher(binary) {
        true => Some(&hotspot::KNOWN),
        false => Some(&KNOWN[detect(binary)?.0]),
    }
}

/// A runtime as one file has it. It must not keep the file open.
pub trait Runtime: Send {
    /// After a refusal it is asked again: whenever the process maps a file, and now and then.
    fn attach(&self, process: &Process) -> Result<Box<dyn Attached>, Refusal>;
}

/// A process that maps a runtime's file. It may have ended.
pub struct Process<'a> {
    pub pid: u32,
    pub binary: &'a Arc<Binary>,
    /// An address in the file, plus this, is an address in the process.
    pub bias: u64,
    pub mappings: &'a [Mapping],
}

impl Process<'_> {
    /// Each file that it maps, with its bias.
    pub fn files(&self) -> impl Iterator<Item = (&Arc<Binary>, u64)> {
        self.mappings
            .iter()
            .filter_map(|mapping| match &mapping.backing {
                Backing::File { binary, bias } => Some((binary, *bias)),
                _ => None,
            })
    }
}

/// Why a process has no script frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    /// A word for programs, such as `unknown_version`.
    pub reason: &'static str,
    /// The cause and the cure, worded to follow "PROCESS has no script frames: ".
    pub remedy: String,
}

impl Refusal {
    /// The runtime is not ready yet. That is no fault, so nobody is told.
    pub fn starting() -> Self {
        Self {
            reason: "starting",
            remedy: String::new(),
        }
    }

    pub fn is_starting(&self) -> bool {
        *self == Self::starting()
    }
}

/// A runtime in one address space. The defaults are for one that has no list of script frames.
pub trait Attached: Send {
    fn attachment(&self) -> &Attachment;

    /// For a runtime whose frames are on the native stack. It needs none of the methods below.
    fn jit(&mut self) -> Option<&mut dyn Jit> {
        None
    }

    /// The file whose frames are only plumbing when they lead to a script frame, if there is one.
    fn plumbing(&self) -> Option<&Arc<Binary>> {
        None
    }

    /// What a native frame is to the runtime, given its address in the process.
    fn role(&self, _mapping: &Mapping, _address: u64) -> NativeRole {
        NativeRole::Other
    }

    /// See `NativeStack::groups_come_first`.
    fn groups_come_first(&self) -> bool {
        true
    }

    fn jit_rules(&self) -> JitRules {
        JitRules::default()
    }

    /// The function, then the calls inlined in it, or nothing if its name is in doubt. It is asked
    /// on the reader thread, when an interval first has the frame.
    fn name(&mut self, _frame: &ScriptFrame, _described: Option<&Described>) -> Vec<NamedLine> {
        Vec::new()
    }

    /// Walks a thread that is asleep, as the kernel would have: see [`walk`].
    fn walk(&self, _thread: &Thread, _salt: u64, _memory: &mut RemoteMemory) -> Option<Walked> {
        None
    }
}

/// A file that has a runtime which we cannot read.
impl Runtime for Refusal {
    fn attach(&self, _: &Process) -> Result<Box<dyn Attached>, Refusal> {
        Err(self.clone())
    }
}
