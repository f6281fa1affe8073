//! Attaching to the entry and the exit of every system call.
//!
//! Raw tracepoints are the cheapest, and need no tracefs. But where their programs can be preempted,
//! the kernel skips every call on that CPU until the preempted thread runs again. The classic
//! tracepoints keep preemption off.

use anyhow::{Context, Result};

use crate::capture::{
    bpf::{PerfEvent, Programs, host},
    counters::Tracepoints,
};

pub enum SyscallProbes {
    Raw,
    /// The programs run on every CPU for as long as these are open.
    Classic([PerfEvent; 2]),
}

impl SyscallProbes {
    /// Has the kernel verify the programs, which must come before their maps are taken.
    pub fn prepare(programs: &mut Programs) -> Result<Self> {
        let classic = host::preempts_raw_tracepoints().then(|| {
            open_classic().inspect_err(|error| log::debug!("using raw tracepoints: {error:#}"))
        });
        let this = classic
            .and_then(Result::ok)
            .map_or(Self::Raw, Self::Classic);
        for name in this.programs() {
            programs.program(name)?;
        }
        Ok(this)
    }

    /// In the order of `TRACEPOINTS`.
    fn programs(&self) -> [&'static str; 2] {
        match self {
            Self::Raw => ["on_sys_exit", "on_sys_enter"],
            Self::Classic(_) => ["on_classic_exit", "on_classic_enter"],
        }
    }

    pub fn attach(&self, programs: &mut Programs) -> Result<()> {
        for (index, name) in self.programs().into_iter().enumerate() {
            let tracepoint = TRACEPOINTS[index];
            match self {
                Self::Raw => programs.attach_to_tracepoint(name, tracepoint)?,
                Self::Classic(events) => events[index]
                    .attach(programs.descriptor(name)?)
                    .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?,
            }
        }
        Ok(())
    }

    /// Whether the classic tracepoints would have skipped less, and could not be had.
    pub fn is_second_best(&self) -> bool {
        matches!(self, Self::Raw) && host::preempts_raw_tracepoints()
    }
}

const TRACEPOINTS: [&str; 2] = ["sys_exit", "sys_enter"];

fn open_classic() -> Result<[PerfEvent; 2]> {
    let tracepoints = Tracepoints::open()?;
    let cpu = host::online_cpus()?.first().copied();
    let [exit, enter] = TRACEPOINTS.map(|name| -> Result<PerfEvent> {
        let event = tracepoints.find(&format!("raw_syscalls:{name}"));
        let mut attributes = event.context("no such tracepoint")?.attributes();
        attributes.set_disabled(1);
        Ok(PerfEvent::open(attributes, None, cpu)?)
    });
    Ok([exit?, enter?])
}
