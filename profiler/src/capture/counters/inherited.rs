//! Counting a command that we launch. This needs no eBPF, and so no root.
//!
//! The counters are opened on our own thread, switched off. The command inherits them, and the
//! kernel switches its copies on when it calls exec.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    CpuTimes, Run, Wanted,
    cores::{CorePmus, join},
    counter::{Count, Missing, Mode, Reading},
};
use crate::capture::bpf::{Event, PerfEvent};

pub struct Opened {
    /// The event as it was opened, which may be for user mode only.
    wanted: Wanted,
    /// One for each kind of core that has the event.
    pub counter: Result<Vec<PerfEvent>, Missing>,
}

pub struct Inherited {
    counters: Vec<Opened>,
    began: Instant,
    reaped_before: CpuTimes,
}

impl Inherited {
    /// Counts the next command that this thread launches. The clock starts now.
    pub fn open(wanted: &[Wanted]) -> Result<Self> {
        Ok(Self {
            counters: wanted.iter().map(open_as_allowed).collect::<Result<_>>()?,
            began: Instant::now(),
            reaped_before: times_of_reaped(),
        })
    }

    /// `pid` is the command's, which has not yet been reaped.
    pub fn read(&self, pid: u32) -> Result<Run> {
        let elapsed = self.began.elapsed();
        let mut counts = Vec::new();
        for Opened { wanted, counter } in &self.counters {
            let mut total = [0; 3];
            for counter in counter.iter().flatten() {
                let mut words = [0u64; 3];
                rustix::io::read(counter, bytemuck::bytes_of_mut(&mut words))
                    .with_context(|| format!("cannot read the counter `{}`", wanted.label()))?;
                total = join(total, words);
            }
            let opened = counter.as_ref().map_err(|missing| *missing);
            counts.push(Count {
                of: wanted.clone(),
                reading: opened.and_then(|_| Reading::new(total)),
            });
        }
        Ok(Run {
            elapsed,
            // With `--subprocesses`, the command's orphans have been reaped by us.
            times: times_if_ended(pid).map(|own| {
                let (now, before) = (times_of_reaped(), &self.reaped_before);
                CpuTimes {
                    user: own.user + now.user.saturating_sub(before.user),
                    system: own.system + now.system.saturating_sub(before.system),
                }
            }),
            counts,
            skipped: 0,
        })
    }
}

/// Opens a counter, for user mode alone if `kernel.perf_event_paranoid` allows no more.
pub fn open_as_allowed(wanted: &Wanted) -> Result<Opened> {
    let as_wanted = |counter| Opened {
        wanted: wanted.clone(),
        counter,
    };
    let missing = match open_on_each_kind_of_core(wanted)? {
        Ok(counters) => return Ok(as_wanted(Ok(counters))),
        Err(missing) => missing,
    };
    if missing != Missing::NotPermitted
        || wanted.mode != Mode::Any
        || wanted.happens_in_the_kernel()
    {
        return Ok(as_wanted(Err(missing)));
    }
    let in_user_mode = Wanted {
        mode: Mode::User,
        ..wanted.clone()
    };
    Ok(match open_as_allowed(&in_user_mode)? {
        Opened {
            counter: Err(missing),
            ..
        } => as_wanted(Err(missing)),
        opened => opened,
    })
}

fn open_on_each_kind_of_core(wanted: &Wanted) -> Result<Result<Vec<PerfEvent>, Missing>> {
    static PMUS: LazyLock<CorePmus> = LazyLock::new(CorePmus::of_this_machine);
    let open = |event: Event| -> Result<Result<PerfEvent, Missing>> {
        let mut attributes = Wanted { event, ..*wanted }.attributes();
        attributes.set_disabled(1);
        attributes.set_inherit(1);
        attributes.set_enable_on_exec(1);
        match PerfEvent::open(attributes, Some(0), None) {
            Ok(counter) => Ok(Ok(counter)),
            Err(error) => Missing::from_error(error, wanted).map(Err),
        }
    };
    let mut counters = Vec::new();
    for event in PMUS.split(&wanted.event) {
        counters.extend(open(event)?);
    }
    // Before Linux 6.6, arm64 cannot name a PMU in a hardware event.
    Ok(match counters.is_empty() {
        true => open(wanted.event.clone())?.map(|counter| vec![counter]),
        false => Ok(counters),
    })
}

/// The user and system time of a child and of those it waited for. It is left to be reaped.
#[expect(unsafe_code, reason = "only the raw system call gives both")]
fn times_if_ended(pid: u32) -> Option<CpuTimes> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zero is valid for both structures, which the call fills.
    let (result, ended, usage) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let mut usage: libc::rusage = std::mem::zeroed();
        let result = libc::syscall(
            libc::SYS_waitid,
            libc::P_PID,
            pid,
            &raw mut info,
            flags,
            &raw mut usage,
        );
        (result, info.si_pid() != 0, usage)
    };
    (result == 0 && ended).then(|| times_in(&usage))
}

#[expect(unsafe_code, reason = "rustix has no getrusage")]
fn times_of_reaped() -> CpuTimes {
    // SAFETY: zero is valid for the structure, which the call fills.
    times_in(&unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    })
}

fn times_in(usage: &libc::rusage) -> CpuTimes {
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    CpuTimes {
        user: time(usage.ru_utime),
        system: time(usage.ru_stime),
    }
}
