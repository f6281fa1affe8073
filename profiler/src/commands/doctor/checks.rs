//! Checks of what this machine lets the profiler do, each with its remedy.

use std::fmt::Display;

use super::{host, trial};
use crate::{
    capture::bpf::host::{has_bpf_loop, has_tail_calls},
    stacks::runtime::KNOWN,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// Recording works, but with less than it could have.
    Limited,
    Fails,
}

pub struct Finding {
    pub verdict: Verdict,
    topic: &'static str,
    /// What was found and, unless all is well, what to do.
    detail: String,
}

impl Verdict {
    pub fn on(self, topic: &'static str, detail: impl Display) -> Finding {
        Finding {
            verdict: self,
            topic,
            detail: format!("{detail:#}"),
        }
    }
}

pub fn examine() -> Vec<Finding> {
    let mut findings = vec![host::privileges(), host::kernel(), host::namespace()];
    // The rest would only report the same cause again, as something else.
    if findings
        .iter()
        .all(|finding| finding.verdict != Verdict::Fails)
    {
        match trial::record_ourselves() {
            Ok(summary) => {
                findings.extend([trial::recording(&summary), host::stack_walk(), host::rate()]);
                findings.extend(trial::symbols(&summary));
                findings.extend([languages(), host::counters(), host::probes()]);
            }
            Err(error) => findings.push(Verdict::Fails.on("recording", error)),
        }
    }
    findings
}

fn languages() -> Finding {
    let known: Vec<String> = KNOWN.iter().map(|known| (known.versions)()).collect();
    let known = known.join("; ");
    match has_bpf_loop() && has_tail_calls() {
        true => Verdict::Works.on("languages", known),
        false => Verdict::Limited.on(
            "languages",
            format!("only native frames: Linux 5.17, or 6.0 on arm64, is needed for {known}"),
        ),
    }
}

pub fn text(findings: &[Finding], works: bool) -> String {
    let line = |Finding {
                    verdict,
                    topic,
                    detail,
                }: &Finding| {
        let mark = match verdict {
            Verdict::Works => "ok",
            Verdict::Limited => "note",
            Verdict::Fails => "FAIL",
        };
        format!("{mark:6}{topic:12}{}\n", wrap(detail.trim_end_matches('.')))
    };
    let answer = if works {
        "Recording works."
    } else {
        "Recording will not work until each FAIL is mended."
    };
    format!(
        "{}\n{answer}\n",
        findings.iter().map(line).collect::<String>()
    )
}

/// Breaks a detail into lines that fit beside the topics, in 100 columns.
fn wrap(detail: &str) -> String {
    const INDENT: usize = 18;
    let mut lines: Vec<String> = Vec::new();
    for word in crate::formats::printable(detail).split(' ') {
        match lines.last_mut() {
            Some(line) if INDENT + line.len() + word.len() < 100 => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join(&format!("\n{:INDENT$}", ""))
}
