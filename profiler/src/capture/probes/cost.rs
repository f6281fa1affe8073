//! What a probe costs on this machine, measured on calls of our own.

use std::{hint::black_box, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use profiler_common::address::FileOffset;
use serde::Serialize;

use super::{
    functions::Function,
    symbols::{Kind, Symbol, Symbols},
};
use crate::{stacks::binary::Binary, sys::procfs};

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    /// How much longer each call takes.
    pub per_call_ns: u64,
    /// What a call that does nothing is timed at.
    pub empty_call_ns: u64,
}

/// Nanoseconds for each call. The quickest of several rounds is the one that nothing disturbed.
pub fn time_of(call: fn()) -> u64 {
    const ROUNDS: usize = 16;
    const CALLS: u32 = 32;
    let round = |_| {
        let began = Instant::now();
        (0..CALLS).for_each(|_| black_box(call)());
        (began.elapsed() / CALLS).as_nanos() as u64
    };
    (0..ROUNDS).map(round).min().unwrap_or(0)
}

pub fn empty_system_call() {
    black_box(rustix::process::getppid());
}

/// It makes a call, so that it begins as most functions do, by saving a register.
#[inline(never)]
pub fn empty_function() {
    black_box(black_box(u32::count_ones as fn(u32) -> u32)(0));
}

/// Where `empty_function` is in our own file.
pub fn own_function() -> Result<Function> {
    let running_at = black_box(empty_function as fn()) as usize as u64;
    let mut mappings = procfs::mappings(std::process::id()).into_iter();
    let mapped = mappings.find(|mapped| (mapped.start..mapped.end).contains(&running_at));
    let binary = Arc::new(Binary::from_path("/proc/self/exe"));
    let address = mapped.and_then(|mapped| {
        binary.address_of(FileOffset(running_at - mapped.start + mapped.offset))
    });
    let address = address.context("cannot read the profiler's own file")?.0;
    let symbol = Symbol {
        addresses: address..address,
        raw: String::new(),
        kind: Kind::Native,
    };
    Ok(Function::new(&Symbols::without_names(&binary), 0, &symbol))
}
