//! How the DWARF child confines itself, before it reads any of a target's bytes.
#![expect(unsafe_code, reason = "signals, stray descriptors and mapped pages")]

use std::{env, fs, io, mem, ptr};

use rustix::{
    process::{
        DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid, geteuid, getrlimit, getuid,
        set_dumpable_behavior, set_parent_process_death_signal, setrlimit, setsid,
    },
    thread::{
        CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs, set_thread_groups,
        set_thread_res_gid, set_thread_res_uid,
    },
    time::{ClockId, clock_gettime},
};

use super::protocol::Limits;

const NOBODY: u32 = 65534;
/// In bytes. addr2line recurses into nested inlined calls.
const STACK: u64 = 8 << 20;

/// The process must have one thread, and own no descriptor above the standard three.
pub fn enter() -> io::Result<()> {
    leave_signals_to_parent();
    close_inherited_descriptors()?;
    env::set_current_dir("/")?;
    drop_privileges()?;
    // A change of user resets these two, so they come after it.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    setrlimit(Resource::Core, none)?;
    setrlimit(Resource::Nproc, none)?;
    set_limit(Resource::Stack, STACK)
}

/// Ctrl-C, or a service manager's SIGTERM, ends the recording, whose frames still need their lines.
fn leave_signals_to_parent() {
    // SAFETY: no handler is installed, and all zeros is the empty set of signals.
    unsafe {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_IGN);
        }
        // The limit on CPU time works through SIGXCPU, which we may have inherited as ignored.
        libc::signal(libc::SIGXCPU, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
    }
    // With no controlling terminal, the child cannot type into the user's shell either.
    let _ = setsid();
}

fn close_inherited_descriptors() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<libc::c_int> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns it. That of the listing is closed already.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn drop_privileges() -> io::Result<()> {
    set_no_new_privs(true)?;
    if getuid().is_root() || geteuid().is_root() {
        // Root without CAP_SETUID, or in a user namespace with no other user, has to stay root.
        // It still loses every capability.
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        let _ = set_thread_groups(&[]);
        let _ = set_thread_res_gid(gid, gid, gid);
        let _ = set_thread_res_uid(uid, uid, uid);
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, none)?)
}

/// The kernel ends this process once it has used that much more CPU time.
pub fn limit_cpu(limits: Limits) -> io::Result<()> {
    let used = clock_gettime(ClockId::ProcessCPUTime).tv_sec as u64 + 1;
    set_limit(Resource::Cpu, used + limits.cpu_seconds)
}

/// Runs `work` with room for that much more address space. An allocation beyond it ends this
/// process.
pub fn limit_memory<T>(limits: Limits, work: impl FnOnce() -> T) -> io::Result<T> {
    let sizes = fs::read_to_string("/proc/self/statm")?;
    let pages = sizes.split(' ').next().unwrap_or_default();
    let pages: u64 = pages.parse().map_err(io::Error::other)?;
    let used = pages * rustix::param::page_size() as u64;
    let before = getrlimit(Resource::As);
    set_limit(Resource::As, used + limits.address_space)?;
    let result = work();
    setrlimit(Resource::As, before)?;
    Ok(result)
}

/// Makes room for a file, which does not count against the limit on memory.
pub fn allow_mapping(bytes: u64) -> io::Result<()> {
    match getrlimit(Resource::As).current {
        Some(limit) => set_limit(Resource::As, limit.saturating_add(bytes)),
        None => Ok(()),
    }
}

/// Sets the soft limit, as far as the hard one allows.
fn set_limit(resource: Resource, value: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(value.min(maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}

/// Takes the pages of the files that hold DWARF out of resident memory.
pub fn release_file_pages() {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let shared_range = |line: &str| {
        let (range, _) = line
            .split_once(' ')
            .filter(|(_, rest)| rest.starts_with("r--s"))?;
        let (start, end) = range.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    for range in String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(shared_range)
    {
        let start = ptr::with_exposed_provenance_mut(range.start);
        // SAFETY: the pages of a shared mapping come back as they were, and no other thread can
        // have unmapped it.
        unsafe { libc::madvise(start, range.len(), libc::MADV_DONTNEED) };
    }
}
