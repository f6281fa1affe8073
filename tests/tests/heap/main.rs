//! `--alloc` and `--leaks`, on programs whose allocations are known to the byte.

mod harmless;
mod launched;
mod running;

use std::{collections::BTreeMap, path::Path};

use profiler_tests::{Folded, Recorder, Recording, profiler};

const JEMALLOC: &str = "libjemalloc.so.2";
const TCMALLOC: &str = "libtcmalloc_minimal.so.4";

/// What one function of a workload allocates, and what it leaves unfreed.
struct Site {
    name: &'static str,
    allocated: u64,
    kept: u64,
}

const fn site(name: &'static str, allocated: u64, kept: u64) -> Site {
    Site {
        name,
        allocated,
        kept,
    }
}

const FAMILY: &[Site] = &[
    site("by_malloc", 202, 101),
    site("by_calloc", 204, 102),
    site("by_fresh_realloc", 206, 103),
    site("by_memalign", 208, 104),
    site("by_aligned_alloc", 256, 128),
    site("by_posix_memalign", 212, 106),
    site("by_valloc", 214, 107),
    site("by_reallocarray", 216, 108),
    site("by_strdup", 18, 9),
    site("before_growth", 10, 0),
    site("by_growth", 500_000, 500_000),
    site("before_failure", 20, 20),
    site("by_failure", 0, 0),
    site("for_another_thread", 30, 0),
    site("in_a_thread", 40, 40),
];

const OPERATORS: &[Site] = &[
    site("by_new", 402, 201),
    site("by_array", 404, 202),
    site("by_nothrow", 406, 203),
    site("by_aligned", 512, 256),
];

/// `mode` is `--alloc` or `--leaks`.
fn exact(mode: &str) -> Recorder {
    Recorder::new().args([mode, "-c", "1"])
}

fn bytes_in(folded: &Folded, function: &str) -> u64 {
    folded.count(|stack| stack.has(function))
}

#[track_caller]
fn assert_exact(recording: &Recording, mode: &str, sites: &[Site]) {
    let truth = |site: &Site| match mode {
        "--leaks" => (site.name, site.kept),
        _ => (site.name, site.allocated),
    };
    let found = |site: &Site| (site.name, bytes_in(&recording.folded, site.name));
    assert_eq!(
        sites.iter().map(found).collect::<BTreeMap<_, _>>(),
        sites.iter().map(truth).collect(),
        "{mode}\n{}\n{}",
        recording.stderr,
        recording.folded.heaviest()
    );
    assert_eq!(recording.figure("/lost"), 0);
}

/// One of the values of a saved profile.
fn value(saved: &Path, name: &str) -> Folded {
    let mut report = profiler();
    report.args(["report", "-f", "folded", "-e", name]);
    let output = report.arg(saved).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Folded::parse(&String::from_utf8_lossy(&output.stdout))
}
