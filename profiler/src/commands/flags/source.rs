//! Reading source files for `--embed-source`.

use std::{io::Read, os::unix::fs::MetadataExt, path::Path};

use rustix::process::geteuid;

use crate::{
    profile::SourceFile,
    stacks::binary::open_regular,
    sys::users::{SudoUser, as_user},
};

const MAX_BYTES: u64 = 16 << 20;
const READABLE_BY_ALL: u32 = 0o004;

/// A target chooses its frames' paths, and the page is passed on. So files are opened with the
/// rights of the user who ran sudo, and root itself takes only those marked readable by all.
pub fn read(path: &str) -> Option<SourceFile> {
    let file = as_user(|| Ok(open_regular(Path::new(path)))).ok()??;
    let status = file.metadata().ok()?;
    let is_root = geteuid().is_root() && SudoUser::from_env().is_none();
    if is_root && status.mode() & READABLE_BY_ALL == 0 {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(SourceFile {
        text: String::from_utf8_lossy(&bytes).into_owned(),
        modified: status.modified().ok()?,
    })
}
