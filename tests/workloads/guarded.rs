//! Threads wait for each of Rust's locks, which `main` sleeps with, beside idle ones.

use std::{
    fs,
    sync::{Condvar, Mutex, RwLock, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

static TABLE: Mutex<()> = Mutex::new(());
static INDEX: RwLock<()> = RwLock::new(());

#[inline(never)]
fn locks() {
    drop(TABLE.lock());
}

#[inline(never)]
fn reads() {
    drop(INDEX.read());
}

#[inline(never)]
fn writes() {
    drop(INDEX.write());
}

fn idles() {
    let (own, never) = (Mutex::new(()), Condvar::new());
    drop(never.wait_while(own.lock().unwrap(), |()| true));
}

/// Starts a thread, and returns once that sleeps on a futex.
#[inline(never)]
fn asleep(work: fn()) -> JoinHandle<()> {
    let futex = if cfg!(target_arch = "x86_64") {
        "202 "
    } else {
        "98 "
    };
    let (sender, receiver) = mpsc::sync_channel(1);
    let thread = thread::spawn(move || {
        let own = fs::canonicalize("/proc/thread-self").unwrap();
        sender.send(own.join("syscall")).unwrap();
        work();
    });
    let call = receiver.recv().unwrap();
    while !fs::read_to_string(&call).unwrap().starts_with(futex) {
        thread::sleep(Duration::from_micros(500));
    }
    thread
}

#[inline(never)]
fn sleeper() -> [JoinHandle<()>; 3] {
    let _guards = (TABLE.lock(), INDEX.write());
    let threads = [asleep(locks), asleep(reads), asleep(writes)];
    thread::sleep(Duration::from_millis(200));
    threads
}

fn main() {
    asleep(idles);
    asleep(|| {
        loop {
            thread::park();
        }
    });
    for thread in sleeper() {
        thread.join().unwrap();
    }
}
