//! An eBPF sampling profiler. `docs/architecture.md` shows how the modules fit.

mod binary;
mod calls;
mod cli;
mod counters;
mod doctor;
mod failure;
mod formats;
mod kernel;
mod output;
mod process;
mod profile;
mod record;
mod serve;
mod symbols;
mod target;
#[cfg(test)]
mod testing;
mod ui;
mod unwind;

fn main() -> std::process::ExitCode {
    cli::main()
}
