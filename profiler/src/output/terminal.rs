//! Messages for the person at the terminal, on stderr.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    sync::{Mutex, PoisonError},
};

use log::{Level, LevelFilter};

use crate::{formats::printable, sys::stream::Stream};

/// After this many different warnings, more would only bury the first.
const MAX_WARNINGS: usize = 32;

/// Writes a line to stderr. A closed terminal must not cost us the profile, so it cannot fail.
pub fn say(line: &str) {
    let stderr = io::stderr().lock();
    let _ = Stream::new(stderr.as_fd()).write_all(format!("{line}\n").as_bytes());
}

/// Says something that may quote a file or a target, under the program's name.
pub fn remark(text: &str) {
    say(&format!("profiler: {}", printable(text)));
}

/// Shows our warnings from now on. With `verbose`, shows diagnostics too, the eBPF programs' among
/// them.
pub fn start_logging(verbose: bool) {
    static LOGGER: Logger = Logger {
        warned: Mutex::new(Vec::new()),
    };
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(if verbose {
            LevelFilter::Debug
        } else {
            LevelFilter::Warn
        });
    }
}

struct Logger {
    /// A fault that lasts is met again at every tick, and is worth one line.
    warned: Mutex<Vec<String>>,
}

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let is_ours = ["profiler", "sampler", "calls"]
            .iter()
            .any(|name| record.target().starts_with(name));
        let is_warning = record.level() <= Level::Warn;
        if is_ours && is_warning {
            let warning = record.args().to_string();
            let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
            if warned.len() < MAX_WARNINGS && !warned.contains(&warning) {
                remark(&format!("warning: {warning}"));
                warned.push(warning);
            }
        // The libraries' own debugging runs to thousands of lines.
        } else if (is_ours || is_warning) && log::max_level() > LevelFilter::Warn {
            say(&format!("[{}] {}", record.target(), record.args()));
        }
    }

    fn flush(&self) {}
}
