//! One counter: what is asked for, opening it, and what it read.

use std::io;

use anyhow::Result;
use perf_event_open_sys::bindings as sys;

use super::spelling::{find_all, split_list};
use crate::capture::bpf::{Event, Mode, PerfEvent};

pub const USUAL: [&str; 10] = [
    "task-clock",
    "context-switches",
    "cpu-migrations",
    "page-faults",
    "cycles",
    "instructions",
    "branches",
    "branch-misses",
    "cache-references",
    "cache-misses",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub event: Event,
    /// It is in a group with the latest event before it that is not led.
    pub is_led: bool,
}

impl Wanted {
    /// Each name may have modifiers, or stand for several events. One may also be a piece of
    /// `pmu/term,term/`, which was split at its commas.
    pub fn parse(names: &[String]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        let list = (!names.is_empty()).then(|| names.join(","));
        for name in list.iter().flat_map(|list| split_list(list)) {
            for mut event in find_all(&name)? {
                event.precision = 0;
                // The kernel ignores the mode of a clock that it counts.
                if event.is_clock() {
                    event.mode = Mode::Any;
                }
                let wanted = Self::from(event);
                if !all.contains(&wanted) {
                    all.push(wanted);
                }
            }
        }
        Ok(all)
    }

    pub fn label(&self) -> String {
        match self.event.is_clock() {
            true => self.event.name.clone(),
            false => self.event.label(),
        }
    }

    /// The attributes of a counter that reads as three words, which make a `Reading`.
    pub fn attributes(&self) -> sys::perf_event_attr {
        let mut attributes = self.event.attributes();
        attributes.read_format =
            (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attributes
    }

    /// Opens a counter for every task on each of these CPUs. `leaders` are in the same order.
    pub fn open_on(
        &self,
        cpus: &[u32],
        leaders: &[PerfEvent],
    ) -> Result<Result<Vec<PerfEvent>, Missing>> {
        let open = |(index, &cpu): (usize, &u32)| {
            PerfEvent::open_led(self.attributes(), None, Some(cpu), leaders.get(index))
        };
        match cpus.iter().enumerate().map(open).collect() {
            Ok(counters) => Ok(Ok(counters)),
            Err(error) => Missing::from_error(error, self).map(Err),
        }
    }
}

impl From<Event> for Wanted {
    fn from(event: Event) -> Self {
        Self {
            event,
            is_led: false,
        }
    }
}

/// A counter's value, and the times for which it was enabled and running.
pub fn words_of(counter: &PerfEvent) -> io::Result<[u64; 3]> {
    let mut words = [0; 3];
    rustix::io::read(counter, bytemuck::bytes_of_mut(&mut words))?;
    Ok(words)
}

/// The words of counters that ran side by side, added up.
pub fn sum_of(counters: &[PerfEvent]) -> io::Result<[u64; 3]> {
    counters.iter().try_fold([0; 3], |sum: [u64; 3], counter| {
        let words = words_of(counter)?;
        Ok([0, 1, 2].map(|word| sum[word] + words[word]))
    })
}

/// Why a counter has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Unsupported,
    NotPermitted,
    /// The counter was enabled, but other counters had the hardware all the time.
    NotCounted,
}

impl Missing {
    /// Errors that are not about this event stay errors.
    pub fn from_error(error: io::Error, wanted: &Wanted) -> Result<Self> {
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => Ok(Self::NotPermitted),
            Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL | libc::ENOSYS) => {
                Ok(Self::Unsupported)
            }
            Some(libc::EMFILE) => anyhow::bail!(
                "too few descriptors are allowed for these counters. Raise `ulimit -n`"
            ),
            _ => anyhow::bail!("cannot count `{}`: {error}", wanted.label()),
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Unsupported => "not supported",
            Self::NotPermitted => "not permitted",
            Self::NotCounted => "not counted",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// The count, scaled up to the whole time.
    pub value: f64,
    /// The part of the time for which it had the hardware, from 0 to 1.
    pub counted: f64,
}

impl Reading {
    pub fn new([value, enabled, running]: [u64; 3]) -> Result<Self, Missing> {
        let counted = match running {
            _ if running >= enabled => 1.0,
            0 => return Err(Missing::NotCounted),
            _ => running as f64 / enabled as f64,
        };
        let value = (value as f64 / counted).round();
        Ok(Self { value, counted })
    }
}

#[derive(Clone)]
pub struct Count {
    /// The event as it was opened, which may be for user mode only.
    pub of: Wanted,
    /// As `words_of` gives them.
    pub words: Result<[u64; 3], Missing>,
}

impl Count {
    /// In the event's own unit.
    pub fn reading(&self) -> Result<Reading, Missing> {
        let mut reading = Reading::new(self.words?)?;
        reading.value *= self.of.event.unit.scale;
        Ok(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scales_a_counter_that_shared_the_hardware() {
        let value = |words| Reading::new(words).map(|reading| (reading.value, reading.counted));
        assert_eq!(value([100, 80, 80]), Ok((100.0, 1.0)));
        assert_eq!(value([100, 80, 20]), Ok((400.0, 0.25)));
        assert_eq!(value([0, 80, 0]), Err(Missing::NotCounted));
        assert_eq!(value([0, 0, 0]), Ok((0.0, 1.0)), "a target that never ran");
    }

    #[test]
    fn reads_modes_and_drops_repeats() {
        let names = [
            "faults:u",
            "page-faults:u",
            "cycles:k",
            "task-clock:u",
            "cs",
        ];
        let wanted = Wanted::parse(&names.map(String::from)).unwrap();
        let labels: Vec<String> = wanted.iter().map(Wanted::label).collect();
        assert_eq!(
            labels,
            [
                "page-faults:u",
                "cycles:k",
                "task-clock",
                "context-switches"
            ]
        );
    }
}
