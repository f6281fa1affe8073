//! What every output says of a profile, in words: its heading, its origin and its warnings.
//!
//! The words quote names from targets and files, so each format must make them safe.

use std::time::{Duration, UNIX_EPOCH};

use profiler_common::records::MAX_THREADS;

use super::{Gap, Pace, Profile, Summary, grouped, percent, share, time};

/// Of a long command, a heading shows this many characters.
const LONGEST_TARGET: usize = 70;
/// A smaller share of merged waits or of truncated stacks gets no warning.
const WARNING_PERCENT: f64 = 0.5;
/// A few script stacks are always caught half built.
const SCRIPT_WARNING_PERCENT: f64 = 2.0;
/// A smaller share of truncated stacks stays out of the heading.
const HEADING_PERCENT: f64 = 5.0;

impl Profile {
    /// One line on the target, the duration, the rate and the total, with the remarks.
    pub fn describe(&self) -> String {
        let meta = &self.meta;
        let mut parts = Vec::new();
        if !meta.target.is_empty() {
            let mut target: String = meta.target.chars().take(LONGEST_TARGET).collect();
            target.extend((target.len() < meta.target.len()).then_some("..."));
            parts.push(target);
        }
        if !meta.duration.is_zero() {
            parts.push(time(meta.duration.as_nanos() as f64));
        }
        parts.push(meta.measure.describe(self.total));
        [vec![parts.join(", ")], self.remarks()].concat().join("; ")
    }

    /// The description, or the user's title with whatever makes the figures wrong.
    pub fn titled(&self, title: Option<&String>) -> String {
        match title {
            Some(title) => [vec![title.clone()], self.summary.caveats()]
                .concat()
                .join("; "),
            None => self.describe(),
        }
    }

    /// The short phrases that belong beside any of the profile's figures.
    pub fn remarks(&self) -> Vec<String> {
        [self.summary.caveats(), self.notes.clone()].concat()
    }

    /// Where and when it was recorded, if it names its host.
    pub fn origin(&self) -> Option<String> {
        if self.meta.host.is_empty() {
            return None;
        }
        let mut origin = format!("recorded on {}", self.meta.host);
        // Later dates have five digits, which the formatter refuses.
        let year_10000 = UNIX_EPOCH + Duration::from_secs(253_402_300_800);
        if let Some(start) = self
            .meta
            .start
            .filter(|start| (UNIX_EPOCH..year_10000).contains(start))
        {
            origin += &format!(" at {}", humantime::format_rfc3339_seconds(start));
        }
        Some(origin)
    }

    /// The first line of a table: the description and the origin.
    pub fn heading(&self) -> String {
        let parts: Vec<String> = [self.describe()].into_iter().chain(self.origin()).collect();
        parts.join("; ")
    }
}

impl Summary {
    /// A phrase for each fault that makes totals or shares wrong.
    pub fn caveats(&self) -> Vec<String> {
        let (lost, mut caveats) = (self.lost(), Vec::new());
        if lost > 0 {
            caveats.push(format!(
                "{} samples were lost ({}), so totals are too low",
                grouped(lost),
                self.share_of_seen(lost)
            ));
        }
        caveats.extend(self.heap.iter().flat_map(|heap| heap.caveats(lost)));
        if self.throttled > 0 {
            caveats.push("the kernel throttled sampling".into());
        }
        if percent(self.truncated(), self.samples) >= HEADING_PERCENT {
            caveats.push(format!(
                "{} of stacks are truncated",
                share(self.truncated(), self.samples)
            ));
        }
        caveats
    }

    fn share_of_seen(&self, lost: u64) -> String {
        share(lost, self.samples.saturating_add(self.lost()))
    }

    /// The places with the most unnamed frames.
    pub fn worst_unnamed(&self) -> impl Iterator<Item = &Gap> {
        self.unnamed.iter().take(3)
    }

    /// A sentence or two for each fault, with its cause and its remedy.
    pub fn warnings(&self) -> Vec<String> {
        let (samples, frames, losses) = (self.samples, self.frames, self.losses);
        let mut lines = Vec::from_iter(left_out_warning(self.left_out_cpu));
        if losses.ring_full > 0 {
            lines.push(format!(
                "{} of samples were lost: the profiler fell behind, or was paused. {}",
                self.share_of_seen(losses.ring_full),
                self.pace.how_to_slow()
            ));
        }
        if losses.skipped > 0 {
            lines.push(format!(
                "Up to {} of samples were lost: the kernel skipped the event while an eBPF program \
                 was preempted or interrupted. `profiler stat -e` counts it exactly.",
                self.share_of_seen(losses.skipped)
            ));
        }
        lines.extend(self.heap.iter().flat_map(|heap| heap.warnings(self.lost())));
        if losses.too_many_threads > 0 {
            lines.push(format!(
                "{} of waits were lost: only {} threads can be followed. Choose fewer processes.",
                self.share_of_seen(losses.too_many_threads),
                grouped(MAX_THREADS.into())
            ));
        }
        if percent(self.merged, samples) > WARNING_PERCENT {
            lines.push(format!(
                "Threads switched very often, so {} of waits were added up in the kernel. Their times \
                 and user stacks are exact, and their kernel frames are sampled.",
                share(self.merged, samples)
            ));
        }
        if self.throttled > 0 {
            lines.push(format!(
                "The kernel throttled sampling {} times, at kernel.perf_event_max_sample_rate, so \
                 samples are missing. {}",
                grouped(self.throttled),
                Pace {
                    by_waits: false,
                    ..self.pace
                }
                .how_to_slow()
            ));
        }
        for gap in self.truncations.iter().take(2) {
            if percent(gap.count, samples) >= WARNING_PERCENT {
                let share = share(gap.count, samples);
                lines.push(format!(
                    "{share} of stacks stop in {}: {}",
                    gap.place, gap.remedy
                ));
            }
        }
        for gap in self.unclassed_waits.iter().take(3) {
            lines.push(format!(
                "{} of waits in {} could not be classed, and are left out: {}. --wakers shows them.",
                time(gap.count as f64 * 1e3),
                gap.place,
                gap.remedy
            ));
        }
        for gap in self.without_scripts.iter().take(3) {
            lines.push(format!(
                "{} has no script frames: {}",
                gap.place, gap.remedy
            ));
        }
        for gap in self.script_gaps.iter().take(2) {
            if percent(gap.count, self.script_samples) >= SCRIPT_WARNING_PERCENT {
                let share = share(gap.count, self.script_samples);
                lines.push(format!(
                    "{share} of script stacks are incomplete, in {}: {}",
                    gap.place, gap.remedy
                ));
            }
        }
        for gap in self.worst_unnamed() {
            let share = share(gap.count, frames);
            lines.push(format!(
                "{share} of frames are unnamed, in {}. {}",
                gap.place, gap.remedy
            ));
        }
        for gap in self.without_lines.iter().take(3) {
            let share = share(gap.count, frames);
            lines.push(format!(
                "{share} of frames, in {}, lack their lines or inlined calls: {}.",
                gap.place, gap.remedy
            ));
        }
        lines.extend(
            self.server_failures
                .iter()
                .take(3)
                .map(Gap::as_server_failure),
        );
        if self.frames_lacking_debug_info > 0 {
            lines.push(format!(
                "{} of frames lack their lines and inlined calls: debug information was too slow to \
                 read. A longer recording leaves more time for it.",
                share(self.frames_lacking_debug_info, frames)
            ));
        }
        lines
    }
}

impl Gap {
    pub fn as_server_failure(&self) -> String {
        format!("debuginfod failed at {}: {}.", self.place, self.remedy)
    }
}

/// `cpu` is the time that was used by descendants of the targets which were not followed.
pub fn left_out_warning(cpu: Duration) -> Option<String> {
    (!cpu.is_zero()).then(|| {
        format!(
            "Descendants that were already running are left out, and used at least {} of CPU time. \
             Add --subprocesses.",
            time(cpu.as_nanos() as f64)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Losses, Measure};

    #[test]
    fn losses_are_met_with_flags_that_the_recording_takes() {
        let by_count = Measure::Events {
            name: "page-faults".into(),
            period: 10,
        };
        for (measure, advice) in [
            (Measure::CpuTime { frequency: 99 }, "Try a lower -F."),
            (by_count, "Try a higher -c."),
            (Measure::OffCpu, "Choose fewer processes."),
        ] {
            let summary = Summary {
                losses: Losses {
                    ring_full: 1,
                    ..Losses::default()
                },
                throttled: (measure != Measure::OffCpu).into(),
                pace: Pace::of(&measure),
                ..Summary::default()
            };
            let warnings = summary.warnings();
            assert_eq!(warnings.len() as u64, 1 + summary.throttled);
            assert!(
                warnings.iter().all(|line| line.ends_with(advice)),
                "{warnings:?}"
            );
        }
    }
}
