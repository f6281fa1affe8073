//! Machine-wide settings that restrict a profiler.

use std::{
    fs, os::unix::process::CommandExt, path::Path, process::Command, thread::sleep, time::Duration,
};

use profiler_tests::{
    Recorder, Running, known, profiler, profiler_path, scratch, wait_until_sampling,
};

use crate::machine::{
    RATE, Setting, busy_thread, emulated, folded_outcome, in_kernel, outcome, reading, record,
    recorder, shape,
};

#[test]
fn doctor_passes_and_knows_of_the_counters() {
    let (status, text) = outcome(profiler().arg("doctor"));
    assert_eq!(status, Some(0), "{text}");
    let counters = if cfg!(target_arch = "aarch64") {
        "ok    counters"
    } else {
        "note  counters"
    };
    for line in [
        "ok    namespace",
        "with whole stacks",
        "ok    stack walk",
        counters,
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn hidden_kernel_addresses_leave_one_frame_and_one_warning() {
    let _hidden = Setting::kernel("kptr_restrict", "2");
    let recording = record("system_call");
    recording.folded.assert_true_stacks(&reading());
    let reading = recording
        .folded
        .only(|stack| stack.has("system_call") && stack.has_kernel_half());
    reading.assert_all(|stack| {
        let kernel: Vec<_> = stack
            .frames
            .iter()
            .filter(|frame| frame.ends_with("_[k]"))
            .collect();
        kernel == ["[kernel]_[k]"]
    });
    assert_eq!(
        recording.stderr.matches("kptr_restrict").count(),
        1,
        "{}",
        recording.stderr
    );

    let (status, text) = outcome(profiler().arg("doctor"));
    assert!(
        status == Some(0) && text.contains("kernel.kptr_restrict=1"),
        "{text}"
    );
}

#[test]
fn a_cpu_beyond_an_offline_one_is_sampled() {
    let _online = Setting::change("/sys/devices/system/cpu/cpu2/online", "1");
    let _offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    let stacks = recorder()
        .launch("taskset", &["4", "shapes", "chain", "600"])
        .folded;
    stacks
        .of_process("shapes")
        .assert_true_stacks(&shape("chain"));
}

#[test]
fn a_cpu_that_comes_online_is_sampled() {
    let _offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    let script =
        "echo 1 > /sys/devices/system/cpu/cpu1/online; sleep 6; taskset 2 shapes chain 600";
    let stacks = recorder().launch("sh", &["-c", script]).folded;
    stacks
        .of_process("shapes")
        .assert_true_stacks(&shape("chain"));
}

#[test]
fn a_cpu_that_was_offline_unseen_is_sampled_again() {
    let script = "kill -STOP $PPID; for it in 0 1; do echo $it > /sys/devices/system/cpu/cpu1/online; \
                  done; kill -CONT $PPID; sleep 6; taskset 2 shapes chain 600";
    let stacks = recorder().launch("sh", &["-c", script]).folded;
    stacks
        .of_process("shapes")
        .assert_true_stacks(&shape("chain"));
}

#[test]
fn more_files_than_can_be_mapped_leave_the_recording_whole() {
    let _limit = Setting::change("/proc/sys/vm/max_map_count", "400");
    let (folder, mut recorder) = (scratch(), recorder());
    recorder.command.current_dir(folder.path());
    let script = "shapes many_files 500; grep -c $PWD /proc/$PPID/maps; true";
    let recording = recorder.launch("sh", &["-c", script]);
    let ours: u32 = recording.stdout().trim().parse().expect("a count");
    assert!(ours <= 200, "{ours} mappings");
    let working = recording.folded.only(|stack| stack.has("middle"));
    working.assert_true_stacks(&shape("many_files;chain"));
}

#[test]
fn no_tracefs_is_needed_or_left_mounted() {
    let has_tracefs = || {
        fs::read_to_string("/proc/mounts")
            .expect("/proc")
            .contains("tracefs")
    };
    assert!(!has_tracefs());
    let recording = recorder()
        .args(["-v"])
        .launch("sh", &["-c", "shapes system_call 400; true"]);
    recording
        .folded
        .of_process("shapes")
        .assert_true_stacks(&reading());
    recording.folded.assert_percent(40.0, |stack| {
        stack.has("system_call") && in_kernel(stack, "vfs_read")
    });
    assert!(!has_tracefs());
    // That would be the slow way to the kernel's names.
    assert!(
        !recording.stderr.contains("kallsyms"),
        "{}",
        recording.stderr
    );
}

#[test]
fn a_rate_above_the_limit_is_refused_by_name() {
    let _limit = Setting::kernel("perf_event_max_sample_rate", "300");
    let (status, text) =
        outcome(profiler().args(["-F", "301", "-d", "1s", "-o", "/dev/null", "-f", "folded"]));
    assert_eq!(status, Some(1), "{text}");
    assert!(text.contains("perf_event_max_sample_rate = 300"), "{text}");

    // A user who asks for no rate gets the most that there is.
    let stacks = Recorder::new().launch("shapes", &["chain", "500"]).folded;
    stacks.assert_true_stacks(&shape("chain"));
    let (status, text) = outcome(profiler().arg("doctor"));
    assert!(
        status == Some(0) && text.contains("at most 300 Hz"),
        "{text}"
    );
}

#[test]
fn throttling_is_reported() {
    let target = busy_thread();
    let mut recorder =
        Recorder::new().args(["-F", "1500", "-d", "2s", "-p", &target.pid().to_string()]);
    wait_until_sampling(recorder.start());
    sleep(Duration::from_millis(200));
    let _limit = Setting::kernel("perf_event_max_sample_rate", "1");
    let recording = recorder.finish();
    assert!(
        recording.figure("/diagnostics/throttled") > 0,
        "{}",
        recording.summary
    );
    recording.assert_says("perf_event_max_sample_rate");
}

/// As `setcap cap_bpf,cap_perfmon=ep` does.
#[expect(unsafe_code, reason = "the guest has no setcap")]
fn give_capabilities(path: &Path) {
    const REVISION_2_EFFECTIVE: u32 = 0x0200_0001;
    const PERFMON_AND_BPF: u32 = 0b11 << (38 - 32);
    let value = [REVISION_2_EFFECTIVE, 0, 0, PERFMON_AND_BPF, 0];
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()).expect("a path");
    let name = c"security.capability";
    // SAFETY: two C strings, and a value with its size.
    let result = unsafe {
        libc::setxattr(
            path.as_ptr(),
            name.as_ptr(),
            value.as_ptr().cast(),
            size_of_val(&value),
            0,
        )
    };
    assert_eq!(result, 0);
}

#[test]
fn two_capabilities_are_enough_for_ones_own_process() {
    const USER: u32 = 1000;
    let folder = scratch();
    let copy = folder.path().join("profiler");
    fs::copy(profiler_path(), &copy).expect("a copy");
    give_capabilities(&copy);
    let target = Running::start(Command::new("shapes").args(["thread", "600000"]).uid(USER));
    let record = || {
        let mut command = Command::new(&copy);
        command
            .uid(USER)
            .args(RATE)
            .args(["-q", "-d", "1s", "-f", "folded"]);
        folded_outcome(command.args(["-p", &target.pid().to_string()]))
    };

    // Debian's own level, and its default, lets nobody but root open an event.
    let _debian = Setting::kernel("perf_event_paranoid", "3");
    let Err((status, text)) = record() else {
        panic!("the recording was not refused");
    };
    assert!(
        status == Some(1) && text.contains("kernel.perf_event_paranoid=2"),
        "{text}"
    );

    let _usual = Setting::kernel("perf_event_paranoid", "2");
    record()
        .unwrap()
        .assert_true_stacks(&emulated(known::shapes_thread()));
}
