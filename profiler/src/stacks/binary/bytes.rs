//! The contents of a file, mapped so that truncating the file cannot kill us.
#![expect(unsafe_code, reason = "memory mappings and a signal handler")]

use std::{
    ffi::{c_int, c_void},
    fs::{self, File},
    ops::{Deref, Range},
    os::unix::fs::MetadataExt,
    ptr,
    sync::{
        LazyLock, Mutex, Once,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

static MAPPED: AtomicUsize = AtomicUsize::new(0);
/// The other half of the kernel's limit is for our heap and threads, without which nothing could
/// be written.
static MAX_MAPPED: LazyLock<usize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    limit.trim().parse().unwrap_or(65_530) / 2
});

pub enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub fn map(file: &File) -> Option<Self> {
        if MAPPED.load(Relaxed) >= *MAX_MAPPED {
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

/// A library's read-only mapping of a whole file. It must not be used once that is unmapped.
pub struct ForeignMapping(Range<usize>);

impl ForeignMapping {
    /// Runs `map`, and finds the mapping of `file` that it made and kept.
    pub fn made_by<T>(file: &File, map: impl FnOnce() -> T) -> (T, Option<Self>) {
        let Ok(status) = file.metadata() else {
            return (map(), None);
        };
        let length = (status.size() as usize).next_multiple_of(rustix::param::page_size());
        let inode = status.ino().to_string();
        // Only the library maps files shared, and only in here, so no other mapping is taken for it.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let is_whole_file =
            |fields: &[&str]| matches!(fields, ["r--s", "00000000", _, it, ..] if *it == inode);
        let before = own_mappings(is_whole_file);
        let result = map();
        let mut after = own_mappings(is_whole_file).into_iter();
        let made = after.find(|range| range.len() == length && !before.contains(range));
        (result, made.map(Self))
    }

    /// Makes it read as zeros, as if the file had been truncated.
    pub fn blank(&self) {
        // SAFETY: the range stays readable, and its owner must expect the file to change anyway.
        unsafe { map_zeros(ptr::with_exposed_provenance_mut(self.0.start), self.0.len()) };
    }

    pub fn release_pages(&self) {
        let start = ptr::with_exposed_provenance_mut(self.0.start);
        // SAFETY: nothing has been written to the mapping, so its pages come back as they were.
        unsafe { libc::madvise(start, self.0.len(), libc::MADV_DONTNEED) };
    }
}

/// Those whose further fields in `/proc/self/maps` pass the test.
fn own_mappings(test: impl Fn(&[&str]) -> bool) -> Vec<Range<usize>> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let mapping = |line: &str| {
        let fields: Vec<&str> = line.split_ascii_whitespace().collect();
        let (range, _) = fields.split_first().filter(|(_, rest)| test(rest))?;
        let (start, end) = range.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(mapping)
        .collect()
}

/// A copy of our own vDSO, which is that of every 64-bit process.
pub fn vdso() -> Option<Vec<u8>> {
    let range = own_mappings(|fields| matches!(fields, ["r-xp", _, _, "0", "[vdso]"])).pop()?;
    let start = ptr::with_exposed_provenance::<u8>(range.start);
    // SAFETY: the kernel maps this range readable for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(start, range.len()) }.to_vec())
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
