//! Commands that preload our library.
//!
//! Each takes under 400 samples, whose stacks all fit in the ring however late the profiler reads it.

use profiler_tests::{Build, Stack, build, scratch};

use super::*;

#[test]
fn the_whole_family_is_exact_under_glibc_and_musl() {
    for compiler in ["gcc", "musl-gcc"] {
        let program = Build::with(compiler, "heap.c", &[]);
        for mode in ["--alloc", "--leaks"] {
            let recording = exact(mode).launch(&program.path, &["family"]);
            assert_exact(&recording, mode, FAMILY);
            recording.assert_says("Every block was counted");
            assert_eq!(recording.summary["heap"]["unseen"], serde_json::json!([]));
        }
    }
}

#[test]
fn stacks_are_whole_and_end_at_the_allocators_caller() {
    let program = build("heap.c", &[]);
    let mut by_perf_events = Recorder::new();
    by_perf_events.command.env("PROFILER_NO_UPROBE_LINKS", "1");
    for recorder in Recorder::both_walkers().into_iter().chain([by_perf_events]) {
        let recorder = recorder.args(["--alloc", "-c", "1"]);
        let recording = recorder.launch(&program.path, &["family"]);
        let is_true = |stack: &Stack| {
            stack.is_rooted_at("_start")
                && stack.has_run(&["main", "family", "by_malloc"])
                && stack.leaf() == "by_malloc"
        };
        assert_eq!(recording.folded.count(is_true), 202);
        assert_eq!(recording.figure("/truncated"), 0, "{}", recording.stderr);
    }
}

/// Each is in `LD_PRELOAD` already, and must stay the program's allocator.
#[test]
fn jemalloc_and_tcmalloc_are_exact_for_c_and_cpp() {
    let (c, cpp) = (build("heap.c", &[]), build("operators.cpp", &[]));
    for allocator in ["", JEMALLOC, TCMALLOC] {
        let preloading = |mode| {
            let mut recorder = exact(mode);
            recorder.command.env("LD_PRELOAD", allocator);
            recorder
        };
        let recording = preloading("--leaks").launch(&c.path, &["family"]);
        assert_exact(&recording, "--leaks", FAMILY);
        for mode in ["--alloc", "--leaks"] {
            let recording = preloading(mode).launch(&cpp.path, &[]);
            assert_exact(&recording, mode, OPERATORS);
            let as_leaf = recording.folded.count(|stack| stack.leaf() == "by_array");
            assert_eq!(as_leaf, bytes_in(&recording.folded, "by_array"));
        }
        let maps = preloading("--alloc").launch("cat", &["/proc/self/maps"]);
        assert!(
            maps.stdout().contains(allocator),
            "CANNOT RUN: {}",
            maps.stderr
        );
    }
}

#[test]
fn cpp_that_a_c_program_loads_later_is_exact() {
    let extension = build("operators.cpp", &["-shared", "-fPIC"]);
    let host = build("loads.c", &[]);
    let recording = exact("--leaks").launch(&host.path, &[extension.path.to_str().unwrap()]);
    assert_exact(&recording, "--leaks", OPERATORS);
}

#[test]
fn a_child_frees_only_its_own_copy_and_an_exec_frees_everything() {
    let program = build("heap.c", &[]);
    let sites = [
        site("before_fork", 1000, 1000),
        site("in_the_child", 200, 200),
        site("before_exec", 30, 0),
        site("after_exec", 4, 4),
    ];
    for mode in ["--alloc", "--leaks"] {
        let recording = exact(mode).launch(&program.path, &["processes"]);
        assert_exact(&recording, mode, &sites);
    }
}

#[test]
fn the_saved_profile_has_gos_four_values_and_the_peak() {
    let (program, folder) = (build("heap.c", &[]), scratch());
    let saved = folder.path().join("heap.pb.gz");
    let recorder = exact("--alloc").args(["-o".as_ref(), saved.as_os_str()]);
    let recording = recorder.launch(&program.path, &["peak"]);
    for (name, at_the_peak, after_the_peak) in [
        ("alloc_objects", 1, 1),
        ("alloc_space", 3_000_000, 1_000_000),
        ("inuse_objects", 0, 1),
        ("inuse_space", 0, 1_000_000),
        ("peak_space", 3_000_000, 0),
    ] {
        let folded = value(&saved, name);
        let found = ["at_the_peak", "after_the_peak"].map(|site| bytes_in(&folded, site));
        assert_eq!(found, [at_the_peak, after_the_peak], "{name}");
    }
    assert_eq!(recording.figure("/heap/peak_bytes"), 3_000_000);
    assert_eq!(recording.figure("/heap/in_use_bytes"), 1_000_000);
}

#[test]
fn the_gate_knows_how_exact_each_value_is() {
    let (program, folder) = (build("heap.c", &[]), scratch());
    let record = |name: &str, recorder: Recorder, scene| {
        let saved = folder.path().join(name);
        let recorder = recorder.args(["-o".as_ref(), saved.as_os_str()]);
        recorder.launch(&program.path, &[scene]);
        saved
    };
    let gate = |value: &str, sides: [&Path; 2]| {
        let mut diff = profiler();
        diff.args(["diff", "--fail-slower", "5", "-e", value]);
        let output = diff.args(sides).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        let noise = said
            .split_once("noise ")
            .and_then(|(_, rest)| rest.split_once('%'));
        let noise: f64 = noise.expect(&said).0.parse().expect(&said);
        (output.status.code(), noise)
    };
    // A few blocks, but all counted.
    let less = record("less.pb.gz", exact("--alloc"), "processes");
    let more = record("more.pb.gz", exact("--alloc"), "peak");
    for value in ["alloc_space", "inuse_space", "peak_space"] {
        assert_eq!(gate(value, [&less, &more]), (Some(3), 0.0), "{value}");
    }
    // Large blocks are all counted at the usual distance too.
    let large = record("large.pb.gz", Recorder::new().args(["--alloc"]), "peak");
    assert!(gate("alloc_space", [&large, &large]).1 < 15.0);
    // About 19 of these 219 samples stand for nearly all of the blocks.
    let mixed = record("mixed.pb.gz", Recorder::new().args(["--alloc"]), "mixture");
    assert!(gate("alloc_objects", [&mixed, &mixed]).1 > 45.0);
    // About 18 samples stand for what leaked, and 330 for all that was allocated.
    for mode in ["--alloc", "--leaks"] {
        let saved = record("leak.pb.gz", Recorder::new().args([mode]), "leak");
        let noise = |value| gate(value, [&saved, &saved]).1;
        for value in ["inuse_space", "inuse_objects"] {
            assert!(noise(value) > 45.0, "{mode} {value}: {}", noise(value));
        }
        let of_all = noise("alloc_space");
        assert!((15.0..30.0).contains(&of_all), "{mode}: {of_all}");
    }
}

/// Fails if an estimate is more than six and a half standard deviations from the truth.
#[track_caller]
fn assert_unbiased(folded: &Folded, function: &str, bytes: u64, distance: u64) {
    let found = bytes_in(folded, function);
    let bound = 6.5 * (bytes as f64 * distance as f64).sqrt();
    assert!(
        found.abs_diff(bytes) as f64 <= bound,
        "{function}: {found} is not within {bound:.0} of {bytes}"
    );
}

#[test]
fn no_size_or_rhythm_is_favoured() {
    let program = build("heap.c", &[]);
    let recorder = Recorder::new().args(["--alloc"]);
    let recording = recorder.launch(&program.path, &["churn"]);
    assert_eq!(recording.figure("/lost"), 0);
    assert_unbiased(&recording.folded, "medium", 300 * 32_000, 65_536);
    assert_unbiased(&recording.folded, "large", 300 * 33_536, 65_536);
    recording.assert_says("a stack with 100 MB is right within 5.1%");
}

/// If they drew the same numbers, all would be sampled or none.
#[test]
fn forked_children_are_sampled_each_by_itself() {
    let program = build("heap.c", &[]);
    let recorder = Recorder::new().args(["--alloc", "-c", "2000"]);
    let recording = recorder.launch(&program.path, &["brood"]);
    let sampled = bytes_in(&recording.folded, "medium") / 2000;
    assert!((50..=150).contains(&sampled), "{sampled} of 200");
}

#[test]
fn a_200_byte_leak_amid_churn_is_all_that_is_left() {
    let program = build("heap.c", &[]);
    let recorder = Recorder::new().args(["--leaks"]);
    let recording = recorder.launch(&program.path, &["leak"]);
    assert_unbiased(&recording.folded, "leak", 6000 * 200, 65_536);
    let leaked = bytes_in(&recording.folded, "leak");
    assert_eq!(leaked, recording.folded.total());
    assert!(recording.figure("/heap/allocated_bytes") > 5 * leaked);
}

#[test]
fn a_heap_that_cannot_be_seen_is_an_error_and_not_an_empty_graph() {
    let cases = [
        (build("heap.c", &["-static"]), "It is static, setuid"),
        (build("own_malloc.c", &[]), "a malloc of its own"),
        (build("named.go", &[]), "Go's own heap"),
    ];
    for (program, why) in cases {
        let graph = program.folder.path().join("leaks.svg");
        let mut command = profiler();
        command.args(["--leaks", "-c", "1", "-o"]).arg(&graph);
        let output = command
            .arg("--")
            .arg(&program.path)
            .arg("1")
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.contains(why), "{stderr}");
        assert!(!output.status.success() && !graph.exists(), "{stderr}");
    }
}

#[test]
fn a_descendant_that_cannot_be_seen_is_named_in_the_heading() {
    let program = build("heap.c", &[]);
    let table = program.folder.path().join("table.txt");
    let recorder = exact("--alloc").args(["-o".as_ref(), table.as_os_str()]);
    let path = program.path.to_str().unwrap();
    let recording = recorder.launch("env", &["-i", path, "family"]);
    recording.assert_says("LD_PRELOAD was changed");
    let table = std::fs::read_to_string(table).unwrap();
    let heading = table.lines().next().unwrap();
    assert!(
        heading.contains("the heap of heap is not seen whole"),
        "{heading}"
    );
}
