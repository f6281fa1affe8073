//! Stacks that are hard to walk. Each is walked by the kernel, and again wholly by user space.

use profiler_tests::{Build, Folded, Recorder, Recording, Stack, build};

/// No padding between functions, so that a neighbour's rule or name is one byte away.
const PACKED: [&str; 2] = ["-fno-align-functions", "-fno-toplevel-reorder"];

fn stacks() -> Build {
    build("stacks.c", &PACKED)
}

/// The kernel's walk, then user space's.
fn record(program: &Build, case: &str, milliseconds: &str) -> [Recording; 2] {
    let mut handing_over = Recorder::new();
    handing_over.command.env("PROFILER_NO_BPF_LOOP", "1");
    [Recorder::new(), handing_over].map(|it| it.launch(&program.path, &[case, milliseconds]))
}

/// 97% of samples are rooted and pass the test.
#[track_caller]
fn check(program: &Build, case: &str, test: impl Fn(&Stack) -> bool) -> [Folded; 2] {
    let recordings = record(program, case, "400");
    for recording in &recordings {
        recording
            .folded
            .assert_true_stacks(|it| it.is_rooted_at("_start") && test(it));
    }
    recordings.map(|it| it.folded)
}

#[track_caller]
fn check_run(program: &Build, case: &str) {
    check(program, case, |it| it.has_run(&["main", case, "work"]));
}

/// Some of a CPU-time loop is spent reading the clock.
fn in_work(stack: &Stack, callers: &[&str]) -> bool {
    stack.has_run(&[callers, &["work"]].concat())
}

#[test]
fn a_frameless_leaf_has_its_caller() {
    for folded in check(&stacks(), "plain", |it| in_work(it, &["main", "plain"])) {
        folded
            .only(|it| it.has("leaf"))
            .assert_percent(100.0, |it| it.has_run(&["work", "leaf"]));
    }
}

#[test]
fn a_callback_from_libc() {
    check(&stacks(), "callback", |it| {
        it.has_run(&["main", "callback"]) && in_work(it, &["compare"])
    });
}

#[test]
fn every_linker_and_layout() {
    let layouts: [&[&str]; 4] = [&[], &["-no-pie"], &["-static"], &["-static-pie"]];
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"] {
        for layout in layouts {
            println!("{linker} {layout:?}");
            let program = build("stacks.c", &[&[linker], layout].concat());
            let folded = Recorder::new()
                .launch(&program.path, &["callback", "300"])
                .folded;
            folded.assert_true_stacks(|it| {
                it.is_rooted_at("_start")
                    && it.has_in_order(&["main", "callback", "compare", "work"])
            });
        }
    }
}

/// musl has no unwind data of its own, and keeps no frame pointer.
#[test]
fn musl() {
    for layout in [&[][..], &["-static"]] {
        let program = Build::with("musl-gcc", "stacks.c", layout);
        check(&program, "callback", |it| {
            it.has_in_order(&["main", "callback", "compare", "work"])
        });
        check(&program, "signal_handler", |it| {
            it.has_in_order(&["main", "interrupted", "handler"])
        });
        for recording in record(&program, "thread", "300") {
            recording
                .folded
                .assert_true_stacks(|it| !it.is_truncated() && in_work(it, &["in_thread"]));
        }
    }
}

#[test]
fn eh_frame_with_no_index() {
    check_run(
        &build("stacks.c", &["-Wl,--no-eh-frame-hdr"]),
        "by_register",
    );
}

/// Only the unwind data can get through this frame.
#[test]
fn only_debug_frame() {
    let program = build(
        "stacks.c",
        &[
            "-g",
            "-fno-asynchronous-unwind-tables",
            "-fno-unwind-tables",
        ],
    );
    check(&program, "realigned", |it| {
        in_work(it, &["main", "realigned", "use"])
    });
}

#[test]
fn no_unwind_data_with_frame_pointers_and_without() {
    for frames in [
        &["-fno-omit-frame-pointer", "-DKEEPS_FRAME_POINTER"][..],
        &[],
    ] {
        let no_tables = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];
        let program = build("stacks.c", &[&no_tables, frames].concat());
        for folded in check(&program, "interpreter", |it| {
            it.has_run(&["main", "interpreter"])
        }) {
            folded.assert_none(|it| it.is_rooted_at("interpret"));
        }
        for folded in check(&program, "plain", |it| in_work(it, &["main", "plain"])) {
            folded.assert_none(|it| it.has("leaf") && !it.has_run(&["work", "leaf"]));
        }
        check(&program, "ends_in_call", |it| {
            in_work(it, &["main", "ends_in_call", "never_returns"])
        });
    }
}

#[test]
fn a_system_call_has_both_halves() {
    for folded in check(&stacks(), "system_calls", |it| {
        it.has_run(&["main", "system_calls"])
    }) {
        folded.assert_percent(90.0, |it| {
            it.has_run(&["system_calls", "syscall"])
                && it.frames.iter().any(|it| it.ends_with("sys_getrandom_[k]"))
        });
    }
}

#[test]
fn a_page_fault_has_both_halves() {
    for folded in check(&stacks(), "page_faults", |it| {
        it.has_run(&["main", "page_faults"])
    }) {
        let faults = folded.only(|it| it.has("handle_mm_fault_[k]"));
        faults.assert_percent(90.0, |it| it.has_run(&["page_faults", "touch"]));
    }
}

#[test]
fn the_vdso() {
    for folded in check(&stacks(), "vdso", |it| it.has_run(&["main", "vdso"])) {
        folded.assert_percent(50.0, |it| it.leaf().contains("vdso") && it.leaf() != "vdso");
    }
}

#[test]
fn plt_stubs_from_every_linker() {
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"] {
        for folded in check(&build("stacks.c", &[linker]), "plt", |it| {
            it.has_run(&["main", "plt"])
        }) {
            assert!(
                folded.count(|it| it.has_run(&["plt", "sched_getcpu@plt"])) > 0,
                "{linker}"
            );
        }
    }
}

/// `vfork` keeps its return address in a register.
#[test]
fn vfork() {
    for recording in record(&stacks(), "vforks", "400") {
        let user = recording.folded.only(Stack::has_user_half);
        user.assert_true_stacks(|it| it.is_rooted_at("_start") && it.has_run(&["main", "vforks"]));
        user.assert_percent(10.0, |it| it.has_run(&["vforks", "vfork"]));
    }
}

/// glibc's unwind data stops short of the `clone` call, where the child has an empty stack.
#[test]
fn threads_being_born() {
    for recording in record(&stacks(), "new_threads", "400") {
        recording
            .folded
            .assert_percent(97.0, |it| !it.is_truncated());
        recording
            .folded
            .assert_none(|it| it.has_run(&["[truncated]", "clone3"]));
        let cloning = recording.folded.only(|it| it.has("kernel_clone_[k]"));
        cloning.assert_percent(100.0, |it| {
            it.has_in_order(&["main", "new_threads", "pthread_create"])
        });
    }
}

#[test]
fn the_dynamic_loader() {
    let script =
        "for i in $(seq 150); do gdb --version >/dev/null; [ $SECONDS -lt 2 ] || break; done";
    let folded = Recorder::new().launch("bash", &["-c", script]).folded;
    let user = folded.only(|it| it.process() == "gdb" && it.has_user_half());
    user.assert_percent(99.0, |it| !it.is_truncated());
    user.assert_percent(10.0, |it| {
        it.has("_dl_start") || it.frames[1].starts_with("ld-linux")
    });
}

const THROUGH_HANDLER: &[&str] = &[
    "main",
    "with_handler",
    "interrupted",
    "raise",
    "handler",
    "work",
];

#[test]
fn a_signal_handler_leads_on_to_the_interrupted_code() {
    let program = stacks();
    check(&program, "signal_handler", |it| {
        it.has_in_order(THROUGH_HANDLER)
    });
    check(&program, "fault_on_entry", |it| {
        it.has_run(&["main", "fault_on_entry", "traps_at_once"]) && in_work(it, &["leave"])
    });
}

/// A handover copies one stack, so only the kernel's walk crosses to the other.
#[test]
fn a_handler_on_the_alternate_stack() {
    let [in_kernel, handed_over] = record(&stacks(), "alternate_stack", "1500");
    let is_whole = |it: &Stack| it.is_rooted_at("_start") && it.has_in_order(THROUGH_HANDLER);
    in_kernel.folded.assert_true_stacks(is_whole);
    handed_over
        .folded
        .assert_true_stacks(|it| is_whole(it) || (it.is_truncated() && it.has("handler")));
}

#[test]
fn a_call_that_never_returns() {
    check(&stacks(), "ends_in_call", |it| {
        in_work(it, &["main", "ends_in_call", "never_returns"])
    });
}

#[test]
fn realigned_and_huge_frames() {
    let program = stacks();
    for case in ["realigned", "huge_frame"] {
        check(&program, case, |it| in_work(it, &["main", case, "use"]));
    }
    check(&program, "huge_used_frame", |it| {
        it.has_run(&["main", "huge_used_frame"])
    });
}

#[test]
fn assembly_that_parks_the_stack_pointer() {
    let program = stacks();
    check_run(&program, "by_register");
    check_run(&program, "by_memory");
}

#[test]
fn recursion_a_thousand_deep_is_whole() {
    let truth = [&["main", "deep"][..], &["recurse"; 1000]].concat();
    check(&stacks(), "deep", |it| in_work(it, &truth));
}

#[test]
fn deeper_recursion_keeps_its_leaf_side() {
    for recording in record(&stacks(), "too_deep", "400") {
        let in_work = recording.folded.only(|it| it.has("work"));
        in_work.assert_percent(100.0, |it| it.is_rooted_at("[truncated]"));
        in_work.assert_percent(97.0, |it| {
            it.frames.len() > 2000 && it.has_run(&["recurse", "work"])
        });
        assert!(
            recording.stderr.contains("deeper than 2,048 frames"),
            "{}",
            recording.stderr
        );
    }
}

#[test]
fn stacks_that_cannot_be_walked_say_so() {
    let program = stacks();
    let cases = [
        ("corrupt", "corrupt"),
        ("hand_switched", "switch_stack"),
        ("coroutine", "work"),
    ];
    for (case, last_known) in cases {
        for recording in record(&program, case, "300") {
            let in_work = recording.folded.only(|it| it.has("work"));
            in_work.assert_percent(100.0, |it| it.has_run(&["[truncated]", last_known]));
            assert_eq!(
                recording.figure("/truncated"),
                recording.folded.count(Stack::is_truncated)
            );
            assert!(
                recording.stderr.contains("of stacks stop in"),
                "{}",
                recording.stderr
            );
            // The value that `corrupt` leaves on the stack.
            recording
                .folded
                .assert_none(|it| it.frames.iter().any(|it| it.contains("5ec2e7")));
        }
    }
}

#[test]
fn a_32_bit_process_keeps_its_leaf_and_kernel_frames() {
    let program = build(
        "thirty_two.c",
        &["-m32", "-nostdlib", "-static", "-fno-pie"],
    );
    let recording = Recorder::new().launch(&program.path, &[]);
    recording
        .folded
        .assert_true_stacks(|it| it.has_run(&["thirty_two", "[truncated]", "busy"]));
    recording
        .folded
        .assert_percent(10.0, Stack::has_kernel_half);
    assert!(recording.stderr.contains("32-bit"), "{}", recording.stderr);
}

/// Following all of it, for every frame of every sample, would take hours.
#[test]
fn unwind_data_that_is_made_to_be_slow_is_cut_short() {
    let program = build("unruly.c", &[]);
    let folded = Recorder::new()
        .launch(&program.path, &["long_winded"])
        .folded;
    folded.assert_percent(90.0, |it| {
        it.has_run(&["[truncated]", "long_winded", "after"])
    });
}
