//! The kernel's own functions: finding them, and placing kprobes on their entries and returns.

use std::{collections::BTreeMap, fs, io, os::fd::OwnedFd, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use perf_event_open_sys::bindings as sys;
use profiler_common::calls::cookie;

use super::{
    code::Plan,
    functions::{Function, Pattern},
    symbols::{Kind, Symbol},
};
use crate::{
    capture::{
        bpf::{PerfEvent, Programs, host, syscall},
        counters::nearest,
    },
    formats::printable,
    profile::grouped,
    stacks::binary::Binary,
};

const PROGRAM: &str = "on_kernel_probe";
const DEVICE: &str = "/sys/bus/event_source/devices/kprobe";
/// The kernel waits for every CPU as it removes each probe.
const MAX_FUNCTIONS: usize = 250;
const FEW_FUNCTIONS: usize = 15;
const GETPPID: &str = match cfg!(target_arch = "aarch64") {
    true => "__arm64_sys_getppid",
    false => "__x64_sys_getppid",
};

pub struct Kernel {
    /// The `perf_event_attr.type` of a kprobe.
    kind: u32,
    /// Sorted by address.
    symbols: Vec<Symbol>,
    /// The links that keep the probes in place.
    pub placed: Vec<OwnedFd>,
}

impl Kernel {
    pub fn open() -> Result<Self> {
        let kind = fs::read_to_string(format!("{DEVICE}/type")).ok();
        let kind = kind.and_then(|kind| kind.trim().parse().ok()).context(
            "this kernel has no kprobes, so its functions cannot be counted. It needs \
             CONFIG_KPROBE_EVENTS. --syscalls and `profiler stat -e TRACEPOINT` do without",
        )?;
        let list = fs::read_to_string("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
        let symbols = parse(&list);
        ensure!(
            !symbols.is_empty(),
            "the kernel hides its functions' addresses. Run this with sudo, and with \
             kernel.kptr_restrict at 0 or 1"
        );
        Ok(Self {
            kind,
            symbols,
            placed: Vec::new(),
        })
    }

    /// The functions that match. Every pattern must match.
    pub fn select(&self, patterns: &[Pattern]) -> Result<Vec<Function>> {
        let mut chosen: BTreeMap<u64, &Symbol> = BTreeMap::new();
        for pattern in patterns {
            let mut found = self
                .symbols
                .iter()
                .filter(|symbol| pattern.matches(symbol))
                .peekable();
            found.peek().ok_or_else(|| self.no_match(pattern.text()))?;
            chosen.extend(found.map(|symbol| (symbol.addresses.start, symbol)));
        }
        ensure!(
            chosen.len() <= MAX_FUNCTIONS,
            "{} kernel functions match, and the most is {MAX_FUNCTIONS}. Narrow the pattern",
            grouped(chosen.len() as u64)
        );
        let binary = Arc::new(Binary::absent("[kernel]", Vec::new()));
        let function = |(address, symbol): (u64, &Symbol)| Function {
            name: symbol.name(),
            symbol: symbol.raw.clone(),
            address,
            binary: Arc::clone(&binary),
            file: 0,
            is_go: false,
            plan: Ok(Plan {
                entry: address,
                loops: false,
                returns: Ok(Vec::new()),
                may_escape: false,
            }),
        };
        Ok(chosen.into_iter().map(function).collect())
    }

    fn no_match(&self, text: &str) -> anyhow::Error {
        let names: Vec<String> = self
            .symbols
            .iter()
            .map(|symbol| symbol.raw.clone())
            .collect();
        let remedy = match nearest(text, &names) {
            Some(name) => format!("Did you mean `{}`?", printable(name)),
            None => "It may be inlined, or in a module that is not loaded".to_owned(),
        };
        anyhow!("no kernel function matches `{text}`. {remedy}")
    }

    /// The function that holds this address.
    pub fn around(&self, address: u64) -> Option<&Symbol> {
        let after = self
            .symbols
            .partition_point(|symbol| symbol.addresses.start <= address);
        let symbol = &self.symbols[after.checked_sub(1)?];
        symbol.addresses.contains(&address).then_some(symbol)
    }

    /// The address of the function that `cost::empty_system_call` runs.
    pub fn empty_function(&self) -> Result<u64> {
        let symbol = self.symbols.iter().find(|symbol| symbol.raw == GETPPID);
        Ok(symbol.context("no getppid")?.addresses.start)
    }

    /// Has the kernel verify the program.
    pub fn prepare(programs: &mut Programs) -> Result<()> {
        programs.program(PROGRAM).map(drop)
    }

    /// Returns a warning if removing the probes will be slow.
    pub fn place_all(
        &mut self,
        programs: &mut Programs,
        functions: &mut [Function],
        first_slot: u32,
    ) -> Result<Option<String>> {
        for (slot, function) in (first_slot..).zip(&mut *functions) {
            if !self.place(programs, function.address, slot)? {
                function.plan = Err("the kernel allows no probe there");
            }
        }
        let probes = self.placed.len();
        Ok((probes > 2 * FEW_FUNCTIONS).then(|| {
            format!("The kernel removes probes one by one, so these {probes} will take a while at the end.")
        }))
    }

    /// Returns whether the kernel allows probes on the function.
    pub fn place(&mut self, programs: &mut Programs, address: u64, slot: u32) -> Result<bool> {
        let program = programs.descriptor(PROGRAM)?;
        let cpu = host::online_cpus()?.first().copied();
        let link = |flags: u64| -> io::Result<OwnedFd> {
            let mut attributes = sys::perf_event_attr {
                type_: self.kind,
                config: (flags == cookie::RETURNS).into(),
                ..Default::default()
            };
            attributes.config2 = address;
            let probe = PerfEvent::open(attributes, None, cpu)?;
            syscall::link_perf_event(program, &probe, u64::from(slot) | flags)
        };
        // The newest probe runs first, so the entry's sees the return address before it is replaced.
        let entry = cookie::ENTERS | cookie::TIMED | cookie::SHARES_FRAME;
        match link(cookie::RETURNS).and_then(|leaving| Ok([leaving, link(entry)?])) {
            Ok(links) => self.placed.extend(links),
            Err(error) => {
                use libc::{EBUSY, EILSEQ, EINVAL, ENOENT, ERANGE};
                return match error.raw_os_error() {
                    Some(EINVAL | ENOENT | EILSEQ | EBUSY | ERANGE) => Ok(false),
                    _ => Err(error).context("cannot place a kprobe"),
                };
            }
        }
        Ok(true)
    }
}

/// The functions in `/proc/kallsyms`. Each ends where the next symbol begins.
fn parse(list: &str) -> Vec<Symbol> {
    let entries = list.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        let (kind, name) = (fields.next()?, fields.next()?);
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
        let is_function = matches!(kind, "t" | "T" | "w" | "W") && !is_padding;
        Some((address, (is_function && address != 0).then_some(name)))
    });
    let mut entries: Vec<(u64, Option<&str>)> = entries.collect();
    entries.sort_by_key(|&(address, _)| address);
    let symbol = |&(start, name): &(u64, Option<&str>)| {
        let next = entries.partition_point(|&(address, _)| address <= start);
        Some(Symbol {
            addresses: start..entries.get(next).map_or(start, |&(address, _)| address),
            raw: name?.to_owned(),
            kind: Kind::Native,
        })
    };
    entries.iter().filter_map(symbol).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_the_functions_of_kallsyms() {
        let list = "30 t in_module\t[brd]\n10 T first\n10 t alias\n20 t __pfx_next\n40 D data\n";
        let found: Vec<_> = parse(list)
            .into_iter()
            .map(|symbol| (symbol.raw, symbol.addresses))
            .collect();
        let expected = [("first", 16..32), ("alias", 16..32), ("in_module", 48..64)];
        assert_eq!(
            found,
            expected.map(|(name, range)| (name.to_owned(), range))
        );
        assert!(parse("0000 T hidden\n").is_empty());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]
        #[test]
        fn any_list_gives_sorted_functions(list in "([0-9a-g]{0,17} [tTD] ?[a_.]{0,3}\n){0,9}") {
            prop_assert!(parse(&list).is_sorted_by_key(|symbol| symbol.addresses.start));
        }
    }
}
