//! `demo`: builds the profiler, and draws a flame graph of a small program.

use anyhow::Result;

use crate::{
    cargo,
    flags::Flags,
    shell::{Run, as_root, command, step, work_dir, workspace},
};

pub fn run(flags: Flags) -> Result<()> {
    flags.finish()?;
    step("Building the profiler");
    let profiler = cargo::profiler()?;
    let program = work_dir("demo")?.join("words");
    command("rustc")
        .args(["--edition=2024", "-O", "-g", "tests/workloads/words.rs"])
        .arg("-o")
        .arg(&program)
        .run()?;

    step("Profiling a program that has no frame pointers. Loading eBPF needs root");
    as_root(&profiler)
        .args(["-o", "flame.svg", "--"])
        .arg(program)
        .run()?;
    let picture = workspace().join("flame.svg");
    eprintln!("\nOpen {} in a browser.", picture.display());
    eprintln!("Then try a program of your own:\n");
    eprintln!("    sudo {} -p PID -d 10s > flame.svg", profiler.display());
    Ok(())
}
