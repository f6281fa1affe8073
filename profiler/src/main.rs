//! An eBPF sampling profiler. `docs/architecture.md` shows how the layers fit.

mod capture;
mod commands;
mod formats;
mod output;
mod profile;
mod stacks;
mod sys;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    sys::stream::survive_file_size_limit();
    stacks::symbols::serve_if_dwarf_child();
    let status = commands::main();
    sys::helper::end_all();
    status
}
