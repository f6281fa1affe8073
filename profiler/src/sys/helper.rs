//! Child processes that do part of our work, and our CPU time and memory with theirs counted in.
#![expect(
    unsafe_code,
    reason = "rustix has neither wait4 nor other processes' clocks"
)]

use std::{
    io, mem,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::{Command, ExitStatus},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use super::procfs;

/// How long to wait for a killed helper. One that is stuck on a dead file server is left behind.
const EXIT_TIMEOUT: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};

static HELPERS: Mutex<Helpers> = Mutex::new(Helpers {
    running: Vec::new(),
    ended_cpu: Duration::ZERO,
    peak_kib: 0,
});

struct Helpers {
    running: Vec<Process>,
    ended_cpu: Duration,
    /// The most that we and a helper have been seen to hold together.
    peak_kib: u64,
}

struct Process {
    pid: u32,
    pidfd: OwnedFd,
    /// Our own peak when it started, in KiB.
    earlier_peak: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub cpu: Duration,
    /// The most resident memory.
    pub peak_kib: u64,
}

/// A child process, which is killed when this is dropped.
pub struct Helper {
    pid: u32,
}

pub fn is_helper(pid: u32) -> bool {
    helpers().running.iter().any(|process| process.pid == pid)
}

impl Helper {
    /// Not for the main thread, whose children are taken for the launched command.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut helpers = helpers();
        let mut child = command.spawn()?;
        let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).inspect_err(|_| {
            let _ = child.kill().and_then(|()| child.wait());
        })?;
        let pid = child.id();
        let earlier_peak = kib(std::process::id(), "VmHWM").unwrap_or(0);
        helpers.running.push(Process {
            pid,
            pidfd,
            earlier_peak,
        });
        Ok(Self { pid })
    }

    #[cfg(test)]
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Kills it, unless it has ended already, and tells how it ended.
    pub fn end(&self) -> Option<ExitStatus> {
        let mut helpers = helpers();
        let mut pids = helpers.running.iter().map(|process| process.pid);
        let index = pids.position(|pid| pid == self.pid)?;
        let process = helpers.running.swap_remove(index);
        process.end(&mut helpers)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.end();
    }
}

/// To be called just before we exit: `time` and its like count only the children that we reap.
pub fn end_all() {
    let mut helpers = helpers();
    for process in mem::take(&mut helpers.running) {
        process.end(&mut helpers);
    }
    // The lock stays taken, so that no thread reports these deaths or starts another helper.
    mem::forget(helpers);
}

/// What we and our helpers have used so far.
pub fn own_usage() -> Usage {
    note_memory();
    let (helpers, pid) = (helpers(), std::process::id());
    let running = helpers.running.iter().map(|process| process.pid);
    Usage {
        cpu: helpers.ended_cpu + running.chain([pid]).filter_map(cpu_time).sum::<Duration>(),
        peak_kib: helpers.peak_kib.max(kib(pid, "VmHWM").unwrap_or(0)),
    }
}

/// To be called after a helper has worked, since the kernel keeps no joint peak of two processes.
pub fn note_memory() {
    let mut helpers = helpers();
    let joint = |process: &Process| Some(process.own_memory()? + process.unshared_peak()?);
    let peaks = helpers.running.iter().filter_map(joint);
    helpers.peak_kib = peaks.fold(helpers.peak_kib, u64::max);
}

impl Process {
    /// What we hold beside this helper, in KiB: our peak if that came in its lifetime.
    fn own_memory(&self) -> Option<u64> {
        let peak = kib(std::process::id(), "VmHWM")?;
        match peak > self.earlier_peak {
            true => Some(peak),
            false => kib(std::process::id(), "VmRSS"),
        }
    }

    /// Its peak in KiB, less its code. It runs our program, so those pages are ours already. Between
    /// jobs it has no other file's pages.
    fn unshared_peak(&self) -> Option<u64> {
        let code = kib(self.pid, "RssFile")?.min(kib(std::process::id(), "RssFile")?);
        Some(kib(self.pid, "VmHWM")?.saturating_sub(code))
    }

    /// Kills and reaps it, and adds what it used to `total`.
    fn end(self, total: &mut Helpers) -> Option<ExitStatus> {
        // The figure from `wait4` is never below our own peak at the time of the spawn.
        let peak = self.unshared_peak();
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
        let mut exit = [PollFd::new(&self.pidfd, PollFlags::IN)];
        let _ = retry_on_intr(|| poll(&mut exit, Some(&EXIT_TIMEOUT)));
        total.ended_cpu += cpu_time(self.pid).unwrap_or_default();
        let (pid, mut status) = (self.pid as libc::pid_t, 0);
        // SAFETY: all zeros is a valid `rusage`, and both pointers are to live values.
        let usage = unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            (libc::wait4(pid, &mut status, libc::WNOHANG, &mut usage) == pid).then_some(usage)
        };
        let peak = peak.or(usage.map(|usage| usage.ru_maxrss as u64));
        let joint = self.own_memory().unwrap_or(0) + peak.unwrap_or(0);
        total.peak_kib = total.peak_kib.max(joint);
        usage.map(|_| ExitStatus::from_raw(status))
    }
}

fn helpers() -> MutexGuard<'static, Helpers> {
    HELPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A process has this clock until it is reaped.
fn cpu_time(pid: u32) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: all zeros is a valid `timespec`, and the pointers are to live values.
    unsafe {
        let mut time: libc::timespec = mem::zeroed();
        let is_read = libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0;
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// A size in `/proc/PID/status`.
fn kib(pid: u32, field: &str) -> Option<u64> {
    procfs::status(pid, field)?
        .strip_suffix(" kB")?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_that_a_helper_shares_with_us_is_left_out_of_its_peak() {
        // A helper that is ourselves shares all of its code.
        let pid = rustix::process::getpid();
        let twin = Process {
            pid: std::process::id(),
            pidfd: pidfd_open(pid, PidfdFlags::empty()).unwrap(),
            earlier_peak: 0,
        };
        let unshared = twin.unshared_peak().unwrap();
        assert!(unshared + 1024 < kib(twin.pid, "VmHWM").unwrap());
    }
}
