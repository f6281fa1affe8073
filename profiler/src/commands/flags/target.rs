//! The flags that say what to profile, and for how long.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::ValueHint;

use crate::{
    capture::targets::{Launch, Selector, Target},
    sys::failure::Failure,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// These processes, their threads, and the children that they start from now on
    #[arg(short, long, value_name = "PID", value_delimiter = ',', group = "selector", value_parser = pid)]
    pid: Vec<u32>,
    /// Processes with exactly this name (its first 15 bytes), running now or started later
    #[arg(long, group = "selector")]
    name: Option<OsString>,
    /// A v2 cgroup and those below it: absolute, or as /proc/PID/cgroup shows it
    #[arg(long, value_name = "PATH", group = "selector", value_hint = ValueHint::DirPath)]
    cgroup: Option<PathBuf>,
    /// The whole system, which is the default
    #[arg(short, long, group = "selector")]
    all: bool,
    /// Add the descendants that already run. Follow a command until its last descendant ends
    #[arg(long)]
    subprocesses: bool,
    /// Launch the command as root, not as the user who ran sudo
    #[arg(long)]
    as_root: bool,
    /// Launch this, and profile it and its descendants. Beside another target it only sets the
    /// duration
    #[arg(last = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl TargetArgs {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn target(&self) -> Result<Target> {
        let selector = if !self.pid.is_empty() {
            Selector::of_pids(self.pid.clone())?
        } else if let Some(name) = &self.name {
            if name.is_empty() {
                return Err(Failure::usage(
                    "--name needs a process's name, as `ps -e` shows it",
                ));
            }
            Selector::Name(name.clone().into_vec())
        } else if let Some(path) = &self.cgroup {
            Selector::of_cgroup(path)?
        } else if self.has_command() && !self.all {
            Selector::Launched
        } else {
            Selector::Everything
        };
        let selector = match self.subprocesses {
            true => selector.with_subprocesses()?,
            false => selector,
        };
        let command = self.has_command().then(|| {
            let mut command = Launch::new(self.command.clone(), self.as_root);
            command.waits_for_descendants =
                self.subprocesses && matches!(selector, Selector::Launched);
            command
        });
        Ok(Target { selector, command })
    }
}

fn pid(text: &str) -> Result<u32, &'static str> {
    let pid = text.trim().parse().ok().filter(|&pid| pid > 0);
    pid.ok_or("a PID is a number above 0. To choose by name, use --name")
}

/// `10s`, `500ms`, `1m30s`, `1.5s`, or a number of seconds. It may be zero.
pub fn time(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|&time| time <= 100 * YEAR)
        .ok_or("write a time like 10s, 500ms, 2m, 1m30s or 1.5s")
}

/// A `time` that is not zero.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    Some(time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be more than zero, like 10s")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_the_documented_forms() {
        let forms = [
            ("10s", 10_000),
            ("500ms", 500),
            ("2m", 120_000),
            ("1m30s", 90_000),
            ("1.5s", 1500),
            ("3", 3000),
            ("0.25", 250),
        ];
        for (text, milliseconds) in forms {
            assert_eq!(
                duration(text),
                Ok(Duration::from_millis(milliseconds)),
                "{text}"
            );
        }
        for text in ["", "0", "0s", "-1", "ten", "10x", "nan", "inf", "1e30", "s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1024))]
        #[test]
        fn any_time_can_be_added_to_now(text in "([0-9]{0,22}[.e]?[0-9]{0,12}(s|ms|m|h|y|ns|µ| |)){1,3}") {
            if let Ok(time) = time(&text) {
                prop_assert!(std::time::Instant::now().checked_add(time).is_some());
            }
        }
    }
}
