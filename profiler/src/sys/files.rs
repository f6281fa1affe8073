//! Paths for open files, and whether more can be opened.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

/// A path that leads to this very file, whatever has become of its name.
pub fn descriptor_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Whether a file that was just looked for may have been missed for want of descriptors.
pub fn is_out_of_descriptors() -> bool {
    // A search holds this many at once: a folder, a file found there, and that file opened.
    let attempts = [(); 3].map(|()| File::open("/"));
    let mut errors = attempts.iter().filter_map(|attempt| attempt.as_ref().err());
    errors.any(|error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
}
