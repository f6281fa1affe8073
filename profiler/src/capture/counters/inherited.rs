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
    counter::{Count, Missing, sum_of, words_of},
};
use crate::capture::bpf::{Event, Mode, PerfEvent};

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
        let mut counters: Vec<Opened> = Vec::new();
        for wanted in wanted {
            let leader = counters.iter().rfind(|opened| !opened.wanted.is_led);
            let leader = leader.filter(|_| wanted.is_led);
            counters.push(open_as_allowed(wanted, leader)?);
        }
        Ok(Self {
            counters,
            began: Instant::now(),
            reaped_before: times_of_reaped(),
        })
    }

    /// `pid` is the command's, which has not yet been reaped.
    pub fn read(&self, pid: u32) -> Result<Run> {
        let elapsed = self.began.elapsed();
        let mut counts = Vec::new();
        for Opened { wanted, counter } in &self.counters {
            let read = |counters: &Vec<PerfEvent>| match wanted.event.shared_on.is_empty() {
                true => counters
                    .iter()
                    .try_fold([0; 3], |total, counter| Ok(join(total, words_of(counter)?))),
                false => sum_of(counters),
            };
            let failed = || format!("cannot read the counter `{}`", wanted.label());
            counts.push(Count {
                of: wanted.clone(),
                words: match counter {
                    Ok(counters) => Ok(read(counters).with_context(failed)?),
                    Err(missing) => Err(*missing),
                },
            });
        }
        let usage = usage_if_ended(pid);
        Ok(Run {
            elapsed,
            // With `--subprocesses`, the command's orphans have been reaped by us.
            times: usage.as_ref().map(times_in).map(|own| {
                let (now, before) = (times_of_reaped(), &self.reaped_before);
                CpuTimes {
                    user: own.user + now.user.saturating_sub(before.user),
                    system: own.system + now.system.saturating_sub(before.system),
                }
            }),
            peak_memory: usage.map(|usage| usage.ru_maxrss as u64 * 1024),
            counts,
            skipped: 0,
        })
    }
}

/// Opens a counter, for user mode alone if `kernel.perf_event_paranoid` allows no more.
pub fn open_as_allowed(wanted: &Wanted, leader: Option<&Opened>) -> Result<Opened> {
    let as_wanted = |counter| Opened {
        wanted: wanted.clone(),
        counter,
    };
    if !wanted.event.shared_on.is_empty() {
        return wanted.open_on(&wanted.event.shared_on, &[]).map(as_wanted);
    }
    let leading = match leader.map(|leader| &leader.counter) {
        Some(Err(missing)) => return Ok(as_wanted(Err(*missing))),
        Some(Ok(counters)) => counters.first(),
        None => None,
    };
    let missing = match open_on_each_kind_of_core(wanted, leading)? {
        Ok(counters) => return Ok(as_wanted(Ok(counters))),
        Err(missing) => missing,
    };
    if missing != Missing::NotPermitted
        || wanted.event.mode != Mode::Any
        || wanted.event.happens_in_the_kernel()
    {
        return Ok(as_wanted(Err(missing)));
    }
    let mut in_user_mode = wanted.clone();
    in_user_mode.event.mode = Mode::User;
    Ok(match open_as_allowed(&in_user_mode, leader)? {
        Opened {
            counter: Err(missing),
            ..
        } => as_wanted(Err(missing)),
        opened => opened,
    })
}

fn open_on_each_kind_of_core(
    wanted: &Wanted,
    leader: Option<&PerfEvent>,
) -> Result<Result<Vec<PerfEvent>, Missing>> {
    static PMUS: LazyLock<CorePmus> = LazyLock::new(CorePmus::of_this_machine);
    let open = |event: Event| -> Result<Result<PerfEvent, Missing>> {
        let mut attributes = Wanted::from(event).attributes();
        attributes.set_disabled(1);
        attributes.set_inherit(1);
        attributes.set_enable_on_exec(1);
        match PerfEvent::open_led(attributes, Some(0), None, leader) {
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

/// What a child and those that it waited for have used. It is left to be reaped.
#[expect(unsafe_code, reason = "only the raw system call gives both")]
fn usage_if_ended(pid: u32) -> Option<libc::rusage> {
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
    (result == 0 && ended).then_some(usage)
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
