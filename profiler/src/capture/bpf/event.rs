//! What triggers a sample, and how often.

use perf_event_open_sys::bindings as sys;

/// An event as `perf_event_open` knows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub name: String,
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: u64,
    /// `config1` to `config3`.
    pub more_configs: [u64; 3],
    pub mode: Mode,
    /// `precise_ip`, from 0 to 3. It matters only to sampling.
    pub precision: u8,
    /// It was asked of one PMU, and so is not for each kind of core.
    pub is_of_one_pmu: bool,
    /// For a counter that cores share, such as a memory controller's: the CPUs to open it on. It
    /// counts for the whole machine, and knows no tasks.
    pub shared_on: Vec<u32>,
    pub unit: Unit,
}

/// Where the processor must be for an event to count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Any,
    User,
    Kernel,
}

/// What each count of an event stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub scale: f64,
    /// Such as `Joules`. It is empty for a plain number.
    pub name: String,
}

impl Default for Unit {
    fn default() -> Self {
        Self {
            scale: 1.0,
            name: String::new(),
        }
    }
}

impl Event {
    pub fn cpu_clock() -> Self {
        Self {
            name: "cpu-clock".to_owned(),
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_CPU_CLOCK.into(),
            ..Self::default()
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

    /// Whether it never occurs in user mode.
    pub fn happens_in_the_kernel(&self) -> bool {
        let scheduling = ["context-switches", "cpu-migrations", "cgroup-switches"];
        self.is_tracepoint() || scheduling.contains(&&*self.name)
    }

    /// Its name, with its mode.
    pub fn label(&self) -> String {
        let colon = if self.name.ends_with('/') { "" } else { ":" };
        match self.mode {
            Mode::Any => self.name.clone(),
            Mode::User => format!("{}{colon}u", self.name),
            Mode::Kernel => format!("{}{colon}k", self.name),
        }
    }

    /// Attributes that count this event, for the caller to add to.
    pub fn attributes(&self) -> sys::perf_event_attr {
        let mut attributes = sys::perf_event_attr {
            type_: self.kind,
            config: self.config,
            config3: self.more_configs[2],
            ..Default::default()
        };
        attributes.__bindgen_anon_3.config1 = self.more_configs[0];
        attributes.__bindgen_anon_4.config2 = self.more_configs[1];
        attributes.set_exclude_kernel((self.mode == Mode::User).into());
        attributes.set_exclude_user((self.mode == Mode::Kernel).into());
        attributes.set_exclude_hv((self.mode != Mode::Any).into());
        if self.precision > 0 {
            attributes.set_precise_ip(self.precision.into());
            // The kernel lets a program read such a sample's stack only if it asks for one itself.
            attributes.sample_type = sys::PERF_SAMPLE_CALLCHAIN.into();
            if cfg!(target_arch = "x86_64") {
                // Otherwise only the instruction pointer is the event's, and the stack pointer is
                // that of the later interrupt. These bits are the general registers.
                attributes.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_INTR);
                attributes.sample_regs_intr = 0xff_03ff;
            }
        }
        attributes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second on each busy CPU.
    Frequency(u32),
    /// One sample in this many occurrences.
    Every(u64),
}
