//! Builds the end-to-end tests as the user, and runs them as root.

use std::{
    env,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
};

use anyhow::{Result, ensure};

use crate::{
    cargo,
    runtimes::LANGUAGES,
    setup,
    shell::{Run, as_root, entries, step, workspace},
    viewer,
};

/// The suite with a dozen tests of the main paths.
const QUICK: &str = "quick";
/// The suite that swamps the machine, and so never runs beside another.
const FLOODS: &str = "floods";
/// The suite with a module for each language whose frames we show.
pub const SCRIPTS: &str = "scripts";

pub struct Options {
    /// The arguments for each test program.
    pub filters: Vec<String>,
    /// How many suites run at once. Each runs a test for every CPU.
    pub jobs: NonZeroUsize,
}

/// A file or folder of `tests/tests`, built.
struct Suite {
    name: String,
    program: PathBuf,
}

/// Runs the quick suite, on a profiler that is built incrementally.
pub fn smoke(options: &Options) -> Result<()> {
    let profiler = cargo::profiler_under_test(cargo::incremental("build"))?;
    run(&profiler, &[QUICK.into()], options)
}

/// Runs every suite, on the release binary.
pub fn all(options: &Options) -> Result<()> {
    let profiler = cargo::profiler_under_test(cargo::release("build"))?;
    let is_suite = |path: &&PathBuf| {
        path.extension().is_some_and(|extension| extension == "rs") || path.join("main.rs").exists()
    };
    let names: Vec<String> = entries(&workspace().join("tests/tests"))?
        .iter()
        .filter(is_suite)
        .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
        .collect();
    viewer::install()?;
    run(&profiler, &names, options)
}

/// Runs each language's tests on each version of its runtime that is not Debian's.
pub fn versions(options: &Options) -> Result<()> {
    let profiler = cargo::profiler_under_test(cargo::release("build"))?;
    setup::packages()?;
    let suite = build(&[SCRIPTS.into()])?.remove(0);
    let mut failed = Vec::new();
    for language in LANGUAGES {
        let module = format!("{}::", language.name);
        // A filter on the command line narrows the module's tests, and the harness would widen them.
        let filters: Vec<String> = match &options.filters[..] {
            [] => vec![module],
            filters => (filters
                .iter()
                .filter(|filter| filter.starts_with(&module))
                .cloned())
            .collect(),
        };
        if filters.is_empty() {
            continue;
        }
        for interpreter in (language.install)()? {
            let interpreter = interpreter.display().to_string();
            let variable = format!("PROFILER_{}={interpreter}", language.name.to_uppercase());
            if let Err(error) = suite.run(&profiler, &filters, &[variable]) {
                eprintln!("{error:#}");
                failed.push(interpreter);
            }
        }
    }
    ensure!(failed.is_empty(), "with {}", failed.join(", "));
    Ok(())
}

fn run(profiler: &Path, names: &[String], options: &Options) -> Result<()> {
    setup::packages()?;
    let (alone, together): (Vec<Suite>, Vec<Suite>) = build(names)?
        .into_iter()
        .partition(|suite| suite.name == FLOODS);
    let failed = Mutex::new(Vec::new());
    for (suites, jobs) in [(together, options.jobs.get()), (alone, 1)] {
        let queue = Mutex::new(suites.into_iter());
        let next = || queue.lock().unwrap().next();
        thread::scope(|scope| {
            for _ in 0..jobs {
                scope.spawn(|| {
                    while let Some(suite) = next() {
                        if let Err(error) = suite.run(profiler, &options.filters, &[]) {
                            eprintln!("{error:#}");
                            failed.lock().unwrap().push(suite.name);
                        }
                    }
                });
            }
        });
    }
    let failed = failed.into_inner()?;
    ensure!(failed.is_empty(), "in {}", failed.join(", "));
    Ok(())
}

fn build(names: &[String]) -> Result<Vec<Suite>> {
    let mut cargo = cargo::incremental("test");
    cargo.arg("--no-run").args(cargo::HOST_PACKAGES);
    cargo.args(names.iter().map(|name| format!("--test={name}")));
    let programs = cargo::executables(&mut cargo)?;
    let suite = |name: &String| {
        Ok(Suite {
            name: name.clone(),
            program: cargo::named(&programs, name)?,
        })
    };
    names.iter().map(suite).collect()
}

impl Suite {
    /// The tests keep this user's compilers, and gain root's programs. They see no sign of sudo,
    /// or the profiler would write their files as this user.
    fn run(&self, profiler: &Path, filters: &[String], variables: &[String]) -> Result<()> {
        step(format!("Running {} {}", self.name, variables.join(" ")));
        let path = env::var("PATH").unwrap_or_default();
        let kept = ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"]
            .into_iter()
            .filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?)));
        as_root("env")
            .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
            .arg(format!("PATH={path}:/usr/sbin:/sbin"))
            .arg(format!("PROFILER_BIN={}", profiler.display()))
            .args(kept)
            .args(variables)
            .arg(&self.program)
            .args(filters)
            .current_dir(workspace().join("tests"))
            .run()
    }
}
