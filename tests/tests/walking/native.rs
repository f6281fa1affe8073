//! Compiled code. Each stack is walked by the kernel, and again wholly by user space.

use profiler_tests::{
    Build, Folded, Recorder, Recording, Stack, Truth, build,
    known::{self, VDSO_CLOCK},
};

/// No padding between functions, so that a neighbour's rule or name is one byte away.
const PACKED: [&str; 2] = ["-fno-align-functions", "-fno-toplevel-reorder"];
const NO_TABLES: [&str; 2] = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];
const LINKERS: [&str; 3] = ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"];

const RAISE: &str = "raise;__pthread_kill_implementation;__restore_rt";

fn stacks() -> Build {
    build("stacks.c", &PACKED)
}

/// The kernel's walk, then user space's.
fn record(program: &Build, case: &str, milliseconds: &str) -> [Recording; 2] {
    Recorder::both_walkers().map(|recorder| recorder.launch(&program.path, &[case, milliseconds]))
}

#[track_caller]
fn check(program: &Build, case: &str, truth: &Truth) -> [Folded; 2] {
    let profiles = record(program, case, "300").map(|recording| recording.folded);
    for folded in &profiles {
        folded.assert_true_stacks(truth);
    }
    profiles
}

/// A case that calls `work` itself.
#[track_caller]
fn check_direct(program: &Build, case: &str) {
    check(program, case, &known::stacks(case));
}

/// A case that spends its time on this path, and reads the clock itself.
fn busy_in(case: &str, calls: &str) -> Truth {
    Truth::c()
        .work(&format!("main;{case};{calls}"))
        .timed_in(case)
}

fn callback(runtime: Truth, sorting: &str) -> Truth {
    known::stacks_on(runtime, &format!("callback;{sorting};compare")).aside("callback;qsort_r?;...")
}

fn glibc_callback() -> Truth {
    callback(Truth::c(), "qsort_r;msort_with_tmp_[i]?;msort_with_tmp")
        .aside("qsort_r;msort_with_tmp*+;...")
}

/// `case` calls `with_handler`, and the C library's frames up to the handler are `raising`.
fn handler(runtime: Truth, case: &str, raising: &str) -> Truth {
    let calls = format!("{case};with_handler;interrupted;{raising};handler");
    known::stacks_on(runtime, &calls)
        .aside("with_handler;...")
        .aside("interrupted;raise?;__pthread_kill_implementation|__restore_sigs?;...")
}

fn ends_in_call() -> Truth {
    known::stacks("ends_in_call;never_returns").aside("never_returns;...")
}

fn realigned() -> Truth {
    known::stacks("realigned;use")
}

#[test]
fn a_callback_from_libc() {
    check(&stacks(), "callback", &glibc_callback());
}

#[test]
fn every_linker_and_layout() {
    let layouts: [&[&str]; 4] = [&[], &["-no-pie"], &["-static"], &["-static-pie"]];
    for linker in LINKERS {
        for layout in layouts {
            println!("{linker} {layout:?}");
            let program = build("stacks.c", &[&[linker], layout].concat());
            let recording = Recorder::new().launch(&program.path, &["callback", "200"]);
            recording.folded.assert_true_stacks(&glibc_callback());
        }
    }
}

/// musl has no unwind data of its own, and keeps no frame pointer.
#[test]
fn musl() {
    for layout in [&[][..], &["-static"]] {
        let program = Build::with("musl-gcc", "stacks.c", layout);
        let sorting = callback(Truth::musl(), "qsort_r;trinkle|libc.so+0x*");
        let raising = "raise;__restore_sigs|libc.so+0x*;__restore_rt|libc.so+0x*";
        let thread = Truth::musl()
            .work("__clone|libc.so+0x*;start|libc.so+0x*;in_thread;work;leaf")
            .timed_in("work")
            .aside("start|libc.so+0x*;...")
            .aside("main;thread;pthread_*;*+?");
        for (case, truth) in [
            ("callback", sorting),
            (
                "signal_handler",
                handler(Truth::musl(), "signal_handler", raising),
            ),
            ("thread", thread),
        ] {
            // The first reading of the clock looks for the vDSO.
            check(
                &program,
                case,
                &truth.aside("work;clock_gettime;cgt_init|libc.so+0x*;..."),
            );
        }
    }
}

/// Each run is so short that most samples fall in the loader, the C library, `exec` and `exit`.
#[test]
fn starting_and_exiting() {
    let program = stacks();
    let script = r#"for run in $(seq 150); do "$0" plain 0; done"#;
    let truth = known::stacks("plain")
        .work_at_least(0.0)
        .kernel_only_at_most(60.0);
    for recorder in Recorder::both_walkers() {
        let recorder = recorder.args(["-F", "5000"]);
        let recording = recorder.launch("sh", &["-c", script, program.path.to_str().unwrap()]);
        let folded = recording.folded.of_process("stacks");
        folded.assert_true_stacks(&truth);
        folded.assert_percent(10.0, |stack| stack.has("_dl_start"));
    }
}

#[test]
fn eh_frame_with_no_index() {
    check_direct(
        &build("stacks.c", &["-Wl,--no-eh-frame-hdr"]),
        "by_register",
    );
}

/// Only the unwind data can get through this frame.
#[test]
fn only_debug_frame() {
    let program = build("stacks.c", &[&["-g"][..], &NO_TABLES].concat());
    check(&program, "realigned", &realigned());
}

#[test]
fn no_unwind_data_with_frame_pointers_and_without() {
    let interpreter = busy_in("interpreter", "interpret;leaf?");
    for frames in [
        &["-fno-omit-frame-pointer", "-DKEEPS_FRAME_POINTER"][..],
        &[],
    ] {
        let program = build("stacks.c", &[&NO_TABLES, frames].concat());
        check(&program, "interpreter", &interpreter);
        check_direct(&program, "plain");
        check(&program, "ends_in_call", &ends_in_call());
    }
}

#[test]
fn a_page_fault_has_both_halves() {
    let truth = busy_in("page_faults", "touch|mmap|munmap;*_[i]?");
    for folded in check(&stacks(), "page_faults", &truth) {
        let faults = folded.only(|stack| stack.has("handle_mm_fault_[k]") && truth.is_work(stack));
        faults.assert_percent(95.0, |stack| stack.has("touch"));
    }
}

#[test]
fn the_vdso() {
    let truth =
        busy_in("vdso", &format!("clock_gettime;{VDSO_CLOCK};[vdso]+0x*?")).work_at_least(50.0);
    check(&stacks(), "vdso", &truth);
}

#[test]
fn plt_stubs_from_every_linker() {
    let truth = busy_in("plt", "sched_getcpu@plt|sched_getcpu?");
    for linker in LINKERS {
        check(&build("stacks.c", &[linker]), "plt", &truth);
        let program = build("stub_faults.c", &[linker, "-fno-toplevel-reorder"]);
        for recorder in Recorder::both_walkers() {
            let recorder = recorder.args(["-e", "page-faults", "-c", "1"]);
            let folded = recorder.launch(&program.path, &[]).folded;
            let in_stub = folded.only(|stack| stack.has("sched_getcpu@plt"));
            assert_eq!(in_stub.total(), 100, "{linker}: {}", folded.heaviest());
            in_stub.assert_all(|stack| truth.is_work(stack));
        }
    }
}

/// `vfork` keeps its return address in a register.
#[test]
fn vfork() {
    // Each child does nothing but exit.
    let truth = busy_in("vforks", "vfork|_exit|wait|wait4")
        .work_at_least(30.0)
        .kernel_only_at_most(60.0);
    for folded in check(&stacks(), "vforks", &truth) {
        folded.assert_percent(10.0, |stack| stack.has_run(&["vforks", "vfork"]));
    }
}

/// glibc's unwind data stops short of the `clone` call, where the child has an empty stack.
#[test]
fn threads_being_born() {
    let truth = busy_in(
        "new_threads",
        "pthread_create|pthread_join|__pthread_clockjoin_ex;...",
    )
    .thread("nothing")
    .work_at_least(20.0)
    .kernel_only_at_most(60.0);
    for folded in check(&stacks(), "new_threads", &truth) {
        folded.assert_none(|stack| stack.has_run(&["[truncated]", "clone3"]));
        let cloning = folded.only(|stack| stack.has("kernel_clone_[k]"));
        cloning.assert_all(|stack| stack.has_run(&["new_threads", "pthread_create"]));
    }
}

/// `gdb` has dozens of libraries to load and initialize.
#[test]
fn the_dynamic_loader() {
    let script = "for i in $(seq 12); do gdb --version >/dev/null; done";
    let folded = Recorder::new().launch("sh", &["-c", script]).folded;
    let truth = Truth::c()
        .library_work("_start;_dl_start;...")
        // It is stripped.
        .aside("gdb+0x*;__libc_start_main;...;__libc_start_call_main;...")
        .thread("*+")
        .work_at_least(10.0)
        .kernel_only_at_most(20.0);
    folded.of_process("gdb").assert_true_stacks(&truth);
}

#[test]
fn a_signal_handler_leads_on_to_the_interrupted_code() {
    let program = stacks();
    check(
        &program,
        "signal_handler",
        &handler(Truth::c(), "signal_handler", RAISE),
    );
    let truth = known::stacks("fault_on_entry;traps_at_once;__restore_rt;leave")
        .aside("fault_on_entry;...")
        .aside("leave;...");
    check(&program, "fault_on_entry", &truth);
}

/// A handover copies one stack, so only the kernel's walk crosses to the other.
#[test]
fn a_handler_on_the_alternate_stack() {
    let (in_kernel, handed_over) = (Recorder::on_one_cpu(), Recorder::new().handing_over());
    let (program, case) = (stacks(), "alternate_stack");
    let whole = handler(Truth::c(), case, RAISE).aside("alternate_stack;...");
    // The first samples are handed over, until the kernel has the tables.
    let recording = in_kernel.launch(&program.path, &[case, "1500"]);
    recording
        .folded
        .assert_true_stacks(&whole.clone().truncated_at_most(3.0));

    let cut = whole
        .work("[truncated];__pthread_kill_implementation;__restore_rt;handler;work;leaf")
        .timed_in("work");
    let recording = handed_over.launch(&program.path, &[case, "200"]);
    recording.folded.assert_true_stacks(&cut);
}

#[test]
fn a_call_that_never_returns() {
    check(&stacks(), "ends_in_call", &ends_in_call());
}

#[test]
fn realigned_and_huge_frames() {
    let program = stacks();
    check(&program, "realigned", &realigned());
    check(&program, "huge_frame", &known::stacks("huge_frame;use"));
    let truth = known::stacks("huge_used_frame;use").aside("huge_used_frame;...");
    check(&program, "huge_used_frame", &truth);
}

#[test]
fn assembly_that_parks_the_stack_pointer() {
    let program = stacks();
    check_direct(&program, "by_register");
    check_direct(&program, "by_memory");
}

#[test]
fn recursion_a_thousand_deep_is_whole() {
    let calls = format!("deep{}", ";recurse".repeat(1000));
    check(&stacks(), "deep", &known::stacks(&calls));
}

#[test]
fn deeper_recursion_keeps_its_leaf_side() {
    let truth = Truth::c()
        .work("[truncated];recurse+;work;leaf")
        .timed_in("work")
        .aside("main;too_deep;recurse+");
    for recording in record(&stacks(), "too_deep", "300") {
        recording.folded.assert_true_stacks(&truth);
        let working = recording.folded.only(|stack| truth.is_work(stack));
        working.assert_all(|stack| stack.frames.len() > 2000);
        recording.assert_says("deeper than 2,048 frames");
    }
}

#[test]
fn stacks_that_cannot_be_walked_say_so() {
    let program = stacks();
    for (case, last_known) in [
        ("corrupt", "corrupt;work"),
        ("hand_switched", "switch_stack;work"),
        ("coroutine", "work"),
    ] {
        let truth = Truth::c()
            .work(&format!("[truncated];{last_known};leaf"))
            .timed_in("work")
            .aside(&format!("main;{case};..."));
        for recording in record(&program, case, "200") {
            let folded = &recording.folded;
            folded.assert_true_stacks(&truth);
            assert_eq!(
                recording.figure("/truncated"),
                folded.count(Stack::is_truncated)
            );
            recording.assert_says("of stacks stop in");
            // The value that `corrupt` leaves on the stack.
            folded.assert_none(|stack| stack.has_like("*5ec2e7*"));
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
    let folded = &recording.folded;
    folded.assert_true_stacks(&Truth::default().work("[truncated];busy"));
    folded.assert_percent(10.0, Stack::has_kernel_half);
    recording.assert_says("32-bit");
}

/// Following all of it, for every frame of every sample, would take hours.
#[test]
fn unwind_data_that_is_made_to_be_slow_is_cut_short() {
    let program = build("unruly.c", &[]);
    let truth = Truth::c()
        .work("[truncated];long_winded+;after")
        .timed_in("after");
    let recording = Recorder::new().launch(&program.path, &["long_winded"]);
    recording.folded.assert_true_stacks(&truth);
}
