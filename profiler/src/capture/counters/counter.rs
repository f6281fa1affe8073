//! One counter: what is asked for, opening it, and what it read.

use std::io;

use anyhow::Result;
use perf_event_open_sys::bindings as sys;

use super::{Wildcard, find, tracepoints::Tracepoints};
use crate::{capture::bpf::Event, sys::failure::Failure};

const USUAL: [&str; 10] = [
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

/// Where the processor must be for an event to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Any,
    User,
    Kernel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub event: Event,
    pub mode: Mode,
}

impl Wanted {
    /// Each name may end in `:u` or `:k`, or be a pattern of tracepoints. No names give the usual set.
    pub fn parse(names: &[String]) -> Result<Vec<Self>> {
        let usual: &[&str] = if names.is_empty() { &USUAL } else { &[] };
        let mut all = Vec::new();
        for name in names
            .iter()
            .map(|name| name.trim())
            .chain(usual.iter().copied())
        {
            let (name, mode) = match name.rsplit_once(':') {
                Some((name, "u")) => (name, Mode::User),
                Some((name, "k")) => (name, Mode::Kernel),
                _ => (name, Mode::Any),
            };
            for event in expand(name)? {
                // The kernel ignores the mode of a clock.
                let mode = if event.is_clock() { Mode::Any } else { mode };
                let wanted = Self { event, mode };
                if !all.contains(&wanted) {
                    all.push(wanted);
                }
            }
        }
        Ok(all)
    }

    pub fn label(&self) -> String {
        let modifier = match self.mode {
            Mode::User if !self.event.is_clock() => ":u",
            Mode::Kernel => ":k",
            _ => "",
        };
        format!("{}{modifier}", self.event.name)
    }

    /// Whether it would always read zero in user mode.
    pub fn happens_in_the_kernel(&self) -> bool {
        let scheduling = ["context-switches", "cpu-migrations", "cgroup-switches"];
        self.event.is_tracepoint() || scheduling.contains(&&*self.event.name)
    }

    /// The attributes of a counter that reads as three words, which make a `Reading`.
    pub fn attributes(&self) -> sys::perf_event_attr {
        let mut attributes = self.event.attributes();
        attributes.read_format =
            (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attributes.set_exclude_kernel((self.mode == Mode::User).into());
        attributes.set_exclude_user((self.mode == Mode::Kernel).into());
        attributes.set_exclude_hv((self.mode != Mode::Any).into());
        attributes
    }
}

fn expand(name: &str) -> Result<Vec<Event>> {
    if !(name.contains(':') && name.contains(['*', '?'])) {
        return Ok(vec![find(name)?]);
    }
    let (pattern, tracepoints) = (Wildcard::new(name)?, Tracepoints::open()?);
    let names = tracepoints
        .names()
        .into_iter()
        .filter(|name| pattern.matches(name));
    let events: Vec<Event> = names.filter_map(|name| tracepoints.find(&name)).collect();
    if events.is_empty() {
        return Err(Failure::usage(format!(
            "no tracepoint matches `{name}`. `profiler list tracepoint` shows them"
        )));
    }
    Ok(events)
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

pub struct Count {
    /// The event as it was opened, which may be for user mode only.
    pub of: Wanted,
    pub reading: Result<Reading, Missing>,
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
