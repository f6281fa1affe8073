//! `--wakers`, and the table of plain waits.

use profiler_tests::{Recorder, Stack, Truth, build, scratch, source, wait_until_asleep};

use crate::{halves, report};

fn wakers() -> Recorder {
    Recorder::new().args(["--off-cpu", "--wakers"])
}

/// Whether the stack has these frames in this order.
fn has_in_order(stack: &Stack, names: &[&str]) -> bool {
    let mut frames = stack.frames.iter();
    (names.iter()).all(|name| frames.any(|frame| frame.starts_with(name)))
}

#[test]
fn each_wait_has_the_thread_or_interrupt_that_ended_it() {
    let program = build("waiting.c", &[]);
    for (recorder, rounds) in [(wakers(), "4000"), (wakers().handing_over(), "40")] {
        let recording = recorder.launch(&program.path, &["ping_pong", rounds]);
        let blocked = recording.folded.only(|stack| stack.leaf() == "[blocked]");
        let truth = Truth::c()
            .work("main;ping_pong;sleeps;...")
            .work("ping_pong;ping;...")
            .thread("echo;...")
            .aside("ping_pong;...")
            .work_at_least(0.0)
            .kernel_only_at_most(100.0);
        let [waiters, others] = halves(&blocked);
        waiters.assert_true_stacks(&truth);
        (others.of_process("[woken by waiting]")).assert_true_stacks(&truth);

        // Four naps of 30 ms. An interrupt's stack has nothing of what it interrupted.
        let timer = ["sleeps", "[woken by an interrupt]", "hrtimer_wakeup_[k]"];
        let naps = blocked.only(|stack| has_in_order(stack, &timer));
        assert!(naps.total() >= 30_000, "{}", blocked.heaviest());
        naps.assert_all(|stack| {
            let after = stack.frames.iter().skip_while(|&frame| frame != timer[1]);
            after.filter(|frame| !frame.ends_with("_[k]")).count() == 2
        });
        // Meanwhile the other thread waits for a write.
        let by_ping = ["echo", "read", "[woken by waiting]", "ping", "write"];
        let echoes = blocked.count(|stack| has_in_order(stack, &by_ping));
        assert!(echoes > 0, "{}", blocked.heaviest());
        for function in ["echo", "ping_pong"] {
            let itself = [function, "[woken by waiting]", function];
            blocked.assert_none(|stack| has_in_order(stack, &itself));
        }
        blocked.assert_none(|stack| stack.frames.iter().any(|frame| frame.contains("bpf_")));
        assert_eq!(recording.figure("/lost"), 0);
    }
}

#[test]
fn a_waker_that_is_no_target_has_its_name_and_kernel_frames() {
    let program = build("waiting.c", &[]);
    let running = program.start(&["asleep"]);
    wait_until_asleep(running.pid());
    let pid = running.pid().to_string();
    let script = format!("echo > /proc/{pid}/fd/0");
    let recorder = wakers().args(["-p", &pid]);
    let folded = recorder.launch("sh", &["-c", &script]).folded;
    let by_shell = ["asleep", "[woken by sh]", "[user frames not taken]"];
    let woken = folded.only(|stack| has_in_order(stack, &by_shell));
    woken.assert_all(|stack| stack.has_like("*pipe_write_[k]"));
}

#[test]
fn both_stacks_have_their_script_frames() {
    let script = source("handing_over.py");
    let recording = wakers().launch("/usr/bin/python3", &[script.to_str().unwrap()]);
    let order = ["waits (", "[woken by python3]", "gives_up ("];
    let woken = recording.folded.count(|stack| has_in_order(stack, &order));
    assert!(woken > 0, "{}", recording.folded.heaviest());
}

#[test]
fn no_wakers_stack_is_read_where_that_could_hang_the_kernel() {
    let program = build("waiting.c", &[]);
    let mut recorder = wakers();
    recorder.command.env("PROFILER_USER_READ_HANGS", "1");
    let recording = recorder.launch(&program.path, &["ping_pong", "40"]);
    let [_, others] = halves(&recording.folded);
    let writes = others.only(|stack| stack.has_like("*write") && stack.has_user_half());
    writes.assert_all(|stack| stack.is_truncated() && !stack.has("ping") && !stack.has("echo"));
    assert_eq!(recording.figure("/diagnostics/handed_over"), 0);
}

#[test]
fn the_table_names_the_programs_own_code_and_sets_idle_threads_apart() {
    let (program, folder) = (build("convoy.c", &[]), scratch());
    let running = program.start(&["stuck"]);
    wait_until_asleep(running.pid());
    let saved = folder.path().join("waits.pb.gz");
    let recorder = Recorder::new().args(["--off-cpu", "-o"]).args([&saved]);
    recorder.attach(running.pid(), "1s");
    let table = report(&saved, &[]);
    let (_, idle) = (table.split_once("32 threads never ran")).unwrap_or_else(|| panic!("{table}"));
    let rows = idle.lines().skip(3).take(2);
    let functions: Vec<_> = rows.filter_map(|row| row.split(' ').next_back()).collect();
    assert_eq!(functions, ["idler", "victim"], "{table}");
}
