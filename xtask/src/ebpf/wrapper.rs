//! Stands between cargo and rustc in the eBPF build, so that the object does not depend on where
//! the checkout, cargo's registry or `core`'s source is.
//!
//! BTF holds source paths, and symbol names hold a hash that cargo derives from paths. Flags alone
//! could hide the first but not the second.

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result};

/// The variable that holds the folder of the standard library's source, in the eBPF build alone.
pub const CORE_SOURCE: &str = "PROFILER_XTASK_CORE_SOURCE";

pub fn called_by_cargo() -> bool {
    env::var_os(CORE_SOURCE).is_some()
}

pub fn run() -> Result<()> {
    let mut args: Vec<OsString> = env::args_os().skip(1).collect();
    let for_kernel = args.iter().any(|arg| arg == "bpfel-unknown-none");
    let metadata = args
        .iter_mut()
        .find(|arg| arg.as_encoded_bytes().starts_with(b"metadata="));
    if let (true, Some(metadata)) = (for_kernel, metadata) {
        let package = env::var("CARGO_PKG_NAME")?;
        *metadata = format!("metadata={package}-{}", env::var("CARGO_PKG_VERSION")?).into();

        // The last match wins. Cargo compiles our own crates from the top of the checkout, with
        // relative paths. Those stay readable, so the verifier's log can quote the source.
        let (here, home) = (env::current_dir()?, env::var("CARGO_MANIFEST_DIR")?);
        let ours = here.join(&package) == Path::new(&home);
        args.push(remap(&here, if ours { "." } else { &package }));
        if !ours {
            args.push(remap(Path::new(&home), &package));
        }
        args.push(remap(Path::new(&env::var(CORE_SOURCE)?), "library"));
    }
    let (rustc, args) = args.split_first().context("no compiler to wrap")?;
    Err(Command::new(rustc).args(args).exec()).context("cannot run the compiler")
}

fn remap(from: &Path, to: &str) -> OsString {
    format!("--remap-path-prefix={}={to}", from.display()).into()
}
