//! The contents of a file, mapped so that truncating the file cannot kill us.
#![expect(unsafe_code, reason = "memory mappings and a signal handler")]

use std::{
    ffi::{c_int, c_void},
    fs::{self, File},
    ops::Deref,
    ptr,
    sync::{
        LazyLock, Once,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

use crate::sys::procfs;

static MAPPED: AtomicUsize = AtomicUsize::new(0);
/// Files may take half of the mappings that the kernel allows us. Our heap and threads need the rest.
static MAX_MAPPED: LazyLock<usize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    limit.trim().parse().unwrap_or(65_530) / 2
});

pub enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub fn is_out_of_mappings() -> bool {
        MAPPED.load(Relaxed) >= *MAX_MAPPED
    }

    pub fn map(file: &File) -> Option<Self> {
        if Self::is_out_of_mappings() {
            return None;
        }
        survive_truncation();
        // SAFETY: others may write to the file. Its readers check every bound against the slice,
        // whose length is fixed, and drop their results unless `Binary::is_intact` holds after.
        let map = unsafe { MmapOptions::new().map_copy_read_only(file) }.ok()?;
        MAPPED.fetch_add(1, Relaxed);
        Some(Self::Mapped(map))
    }

    pub fn release_pages(&self) {
        if let Self::Mapped(map) = self {
            // SAFETY: the mapping is read-only, so its pages come back as they were.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        MAPPED.fetch_sub(matches!(self, Self::Mapped(_)).into(), Relaxed);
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
    let mut mappings = maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| procfs::parse(line, 0));
    let vdso = mappings.find(|mapped| mapped.inode == 0 && mapped.path == b"[vdso]")?;
    let start = ptr::with_exposed_provenance::<u8>(vdso.start as usize);
    // SAFETY: the kernel maps this range readable for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(start, (vdso.end - vdso.start) as usize) }.to_vec())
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
static SIGBUS_CHOICE: Once = Once::new();

/// Leaves SIGBUS fatal, for a process that is cheap to lose. To be called before any file is mapped.
pub fn die_on_truncation() {
    SIGBUS_CHOICE.call_once(|| {});
}

/// From now on, reading past the end of any mapped file gives zeros instead of SIGBUS.
fn survive_truncation() {
    SIGBUS_CHOICE.call_once(|| {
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
        let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
        if (*info).si_code == libc::BUS_ADRERR && map_zeros(page, size) {
            return;
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// # Safety
/// The range must be part of a read-only mapping of a file.
unsafe fn map_zeros(start: *mut c_void, length: usize) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the caller vouches for the range.
    unsafe { libc::mmap(start, length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}
