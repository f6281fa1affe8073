//! What the periods of perf's samples mean, whether they came as text or in its own file.

use crate::profile::{Measure, Profile};

/// The extremes of the samples' periods.
#[derive(Clone, Copy)]
pub struct Periods {
    least: u64,
    most: u64,
}

impl Periods {
    pub fn note(periods: &mut Option<Self>, period: u64) {
        let periods = periods.get_or_insert(Self {
            least: period,
            most: period,
        });
        periods.least = periods.least.min(period);
        periods.most = periods.most.max(period);
    }
}

/// Gives its measure to a profile of the event `name`, whose weights are its samples' periods.
pub fn set_measure(profile: &mut Profile, name: String, periods: Option<Periods>) {
    let is_clock = name.starts_with("cpu-clock") || name.starts_with("task-clock");
    if !name.is_empty() && (is_clock || periods.is_none()) {
        profile.notes.push(format!("perf's {name} event"));
    }
    match periods {
        None => {}
        Some(Periods {
            least: period @ 1..,
            most,
        }) if is_clock && period == most => match Measure::at_period(period) {
            Some(measure) => profile.reweigh(measure, |weight| weight.div_ceil(period)),
            None => profile.meta.measure = Measure::cpu_nanoseconds(),
        },
        Some(_) if is_clock => profile.meta.measure = Measure::cpu_nanoseconds(),
        Some(Periods { least, most }) => {
            let name = if name.is_empty() {
                "events".into()
            } else {
                name
            };
            let period = if least == most { least } else { 0 };
            profile.meta.measure = Measure::Events { name, period };
        }
    }
}
