//! What happens to processes beside their samples: mappings, forks, execs and exits.

use linux_perf_event_reader::{EventRecord, Mmap2FileId, RawEventRecord, RecordType};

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
        /// The thread of the parent that forked.
        thread: u32,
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

impl SidebandEvent {
    /// The event in one of perf's records, or `None` if it changes no process that we can see.
    pub fn of_record(record: &RawEventRecord) -> Option<Self> {
        use RecordType as Type;
        let wanted = [
            Type::MMAP2,
            Type::COMM,
            Type::FORK,
            Type::EXIT,
            Type::THROTTLE,
        ];
        if !wanted.contains(&record.record_type) {
            return None;
        }
        let time = record.timestamp()?;
        let (pid, kind) = match record.parse().ok()? {
            EventRecord::Throttle(_) => {
                return Some(Self {
                    time,
                    pid: 0,
                    kind: SidebandKind::Throttled,
                });
            }
            EventRecord::Mmap2(map) => {
                let Mmap2FileId::InodeAndVersion(file) = map.file_id else {
                    return None;
                };
                let mapped = Mapped {
                    tid: map.tid as u32,
                    start: map.address,
                    end: map.address.checked_add(map.length)?,
                    offset: map.page_offset,
                    major: file.major,
                    minor: file.minor,
                    inode: file.inode,
                    generation: file.inode_generation,
                    path: map.path.as_slice().into_owned(),
                    is_data: false,
                };
                (map.pid, SidebandKind::Mapped(mapped))
            }
            EventRecord::Comm(name) if name.is_execve => (name.pid, SidebandKind::Executed),
            // A new thread shares its process's address space.
            EventRecord::Fork(fork) if fork.pid == fork.tid => (
                fork.pid,
                SidebandKind::Forked {
                    parent: fork.ppid as u32,
                    thread: fork.ptid as u32,
                },
            ),
            EventRecord::Exit(exit) => (
                exit.pid,
                SidebandKind::Exited {
                    tid: exit.tid as u32,
                },
            ),
            _ => return None,
        };
        // A process outside our PID namespace has the id 0, and one that was reaped has -1.
        (pid > 0).then_some(Self {
            time,
            pid: pid as u32,
            kind,
        })
    }
}
