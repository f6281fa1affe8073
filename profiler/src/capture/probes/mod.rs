//! Exact counts and times of calls, to functions and to the kernel. The kernel adds them up.

mod code;
mod cost;
mod files;
#[cfg(test)]
mod frames;
mod functions;
pub mod heap;
mod libraries;
mod maps;
mod placing;
mod symbols;
mod syscalls;
mod uprobes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use profiler_common::calls::{CallStats, Counting, SYSCALLS, state};

pub use self::{
    cost::Cost,
    functions::{Function, Pattern},
    maps::ErrorCount,
};
use self::{files::Files, maps::CallMaps, syscalls::SyscallProbes, uprobes::Uprobes};
use crate::{
    capture::{
        bpf::{Programs, host, task_offsets},
        targets::{Selector, Target},
    },
    formats::printable,
    stacks::symbols::DebugFiles,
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
    pub debug_files: DebugFiles,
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
    /// How often the kernel skipped a program, for a target or for any other process.
    pub skipped: u64,
    /// Whether more privileges would have let it skip less.
    pub lacked_tracefs: bool,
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
    syscalls: Option<SyscallProbes>,
    programs: Programs,
    maps: CallMaps,
    functions: Vec<Function>,
    /// The slot of the first function's `CallStats`. System calls have the slots before it, and the
    /// slot after the last function's is for measuring costs.
    first_function: u32,
    function_cost: Option<Cost>,
    syscall_cost: Option<Cost>,
    began: Instant,
    skipped_before: u64,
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
            .map(|files| functions::select(&settings.patterns, files, &settings.debug_files));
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
            ("STATS", first_function + functions.len() as u32 + 1),
            ("THREADS", if settings.syscalls { MAX_OPEN } else { 1 }),
            ("OPEN", if files.is_some() { MAX_OPEN } else { 1 }),
        ];
        let counting = Counting {
            profiler: std::process::id(),
            task_parent: task_offsets(&["real_parent"])?[0],
            can_exchange: host::can_exchange().into(),
        };
        let globals = [("COUNTING", bytemuck::bytes_of(&counting))];
        let mut programs = Programs::load(OBJECT, &target.selector, false, &globals, &sizes)?;
        if target.command.is_some() {
            programs.attach_to_tracepoint("on_exec", "sched_process_exec")?;
        }
        let syscalls = settings
            .syscalls
            .then(|| SyscallProbes::prepare(&mut programs));
        let uprobes = files.is_some().then(|| Uprobes::new(OBJECT, &mut programs));
        let mut calls = Self {
            uprobes: uprobes.transpose()?,
            syscalls: syscalls.transpose()?,
            maps: CallMaps::take_from(&mut programs)?,
            programs,
            functions,
            first_function,
            function_cost: None,
            syscall_cost: None,
            began: Instant::now(),
            skipped_before: 0,
            warnings: Vec::new(),
        };
        if files.is_some() {
            calls.function_cost = calls
                .measure_functions()
                .inspect_err(|error| log::debug!("{error:#}"))
                .ok();
        }
        calls.attach_to_syscalls()?;
        if let Some(files) = &files {
            let may_confine = matches!(target.selector, Selector::Pids(_) | Selector::Trees(_))
                && !settings.children;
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
        let Some(syscalls) = &self.syscalls else {
            return Ok(());
        };
        let bare = cost::time_of(cost::empty_system_call);
        syscalls.attach(&mut self.programs)?;
        self.syscall_cost =
            Some(self.measure(cost::empty_system_call, bare, libc::SYS_getppid as u32)?);
        // Measuring made other calls too.
        (0..SYSCALLS).try_for_each(|number| self.maps.take(number).map(drop))
    }

    /// For a command, counting starts when it calls exec.
    pub fn start(&mut self, selector: &Selector) -> Result<()> {
        self.began = Instant::now();
        self.maps.set_state(match selector {
            Selector::Launched => state::UNTIL_EXEC,
            _ => state::RUNNING,
        })?;
        self.skipped_before = self.skipped()?;
        Ok(())
    }

    fn skipped(&self) -> Result<u64> {
        let of_links = self.uprobes.as_ref().map_or(Ok(0), Uprobes::skipped)?;
        Ok(self.programs.skipped()? + of_links)
    }

    pub fn stop(&mut self) -> Result<Counted<'_>> {
        let skipped = self.skipped()? - self.skipped_before;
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
            skipped,
            lacked_tracefs: self
                .syscalls
                .as_ref()
                .is_some_and(SyscallProbes::is_second_best),
        })
    }
}
