//! `cargo xtask bench`: the profiler and its peers, in turn on the same work.
//!
//! It prints tables of medians. `docs/performance.md` gives the method and the figures.

mod calls;
mod cliffs;
mod compare;
mod heap;
mod jits;
mod overhead;
mod page;
mod perf_data;
mod scale;
mod scripts;
mod system;
mod table;

use std::{
    fs,
    path::PathBuf,
    process::{Child, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    apt, cargo,
    flags::Flags,
    shell::{Run, as_root, cached, command, step, work_dir, workspace},
};

type Job = (&'static str, fn(&Bench) -> Result<()>);

const JOBS: &[Job] = &[
    ("python", compare::python),
    ("rustc", compare::rustc),
    ("perf-data", perf_data::to_svg),
    ("gcc", compare::gcc),
    ("java", jits::java),
    ("node", jits::node),
    ("system", system::mixed_load),
    ("interruption", overhead::interruption),
    ("program", overhead::program),
    ("python-program", scripts::program),
    ("py-spy", scripts::beside_py_spy),
    ("off-cpu", overhead::off_cpu),
    ("syscalls", overhead::syscalls),
    ("calls", calls::calls),
    ("alloc", heap::alloc),
    ("duration", scale::duration),
    ("crowds", scale::crowds),
    ("debug-info", scale::debug_info),
    ("chromium", cliffs::chromium),
    ("libraries", cliffs::libraries),
    ("workers", cliffs::workers),
    ("flips", cliffs::flips),
    ("churn", cliffs::churn),
    ("replay", scale::replay),
    ("folded", scale::folded),
    ("page", page::beside_speedscope),
];

const INFERNO: &str = "0.12.8";
/// Runs a command in a PID namespace of its own, so that the whole system is only its processes.
const ALONE: &str = "unshare -pf --mount-proc --kill-child";

pub fn run(mut flags: Flags) -> Result<()> {
    let runs = flags
        .value("--runs")?
        .map_or(Ok(5), |runs| runs.parse())
        .context("--runs takes a number")?;
    let chosen = flags.words();
    flags.finish()?;
    ensure!(runs > 0, "--runs takes a number above 0");
    let names: Vec<&str> = JOBS.iter().map(|&(name, _)| name).collect();
    for name in &chosen {
        ensure!(
            names.contains(&name.as_str()),
            "there is no job `{name}`. They are: {}",
            names.join(", ")
        );
    }
    let bench = Bench::prepare(runs)?;
    let versions = "uname -r; nproc; grep -m1 'model name' /proc/cpuinfo; profiler -V; perf -v; \
        bpftrace -V; strace -V | head -1; rustc -V; gcc --version | head -1; /usr/bin/python3 -V";
    println!(
        "{}\ninferno {INFERNO}\nMedians of {runs} runs.",
        bench.shell(versions)?
    );
    for (name, job) in JOBS
        .iter()
        .filter(|(job, _)| chosen.is_empty() || chosen.iter().any(|name| name == job))
    {
        step(name);
        job(&bench)?;
    }
    Ok(())
}

pub struct Bench {
    folder: PathBuf,
    /// A `PATH` with the profiler, its peers and this Rust, since sudo has its own.
    path: String,
    runs: usize,
}

/// What a script cost, with all that it waited for.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    /// That of its largest process or, for ours, of the profiler and its helper together.
    peak_mib: f64,
}

impl Bench {
    fn prepare(runs: usize) -> Result<Self> {
        apt::install(&[
            ("linux-perf", "perf"),
            ("bpftrace", "bpftrace"),
            ("strace", "strace"),
            ("time", "/usr/bin/time"),
            ("g++", "g++"),
            ("python3", "/usr/bin/python3"),
        ])?;
        let inferno = cached(&format!("inferno-{INFERNO}"), |folder| {
            let mut cargo = command("cargo");
            cargo
                .args(["install", "inferno", "--version", INFERNO, "--root"])
                .arg(folder)
                .run()
        })?;
        let mut profiler = cargo::profiler_under_test(cargo::release("build"))?;
        profiler.pop();
        let rust = command("rustc").args(["--print", "sysroot"]).read()?;
        let (profiler, inferno) = (profiler.display(), inferno.display());
        let path = format!("{profiler}:{inferno}/bin:{rust}/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        Ok(Self {
            folder: work_dir("bench")?,
            path,
            runs,
        })
    }

    /// Runs a script as root in the work folder, and gives its output. `$TOP` is the checkout.
    fn shell(&self, script: &str) -> Result<String> {
        let mut shell = as_root("env");
        shell
            .args(["-u", "SUDO_UID", "-u", "DEBUGINFOD_URLS"])
            .arg(format!("PATH={}", self.path));
        shell
            .arg(format!("TOP={}", workspace().display()))
            .current_dir(&self.folder);
        let output = shell.args(["sh", "-ec", script]).output()?;
        ensure!(
            output.status.success(),
            "`{script}` failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn cost(&self, script: &str) -> Result<Cost> {
        self.write("script", script)?;
        let began = Instant::now();
        self.shell("rm -f cost summary.json; /usr/bin/time -f '%U %S %M' -o cost sh -e script")?;
        let seconds = began.elapsed().as_secs_f64();
        let [user, system, kib] = numbers(&self.read("cost")?)?;
        let ours = self.summary().map_or(0.0, |summary| summary.peak_mib);
        Ok(Cost {
            seconds,
            cpu_seconds: user + system,
            peak_mib: ours.max(kib / 1024.0),
        })
    }

    /// Compiles a workload, named from the top of the checkout, into the work folder.
    fn compile(&self, source: &str) -> Result<()> {
        let script = format!(
            "gcc -O2 -fomit-frame-pointer -pthread \"$TOP/{source}\" -o $(basename {source} .c)"
        );
        self.shell(&script).map(drop)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.join(name), text)?)
    }

    fn read(&self, name: &str) -> Result<String> {
        Ok(
            String::from_utf8_lossy(&fs::read(self.folder.join(name)).context(name.to_owned())?)
                .into_owned(),
        )
    }

    /// Of the last run with `--summary summary.json`.
    fn summary(&self) -> Result<Summary> {
        let json: Value = serde_json::from_str(&self.read("summary.json")?)?;
        let figure = |path: &str| {
            json.pointer(path)
                .and_then(Value::as_f64)
                .context(path.to_owned())
        };
        Ok(Summary {
            samples: figure("/samples")?,
            whole: 100.0 * figure("/complete")? / figure("/samples")?,
            lost: figure("/lost")?,
            cpu_seconds: figure("/diagnostics/own_cpu_ms")? / 1000.0,
            peak_mib: figure("/diagnostics/own_peak_kib")? / 1024.0,
        })
    }
}

struct Summary {
    samples: f64,
    /// Per cent.
    whole: f64,
    lost: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

/// The first few numbers in a text.
fn numbers<const N: usize>(text: &str) -> Result<[f64; N]> {
    let found: Vec<f64> = text
        .split_whitespace()
        .flat_map(str::parse)
        .take(N)
        .collect();
    found
        .try_into()
        .ok()
        .with_context(|| format!("{N} numbers were expected in `{text}`"))
}

/// A busy Debian `python3`, killed with the value.
struct Python(Child);

impl Python {
    fn start() -> Result<Self> {
        let mut python = command("/usr/bin/python3");
        let python = Self(
            python
                .arg("tests/workloads/python_load.py")
                .stdout(Stdio::null())
                .spawn()?,
        );
        std::thread::sleep(std::time::Duration::from_millis(300));
        Ok(python)
    }

    fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
