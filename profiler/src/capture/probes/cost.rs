//! What a probe costs on this machine, measured on calls of our own.

use std::{hint::black_box, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use profiler_common::{
    address::FileOffset,
    calls::{Amounts, SYSCALLS, cookie, state},
};
use serde::Serialize;

use super::{
    Calls,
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

/// None for what is not counted, or could not be measured.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub function: Option<Cost>,
    /// The events that are counted in a function that does nothing.
    pub empty_call: Option<Amounts>,
    pub syscall: Option<Cost>,
    /// For each run of a line's probe.
    pub line_ns: Option<u64>,
}

impl Calls {
    fn count_only_us(&mut self) -> Result<()> {
        self.maps
            .set_state(state::ONLY + u64::from(std::process::id()))
    }

    /// `bare` is the time of the call with no probe, and `slot` is where it is counted.
    fn measure(&mut self, call: fn(), bare: u64, slot: u32) -> Result<Cost> {
        self.count_only_us()?;
        let probed = time_of(call);
        self.maps.take(slot)?;
        self.maps.take_sums(slot)?;
        // A few calls, which are unlikely to be preempted, many times over.
        let mut least = u64::MAX;
        for _ in 0..8 {
            (0..16).for_each(|_| black_box(call)());
            least = least.min(self.maps.take(slot)?.nanoseconds / 16);
            if let Some(sums) = self.maps.take_sums(slot)?.filter(|sums| sums.measured > 0) {
                let least = self.costs.empty_call.get_or_insert([u64::MAX; _]);
                for (least, total) in least.iter_mut().zip(sums.total) {
                    *least = (total / sums.measured).min(*least);
                }
            }
        }
        self.maps.set_state(state::STOPPED)?;
        Ok(Cost {
            per_call_ns: probed.saturating_sub(bare),
            empty_call_ns: least,
        })
    }

    pub(super) fn measure_functions(&mut self) -> Result<Cost> {
        let slot = self.first_function + self.functions.len() as u32;
        if let Some(kernel) = &mut self.kernel {
            let bare = time_of(empty_system_call);
            let is_placed = kernel.place(&mut self.programs, kernel.empty_function()?, slot)?;
            anyhow::ensure!(is_placed, "getppid cannot be probed");
            let cost = self.measure(empty_system_call, bare, slot);
            self.kernel
                .iter_mut()
                .for_each(|kernel| kernel.placed.clear());
            return cost;
        }
        let (own, bare) = (own_function()?, time_of(empty_function));
        let uprobes = self.uprobes.as_mut().context("no uprobes")?;
        uprobes.place(
            &mut self.programs,
            &own.binary,
            &own.probes(slot),
            &[std::process::id()],
        )?;
        self.measure(empty_function, bare, slot)
    }

    /// The probe goes on a return, which the kernel must step, as it must most instructions.
    pub(super) fn measure_lines(&mut self, slot: u32) -> Result<u64> {
        let (own, bare) = (in_own_file(empty_line)?, time_of(empty_line));
        let mut probes = own.probes(slot);
        probes.retain(|probe| probe.cookie & cookie::RETURNS != 0);
        probes
            .iter_mut()
            .for_each(|probe| probe.cookie = u64::from(slot) | cookie::LINE);
        let uprobes = self.uprobes.as_mut().context("no uprobes")?;
        uprobes.place(
            &mut self.programs,
            &own.binary,
            &probes,
            &[std::process::id()],
        )?;
        self.count_only_us()?;
        let probed = time_of(empty_line);
        self.maps.set_state(state::STOPPED)?;
        Ok(probed.saturating_sub(bare))
    }

    pub(super) fn attach_to_syscalls(&mut self) -> Result<()> {
        let Some(syscalls) = &self.syscalls else {
            return Ok(());
        };
        let bare = time_of(empty_system_call);
        syscalls.attach(&mut self.programs)?;
        self.costs.syscall =
            Some(self.measure(empty_system_call, bare, libc::SYS_getppid as u32)?);
        // Measuring made other calls too.
        (0..SYSCALLS).try_for_each(|number| self.maps.take(number).map(drop))
    }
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

#[inline(never)]
fn empty_line() {
    black_box(0x11e5_u32);
}

/// Where `empty_function` is in our own file.
pub fn own_function() -> Result<Function> {
    in_own_file(empty_function)
}

fn in_own_file(function: fn()) -> Result<Function> {
    let running_at = black_box(function) as usize as u64;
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
