//! Counting any target with one counter on each CPU. At every context switch, a kernel program
//! credits what has changed to the targets, if one of them was running.
//!
//! Counters on each thread would miss processes that are chosen by name as they start, and need a
//! descriptor for every thread and event.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::{
    RawTracePointRunOptions, TestRun,
    maps::{Map, MapData, PerCpuArray},
    programs::RawTracePoint,
};
use profiler_common::config::FIRST_PID_NAMESPACE;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    CpuTimes, Run, Wanted,
    counter::{Count, Missing, sum_of},
};
use crate::{
    capture::{
        bpf::{PerfEvent, Programs, host, syscall, task_offsets},
        targets::Selector,
    },
    sys::failure::Failure,
};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/stat.x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/stat.aarch64.o");

/// The eBPF program has maps for this many counters.
const MAX_COUNTERS: usize = 16;
/// The slot of the time on the CPU, user time and system time. The counters' slots follow it.
const TIMES: usize = 0;

struct Slot {
    wanted: Wanted,
    /// Where the event is in `totals`.
    index: Result<usize, Missing>,
}

pub struct PerCpu {
    slots: Vec<Slot>,
    programs: Programs,
    /// The open counters of each slot after `TIMES`, one for each CPU.
    counters: Vec<Vec<PerfEvent>>,
    /// Those that count for the whole machine, which the program leaves alone. Their slots are last.
    shared: Vec<Vec<PerfEvent>>,
    totals: PerCpuArray<MapData, [u64; 3]>,
    cpus: Vec<u32>,
    /// The program gets no times with its values, so they are scaled by those of all the CPUs.
    values_only: bool,
    began: Instant,
    totals_at_start: Vec<[u64; 3]>,
    skipped_at_start: u64,
}

impl PerCpu {
    pub fn open(selector: &Selector, wanted: &[Wanted]) -> Result<Self> {
        host::check_privileges()?;
        let cpus = host::online_cpus()?;
        let limit = getrlimit(Resource::Nofile);
        // If this fails and matters, opening the counters says so.
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: limit.maximum,
                ..limit
            },
        );

        let (mut slots, mut counters) = (Vec::<Slot>::new(), Vec::<Vec<PerfEvent>>::new());
        for wanted in wanted {
            let leader = slots.iter().rfind(|slot| !slot.wanted.is_led);
            let opened = match leader.filter(|_| wanted.is_led).map(|leader| leader.index) {
                _ if wanted.event.is_clock() || !wanted.event.shared_on.is_empty() => None,
                Some(Err(missing)) => Some(Err(missing)),
                Some(Ok(slot @ 1..)) => Some(wanted.open_on(&cpus, &counters[slot - 1])?),
                _ => Some(wanted.open_on(&cpus, &[])?),
            };
            let slot = match opened {
                None => Ok(TIMES),
                Some(Err(missing)) => Err(missing),
                Some(Ok(_)) if counters.len() == MAX_COUNTERS => {
                    return Err(Failure::usage(format!(
                        "only a launched command can have more than {MAX_COUNTERS} counters. \
                         Choose fewer with -e"
                    )));
                }
                Some(Ok(opened)) => {
                    counters.push(opened);
                    Ok(counters.len())
                }
            };
            slots.push(Slot {
                wanted: wanted.clone(),
                index: slot,
            });
        }
        let mut shared = Vec::new();
        for Slot { wanted, index } in &mut slots {
            if !wanted.event.shared_on.is_empty() {
                *index = wanted.open_on(&wanted.event.shared_on, &[])?.map(|opened| {
                    shared.push(opened);
                    counters.len() + shared.len()
                });
            }
        }
        // Debian's 6.12.122 refuses the helper that gives the times.
        let whole = load(selector, &counters, &cpus, false);
        let values_only = whole.is_err();
        let mut programs = whole.or_else(|_| load(selector, &counters, &cpus, true))?;
        Ok(Self {
            slots,
            totals: programs.take_map("TOTALS")?,
            programs,
            counters,
            shared,
            cpus,
            values_only,
            began: Instant::now(),
            totals_at_start: Vec::new(),
            skipped_at_start: 0,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        self.began = Instant::now();
        self.skipped_at_start = self.programs.skipped()?;
        self.totals_at_start = self.totals()?;
        Ok(())
    }

    /// What has happened since `start`.
    pub fn read(&mut self) -> Result<Run> {
        let totals = self.totals()?;
        let elapsed = self.began.elapsed();
        let change = |slot: usize| {
            [0, 1, 2].map(|word| totals[slot][word].wrapping_sub(self.totals_at_start[slot][word]))
        };
        let [on_cpu, user, system] = change(TIMES);
        let count = |Slot { wanted, index }: &Slot| Count {
            of: wanted.clone(),
            words: index.map(|slot| match slot {
                TIMES => [on_cpu, 0, 0],
                _ => change(slot),
            }),
        };
        // User and system time are sampled by the tick. The kernel shares out the exact sum so too.
        let system = u128::from(on_cpu) * u128::from(system) / u128::from(user + system).max(1);
        Ok(Run {
            elapsed,
            times: Some(CpuTimes {
                user: Duration::from_nanos(on_cpu - system as u64),
                system: Duration::from_nanos(system as u64),
            }),
            peak_memory: None,
            counts: self.slots.iter().map(count).collect(),
            skipped: self.programs.skipped()? - self.skipped_at_start,
        })
    }

    /// Each slot's total, including the stretches that are running now.
    fn totals(&mut self) -> Result<Vec<[u64; 3]>> {
        let program: &mut RawTracePoint = self.programs.program("on_read")?.try_into()?;
        for &cpu in &self.cpus {
            let mut options = RawTracePointRunOptions::new();
            options.cpu = Some(cpu);
            // A CPU that has gone offline has nothing left to settle.
            if let Err(error) = program.test_run(options) {
                log::debug!("cannot settle the counters of CPU {cpu}: {error}");
            }
        }
        let total = |slot: u32| {
            let of_cpus = self.totals.get(&slot, 0)?;
            Ok([0, 1, 2].map(|word| {
                of_cpus
                    .iter()
                    .fold(0u64, |sum, words| sum.wrapping_add(words[word]))
            }))
        };
        let totals: Result<Vec<_>> = (0..=self.counters.len() as u32).map(total).collect();
        let mut totals = totals?;
        if self.values_only {
            for (total, counters) in totals[1..].iter_mut().zip(&self.counters) {
                let [_, enabled, running] = sum_of(counters)?;
                total[1] += enabled;
                total[2] += running;
            }
        }
        for counters in &self.shared {
            totals.push(sum_of(counters)?);
        }
        Ok(totals)
    }
}

fn load(
    selector: &Selector,
    counters: &[Vec<PerfEvent>],
    cpus: &[u32],
    values_only: bool,
) -> Result<Programs> {
    let mut settings = vec![counters.len() as u32, values_only.into()];
    settings.extend(task_offsets(&["utime", "stime"])?);
    settings.push(host::can_exchange().into());
    let globals = [("SETTINGS", bytemuck::cast_slice(&settings))];
    let sizes = ["LAST", "TOTALS"].map(|map| (map, counters.len() as u32 + 1));
    let is_whole_machine =
        matches!(selector, Selector::Everything) && host::pid_namespace()? == FIRST_PID_NAMESPACE;
    let mut programs = Programs::load(OBJECT, selector, is_whole_machine, &globals, &sizes)?;
    for (slot, counters) in (1..).zip(counters) {
        let name = format!("COUNTER_{slot}");
        let Some((_, Map::PerfEventArray(array))) =
            programs.maps().find(|&(known, _)| known == name)
        else {
            anyhow::bail!("no {name} map");
        };
        for (&cpu, counter) in cpus.iter().zip(counters) {
            syscall::set_counter(array.fd().as_fd(), cpu, counter)
                .context("cannot give a counter to the eBPF program")?;
        }
    }
    programs.program("on_read")?;
    programs.attach_to_tracepoint("on_switch", "sched_switch")?;
    // By a task's last switch it may have lost its PID. A new name may make it a target, or not.
    programs.attach_to_tracepoint("on_change", "sched_process_exit")?;
    if matches!(selector, Selector::Name(_)) {
        programs.attach_to_tracepoint("on_change", "task_rename")?;
    }
    Ok(programs)
}
