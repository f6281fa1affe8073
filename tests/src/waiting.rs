//! Waiting for another process to get somewhere, however busy the machine is.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

#[track_caller]
pub fn wait_until(what: &str, mut test: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !test() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

/// This file, such as `comm`, of each of a process's threads.
pub fn thread_files(pid: u32, name: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the process lives");
    let read = |thread: fs::DirEntry| fs::read_to_string(thread.path().join(name)).ok();
    threads.flatten().filter_map(read).collect()
}

/// Waits for a profiler that has just been started. Its reader thread starts just before sampling.
#[track_caller]
pub fn wait_until_sampling(pid: u32) {
    wait_until("the profiler samples", || {
        thread_files(pid, "comm").contains(&"reader\n".to_owned())
    });
}

/// Waits until every thread of a process sleeps.
#[track_caller]
pub fn wait_until_asleep(pid: u32) {
    wait_until("the process sleeps", || {
        let threads = thread_files(pid, "status");
        threads.iter().all(|status| status.contains("S (sleeping)"))
    });
}

/// Waits until the threads of a process have used this much more CPU time between them.
#[track_caller]
pub fn wait_for_cpu_time(pid: u32, time: Duration) {
    let used = || {
        let nanoseconds = |line: &String| line.split(' ').next()?.parse::<u64>().ok();
        let threads = thread_files(pid, "schedstat");
        Duration::from_nanos(threads.iter().filter_map(nanoseconds).sum())
    };
    let goal = used() + time;
    wait_until("the process has run", || used() >= goal);
}
