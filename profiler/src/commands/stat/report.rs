//! What `stat` prints: means over the runs, their spread, and the figures derived from them.

use std::{
    io::{self, Write},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    capture::counters::{CpuTimes, Missing, Mode, Run, Wanted},
    formats::{Table, printable},
    profile::grouped,
};

/// One quantity over all the runs.
struct Series(Vec<f64>);

impl Series {
    fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The sample standard deviation.
    fn deviation(&self) -> Option<f64> {
        let mean = self.mean();
        let squares: f64 = self.0.iter().map(|value| (value - mean).powi(2)).sum();
        (self.0.len() > 1).then(|| (squares / (self.0.len() - 1) as f64).sqrt())
    }

    fn spread(&self) -> String {
        match self.deviation() {
            Some(deviation) if self.mean() > 0.0 => {
                format!("±{:.1}%", 100.0 * deviation / self.mean())
            }
            _ => String::new(),
        }
    }

    fn json(&self) -> Value {
        let values: Vec<u64> = self.0.iter().map(|&value| value as u64).collect();
        json!({
            "value": self.mean().round() as u64,
            "stddev": self.deviation(),
            "runs": values,
        })
    }
}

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

pub struct Report<'a> {
    target: String,
    elapsed: Series,
    user: Option<Series>,
    system: Option<Series>,
    lines: Vec<Line<'a>>,
    skipped: u64,
}

impl<'a> Report<'a> {
    /// There is at least one run, and all have the same counters.
    pub fn new(target: String, runs: &'a [Run]) -> Self {
        let line = |index: usize| {
            let readings = runs.iter().map(|run| run.counts[index].reading);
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
        Self {
            target,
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
            let other =
                self.mean_of(|wanted| wanted.event.name == other && wanted.mode == line.of.mode)?;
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
            "cycles" if line.of.mode == Mode::Any => {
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
        let mut row =
            |series: Result<&Series, &str>, is_time: bool, name: String, remark: String| {
                let figures = match series {
                    Ok(series) if is_time => [milliseconds(series.mean()), series.spread()],
                    Ok(series) => [grouped(series.mean().round() as u64), series.spread()],
                    Err(why) => [why.to_owned(), String::new()],
                };
                table.row(figures, [name, remark]);
            };
        row(Ok(&self.elapsed), true, "elapsed".into(), String::new());
        for (name, series) in [("user", &self.user), ("system", &self.system)] {
            row(
                series.as_ref().ok_or("not known"),
                true,
                name.into(),
                String::new(),
            );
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
            row(series, line.of.event.is_clock(), line.of.label(), remark);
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
                Ok(series) => series.json(),
                Err(_) => json!({ "value": null }),
            };
            let derived = self.derived(line);
            counter["event"] = line.of.label().into();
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
        json!({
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

fn milliseconds(nanoseconds: f64) -> String {
    let hundredths = (nanoseconds / 1e4).round() as u64;
    format!("{}.{:02} ms", grouped(hundredths / 100), hundredths % 100)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::counters::{Count, Reading};

    fn run(seconds: u64, counts: &[(&str, [u64; 3])]) -> Run {
        let count = |&(name, words): &(&str, [u64; 3])| Count {
            of: Wanted::parse(&[name.to_owned()]).unwrap().remove(0),
            reading: Reading::new(words),
        };
        Run {
            elapsed: Duration::from_secs(seconds),
            times: None,
            counts: counts.iter().map(count).collect(),
            skipped: 0,
        }
    }

    fn text(runs: &[Run]) -> String {
        let mut text = Vec::new();
        Report::new("it".into(), runs)
            .write_text(&mut text)
            .unwrap();
        let text = String::from_utf8(text).unwrap();
        text.split(' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn derives_figures_from_scaled_counts() {
        let text = text(&[run(
            2,
            &[
                ("task-clock", [1_000_000_000, 1, 1]),
                ("cycles", [1_500_000_000, 2, 1]),
                ("instructions", [6_000_000_000, 1, 1]),
                ("branches", [1000, 1, 1]),
                ("branch-misses", [25, 1, 1]),
                ("LLC-loads:u", [400, 1, 1]),
                ("LLC-load-misses:u", [100, 1, 1]),
                ("cache-misses", [0, 1, 0]),
            ],
        )]);
        for line in [
            "1,000.00 ms task-clock 0.50 CPUs used",
            "3,000,000,000 cycles 3.00 GHz (scaled from 50% of the time)",
            "instructions 2.00 per cycle",
            "1,000 branches 500 per second",
            "branch-misses 2.50% of branches",
            "LLC-load-misses:u 25.00% of LLC-loads",
            "not counted cache-misses",
        ] {
            assert!(text.contains(line), "{line}\n{text}");
        }
    }

    #[test]
    fn gives_the_mean_and_the_deviation() {
        let text =
            text(&[1, 2, 3].map(|number| run(number, &[("faults", [90 + 5 * number, 1, 1])])));
        assert!(text.contains("2,000.00 ms ±50.0% elapsed"), "{text}");
        assert!(text.contains("100 ±5.0% page-faults"), "{text}");
    }
}
