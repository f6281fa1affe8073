//! Kernel frames are named by asking the kernel, with its list of symbols as the oracle.

use std::{collections::HashSet, fs};

use profiler_tests::Recorder;

#[test]
fn names_come_from_the_kernel_itself_and_agree_with_its_list() {
    let reads = ["if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100"];
    let recording = Recorder::new().args(["-v"]).launch("dd", &reads);
    assert!(
        !recording.stderr.contains("kallsyms"),
        "{}",
        recording.stderr
    );
    let list = fs::read_to_string("/proc/kallsyms").unwrap();
    let symbols = list
        .lines()
        .filter_map(|line| line.split_whitespace().nth(2));
    let symbols: HashSet<&str> = symbols
        .filter_map(|symbol| symbol.split('.').next())
        .collect();
    let calls = recording
        .folded
        .only(|stack| stack.has("urandom_read_iter_[k]") || stack.has("get_random_bytes_user_[k]"));
    assert!(calls.total() > 0, "{}", recording.folded.heaviest());
    calls.assert_all(|stack| stack.has("vfs_read_[k]"));
    // Code that is loaded for a moment, such as another test's BPF program, may interrupt `dd`.
    calls.assert_all(|stack| {
        let frames = stack
            .frames
            .iter()
            .filter_map(|frame| frame.strip_suffix("_[k]"));
        let mut callers = frames.take_while(|&frame| frame != "vfs_read");
        callers.all(|frame| symbols.contains(frame))
    });
}
