//! Names for kernel addresses, from a program that has the kernel format them with `%ps`.

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::Array,
    programs::{RawTracePoint, RawTracePointRunOptions, TestRun},
};

use crate::{stacks::symbols::KernelLookup, sys::text::until_nul};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/ksym.x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/ksym.aarch64.o");

/// The size of the program's `NAME`.
const NAME_SIZE: usize = 640;

pub struct KernelSymbols(Result<Ebpf>);

impl KernelSymbols {
    /// The program is verified at the first lookup, which also reports a failure here.
    pub fn load(loader: &mut EbpfLoader) -> Self {
        Self(loader.load(OBJECT).map_err(Into::into))
    }
}

impl KernelLookup for KernelSymbols {
    fn describe(&mut self, address: u64) -> Result<String> {
        let ebpf = self
            .0
            .as_mut()
            .map_err(|error| anyhow::anyhow!("{error:#}"))?;
        let program = ebpf.program_mut("name_address").context("no program")?;
        let program: &mut RawTracePoint = program.try_into()?;
        if program.fd().is_err() {
            program.load()?;
        }
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = address;
        program.test_run(options)?;
        let name: Array<_, [u8; NAME_SIZE]> =
            ebpf.map("NAME").context("no NAME map")?.try_into()?;
        let name = name.get(&0, 0)?;
        Ok(String::from_utf8_lossy(until_nul(&name).unwrap_or_default()).into_owned())
    }
}
