//! The line that shows a recording is under way. It is drawn only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::profile::grouped;

pub struct Progress {
    bar: ProgressBar,
    duration: Option<Duration>,
}

impl Progress {
    pub fn new(wanted: bool, duration: Option<Duration>) -> Self {
        let bar = if wanted {
            ProgressBar::new_spinner()
        } else {
            ProgressBar::hidden()
        };
        if let Ok(style) = ProgressStyle::with_template("{wide_msg}") {
            bar.set_style(style);
        }
        Self { bar, duration }
    }

    pub fn is_shown(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub fn show(&self, message: &'static str) {
        self.bar.set_message(message);
    }

    pub fn show_sampling(&self, elapsed: Duration, samples: u64) {
        let of = self
            .duration
            .map(|duration| format!(" of {}", duration.as_secs_f64()))
            .unwrap_or_default();
        let (elapsed, samples) = (elapsed.as_secs_f64(), grouped(samples));
        self.bar.set_message(format!(
            "Sampling: {elapsed:.1}{of} s, {samples} samples. Ctrl-C stops."
        ));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
