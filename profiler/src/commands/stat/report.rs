//! What `stat` prints: means over the runs, their spread, and the figures derived from them.

use std::{
    io::{self, Write},
    time::Duration,
};

use serde_json::{Value, json};

use super::series::Series;
use crate::{
    capture::{
        bpf::Mode,
        counters::{CpuTimes, Missing, PARTS, Run, Topdown, Wanted},
    },
    formats::{Table, printable},
    profile::grouped,
};

struct Line<'a> {
    of: &'a Wanted,
    series: Result<Series, Missing>,
    /// The least part of a run for which it had the hardware.
    counted: f64,
}

/// A figure that makes sense of a counter, such as instructions per cycle.
struct Derived {
    value: f64,
    unit: String,
}

/// The top-down analysis of one kind of core.
struct Slots<'a> {
    pmu: &'a str,
    /// The percentage of each of `PARTS`, if every run has them.
    parts: Option<[Series; 4]>,
}

pub struct Report<'a> {
    target: String,
    elapsed: Series,
    user: Option<Series>,
    system: Option<Series>,
    peak_memory: Option<Series>,
    lines: Vec<Line<'a>>,
    slots: Vec<Slots<'a>>,
    skipped: u64,
}

impl<'a> Report<'a> {
    /// There is at least one run, and all have the same counters.
    pub fn new(target: String, runs: &'a [Run], topdown: &'a [Topdown]) -> Self {
        let line = |index: usize| {
            let readings = runs.iter().map(|run| run.counts[index].reading());
            let values: Result<_, _> = readings.clone().map(|reading| Ok(reading?.value)).collect();
            Line {
                of: &runs[0].counts[index].of,
                series: values.map(Series),
                counted: readings
                    .flatten()
                    .fold(1.0, |least, reading| reading.counted.min(least)),
            }
        };
        let time = |part: fn(CpuTimes) -> Duration| {
            let times = runs
                .iter()
                .map(|run| Some(part(run.times?).as_nanos() as f64));
            times.collect::<Option<_>>().map(Series)
        };
        let slots = |topdown: &'a Topdown| {
            let shares = runs.iter().map(|run| topdown.shares(&run.counts));
            let parts = shares.collect::<Option<Vec<_>>>().map(|runs| {
                [0, 1, 2, 3].map(|part| Series(runs.iter().map(|run| 100.0 * run[part]).collect()))
            });
            let pmu = &topdown.pmu;
            Slots { pmu, parts }
        };
        let peaks = runs.iter().map(|run| Some(run.peak_memory? as f64));
        Self {
            target,
            peak_memory: peaks.collect::<Option<_>>().map(Series),
            slots: topdown.iter().map(slots).collect(),
            elapsed: Series(
                runs.iter()
                    .map(|run| run.elapsed.as_nanos() as f64)
                    .collect(),
            ),
            user: time(|times| times.user),
            system: time(|times| times.system),
            lines: (0..runs[0].counts.len()).map(line).collect(),
            skipped: runs.iter().map(|run| run.skipped).sum(),
        }
    }

    /// The mean of the first counter that passes, if it is above zero.
    fn mean_of(&self, test: impl Fn(&Wanted) -> bool) -> Option<f64> {
        let line = self.lines.iter().find(|line| test(line.of))?;
        Some(line.series.as_ref().ok()?.mean()).filter(|&mean| mean > 0.0)
    }

    fn derived(&self, line: &Line) -> Option<Derived> {
        let (value, name) = (line.series.as_ref().ok()?.mean(), &*line.of.event.name);
        let per = |other: &str, scale: f64, unit: String| {
            let other = self.mean_of(|wanted| {
                wanted.event.name == other && wanted.event.mode == line.of.event.mode
            })?;
            Some(Derived {
                value: scale * value / other,
                unit,
            })
        };
        let part_of = |other: &str| per(other, 100.0, format!("% of {other}"));
        let special = match name {
            _ if line.of.event.is_clock() => Some(Derived {
                value: value / self.elapsed.mean(),
                unit: "CPUs used".into(),
            }),
            "cycles" if line.of.event.mode == Mode::Any => {
                let on_cpu = self.mean_of(|wanted| wanted.event.is_clock());
                on_cpu.map(|nanoseconds| Derived {
                    value: value / nanoseconds,
                    unit: "GHz".into(),
                })
            }
            "instructions" => per("cycles", 1.0, "per cycle".into()),
            "branch-misses" => part_of("branches"),
            "cache-misses" => part_of("cache-references"),
            "stalled-cycles-frontend" | "stalled-cycles-backend" => part_of("cycles"),
            _ => name.strip_suffix("-misses").and_then(|subject| {
                part_of(&format!(
                    "{subject}{}",
                    if subject.ends_with('h') { "es" } else { "s" }
                ))
            }),
        };
        special.or_else(|| {
            Some(Derived {
                value: 1e9 * value / self.elapsed.mean(),
                unit: "per second".into(),
            })
        })
    }

    pub fn write_text(&self, to: &mut dyn Write) -> io::Result<()> {
        let runs = match self.elapsed.0.len() {
            1 => String::new(),
            runs => format!(", mean and standard deviation of {runs} runs"),
        };
        writeln!(to, "Counts for {}{runs}", printable(&self.target))?;
        let mut table = Table::new(&["Value", "Spread"], &["Event", ""]);
        let mut row = |series: Result<&Series, &str>,
                       show: &dyn Fn(f64) -> String,
                       name: &str,
                       remark: String| {
            let figures = match series {
                Ok(series) => [show(series.mean()), series.spread()],
                Err(why) => [why.to_owned(), String::new()],
            };
            table.row(figures, [name.to_owned(), remark]);
        };
        row(Ok(&self.elapsed), &milliseconds, "elapsed", String::new());
        for (name, series) in [("user", &self.user), ("system", &self.system)] {
            let series = series.as_ref().ok_or("not known");
            row(series, &milliseconds, name, String::new());
        }
        if let Some(peak) = &self.peak_memory {
            let show = |bytes: f64| format!("{} KiB", grouped((bytes / 1024.0).round() as u64));
            row(Ok(peak), &show, "peak memory", String::new());
        }
        for line in &self.lines {
            let mut remark = self.derived(line).map_or_else(
                String::new,
                |Derived { value, unit }| match &*unit {
                    "per second" if value >= 100.0 || value == 0.0 => {
                        format!("{} {unit}", grouped(value.round() as u64))
                    }
                    _ if unit.starts_with('%') => format!("{value:.2}{unit}"),
                    _ => format!("{value:.2} {unit}"),
                },
            );
            if line.counted < 1.0 {
                remark += &format!(
                    " (scaled from {:.0}% of the time)",
                    (100.0 * line.counted).floor()
                );
            }
            let series = line.series.as_ref().map_err(|missing| missing.words());
            if !line.of.event.shared_on.is_empty() {
                remark += " (the whole machine)";
            }
            let show = |value| figure(line.of, value);
            row(series, &show, &line.of.label(), remark.trim_start().into());
        }
        for Slots { pmu, parts } in &self.slots {
            for (index, name) in PARTS.iter().enumerate() {
                let series = parts.as_ref().map(|parts| &parts[index]);
                let show = |percent| format!("{percent:.1}%");
                let remark = format!("of the slots of {pmu}");
                row(series.ok_or("not counted"), &show, name, remark);
            }
        }
        table.write(to)?;
        let notes = self.notes();
        if !notes.is_empty() {
            writeln!(to, "\n{}", notes.join("\n"))?;
        }
        Ok(())
    }

    fn notes(&self) -> Vec<&'static str> {
        let any = |why: Missing| {
            self.lines
                .iter()
                .any(|line| line.series.as_ref().err() == Some(&why))
        };
        let notes = [
            (
                self.user.is_none(),
                "User and system time are known only once the command has ended.",
            ),
            (
                any(Missing::Unsupported),
                "Not supported: this machine has no such counter; virtual machines seldom do. See `profiler list`.",
            ),
            (
                any(Missing::NotPermitted),
                "Not permitted: kernel.perf_event_paranoid forbids it. Run this with sudo to count the kernel's part too.",
            ),
            (
                any(Missing::NotCounted),
                "Not counted: other counters had the hardware. Choose fewer with -e, or run for longer.",
            ),
            (
                self.skipped > 0,
                "Lost: the kernel skipped the exit or the renaming of a process, so a moment of it may be counted wrongly. Count again.",
            ),
        ];
        notes
            .into_iter()
            .filter(|&(applies, _)| applies)
            .map(|(_, note)| note)
            .collect()
    }

    pub fn json(&self) -> Value {
        let counter = |line: &Line| {
            let mut counter = match &line.series {
                Ok(series) if line.of.event.unit.name.is_empty() => series.json(),
                Ok(series) => series.exact_json(),
                Err(_) => json!({ "value": null }),
            };
            let derived = self.derived(line);
            counter["event"] = line.of.label().into();
            let unit = &line.of.event.unit.name;
            counter["unit"] = (!unit.is_empty()).then_some(&**unit).into();
            counter["whole_machine"] = (!line.of.event.shared_on.is_empty()).into();
            counter["missing"] = line
                .series
                .as_ref()
                .err()
                .map(|missing| missing.words())
                .into();
            counter["counted"] = line.series.is_ok().then_some(line.counted).into();
            counter["derived"] = derived
                .map(|Derived { value, unit }| json!({ "value": value, "unit": unit }))
                .into();
            counter
        };
        let slots = |Slots { pmu, parts }: &Slots| {
            let mut slots = json!({ "pmu": pmu });
            for (index, name) in PARTS.iter().enumerate() {
                let part = parts.as_ref().map(|parts| parts[index].exact_json());
                slots[name.replace([' ', '-'], "_")] = part.into();
            }
            slots
        };
        json!({
            "peak_memory_bytes": self.peak_memory.as_ref().map(Series::json),
            "topdown": self.slots.iter().map(slots).collect::<Value>(),
            "target": self.target,
            "runs": self.elapsed.0.len(),
            "skipped": self.skipped,
            "elapsed_ns": self.elapsed.json(),
            "user_ns": self.user.as_ref().map(Series::json),
            "system_ns": self.system.as_ref().map(Series::json),
            "counters": self.lines.iter().map(counter).collect::<Value>(),
        })
    }
}

/// A counter's value, with its unit.
pub fn figure(of: &Wanted, value: f64) -> String {
    match &*of.event.unit.name {
        _ if of.event.is_clock() => milliseconds(value),
        "" => grouped(value.round() as u64),
        unit => format!("{value:.2} {}", printable(unit)),
    }
}

fn milliseconds(nanoseconds: f64) -> String {
    let hundredths = (nanoseconds / 1e4).round() as u64;
    format!("{}.{:02} ms", grouped(hundredths / 100), hundredths % 100)
}
