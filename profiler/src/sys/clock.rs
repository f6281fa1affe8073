//! The kernel's monotonic clock.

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
