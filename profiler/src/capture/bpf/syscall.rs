//! The requests of the `bpf` system call that aya does not make.
#![expect(unsafe_code, reason = "a system call")]

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type,
};

use super::PerfEvent;

pub(super) const MANY_UPROBES: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

/// # Safety
/// The addresses that `fill` sets are of what `command` expects there, and outlive the call.
pub(super) unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: all its fields are numbers, and the rest is the caller's promise.
    let result = unsafe {
        let mut request: bpf_attr = std::mem::zeroed();
        fill(&mut request);
        let (command, size) = (command as libc::c_long, size_of::<bpf_attr>());
        libc::syscall(libc::SYS_bpf, command, &raw mut request, size)
    };
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result as i32),
    }
}

/// Puts a counter in an array of perf events, for programs to read on that CPU.
pub fn set_counter(array: BorrowedFd, cpu: u32, counter: &PerfEvent) -> io::Result<()> {
    let counter = counter.as_fd().as_raw_fd();
    // SAFETY: such an array's keys and values have four bytes.
    let result = unsafe {
        bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |request| {
            let request = &mut request.__bindgen_anon_2;
            request.map_fd = array.as_raw_fd() as u32;
            request.key = &raw const cpu as u64;
            request.__bindgen_anon_1.value = &raw const counter as u64;
        })
    };
    result.map(drop)
}

/// Runs a program, with this cookie, at each hit of a probe. The link keeps the probe in place.
pub fn link_perf_event(program: BorrowedFd, probe: &PerfEvent, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: the request holds no address, and a new descriptor is ours alone.
    unsafe {
        let link = bpf(bpf_cmd::BPF_LINK_CREATE, |request| {
            let request = &mut request.link_create;
            request.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            request.__bindgen_anon_2.target_fd = probe.as_fd().as_raw_fd() as u32;
            request.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
            request.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        });
        Ok(OwnedFd::from_raw_fd(link?))
    }
}

/// How often the kernel has skipped a program. Classic tracepoints count this from Linux 6.7.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: all its fields are numbers, and it comes with its size.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |request| {
            request.info.bpf_fd = program.as_raw_fd() as u32;
            request.info.info_len = size_of::<bpf_prog_info>() as u32;
            request.info.info = &raw mut info as u64;
        })?;
        Ok(info.recursion_misses)
    }
}

/// Loads a program for `link_uprobes`.
pub fn load_for_uprobes(name: &str, code: &[bpf_insn], license: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the code comes with its length, and a new descriptor is ours alone.
    unsafe {
        let program = bpf(bpf_cmd::BPF_PROG_LOAD, |request| {
            let request = &mut request.__bindgen_anon_3;
            request.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            request.expected_attach_type = MANY_UPROBES;
            request.insns = code.as_ptr() as u64;
            request.insn_cnt = code.len() as u32;
            request.license = license.as_ptr() as u64;
            for (into, byte) in request.prog_name[..15].iter_mut().zip(name.bytes()) {
                *into = byte as _;
            }
        });
        Ok(OwnedFd::from_raw_fd(program?))
    }
}

/// Whether `link_uprobes` works. `PROFILER_NO_UPROBE_LINKS` says that it does not, for tests.
pub fn has_sound_uprobe_links() -> bool {
    const SET_RESULT_TO_ZERO: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    let code = [SET_RESULT_TO_ZERO, EXIT].map(|code| bpf_insn {
        code,
        // SAFETY: all its fields are numbers.
        ..unsafe { std::mem::zeroed() }
    });
    let is_allowed = std::env::var_os("PROFILER_NO_UPROBE_LINKS").is_none();
    is_allowed
        && load_for_uprobes("empty", &code, c"Dual MIT/GPL").is_ok_and(|program| {
            // Only a kernel with these links looks at the path, which is no file. Until 6.10 a link for
            // one process saw only its main thread, and the same fix began to refuse a negative PID.
            let refusal = |pid| {
                let link = link_uprobes(program.as_fd(), c"/", [(0, 0)].into_iter(), pid);
                link.err().and_then(|error| error.raw_os_error())
            };
            refusal(None) == Some(libc::EBADF) && refusal(Some(u32::MAX)) == Some(libc::EINVAL)
        })
}

/// Places a uprobe at each offset in a file, with its cookie, until the link is closed. They are
/// in one process, or in all that map the file. This needs Linux 6.6.
pub fn link_uprobes(
    program: BorrowedFd,
    path: &CStr,
    probes: impl Iterator<Item = (u64, u64)>,
    pid: Option<u32>,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.unzip();
    // SAFETY: both arrays have the length given, and a new descriptor is ours alone.
    unsafe {
        let link = bpf(bpf_cmd::BPF_LINK_CREATE, |request| {
            let request = &mut request.link_create;
            request.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            request.attach_type = MANY_UPROBES;
            let request = &mut request.__bindgen_anon_3.uprobe_multi;
            request.path = path.as_ptr() as u64;
            request.offsets = offsets.as_ptr() as u64;
            request.cookies = cookies.as_ptr() as u64;
            request.cnt = offsets.len() as u32;
            request.pid = pid.unwrap_or(0);
        });
        Ok(OwnedFd::from_raw_fd(link?))
    }
}
