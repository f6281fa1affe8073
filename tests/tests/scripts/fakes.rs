//! Programs that only pass for Ruby or PHP keep their native stacks, and the summary says why.

use profiler_tests::{Recorder, Recording, build, wait_for_cpu_time, wait_until_sampling};

use crate::{MISSING, script_frames};

fn record(source: &str, flags: &[&str]) -> Recording {
    let program = build(source, &[&["-rdynamic"], flags].concat());
    let running = program.start(&[]);
    let pid = running.pid();
    let mut recorder = Recorder::new().args(["-F", "999", "-p", &pid.to_string()]);
    wait_until_sampling(recorder.start());
    wait_for_cpu_time(pid, std::time::Duration::from_millis(300));
    drop(running);
    recorder.finish()
}

#[test]
fn a_cycle_or_a_huge_length_costs_a_mark() {
    for (source, evaluator) in [("fake_php.c", "execute_ex"), ("fake_ruby.c", "rb_vm_exec")] {
        let recording = record(source, &[]);
        // The samples of its exit have no script to walk.
        let working = recording
            .folded
            .only(|stack| stack.has_run(&["main", evaluator]));
        working.assert_all(|stack| script_frames(stack) == [MISSING]);
        recording.assert_says("a frame failed its checks");
    }
}

#[test]
fn an_unknown_version_is_named() {
    for (source, words) in [("fake_php.c", "PHP 9.9.1"), ("fake_ruby.c", "Ruby 9.9.1")] {
        let recording = record(source, &["-DVERSION=\"9.9.1\""]);
        recording
            .folded
            .assert_all(|stack| script_frames(stack).is_empty());
        recording.assert_says(&format!("it runs {words}, and we know"));
    }
}
