//! What a person sees on the terminal.

pub mod progress;
pub mod summary;
pub mod top;

use std::io::{self, Write};

/// Writes a line to stderr. A closed terminal must not cost us the profile, so it cannot fail.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints diagnostics from now on, the eBPF programs' among them.
pub fn be_verbose() {
    struct Stderr;
    impl log::Log for Stderr {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, record: &log::Record) {
            // The libraries' own debugging runs to thousands of lines.
            let is_ours = ["profiler", "sampler", "calls"]
                .iter()
                .any(|it| record.target().starts_with(it));
            if is_ours || record.level() <= log::Level::Warn {
                say(&format!("[{}] {}", record.target(), record.args()));
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}
