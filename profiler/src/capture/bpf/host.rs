//! What this machine lets us do, and what to tell a user when it does not.

use std::{fs, io, os::unix::fs::MetadataExt};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::{
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
    util::KernelVersion,
};
use rustix::thread::{CapabilitySet, capabilities};

use super::{Event, PerfEvent};

/// Fails, with the cause and one remedy, if this process cannot load tracing programs.
pub fn check_privileges() -> Result<()> {
    const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
    if fs::metadata("/proc/self/ns/user")
        .is_ok_and(|namespace| namespace.ino() != FIRST_USER_NAMESPACE)
    {
        bail!(
            "this is a user namespace (a rootless container?), where not even root may load \
             eBPF. Run the profiler on the host: it can see into containers"
        );
    }
    let held = capabilities(None)?.effective;
    let enough = held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    match (enough, rustix::process::geteuid().is_root()) {
        (false, true) => bail!(
            "root here lacks CAP_BPF and CAP_PERFMON, which eBPF needs. In a container, start it \
             with --cap-add BPF --cap-add PERFMON, or --privileged"
        ),
        (false, false) => {
            bail!("loading eBPF needs root, or CAP_BPF and CAP_PERFMON. Run this with sudo")
        }
        (true, _) => {}
    }
    if !held.contains(CapabilitySet::SYS_ADMIN) {
        check_paranoia()?;
    }
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    ensure!(!lockdown.contains("[confidentiality]"), LOCKED_DOWN);
    Ok(())
}

/// Debian and Ubuntu add levels above 2, at which some of their kernels ignore `CAP_PERFMON`.
fn check_paranoia() -> Result<()> {
    let Some(level) = setting("perf_event_paranoid").filter(|&level| level > 2) else {
        return Ok(());
    };
    let opened = PerfEvent::open(Event::cpu_clock().attributes(), Some(0), None);
    ensure!(
        !opened.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES)),
        "kernel.perf_event_paranoid is {level}, at which this kernel keeps perf events for root. \
         Run this with sudo, or `sudo sysctl kernel.perf_event_paranoid=2`"
    );
    Ok(())
}

fn setting(name: &str) -> Option<u32> {
    let value = fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    value.ok()?.trim().parse().ok()
}

/// Fails if the kernel does not describe the structures that our programs read.
pub fn check_kernel() -> Result<()> {
    super::btf::offsets().map(drop)
}

const LOCKED_DOWN: &str = "the kernel is in confidentiality lockdown, which forbids eBPF to read \
     its memory. Boot with lockdown=integrity";

/// Says why the kernel refused a program, though we have the privileges.
pub fn explain_refusal(error: anyhow::Error) -> anyhow::Error {
    // The verifier's log can be thousands of lines.
    log::debug!("{error:#}");
    let errno = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let lacks = |helper| {
        matches!(
            is_helper_supported(ProgramType::PerfEvent, helper),
            Ok(false)
        )
    };
    match errno {
        Some(libc::EPERM) => anyhow!(
            "the kernel denied the bpf system call, despite our privileges. A seccomp filter or \
             a security module forbids it: allow bpf and perf_event_open there"
        ),
        Some(libc::ENOSYS) => anyhow!("this kernel has no eBPF. It needs CONFIG_BPF_SYSCALL"),
        Some(libc::ENOMEM) => {
            anyhow!("there is no memory for the eBPF maps. Raise the memory limit")
        }
        Some(libc::EMFILE) => anyhow!("too few descriptors are allowed. Raise `ulimit -n`"),
        _ if lacks(BpfHelper::BPF_FUNC_task_pt_regs) => {
            anyhow!("this kernel's eBPF cannot read user registers. Linux 5.15 or later is needed")
        }
        // Lockdown shows only this way when securityfs is not mounted.
        _ if lacks(BpfHelper::BPF_FUNC_probe_read_kernel) => anyhow!(LOCKED_DOWN),
        _ => anyhow!(
            "the kernel refused our eBPF program ({}). Please report it, with the output of -v",
            error.root_cause()
        ),
    }
}

/// The inode number of our PID namespace, once it is known that `/proc` shows that namespace.
pub fn pid_namespace() -> Result<u32> {
    let own = std::process::id().to_string();
    ensure!(
        fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own.as_str()),
        "/proc is missing or shows another PID namespace. Mount this one's: \
         `mount -t proc proc /proc`, or `unshare --mount-proc`"
    );
    let namespace = fs::metadata("/proc/self/ns/pid");
    Ok(
        namespace.map_or(profiler_common::config::FIRST_PID_NAMESPACE, |file| {
            file.ino() as u32
        }),
    )
}

/// Without `bpf_loop` every stack is handed over. `PROFILER_NO_BPF_LOOP` forces that, for tests.
pub fn has_bpf_loop() -> bool {
    std::env::var_os("PROFILER_NO_BPF_LOOP").is_none()
        && is_helper_supported(ProgramType::PerfEvent, BpfHelper::BPF_FUNC_loop).unwrap_or(false)
}

/// Whether a program that has functions may make a tail call, as those of the runtimes need.
pub fn has_tail_calls() -> bool {
    !cfg!(target_arch = "aarch64")
        || KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(6, 0, 0))
}

/// Whether reading user memory can deadlock this kernel, if the sample interrupted the kernel.
/// `PROFILER_USER_READ_HANGS` forces that, for tests.
pub fn user_read_hangs() -> bool {
    std::env::var_os("PROFILER_USER_READ_HANGS").is_some()
        || KernelVersion::current().is_ok_and(has_user_read_hang)
}

/// Hardened user copies took a lock from 5.19 until commit d319f344561d.
fn has_user_read_hang(version: KernelVersion) -> bool {
    let new = KernelVersion::new;
    (new(5, 19, 0)..new(6, 1, 36)).contains(&version)
        || (new(6, 2, 0)..new(6, 3, 10)).contains(&version)
}

/// Whether a program on a system call's raw tracepoint can be preempted.
pub fn preempts_raw_tracepoints() -> bool {
    KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(7, 2, 0))
}

/// Whether programs may use compare-and-exchange.
pub fn can_exchange() -> bool {
    cfg!(target_arch = "x86_64")
        || KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(5, 18, 0))
}

pub fn online_cpus() -> Result<Vec<u32>> {
    let cpus = aya::util::online_cpus().map_err(|(_, error)| error);
    cpus.context("cannot list the CPUs. Is /sys mounted?")
}

/// Changes when one of these CPUs has been offline, as all but one are in a suspend, which ends
/// their events for good. The kernel makes this folder anew each time.
pub fn cpu_arrivals(cpus: &[u32]) -> Vec<Option<u64>> {
    let folder = |cpu: &u32| fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology"));
    cpus.iter()
        .map(|cpu| Some(folder(cpu).ok()?.ino()))
        .collect()
}

/// The most samples a second that the kernel allows on each CPU.
pub fn highest_rate() -> Option<u32> {
    setting("perf_event_max_sample_rate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_which_kernels_hang() {
        let hangs = |(a, b, c)| has_user_read_hang(KernelVersion::new(a, b, c));
        for version in [(5, 19, 0), (6, 0, 19), (6, 1, 35), (6, 2, 16), (6, 3, 9)] {
            assert!(hangs(version), "{version:?}");
        }
        for version in [
            (5, 18, 19),
            (6, 1, 36),
            (6, 1, 300),
            (6, 3, 10),
            (6, 4, 0),
            (7, 0, 0),
        ] {
            assert!(!hangs(version), "{version:?}");
        }
    }
}
