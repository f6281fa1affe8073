//! What was found of one function or system call.

use std::cmp::Reverse;

use profiler_common::calls::{BUCKETS, CallStats, SYSCALLS, Sums};
use serde::Serialize;
use serde_json::{Map, Value, json};
#[cfg(target_arch = "aarch64")]
use syscalls::arm::Sysno as Sysno32;
#[cfg(target_arch = "x86_64")]
use syscalls::x86::Sysno as Sysno32;
use syscalls::{Errno, Sysno};

use super::sums::Incoming;
use crate::capture::probes::{CountedFunction, CountedSyscall, ErrorCount};

pub struct Row {
    pub name: String,
    pub stats: CallStats,
    pub callee: Callee,
    /// With `--callers` or `-e`.
    pub sums: Option<Sums>,
    pub callers: Option<Vec<Incoming>>,
    /// Why some or all of its calls have no time, or why it was not counted.
    pub why: Option<&'static str>,
}

pub enum Callee {
    Function {
        file: String,
        symbol: String,
        address: u64,
        is_counted: bool,
    },
    /// A system call, with its errors, the commonest first.
    Syscall(Vec<NamedError>),
}

pub struct NamedError {
    pub name: String,
    pub count: u64,
}

/// One bar of a histogram of times.
#[derive(Serialize)]
pub struct Bucket {
    pub from_ns: u64,
    pub calls: u64,
}

impl Row {
    pub fn of_function(counted: &CountedFunction) -> Self {
        let &CountedFunction {
            function, stats, ..
        } = counted;
        let sums = counted.sums.map(|sums| Sums {
            calls: stats.calls,
            ..sums
        });
        let callers = counted.callers.as_ref().zip(sums);
        let why = match &function.plan {
            Err(why) => Some(*why),
            Ok(_) if timed(&stats) >= stats.calls => None,
            Ok(_) if counted.is_kernel => Some(
                "still running, or more were open at once than the kernel has return probes for",
            ),
            Ok(plan) => Some(match plan.returns {
                Err(why) => why,
                Ok(_) if plan.may_escape => {
                    "still running, or left by an exception, by longjmp, or by a way that cannot be \
                     followed, such as a tail call to another file"
                }
                Ok(_) => "still running, or left by an exception or by longjmp",
            }),
        };
        Self {
            name: function.name.clone(),
            stats,
            sums,
            callers: callers.map(|(known, whole)| Incoming::all(known, whole)),
            callee: Callee::Function {
                file: function.binary.path().to_owned(),
                symbol: function.symbol.clone(),
                address: function.address,
                is_counted: function.plan.is_ok(),
            },
            why,
        }
    }

    pub fn of_syscall(syscall: &CountedSyscall) -> Self {
        let named = |&ErrorCount { errno, count }: &ErrorCount| {
            let name = Errno::new(errno as i32).name();
            let name = name.map_or_else(|| format!("errno_{errno}"), String::from);
            NamedError { name, count }
        };
        let mut errors: Vec<_> = syscall.errors.iter().map(named).collect();
        errors.sort_by_key(|error| (Reverse(error.count), error.name.clone()));
        let stats = syscall.stats;
        Self {
            name: syscall_name(syscall.slot),
            stats,
            sums: None,
            callers: None,
            callee: Callee::Syscall(errors),
            why: (timed(&stats) < stats.calls).then_some("did not return while counting"),
        }
    }

    pub fn timed(&self) -> u64 {
        timed(&self.stats)
    }

    pub fn mean(&self) -> Option<u64> {
        self.stats.nanoseconds.checked_div(self.timed())
    }

    pub fn is_counted(&self) -> bool {
        !matches!(
            self.callee,
            Callee::Function {
                is_counted: false,
                ..
            }
        )
    }

    /// The buckets from the first that is in use to the last.
    pub fn histogram(&self) -> Vec<Bucket> {
        let buckets = &self.stats.buckets;
        let first = buckets
            .iter()
            .position(|&count| count > 0)
            .unwrap_or(BUCKETS);
        let end = buckets
            .iter()
            .rposition(|&count| count > 0)
            .map_or(0, |last| last + 1);
        (first..end)
            .map(|bucket| Bucket {
                from_ns: (1 << bucket) & !1,
                calls: buckets[bucket],
            })
            .collect()
    }

    pub fn json(&self) -> Value {
        let if_timed = |value: u64| (self.timed() > 0).then_some(value);
        let mut row = json!({
            "name": self.name,
            "calls": self.is_counted().then_some(self.stats.calls),
            "timed": self.timed(),
            "total_ns": if_timed(self.stats.nanoseconds),
            "mean_ns": self.mean(),
            "longest_ns": if_timed(self.stats.longest),
            "histogram": self.histogram(),
            "why": self.why,
        });
        match &self.callee {
            Callee::Function {
                file,
                symbol,
                address,
                ..
            } => {
                row["file"] = json!(file);
                row["symbol"] = json!(symbol);
                row["address"] = json!(address);
            }
            Callee::Syscall(errors) => {
                let by_name = errors
                    .iter()
                    .map(|error| (error.name.clone(), json!(error.count)));
                row["errors"] = errors.iter().map(|error| error.count).sum::<u64>().into();
                row["errors_by_name"] = by_name.collect::<Map<_, _>>().into();
            }
        }
        row
    }
}

fn timed(stats: &CallStats) -> u64 {
    stats.buckets.iter().sum()
}

fn syscall_name(slot: u32) -> String {
    let number = (slot % SYSCALLS) as usize;
    let (name, suffix) = match slot < SYSCALLS {
        true => (Sysno::new(number).map(|call| call.name()), ""),
        false => (Sysno32::new(number).map(|call| call.name()), " (32-bit)"),
    };
    match name {
        // arm64's, by the name that the kernel and strace give it.
        Some("fstatat") => format!("newfstatat{suffix}"),
        Some(name) => format!("{}{suffix}", name.trim_start_matches("r#")),
        None if number + 1 == SYSCALLS as usize => format!("[other]{suffix}"),
        None => format!("syscall_{number}{suffix}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_system_calls_of_both_word_sizes() {
        assert_eq!(syscall_name(libc::SYS_newfstatat as u32), "newfstatat");
        assert_eq!(syscall_name(libc::SYS_openat as u32), "openat");
        assert_eq!(syscall_name(SYSCALLS + 20), "getpid (32-bit)");
        assert_eq!(syscall_name(590), "syscall_590");
        assert_eq!(syscall_name(SYSCALLS - 1), "[other]");
    }
}
