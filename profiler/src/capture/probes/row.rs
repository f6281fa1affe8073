//! What was found of one function or system call.

use std::cmp::Reverse;

use profiler_common::calls::{BUCKETS, CallStats, ErrorKey, SYSCALLS};
use serde_json::{Map, Value, json};
#[cfg(target_arch = "aarch64")]
use syscalls::arm::Sysno as Sysno32;
#[cfg(target_arch = "x86_64")]
use syscalls::x86::Sysno as Sysno32;
use syscalls::{Errno, Sysno};

use super::functions::Function;

pub struct Row {
    pub name: String,
    pub tally: CallStats,
    pub what: What,
    /// Why some or all of its calls have no time, or why it was not counted.
    pub why: Option<&'static str>,
}

pub enum What {
    Function {
        file: String,
        symbol: String,
        address: u64,
        is_counted: bool,
    },
    /// Its errors by name, the commonest first.
    Syscall(Vec<(String, u64)>),
}

impl Row {
    pub fn of_function(function: &Function, tally: CallStats) -> Self {
        let why = match &function.plan {
            Err(why) => Some(*why),
            Ok(_) if timed(&tally) >= tally.calls => None,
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
            tally,
            what: What::Function {
                file: function.binary.path().to_owned(),
                symbol: function.symbol.clone(),
                address: function.address,
                is_counted: function.plan.is_ok(),
            },
            why,
        }
    }

    pub fn of_syscall(index: u32, tally: CallStats, errors: &[(ErrorKey, u64)]) -> Self {
        let named = |&(key, count): &(ErrorKey, u64)| {
            let name = Errno::new(key.errno as i32).name();
            (
                name.map_or_else(|| format!("errno_{}", key.errno), String::from),
                count,
            )
        };
        let mut errors: Vec<_> = errors
            .iter()
            .filter(|(key, _)| key.tally == index)
            .map(named)
            .collect();
        errors.sort_by_key(|(name, count)| (Reverse(*count), name.clone()));
        Self {
            name: syscall_name(index),
            tally,
            what: What::Syscall(errors),
            why: (timed(&tally) < tally.calls).then_some("did not return while counting"),
        }
    }

    pub fn timed(&self) -> u64 {
        timed(&self.tally)
    }

    pub fn mean(&self) -> Option<u64> {
        self.tally.nanoseconds.checked_div(self.timed())
    }

    pub fn is_counted(&self) -> bool {
        !matches!(
            self.what,
            What::Function {
                is_counted: false,
                ..
            }
        )
    }

    /// From the first bucket in use to the last: the least time in each, and its count.
    pub fn histogram(&self) -> Vec<(u64, u64)> {
        let buckets = &self.tally.buckets;
        let first = buckets
            .iter()
            .position(|&count| count > 0)
            .unwrap_or(BUCKETS);
        let end = buckets
            .iter()
            .rposition(|&count| count > 0)
            .map_or(0, |last| last + 1);
        (first..end)
            .map(|bucket| ((1 << bucket) & !1, buckets[bucket]))
            .collect()
    }

    pub fn json(&self) -> Value {
        let if_timed = |value: u64| (self.timed() > 0).then_some(value);
        let bucket = |(from, calls): (u64, u64)| json!({ "from_ns": from, "calls": calls });
        let mut row = json!({
            "name": self.name,
            "calls": self.is_counted().then_some(self.tally.calls),
            "timed": self.timed(),
            "total_ns": if_timed(self.tally.nanoseconds),
            "mean_ns": self.mean(),
            "longest_ns": if_timed(self.tally.longest),
            "histogram": self.histogram().into_iter().map(bucket).collect::<Value>(),
            "why": self.why,
        });
        match &self.what {
            What::Function {
                file,
                symbol,
                address,
                ..
            } => {
                row["file"] = json!(file);
                row["symbol"] = json!(symbol);
                row["address"] = json!(address);
            }
            What::Syscall(errors) => {
                let by_name = errors
                    .iter()
                    .map(|(name, count)| (name.clone(), json!(count)));
                row["errors"] = errors.iter().map(|(_, count)| count).sum::<u64>().into();
                row["errors_by_name"] = by_name.collect::<Map<_, _>>().into();
            }
        }
        row
    }
}

fn timed(tally: &CallStats) -> u64 {
    tally.buckets.iter().sum()
}

fn syscall_name(index: u32) -> String {
    let number = (index % SYSCALLS) as usize;
    let (name, suffix) = match index < SYSCALLS {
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
