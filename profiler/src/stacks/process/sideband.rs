//! What happens to processes beside their samples: mappings, forks, execs and exits.

use crate::sys::procfs::Mapped;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SidebandEvent {
    pub time: u64,
    pub pid: u32,
    pub kind: SidebandKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SidebandKind {
    Mapped(Mapped),
    Forked {
        parent: u32,
    },
    Executed,
    /// One of the process's threads exited.
    Exited {
        tid: u32,
    },
    /// Events of any process may be missing, from the time of this one to `until`.
    Lost {
        until: u64,
    },
    Throttled,
}
