//! What a profile's weights mean, and how to say them.

use super::Amount;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Weights are samples.
    CpuTime { frequency: u32 },
    /// Weights are events. A period of 0 varies.
    Events { name: String, period: u64 },
    /// Weights are microseconds.
    OffCpu,
    /// Weights are microseconds, on and off the CPU.
    Wall,
    /// Weights are microseconds, blocked on a lock.
    Locks,
    /// The counts of a folded file, which names no unit and is taken to hold samples. Weights are
    /// the counts times 10 to the power of `decimals`.
    Counts { decimals: u32 },
    /// Any other pprof sample type, such as `alloc_space` in `bytes`.
    Other { name: String, unit: String },
}

impl Default for Measure {
    fn default() -> Self {
        Self::Counts { decimals: 0 }
    }
}

impl Measure {
    /// CPU time that no one rate describes.
    pub fn cpu_nanoseconds() -> Self {
        Self::Other {
            name: "cpu".into(),
            unit: "nanoseconds".into(),
        }
    }

    /// CPU time sampled once in so many nanoseconds, if that is a whole rate.
    pub fn at_period(nanoseconds: u64) -> Option<Self> {
        let frequency = 1_000_000_000_u64.checked_div(nanoseconds)? as u32;
        let measure = Self::CpuTime { frequency };
        (frequency > 0 && measure.nanoseconds() == Some(nanoseconds)).then_some(measure)
    }

    pub fn is_cpu_time(&self) -> bool {
        matches!(self, Self::CpuTime { .. }) || *self == Self::cpu_nanoseconds()
    }

    /// Whether its samples, or some of them, are waits.
    pub fn has_waits(&self) -> bool {
        self.is_only_waits() || *self == Self::Wall
    }

    /// Whether all of them are, so that nothing is sampled at a rate.
    pub fn is_only_waits(&self) -> bool {
        matches!(self, Self::OffCpu | Self::Locks)
    }

    /// The time that a weight of 1 stands for, if it stands for time.
    pub fn nanoseconds(&self) -> Option<u64> {
        match self {
            Self::CpuTime { frequency } => Some(1_000_000_000 / u64::from(*frequency).max(1)),
            Self::OffCpu | Self::Wall | Self::Locks => Some(1000),
            Self::Other { unit, .. } => match unit.as_str() {
                "nanoseconds" => Some(1),
                "microseconds" => Some(1000),
                "milliseconds" => Some(1_000_000),
                "seconds" => Some(1_000_000_000),
                _ => None,
            },
            Self::Events { .. } | Self::Counts { .. } => None,
        }
    }

    /// What a weight counts: `samples`, `page-faults`, `microseconds`.
    pub fn unit(&self) -> &str {
        match self {
            Self::CpuTime { .. } | Self::Counts { .. } => "samples",
            Self::OffCpu | Self::Wall | Self::Locks => "microseconds",
            Self::Events { name, .. } => name,
            Self::Other { name, unit } if unit == "count" || unit.is_empty() => name,
            Self::Other { unit, .. } => unit,
        }
    }

    /// What was measured: `CPU time`, `page-faults`.
    pub fn name(&self) -> &str {
        match self {
            Self::CpuTime { .. } => "CPU time",
            Self::OffCpu => "off-CPU time",
            Self::Locks => "time waiting for locks",
            Self::Wall => "wall-clock time",
            Self::Counts { .. } => "samples",
            Self::Other { .. } if *self == Self::cpu_nanoseconds() => "CPU time",
            Self::Events { name, .. } | Self::Other { name, .. } => name,
        }
    }

    fn as_time(&self, weight: u64) -> Option<String> {
        let each = self.nanoseconds().filter(|_| self.unit() != "samples")?;
        Some(time(weight as f64 * each as f64))
    }

    /// What a weight is divided by to give the true figure.
    pub fn divisor(&self) -> u64 {
        match self {
            Self::Counts { decimals } => 10_u64.pow(*decimals),
            _ => 1,
        }
    }

    /// The digits after the point, with the point; or nothing.
    pub fn fraction(&self, weight: u64) -> String {
        let divisor = self.divisor();
        match weight % divisor {
            0 => String::new(),
            rest => {
                let digits = format!(".{rest:00$}", divisor.ilog10() as usize);
                digits.trim_end_matches('0').to_owned()
            }
        }
    }

    /// For a column: `1,234`, or `12.3 ms`.
    pub fn figure(&self, weight: u64) -> String {
        let count = || grouped(weight / self.divisor()) + &self.fraction(weight);
        self.as_time(weight).unwrap_or_else(count)
    }

    /// For a sentence: `1,234 samples`, or `12.3 ms`.
    pub fn quantity(&self, weight: u64) -> String {
        let count = || match (self.figure(weight), self.unit()) {
            (figure, "samples") if figure == "1" => "1 sample".to_owned(),
            (figure, unit) => format!("{figure} {unit}"),
        };
        self.as_time(weight).unwrap_or_else(count)
    }

    pub fn describe(&self, total: Amount) -> String {
        let quantity = self.quantity(total.weight);
        let samples = Self::default().quantity(total.samples);
        match self {
            Self::CpuTime { frequency } => {
                let cpu = time(total.weight as f64 * 1e9 / f64::from(*frequency).max(1.0));
                format!("{quantity} at {frequency} Hz ({cpu} of CPU time)")
            }
            Self::Events { period: 0, .. } => format!("{quantity} in {samples}"),
            Self::Events { period, .. } => {
                format!("{quantity} in {samples}, one in {}", grouped(*period))
            }
            Self::Counts { .. } => quantity,
            _ if self.unit() == self.name() => quantity,
            _ if total.samples == 0 => format!("{quantity} of {}", self.name()),
            _ => format!("{quantity} of {} in {samples}", self.name()),
        }
    }
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// From 0 to 100. Any part of nothing is 0.
pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// `12.3 ms`.
pub fn time(nanoseconds: f64) -> String {
    match nanoseconds {
        0.0 => "0 s".into(),
        ..1e3 => format!("{nanoseconds:.0} ns"),
        ..1e6 => format!("{:.1} µs", nanoseconds / 1e3),
        ..1e9 => format!("{:.1} ms", nanoseconds / 1e6),
        _ => format!("{:.2} s", nanoseconds / 1e9),
    }
}

/// `12.3%`. Only all is `100%`, and only nothing is `0%`.
pub fn share(part: u64, whole: u64) -> String {
    match part {
        0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        _ => format!("{:.1}%", percent(part, whole).clamp(0.1, 99.9)),
    }
}
