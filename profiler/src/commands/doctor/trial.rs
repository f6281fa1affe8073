//! The check that settles it: a short recording of this process, by the code that records any.

use std::{hint::black_box, time::Duration};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::{
    checks::{
        Finding,
        Verdict::{Fails, Limited, Works},
    },
    host::USUAL_RATE,
};
use crate::{
    capture::{
        bpf::{Event, Halves, Plan, Rate, host},
        recorder::{Recorder, Settings},
        targets::{Selector, Target},
    },
    output::summary,
    profile::Summary,
    stacks::pipeline::Inquiry,
    stacks::symbols,
};

/// Low enough for a slow machine.
const RATE: u32 = USUAL_RATE / 4;
const SAMPLES: u32 = 50;

pub fn record_ourselves() -> Result<Summary> {
    let rate = RATE.min(host::highest_rate().unwrap_or(RATE)).max(1);
    let target = Target {
        selector: Selector::of_pids(vec![std::process::id()])?,
        command: None,
    };
    let settings = Settings {
        plan: Plan {
            event: Some((Event::cpu_clock(), Rate::Frequency(rate))),
            off_cpu: false,
            inquiry: Inquiry::None,
            true_wait_times: false,
            halves: Halves {
                user: true,
                kernel: true,
            },
            include_idle: false,
            scripts: true,
            heap: None,
        },
        timeline: false,
        symbols: symbols::Options::default(),
    };
    let recorder = Recorder::new(
        &target,
        &settings,
        Box::new(|error| log::warn!("{error:#}")),
    )?;
    recorder.set_running(true)?;
    work((Duration::from_secs(1) * SAMPLES / rate).min(Duration::from_secs(3)));
    recorder.set_running(false)?;
    Ok(recorder.cut()?.finish().summary)
}

/// Uses this much CPU time, some of it in the kernel, so that stacks have both halves.
fn work(time: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let end = used() + time;
    while used() < end {
        for _ in 0..100 {
            black_box(rustix::process::getppid());
            black_box((0..black_box(50u64)).map(black_box).sum::<u64>());
        }
    }
}

pub fn recording(summary: &Summary) -> Finding {
    let (samples, whole) = (summary.samples, summary.complete());
    if whole == 0 {
        let found = summary::text(summary, "The kernel's CPU clock did not run our program.");
        return Fails.on(
            "recording",
            format!("a trial gave no whole stack. {}", found.replace('\n', "")),
        );
    }
    let verdict = if whole * 10 >= samples * 9 {
        Works
    } else {
        Limited
    };
    verdict.on(
        "recording",
        format!("a trial took {samples} samples, {whole} with whole stacks"),
    )
}

/// The trial's stacks pass through the C library and the kernel, as nearly all do.
pub fn symbols(summary: &Summary) -> Vec<Finding> {
    if summary.unnamed.is_empty() {
        return vec![Works.on(
            "symbols",
            "the kernel's and the C library's functions have names",
        )];
    }
    let shortfalls = summary.unnamed.iter();
    shortfalls
        .map(|unnamed| {
            Limited.on(
                "symbols",
                format!("{} lacks names. {}", unnamed.place, unnamed.remedy),
            )
        })
        .collect()
}
