//! The kernel's monotonic clock, and the local time zone.

/// Nanoseconds on the clock that stamps samples and sideband events.
pub fn now() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    (now.tv_sec * 1_000_000_000 + now.tv_nsec - *CLOCK_OFFSET) as u64
}

/// A time namespace shifts our clock, and not the kernel's.
static CLOCK_OFFSET: std::sync::LazyLock<i64> = std::sync::LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))
        .unwrap_or_default();
    let parts = line.split_whitespace().flat_map(str::parse::<i64>);
    parts
        .zip([1_000_000_000, 1])
        .map(|(part, unit)| part * unit)
        .sum()
});

/// How many seconds local time is ahead of UTC, at so many seconds since 1970.
#[expect(unsafe_code, reason = "only the C library knows the time zone")]
pub fn utc_offset(seconds: i64) -> i64 {
    // SAFETY: zeros are a valid `tm`, and the call only fills it in. If it fails, the offset is 0.
    unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut local);
        local.tm_gmtoff
    }
}
