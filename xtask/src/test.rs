//! `test`: the checks that a change must pass, in parts and in named sets of parts.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use crate::{
    arch::Arch,
    cargo, e2e, ebpf,
    flags::Flags,
    lint, setup,
    shell::{Run, step},
    vm,
};

struct Part {
    name: &'static str,
    /// The sets that it is in.
    sets: &'static [&'static str],
    run: fn(&e2e::Options) -> Result<()>,
}

const QUICK: &str = "quick";
/// All that runs on this machine's own kernel and runtimes. It is the default.
const HOST: &str = "host";
/// All the rest. A part that needs a guest, or another version of a runtime, belongs here.
const EXTRA: &str = "extra";
/// `HOST` and `EXTRA`.
const ALL: &str = "all";

/// In the order that they run. `lint` includes `style`, and `e2e` includes `smoke`.
const PARTS: [Part; 9] = [
    Part {
        name: "style",
        sets: &[QUICK],
        run: |_| lint::style(),
    },
    Part {
        name: "lint",
        sets: &[HOST, ALL],
        run: |_| lint::all(),
    },
    Part {
        name: "ebpf",
        sets: &[HOST, ALL],
        run: |_| ebpf::build(&Arch::ALL, true),
    },
    Part {
        name: "unit",
        sets: &[QUICK, HOST, ALL],
        run: |options| unit(&options.filters),
    },
    Part {
        name: "smoke",
        sets: &[QUICK],
        run: e2e::smoke,
    },
    Part {
        name: "e2e",
        sets: &[HOST, ALL],
        run: e2e::all,
    },
    Part {
        name: "versions",
        sets: &[EXTRA, ALL],
        run: e2e::versions,
    },
    Part {
        name: "vm",
        sets: &[EXTRA, ALL],
        run: |options| vm::test_all(&options.filters),
    },
    Part {
        name: "systemd",
        sets: &[EXTRA, ALL],
        run: |_| vm::systemd::test(),
    },
];

impl Part {
    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.sets.contains(&name)
    }
}

pub fn run(mut flags: Flags) -> Result<()> {
    let filters = flags.rest();
    let jobs = flags.value("--jobs")?.unwrap_or_else(|| "1".into());
    let jobs = jobs
        .parse()
        .ok()
        .context("--jobs needs a number from 1 up")?;
    let options = e2e::Options { filters, jobs };
    let mut wanted = flags.words();
    flags.finish()?;
    if wanted.is_empty() {
        wanted.push(HOST.into());
    }
    let parts = chosen(&wanted)?;
    // Installing comes first, so that sudo asks while someone is still watching.
    if wanted.iter().any(|name| name == ALL) {
        setup::all()?;
    } else if wanted.iter().any(|name| name == HOST) {
        setup::host()?;
    }

    let (mut report, mut failed) = (String::new(), Vec::new());
    for Part { name, run, .. } in parts {
        step(format!("Checking: {name}"));
        let start = Instant::now();
        let verdict = match run(&options) {
            Ok(()) => "ok".to_owned(),
            Err(error) => {
                failed.push(name);
                format!("FAILED: {error:#}")
            }
        };
        let seconds = start.elapsed().as_secs();
        report += &format!("\n{name:8}{seconds:5} s  {verdict}");
    }
    eprintln!("{report}");
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn chosen(names: &[String]) -> Result<Vec<Part>> {
    for name in names {
        if !PARTS.iter().any(|part| part.answers_to(name)) {
            bail!(
                "there is no set or part `{name}`; the sets are {}, and the parts are {}",
                [QUICK, HOST, EXTRA, ALL].join(", "),
                PARTS.map(|part| part.name).join(", ")
            );
        }
    }
    let is_named = |part: &Part| names.iter().any(|name| part.answers_to(name));
    Ok(PARTS.into_iter().filter(is_named).collect())
}

fn unit(filters: &[String]) -> Result<()> {
    setup::packages()?;
    cargo::incremental("test")
        .args(cargo::HOST_PACKAGES)
        .args(["--lib", "--bins", "--no-fail-fast", "--"])
        .args(filters)
        .run()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts_of(set: &str) -> Vec<&'static str> {
        let parts = chosen(&[set.into()]).unwrap();
        parts.iter().map(|part| part.name).collect()
    }

    /// CI runs the first two, one after the other.
    #[test]
    fn host_and_extra_make_all_with_nothing_twice() {
        assert_eq!([parts_of(HOST), parts_of(EXTRA)].concat(), parts_of(ALL));
    }
}
