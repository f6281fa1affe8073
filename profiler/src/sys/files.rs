//! Paths for open files.

use std::{
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

/// A path that leads to this very file, whatever has become of its name.
pub fn descriptor_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
