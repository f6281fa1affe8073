//! Our own heap.

/// Gives free pages back to the system, which glibc does only for those at the end of a heap.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "rustix has no calls of the allocator")]
    // SAFETY: it takes a plain number, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
