//! Go, C++ and Rust, and code that has no symbols of its own.

use profiler_tests::{Recorder, Stack, build, scratch};

use crate::{MS_TO_ATTACH, SHARE, TO_ITS_END, sh};

#[test]
fn stripped_go() {
    for flags in ["named.go", "-buildmode=pie named.go named_cgo.go"] {
        let folder = scratch();
        sh(
            &folder,
            &format!("cp $SOURCES/named*.go .; go build -o named -ldflags='-s -w' {flags}"),
        );
        let recording = Recorder::new().launch(folder.path().join("named"), &["1000"]);
        let calls = [
            "runtime.main",
            "main.main",
            "main.outer",
            "main.middle_[i]",
            "main.(*counter).leaf",
        ];
        recording
            .folded
            .assert_true_stacks(|it| it.is_rooted_at("runtime.goexit") && it.has_run(&calls));
    }
}

#[test]
fn cpp_templates_and_operators() {
    let calls = [
        "main",
        "geometry::run",
        "geometry::visit<double>",
        "geometry::Grid<double, 3>::operator()",
    ];
    for flags in [&[][..], &["-g"]] {
        let program = build("mangled.cpp", flags);
        let recording = Recorder::new().launch(&program.path, &[]);
        recording
            .folded
            .assert_true_stacks(|it| it.is_rooted_at("_start") && it.has_run(&calls));
    }
}

#[test]
fn rust_in_both_schemes() {
    let folder = scratch();
    // Since v0 became the default, the legacy scheme needs an unstable option.
    let legacy = "-Z unstable-options -C symbol-mangling-version=legacy";
    for (flags, generic) in [
        (legacy, "mangled::repeat"),
        ("-C symbol-mangling-version=v0", "mangled::repeat::<[u8"),
    ] {
        sh(
            &folder,
            &format!("RUSTC_BOOTSTRAP=1 rustc -O {flags} $SOURCES/mangled.rs"),
        );
        let recording = Recorder::new().launch(folder.path().join("mangled"), &[]);
        let is_true = |stack: &Stack| {
            let is_call = |frames: &[String]| {
                frames[0] == "mangled::main"
                    && frames[1].starts_with(generic)
                    && frames[2].starts_with("<[u8")
                    && frames[2].ends_with(" 2] as mangled::Work>::work")
            };
            stack.is_rooted_at("_start") && stack.frames.windows(3).any(is_call)
        };
        recording.folded.assert_true_stacks(is_true);
        recording.folded.assert_none(|it| {
            it.frames
                .iter()
                .any(|it| it.starts_with("mangled::") && it.contains("::h"))
        });
    }
}

#[test]
fn plt_stubs() {
    let program = build("stubs.c", &["-fno-builtin"]);
    let folded = Recorder::new().launch(&program.path, &["plt"]).folded;
    let ends_in = |stack: &Stack, leaf| stack.has_run(&["main", "call_through_plt", leaf]);
    assert!(
        folded.count(|it| ends_in(it, "labs@plt")) > 0,
        "{}",
        folded.heaviest()
    );
    folded.assert_true_stacks(|it| {
        let is_leaf = it.leaf() == "call_through_plt" || it.has_kernel_half();
        it.is_rooted_at("_start")
            && (is_leaf || ends_in(it, "labs@plt") || ends_in(it, "labs") || ends_in(it, "imaxabs"))
    });
}

#[test]
fn the_vdso() {
    let program = build("stubs.c", &[]);
    let folded = Recorder::new().launch(&program.path, &["vdso"]).folded;
    let names = ["__vdso_clock_gettime", "__kernel_clock_gettime"];
    let inside = |it: &Stack| {
        names
            .iter()
            .any(|name| it.has_run(&["read_clock", "clock_gettime", name]))
    };
    folded.assert_percent(20.0, inside);
    folded.assert_percent(SHARE, |it| {
        it.is_rooted_at("_start") && !it.frames.iter().any(|it| it.contains("+0x"))
    });
}

fn is_bpf(frame: &str) -> bool {
    frame.starts_with("bpf_prog_") && frame.ends_with("_multiply_[k]")
}

#[test]
fn a_bpf_program() {
    let program = build("stubs.c", &[]);
    let running = program.start(&["bpf", MS_TO_ATTACH]);
    let folded = Recorder::new().attach(running.pid(), TO_ITS_END).folded;
    folded.assert_percent(80.0, |it| it.frames.iter().any(|it| is_bpf(it)));
    folded.assert_true_stacks(|it| {
        it.is_rooted_at("_start") && !it.has("[kernel]_[k]") && !it.has("[kernel]")
    });
}

#[test]
fn a_seccomp_filter_does_not_take_a_bpf_programs_name() {
    let program = build("stubs.c", &[]);
    let running = program.start(&["seccomp", MS_TO_ATTACH]);
    let folded = Recorder::new().attach(running.pid(), TO_ITS_END).folded;
    folded.assert_percent(50.0, |it| it.leaf().starts_with("[kernel]"));
    folded.assert_none(|it| it.frames.iter().any(|it| is_bpf(it)));
}
