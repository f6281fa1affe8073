//! The flags that choose the event to sample on, and its rate.

use anyhow::Result;
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use crate::{
    capture::{
        bpf::{Event, Mode, Rate, host},
        counters,
    },
    sys::failure::Failure,
};

/// The kernel lengthens a clock's period to this many nanoseconds, and does not say so.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

#[derive(clap::Args)]
pub struct EventArgs {
    /// Sample on this event, such as page-faults, cycles or sched:sched_wakeup. `profiler list`
    /// shows them. `:u` or `:k` keeps to user or kernel mode, and `:p` asks for precision [default: cpu-clock]
    #[arg(short, long, value_name = "EVENT")]
    event: Option<String>,
    /// Sample every Nth occurrence [default: 1 for software events and tracepoints]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    pub count: Option<u64>,
}

impl EventArgs {
    /// `frequency` is the value of `-F`, and `usual_frequency` its default.
    pub fn choose(&self, frequency: Option<u32>, usual_frequency: u32) -> Result<(Event, Rate)> {
        let mut event = match self.event.as_deref() {
            None => Event::cpu_clock(),
            Some(name) if counters::split_list(name).len() > 1 => {
                return Err(Failure::usage(
                    "a profile has one event. Record once for each, or count them all with \
                     `profiler stat -e`",
                ));
            }
            Some(name) => counters::find(name)?,
        };
        check(&event).map_err(Failure::usage)?;
        event.name = event.label();
        // The kernel may have lowered its limit, and a default must not fail for that.
        let usual = usual_frequency.min(host::highest_rate().unwrap_or(u32::MAX));
        let rate = rate(&event, self.count, frequency, usual).map_err(Failure::usage)?;
        Ok((event, rate))
    }
}

fn check(event: &Event) -> Result<(), &'static str> {
    if !event.shared_on.is_empty() {
        Err("this event counts for the whole machine, so it has no stacks. Use `profiler stat -e`")
    } else if event.is_tracepoint() && (event.mode != Mode::Any || event.precision > 0) {
        Err("a tracepoint takes no modifier when it is sampled")
    } else if event.happens_in_the_kernel() && event.mode == Mode::User {
        Err("this event happens only in the kernel. Leave out `:u`, or keep user frames with -U")
    } else {
        Ok(())
    }
}

fn rate(
    event: &Event,
    count: Option<u64>,
    frequency: Option<u32>,
    usual_frequency: u32,
) -> Result<Rate, &'static str> {
    let is_exact = event.is_tracepoint() || event.kind == PERF_TYPE_SOFTWARE && !event.is_clock();
    match (count, frequency) {
        (Some(_), Some(_)) => Err("-c and -F both set the rate. Give one of them"),
        (None, Some(_)) if event.is_tracepoint() => {
            Err("a tracepoint has no frequency. Leave out -F, or keep every Nth with -c N")
        }
        (Some(..SHORTEST_CLOCK_PERIOD), None) if event.is_clock() => Err(
            "on a clock, -c is in nanoseconds and at least 10000. Use -F, or name another event with -e",
        ),
        (Some(count), None) => Ok(Rate::Every(count)),
        (None, None) if is_exact => Ok(Rate::Every(1)),
        (None, frequency) => Ok(Rate::Frequency(frequency.unwrap_or(usual_frequency))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_event_has_its_default() {
        let of =
            |name, count, frequency| rate(&counters::find(name).unwrap(), count, frequency, 99);
        assert_eq!(of("cpu-clock", None, None), Ok(Rate::Frequency(99)));
        assert_eq!(of("cycles", None, None), Ok(Rate::Frequency(99)));
        assert_eq!(of("faults", None, None), Ok(Rate::Every(1)));
        assert_eq!(of("faults", None, Some(5)), Ok(Rate::Frequency(5)));
        assert_eq!(of("cycles", Some(7), None), Ok(Rate::Every(7)));
        assert_eq!(of("cpu-clock", Some(10_000), None), Ok(Rate::Every(10_000)));
        assert!(of("cpu-clock", Some(9_999), None).is_err());
        assert!(of("faults", Some(1), Some(1)).is_err());
    }
}
