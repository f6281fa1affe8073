//! Stops a library that a malformed file has sent into runaway recursion, allocation or looping.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

const LONGEST: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_millis(10);

/// In bytes. The stack of the watched thread should be a good deal larger.
pub fn most_growth() -> usize {
    let machine = rustix::system::sysinfo();
    let memory = machine.totalram as usize * machine.mem_unit as usize;
    (memory / 6).min(384 << 20)
}

/// Runs `work`. If that takes too much memory or time, calls `starve`, which should make the
/// file read as zeros, and then the result is not to be trusted and there is none.
pub fn watch<T>(starve: impl FnOnce() + Send, work: impl FnOnce() -> T) -> Option<T> {
    let (start, before) = (Instant::now(), private_memory());
    let (working, ended) = mpsc::channel::<()>();
    let watchdog = move || {
        while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            if private_memory().saturating_sub(before) > most_growth() || start.elapsed() > LONGEST
            {
                starve();
                return false;
            }
        }
        true
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("watchdog".into());
        let thread = thread.spawn_scoped(scope, watchdog).ok()?;
        let result = work();
        drop(working);
        thread.join().ok()?.then_some(result)
    })
}

/// The resident bytes of our heap and stacks.
fn private_memory() -> usize {
    let text = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    match text.split(' ').flat_map(str::parse).collect::<Vec<usize>>()[..] {
        [_, resident, shared, ..] => resident.saturating_sub(shared) * rustix::param::page_size(),
        _ => 0,
    }
}
