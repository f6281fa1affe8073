//! What triggers a sample, and how often.

use perf_event_open_sys::bindings as sys;

/// An event as `perf_event_open` knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: String,
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: u64,
}

impl Event {
    pub fn cpu_clock() -> Self {
        Self {
            name: "cpu-clock".to_owned(),
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_CPU_CLOCK.into(),
        }
    }

    /// Whether it counts nanoseconds on the CPU.
    pub fn is_clock(&self) -> bool {
        let clocks = [sys::PERF_COUNT_SW_CPU_CLOCK, sys::PERF_COUNT_SW_TASK_CLOCK];
        self.kind == sys::PERF_TYPE_SOFTWARE && clocks.map(u64::from).contains(&self.config)
    }

    pub fn is_tracepoint(&self) -> bool {
        self.kind == sys::PERF_TYPE_TRACEPOINT
    }

    /// Attributes that count this event, for the caller to add to.
    pub fn attributes(&self) -> sys::perf_event_attr {
        sys::perf_event_attr {
            type_: self.kind,
            config: self.config,
            ..Default::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second on each busy CPU.
    Frequency(u32),
    /// One sample in this many occurrences.
    Every(u64),
}
