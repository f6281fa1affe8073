//! The contents of a file, mapped so that truncating the file cannot kill us.
#![expect(unsafe_code, reason = "memory mappings and a signal handler")]

use std::{
    ffi::{c_int, c_void},
    fs::{self, File},
    ops::Deref,
    ptr,
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use memmap2::{Mmap, UncheckedAdvice};

pub enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub fn map(file: &File) -> Option<Self> {
        survive_truncation();
        // SAFETY: others may write to the file. Its readers check every bound against the slice,
        // whose length is fixed, and drop their results unless `Binary::is_intact` holds after.
        unsafe { Mmap::map(file) }.ok().map(Self::Mapped)
    }

    pub fn release_pages(&self) {
        if let Self::Mapped(map) = self {
            // SAFETY: the mapping is shared and read-only, so its pages come back as they were.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// A copy of our own vDSO, which is that of every 64-bit process.
pub fn vdso() -> Option<Vec<u8>> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    // SAFETY: no preconditions.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    let prefix = format!("{start:08x}-");
    let rest = maps.lines().find_map(|line| line.strip_prefix(&prefix))?;
    let end = usize::from_str_radix(rest.split(' ').next()?, 16).ok()?;
    let start = ptr::with_exposed_provenance::<u8>(start);
    let length = end.checked_sub(start.addr()).filter(|_| !start.is_null())?;
    // SAFETY: the kernel maps this range readable for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(start, length) }.to_vec())
}

/// The number that tells apart the files that have had one inode, where it is kept.
pub fn inode_generation(file: &File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the request writes at most a `long`.
    let status = unsafe { libc::ioctl(descriptor, libc::FS_IOC_GETVERSION, &raw mut generation) };
    (status == 0).then_some(generation as u32)
}

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// From now on, reading past the end of any mapped file gives zeros instead of SIGBUS.
fn survive_truncation() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        PAGE_SIZE.store(rustix::param::page_size(), Relaxed);
        // SAFETY: all zeros is a valid `sigaction`, and the handler only makes system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
        }
    });
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let size = PAGE_SIZE.load(Relaxed);
    // SAFETY: the kernel passes a valid `info`. `BUS_ADRERR` is a page of a mapped file that
    // cannot be read, so replacing it loses nothing, and unmapping the file removes it again.
    unsafe {
        if (*info).si_code == libc::BUS_ADRERR {
            let page = (*info).si_addr().map_addr(|it| it & !(size - 1));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
