//! The address spaces of a recording that was made earlier. Its changes and samples come in order,
//! so no history is kept, and nothing here looks at the processes of this machine.

use std::sync::Arc;

use super::{AddressSpace, Backing, Mapping, Processes, backing};
use crate::{stacks::binary::Binary, sys::procfs::Mapped};

/// What a recorded mapping holds.
pub enum RecordedCode {
    File(Arc<Binary>),
    Generated,
    Unknown,
}

impl<T: Default> Processes<T> {
    /// An empty one if nothing was recorded of the process.
    pub fn recorded(&mut self, pid: u32) -> &mut AddressSpace<T> {
        if !self.knows(pid) {
            self.begin(pid, AddressSpace::new(0));
        }
        self.current(pid).expect("a process that was just begun")
    }

    /// Gives the process a copy of its parent's address space, or else an empty one.
    pub fn begin_recorded(&mut self, pid: u32, parent: Option<u32>) {
        let space = match parent.and_then(|parent| self.current(parent)) {
            Some(space) => space.fork(0),
            None => AddressSpace::new(0),
        };
        self.end_recorded(pid);
        self.begin(pid, space);
    }

    pub fn end_recorded(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    pub fn map_recorded(&mut self, pid: u32, mapped: &Mapped, code: RecordedCode) {
        let whole = |backing| Mapping::new(mapped.start..mapped.end, backing);
        let mapping = match code {
            RecordedCode::File(binary) => backing::place(binary, mapped),
            RecordedCode::Generated => whole(Backing::Jit),
            RecordedCode::Unknown => whole(Backing::Unknown),
        };
        let space = self.recorded(pid);
        space.map(mapping, 0);
        space.forget_before(u64::MAX);
    }
}
