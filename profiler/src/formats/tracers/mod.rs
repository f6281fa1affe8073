//! Reading what bpftrace and bcc's tools print: each stack a frame to a line, leaf first, and a count.

pub mod bcc;
pub mod bpftrace;

use anyhow::{Result, ensure};

use super::{
    input::limits::{Budget, TOO_HEAVY},
    perf_script::StackLine,
};
use crate::profile::{Kind, Line, Profile, Task};

/// The starts of the names of the kernel's outermost functions. Neither tool marks kernel frames.
const KERNEL_ENTRIES: [&str; 11] = [
    "entry_SYSCALL",
    "entry_SYSENTER",
    "asm_exc_",
    "asm_sysvec_",
    "asm_common_interrupt",
    "ret_from_fork",
    "secondary_startup",
    "common_startup_64",
    "el0t_64_",
    "__secondary_switched",
    "__primary_switched",
];

/// Some versions of bcc print Python's notation for bytes.
fn unquoted(text: &str) -> &str {
    let quoted = text
        .strip_prefix("b'")
        .and_then(|rest| rest.strip_suffix('\''));
    quoted.unwrap_or(text)
}

/// A frame's function, without its address, offset, module or source line.
fn function(line: &str) -> &str {
    let line = unquoted(line.trim());
    let has_address = line.find(' ').is_some_and(|length| length >= 6);
    let name = match StackLine::parse(line) {
        Some(frame) if has_address || !frame.module.is_empty() => frame.symbol,
        _ => line,
    };
    let is_offset = |text: &str| {
        let number = text.split(['@', ' ']).next().unwrap_or_default();
        let hex = number.strip_prefix("0x");
        u64::from_str_radix(hex.unwrap_or(number), if hex.is_some() { 16 } else { 10 }).is_ok()
    };
    match name.rsplit_once('+') {
        Some((function, offset)) if !function.is_empty() && is_offset(offset) => function,
        _ => name,
    }
}

/// How many frames, from the leaf, are surely the kernel's.
fn kernel_depth(frames: &[String]) -> usize {
    let is_kernel = |line: &String| {
        let name = function(line);
        KERNEL_ENTRIES.iter().any(|entry| name.starts_with(entry))
            || name.len() == 18 && name.starts_with("0xffff")
            || StackLine::parse(line).is_some_and(|frame| frame.kind() == Kind::Kernel)
    };
    frames.iter().rposition(is_kernel).map_or(0, |at| at + 1)
}

/// A stack as it was printed, and its count.
#[derive(Default)]
struct Entry {
    process: String,
    pid: u32,
    /// Leaf first.
    frames: Vec<String>,
    kernel_depth: usize,
    count: u64,
}

impl Entry {
    fn add_to(&self, profile: &mut Profile, budget: &mut Budget) -> Result<()> {
        let locate = |(depth, line): (usize, &String)| {
            let kind = if depth < self.kernel_depth {
                Kind::Kernel
            } else {
                Kind::User
            };
            profile.location(kind, None, 0, &[Line::named(function(line))])
        };
        let locations: Vec<_> = self.frames.iter().enumerate().rev().map(locate).collect();
        let stack = profile.stack(&locations);
        let task = profile.task(Task {
            pid: self.pid,
            process: &self.process,
            ..Task::default()
        });
        ensure!(
            profile.total().weight.checked_add(self.count).is_some(),
            TOO_HEAVY
        );
        // Microseconds are no count of samples.
        let is_samples = profile.meta.measure.unit() == "samples";
        if self.count > 0 {
            profile.add(
                task,
                stack,
                if is_samples { self.count } else { 0 },
                self.count,
            );
        }
        budget.sample(profile, locations.len())
    }
}

const CUT_SHORT: &str = "the file is cut short: its last stack has no count, and is left out";
