//! What making rules needs to know of the processor. Each architecture has the same items.

// Other machines run its tests too, since few of us have an arm64 one.
#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(
    not(target_arch = "aarch64"),
    expect(dead_code, unused_imports, reason = "only its tests use it here")
)]
mod aarch64;
mod landmark;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use landmark::{Landmark, Role};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
