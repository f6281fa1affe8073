//! The threads and processes of a recording: their names, and how long their mappings are needed.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use linux_perf_event_reader::{CommOrExecRecord, ForkOrExitRecord, SampleRecord};
use profiler_common::records::{Sample, Tag};
use rustc_hash::FxHashMap;

use crate::{
    profile::grouped,
    stacks::{pipeline::ProcessState, process::RecordedCode},
    sys::procfs::Mapped,
};

type Processes = crate::stacks::process::Processes<ProcessState>;
/// As in a `Sample`.
type Name = [u64; 2];

/// A thread is sampled for a while after its exit is recorded, so the latest to exit are kept.
const KEPT_AFTER_EXIT: usize = 4096;
/// At one time.
const MAX_THREADS: usize = 1 << 20;
const MAX_MAPPINGS: usize = 1 << 24;
const MAX_MAPPINGS_OF_PROCESS: usize = 1 << 17;

#[derive(Default)]
pub struct Tasks {
    threads: FxHashMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    /// Oldest first.
    exited: VecDeque<u32>,
    mappings: usize,
}

struct Thread {
    pid: u32,
    name: Name,
    has_exited: bool,
}

struct Process {
    name: Name,
    /// How many of `Tasks::threads` are its own.
    threads: usize,
    mappings: usize,
    is_executing: bool,
}

fn name_of(text: &[u8]) -> Name {
    let mut name = [0_u8; 16];
    let length = text.len().min(name.len());
    name[..length].copy_from_slice(&text[..length]);
    bytemuck::cast(name)
}

/// What perf calls a task whose name it was not told.
fn nameless(id: u32) -> Name {
    match id {
        0 => name_of(b"swapper"),
        _ => name_of(format!(":{}", id as i32).as_bytes()),
    }
}

impl Tasks {
    /// Adds the thread and its process, if they are new.
    fn enter(&mut self, pid: u32, tid: u32) -> Result<(&mut Process, &mut Thread)> {
        ensure!(
            self.threads.len().max(self.processes.len()) < MAX_THREADS,
            "the file has more than the limit of {} threads at once",
            grouped(MAX_THREADS as u64)
        );
        let process = self.processes.entry(pid).or_insert_with(|| Process {
            name: nameless(pid),
            threads: 0,
            mappings: 0,
            is_executing: false,
        });
        let thread = self.threads.entry(tid).or_insert_with(|| {
            process.threads += 1;
            Thread {
                pid,
                name: nameless(tid),
                has_exited: false,
            }
        });
        Ok((process, thread))
    }

    fn forget(&mut self, tid: u32, spaces: &mut Processes) {
        if let Some(Thread { pid, .. }) = self.threads.remove(&tid)
            && let Some(process) = self.processes.get_mut(&pid)
        {
            process.threads -= 1;
            if process.threads == 0 {
                self.mappings -= process.mappings;
                self.processes.remove(&pid);
                spaces.end_recorded(pid);
            }
        }
    }

    fn count_mappings(&mut self, pid: u32, spaces: &mut Processes) -> Result<()> {
        let count = spaces.recorded(pid).mappings().len();
        if !self.processes.contains_key(&pid) {
            self.enter(pid, pid)?;
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            self.mappings = self.mappings - process.mappings + count;
            process.mappings = count;
        }
        ensure!(
            count <= MAX_MAPPINGS_OF_PROCESS && self.mappings <= MAX_MAPPINGS,
            "the file has more than the limit of {} mappings in a process, or {} in all",
            grouped(MAX_MAPPINGS_OF_PROCESS as u64),
            grouped(MAX_MAPPINGS as u64)
        );
        Ok(())
    }

    pub fn map(
        &mut self,
        pid: u32,
        mapped: &Mapped,
        code: RecordedCode,
        spaces: &mut Processes,
    ) -> Result<()> {
        spaces.map_recorded(pid, mapped, code);
        self.count_mappings(pid, spaces)
    }

    pub fn rename(&mut self, comm: &CommOrExecRecord, spaces: &mut Processes) -> Result<()> {
        let pid = comm.pid as u32;
        let (process, thread) = self.enter(pid, comm.tid as u32)?;
        (thread.name, thread.has_exited) = (name_of(&comm.name.as_slice()), false);
        if comm.pid == comm.tid {
            process.name = thread.name;
        }
        if comm.is_execve {
            process.is_executing = true;
            spaces.begin_recorded(pid, None);
        }
        self.count_mappings(pid, spaces)
    }

    pub fn fork(
        &mut self,
        fork: &ForkOrExitRecord,
        is_real: bool,
        spaces: &mut Processes,
    ) -> Result<()> {
        let (pid, tid) = (fork.pid as u32, fork.tid as u32);
        let parent = self.threads.get(&(fork.ptid as u32));
        let name = parent.map_or_else(|| nameless(tid), |parent| parent.name);
        self.forget(tid, spaces);
        let (process, thread) = self.enter(pid, tid)?;
        thread.name = name;
        if pid == tid {
            (process.name, process.is_executing) = (name, false);
            spaces.begin_recorded(pid, is_real.then_some(fork.ppid as u32));
        }
        self.count_mappings(pid, spaces)
    }

    pub fn exit(&mut self, tid: u32, spaces: &mut Processes) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.has_exited = true;
            self.exited.push_back(tid);
        }
        if self.exited.len() > KEPT_AFTER_EXIT
            && let Some(oldest) = self.exited.pop_front()
            && (self.threads.get(&oldest)).is_some_and(|thread| thread.has_exited)
        {
            self.forget(oldest, spaces);
        }
    }

    /// Whether no sample has yet shown the end of the process's latest exec.
    pub fn is_executing(&mut self, pid: u32) -> Option<&mut bool> {
        Some(&mut self.processes.get_mut(&pid)?.is_executing)
    }

    /// Who was sampled, and when.
    pub fn sample_of(&mut self, recorded: &SampleRecord) -> Result<Sample> {
        let [pid, tid] = [recorded.pid, recorded.tid].map(|id| id.unwrap_or(-1) as u32);
        let (process, thread) = self.enter(pid, tid)?;
        let mut sample = Sample {
            process_name: process.name,
            thread_name: thread.name,
            tid,
            ..Sample::zeroed()
        };
        sample.space.pid = pid;
        sample.tag.kind = Tag::SAMPLE;
        // No clock is past this, and sums of times must not overflow.
        sample.tag.time = recorded.timestamp.unwrap_or(0).min(1 << 62);
        Ok(sample)
    }
}
