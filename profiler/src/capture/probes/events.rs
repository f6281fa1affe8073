//! The counters that probes read, one on each CPU for each event.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use aya::maps::Map;
use profiler_common::calls::MAX_EVENTS;

use crate::{
    capture::{
        bpf::{Event, PerfEvent, Programs, host, syscall},
        counters::{Missing, Wanted},
    },
    sys::failure::Failure,
};

pub fn check_number(events: &[Wanted]) -> Result<()> {
    if events.len() > MAX_EVENTS {
        return Err(Failure::usage(format!(
            "that is {} events, and `calls` counts at most {MAX_EVENTS} at a time",
            events.len()
        )));
    }
    Ok(())
}

/// The events are counted for as long as the result is kept.
pub fn attach(events: &[Wanted], programs: &mut Programs) -> Result<Vec<PerfEvent>> {
    let mut counters = Vec::new();
    for (index, wanted) in events.iter().enumerate() {
        if !wanted.event.shared_on.is_empty() {
            return Err(Failure::usage(format!(
                "`{}` counts for the whole machine, and not for a function. Use `profiler stat -e`",
                wanted.label()
            )));
        }
        let name = format!("COUNTER_{index}");
        let Some((_, Map::PerfEventArray(array))) =
            programs.maps().find(|&(known, _)| known == name)
        else {
            bail!("no {name} map");
        };
        let mut attributes = match wanted.event.is_clock() {
            true => Event::cpu_clock().attributes(),
            false => wanted.attributes(),
        };
        // One call's count cannot be scaled. A pinned counter has the hardware, or fails to read.
        attributes.set_pinned(1);
        for cpu in host::online_cpus()? {
            let counter = match PerfEvent::open(attributes, None, Some(cpu)) {
                Ok(counter) => counter,
                Err(error) => bail!(
                    "`{}` is {} on CPU {cpu}. `profiler list` shows this machine's events",
                    wanted.label(),
                    Missing::from_error(error, wanted)?.words()
                ),
            };
            syscall::set_counter(array.fd().as_fd(), cpu, &counter)
                .with_context(|| format!("eBPF cannot read `{}`", wanted.label()))?;
            counters.push(counter);
        }
    }
    if !events.is_empty() {
        programs.attach_to_tracepoint("on_switch", "sched_switch")?;
    }
    Ok(counters)
}
