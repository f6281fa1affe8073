//! Exact counts and times of calls, to functions and to the kernel. The kernel adds them up.

mod code;
mod cost;
mod files;
mod functions;
mod libraries;
mod maps;
mod symbols;
mod uprobes;

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use profiler_common::calls::{CallStats, SYSCALLS, state};

pub use self::{
    cost::Cost,
    functions::{Function, Pattern},
    maps::ErrorCount,
};
use self::{files::Files, maps::CallMaps, uprobes::Uprobes};
use crate::{
    capture::{
        bpf::{Programs, host},
        targets::{Selector, Target},
    },
    formats::printable,
};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/calls.x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/calls.aarch64.o");

/// How many calls can be timed at once, and how many threads' system calls.
const MAX_OPEN: u32 = 1 << 16;

pub struct Settings {
    pub patterns: Vec<Pattern>,
    pub syscalls: bool,
    /// With `-p`, probe a file in every process even if others than the targets have it mapped.
    pub children: bool,
}

/// What was counted between `start` and `stop`.
pub struct Counted<'a> {
    pub elapsed: Duration,
    pub functions: Vec<CountedFunction<'a>>,
    /// The system calls that were made at least once.
    pub syscalls: Vec<CountedSyscall>,
    pub function_cost: Option<Cost>,
    /// None if system calls were not counted.
    pub syscall_cost: Option<Cost>,
}

pub struct CountedFunction<'a> {
    pub function: &'a Function,
    pub stats: CallStats,
}

pub struct CountedSyscall {
    /// The call's number, plus `SYSCALLS` for that of a 32-bit program.
    pub slot: u32,
    pub stats: CallStats,
    pub errors: Vec<ErrorCount>,
}

/// The probes in place. They are removed when this is dropped, or when the process dies.
pub struct Calls {
    uprobes: Option<Uprobes>,
    programs: Programs,
    maps: CallMaps,
    functions: Vec<Function>,
    /// The slot of the first function's `CallStats`. System calls have the slots before it, and the
    /// slot after the last function's is for measuring costs.
    first_function: u32,
    function_cost: Option<Cost>,
    syscall_cost: Option<Cost>,
    began: Instant,
    /// What the user should know before counting starts.
    pub warnings: Vec<String>,
}

impl Calls {
    /// This measures costs on our own process, which must have no other threads yet.
    pub fn attach(target: &Target, settings: &Settings) -> Result<Self> {
        host::check_privileges()?;
        let mut files = (!settings.patterns.is_empty())
            .then(|| Files::of(target))
            .transpose()?;
        let functions = files
            .as_mut()
            .map(|files| functions::select(&settings.patterns, files));
        let functions = functions.transpose()?.unwrap_or_default();
        if let Some(Function {
            name,
            plan: Err(why),
            ..
        }) = functions.first()
            && functions.iter().all(|function| function.plan.is_err())
        {
            bail!("`{}` cannot be counted: {why}", printable(name));
        }

        let first_function = if settings.syscalls { 2 * SYSCALLS } else { 0 };
        let sizes = [
            ("TALLIES", first_function + functions.len() as u32 + 1),
            ("THREADS", if settings.syscalls { MAX_OPEN } else { 1 }),
            ("OPEN", if files.is_some() { MAX_OPEN } else { 1 }),
        ];
        let mut programs = Programs::load(OBJECT, &target.selector, false, &[], &sizes)?;
        if matches!(target.selector, Selector::Launched) {
            programs.attach_to_tracepoint("on_exec", "sched_process_exec")?;
        }
        if settings.syscalls {
            programs.attach_to_tracepoint("on_exit", "sched_process_exit")?;
            programs.program("on_sys_enter")?;
            programs.program("on_sys_exit")?;
        }
        let uprobes = files.is_some().then(|| Uprobes::new(OBJECT, &mut programs));
        let mut calls = Self {
            uprobes: uprobes.transpose()?,
            maps: CallMaps::take_from(&mut programs)?,
            programs,
            functions,
            first_function,
            function_cost: None,
            syscall_cost: None,
            began: Instant::now(),
            warnings: Vec::new(),
        };
        if files.is_some() {
            calls.function_cost = calls
                .measure_functions()
                .inspect_err(|error| log::debug!("{error:#}"))
                .ok();
        }
        if settings.syscalls {
            calls.attach_to_syscalls()?;
        }
        if let Some(files) = &files {
            let may_confine = matches!(target.selector, Selector::Pids(_)) && !settings.children;
            calls.attach_to_functions(files, may_confine)?;
        }
        Ok(calls)
    }

    /// `bare` is the time of the call with no probe, and `slot` is where it is counted.
    fn measure(&mut self, call: fn(), bare: u64, slot: u32) -> Result<Cost> {
        self.maps
            .set_state(state::ONLY + u64::from(std::process::id()))?;
        let probed = cost::time_of(call);
        self.maps.take(slot)?;
        // A few calls, which are unlikely to be preempted, many times over.
        let mut least = u64::MAX;
        for _ in 0..8 {
            (0..16).for_each(|_| std::hint::black_box(call)());
            least = least.min(self.maps.take(slot)?.nanoseconds / 16);
        }
        self.maps.set_state(state::STOPPED)?;
        Ok(Cost {
            per_call_ns: probed.saturating_sub(bare),
            empty_call_ns: least,
        })
    }

    fn measure_functions(&mut self) -> Result<Cost> {
        let (own, slot) = (
            cost::own_function()?,
            self.first_function + self.functions.len() as u32,
        );
        let bare = cost::time_of(cost::empty_function);
        let uprobes = self.uprobes.as_mut().context("no uprobes")?;
        uprobes.place(
            &mut self.programs,
            &own.binary,
            &own.probes(slot),
            &[std::process::id()],
        )?;
        self.measure(cost::empty_function, bare, slot)
    }

    fn attach_to_syscalls(&mut self) -> Result<()> {
        let bare = cost::time_of(cost::empty_system_call);
        self.programs
            .attach_to_tracepoint("on_sys_exit", "sys_exit")?;
        self.programs
            .attach_to_tracepoint("on_sys_enter", "sys_enter")?;
        self.syscall_cost =
            Some(self.measure(cost::empty_system_call, bare, libc::SYS_getppid as u32)?);
        // Measuring made other calls too.
        (0..SYSCALLS).try_for_each(|number| self.maps.take(number).map(drop))
    }

    fn attach_to_functions(&mut self, files: &Files, may_confine: bool) -> Result<()> {
        if let Some(uprobes) = &self.uprobes {
            let probes = self
                .functions
                .iter()
                .map(|function| function.probes(0).len())
                .sum();
            self.warnings.extend(uprobes.check_room(probes)?);
        }
        let groups = self.functions.chunk_by(|a, b| a.file == b.file);
        let (indices, sizes): (Vec<usize>, Vec<usize>) =
            groups.map(|group| (group[0].file, group.len())).unzip();
        let mut first = 0;
        for ((&index, size), others) in indices.iter().zip(sizes).zip(files.bystanders(&indices)) {
            let file = &files.all[index];
            let name = printable(file.binary.name());
            let confine = may_confine && others > 0 && file.can_be_probed_by_pid();
            if confine {
                self.warnings.push(format!(
                    "Other processes use {name} too. So as not to slow them, it is probed only in \
                     the processes given, and not in their children. --children probes it everywhere."
                ));
            } else if others > 0 {
                self.warnings.push(format!(
                    "Other processes use {name} too. Their calls are not counted, but the probes slow them as well."
                ));
            }
            let placed = self.place(first..first + size, if confine { &file.pids } else { &[] });
            placed.with_context(|| format!("cannot place probes in {name}"))?;
            first += size;
        }
        Ok(())
    }

    /// Probes functions that are all in one file. If the kernel refuses an instruction, halving finds its
    /// function.
    fn place(&mut self, functions: Range<usize>, pids: &[u32]) -> Result<()> {
        let probes =
            |index: usize| self.functions[index].probes(self.first_function + index as u32);
        let probes: Vec<_> = functions.clone().flat_map(probes).collect();
        if probes.is_empty() {
            return Ok(());
        }
        let Some(uprobes) = &mut self.uprobes else {
            return Ok(());
        };
        let first = &mut self.functions[functions.start];
        match uprobes.place(&mut self.programs, &first.binary, &probes, pids) {
            Err(error) if !uprobes::is_refused_instruction(&error) => return Err(error),
            Err(_) if functions.len() == 1 => {
                first.plan = Err("the kernel cannot probe one of its instructions")
            }
            Err(_) => {
                let middle = functions.start.midpoint(functions.end);
                self.place(functions.start..middle, pids)?;
                self.place(middle..functions.end, pids)?;
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// For a command, counting starts when it calls exec.
    pub fn start(&mut self, selector: &Selector) -> Result<()> {
        self.began = Instant::now();
        self.maps.set_state(match selector {
            Selector::Launched => state::UNTIL_EXEC,
            _ => state::RUNNING,
        })
    }

    pub fn stop(&mut self) -> Result<Counted<'_>> {
        self.maps.set_state(state::STOPPED)?;
        let elapsed = self.began.elapsed();
        let mut errors = self.maps.errors()?;
        let (mut syscalls, mut functions) = (Vec::new(), Vec::new());
        for slot in 0..self.first_function {
            let stats = self.maps.take(slot)?;
            if stats.calls > 0 {
                let errors = errors.remove(&slot).unwrap_or_default();
                syscalls.push(CountedSyscall {
                    slot,
                    stats,
                    errors,
                });
            }
        }
        for (slot, function) in (self.first_function..).zip(&self.functions) {
            let stats = self.maps.take(slot)?;
            functions.push(CountedFunction { function, stats });
        }
        Ok(Counted {
            elapsed,
            functions,
            syscalls,
            function_cost: self.function_cost,
            syscall_cost: self.syscall_cost,
        })
    }
}
