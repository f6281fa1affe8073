//! SIGKILL, at any moment, leaves nothing of the profiler in the kernel. A guest has no other
//! user of eBPF, so every object there can be counted.

use std::{
    fs,
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use profiler_tests::{profiler, wait_until};

use crate::machine::{RATE, busy_thread, require_guest};

/// Whether the kernel holds any program, any map and any link.
#[expect(unsafe_code, reason = "only the bpf system call lists these")]
fn objects() -> [bool; 3] {
    const NEXT_PROGRAM: i32 = 11;
    const NEXT_MAP: i32 = 12;
    const NEXT_LINK: i32 = 31;
    [NEXT_PROGRAM, NEXT_MAP, NEXT_LINK].map(|command| {
        let mut ids = [0u32; 2];
        // SAFETY: the kernel reads the first word, and writes the second.
        unsafe { libc::syscall(libc::SYS_bpf, command, ids.as_mut_ptr(), size_of_val(&ids)) == 0 }
    })
}

fn cpu_ticks(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the target lives");
    let user_time = stat.split(' ').nth(13).expect("a field");
    user_time.parse().expect("a number")
}

#[test]
fn sigkill_leaves_nothing_and_the_target_runs_on() {
    require_guest();
    let target = busy_thread();
    let pid = target.pid().to_string();
    let kill_after = |wait: &mut dyn FnMut()| {
        let mut profiler = profiler();
        profiler
            .args(RATE)
            .args(["-q", "-p", &pid])
            .stdout(Stdio::null());
        let mut profiler = profiler.spawn().expect("it starts");
        wait();
        assert_eq!(profiler.try_wait().expect("a status"), None);
        profiler.kill().expect("it is ours");
        profiler.wait().expect("it ends");
        wait_until("the kernel holds nothing", || objects() == [false; 3]);
        let ticks = cpu_ticks(target.pid());
        wait_until("the target runs", || cpu_ticks(target.pid()) > ticks);
    };

    // Once to learn how long starting takes, then at moments from its start to past its end.
    let mut start_up = Duration::ZERO;
    wait_until("the kernel holds nothing", || objects() == [false; 3]);
    kill_after(&mut || {
        let start = Instant::now();
        wait_until("all three kinds exist", || objects() == [true; 3]);
        start_up = start.elapsed();
    });
    for tenths in [2, 5, 7, 9, 10, 12, 20] {
        kill_after(&mut || sleep(start_up * tenths / 10));
    }
}
