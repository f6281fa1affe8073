//! Go, C++ and Rust, and code that has no symbols of its own.

use profiler_tests::{Recorder, Truth, build, known::VDSO_CLOCK, source};

use crate::{MS_TO_ATTACH, TO_ITS_END};

#[test]
fn stripped_go() {
    let truth = Truth::go()
        .work(
            "runtime.goexit;runtime.main;main.main;main.outer;main.middle_[i];main.(*counter).leaf",
        )
        .aside("runtime.main;...")
        .aside("main.main;strconv.*|reflect.*|runtime.*;...")
        .aside("main.outer;main.cpuTime*;...")
        .aside("main.(*counter).leaf;main.describeCaller;...");
    let with_c = source("named_cgo.go");
    for flags in [&[][..], &["-buildmode=pie", with_c.to_str().unwrap()]] {
        let program = build("named.go", &[&["-ldflags=-s -w"], flags].concat());
        let recording = Recorder::new().launch(&program.path, &["500"]);
        recording.folded.assert_true_stacks(&truth);
    }
}

#[test]
fn rust_in_both_schemes() {
    // Since v0 became the default, the legacy scheme needs an unstable option.
    let legacy = "-Z unstable-options -C symbol-mangling-version=legacy";
    for (flags, generic) in [
        (legacy, "mangled::repeat"),
        ("-C symbol-mangling-version=v0", "mangled::repeat::<[u8*"),
    ] {
        let program = build("mangled.rs", &flags.split(' ').collect::<Vec<_>>());
        let recording = Recorder::new().launch(&program.path, &[]);
        let calls = format!("main;...;mangled::main;{generic};<[u8* 2] as mangled::Work>::work");
        recording
            .folded
            .assert_true_stacks(&Truth::c().work(&calls));
        recording.folded.assert_none(|stack| {
            stack
                .frames
                .iter()
                .any(|frame| frame.starts_with("mangled::") && frame.contains("::h"))
        });
    }
}

#[test]
fn plt_stubs() {
    let program = build("stubs.c", &["-fno-builtin"]);
    let folded = Recorder::new().launch(&program.path, &["plt"]).folded;
    assert!(
        folded.count(|stack| stack.has("labs@plt")) > 0,
        "{}",
        folded.heaviest()
    );
    let truth = Truth::c()
        .work("main;call_through_plt;labs@plt|labs|imaxabs?")
        .timed_in("call_through_plt");
    folded.assert_true_stacks(&truth);
}

#[test]
fn the_vdso() {
    let program = build("stubs.c", &[]);
    let folded = Recorder::new().launch(&program.path, &["vdso"]).folded;
    let truth = Truth::c().work(&format!("main;read_clock;clock_gettime;{VDSO_CLOCK}"));
    // The coarse clock is so quick that its callers have much of the time.
    folded.assert_true_stacks(
        &truth
            .timed_in("read_clock")
            .timed_in("main")
            .work_at_least(20.0),
    );
    folded.assert_none(|stack| stack.has_like("*+0x*"));
}

fn is_bpf(frame: &str) -> bool {
    frame.starts_with("bpf_prog_") && frame.ends_with("_multiply_[k]")
}

#[test]
fn a_bpf_program() {
    let program = build("stubs.c", &[]);
    let running = program.start(&["bpf", MS_TO_ATTACH]);
    let folded = Recorder::new().attach(running.pid(), TO_ITS_END).folded;
    folded.assert_percent(80.0, |stack| stack.frames.iter().any(|frame| is_bpf(frame)));
    folded.assert_true_stacks(&Truth::c().work("main;run_bpf;syscall").timed_in("main"));
    // The kernel generates thunks for its indirect calls, and does not name them.
    folded.assert_percent(98.0, |stack| !stack.has_like("[kernel]*"));
}

#[test]
fn a_seccomp_filter_does_not_take_a_bpf_programs_name() {
    let program = build("stubs.c", &[]);
    let running = program.start(&["seccomp", MS_TO_ATTACH]);
    let folded = Recorder::new().attach(running.pid(), TO_ITS_END).folded;
    folded.assert_true_stacks(&Truth::c().work("main;getppid"));
    folded.assert_percent(50.0, |stack| stack.leaf().starts_with("[kernel]"));
    folded.assert_none(|stack| stack.frames.iter().any(|frame| is_bpf(frame)));
}
