//! Exact counts and times of calls, to functions and to the kernel. The kernel adds them up.

mod burden;
mod callers;
mod code;
mod cost;
mod events;
mod files;
#[cfg(test)]
mod frames;
mod functions;
pub mod heap;
mod kernel;
mod lines;
mod maps;
mod placing;
mod symbols;
mod syscalls;
mod uprobes;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use profiler_common::calls::{CallStats, Counting, SYSCALLS, Sums, state};

pub use self::{
    burden::Burden,
    callers::{ByCaller, Caller},
    cost::{Cost, Costs},
    functions::{Function, Pattern},
    lines::{CountedLines, SourceFile},
    maps::ErrorCount,
};
use self::{
    burden::History,
    callers::Sites,
    files::Files,
    kernel::Kernel,
    lines::Lined,
    maps::{CallMaps, Uses},
    syscalls::SyscallProbes,
    uprobes::Uprobes,
};
use crate::{
    capture::{
        bpf::{PerfEvent, Programs, host, task_offsets},
        counters::Wanted,
        targets::{Selector, Target},
    },
    formats::printable,
    stacks::symbols::DebugFiles,
    sys::failure::Failure,
};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/calls.x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/calls.aarch64.o");

pub struct Settings {
    pub patterns: Vec<Pattern>,
    /// The functions whose lines are counted.
    pub lines: Vec<Pattern>,
    pub syscalls: bool,
    pub callers: bool,
    pub events: Vec<Wanted>,
    /// With `-p`, probe a file in every process even if others than the targets have it mapped.
    pub children: bool,
    pub debug_files: DebugFiles,
}

impl Settings {
    pub fn is_for_kernel(&self) -> bool {
        self.patterns.iter().any(Pattern::is_for_kernel)
    }

    fn check(&self) -> Result<()> {
        if self.lines.iter().any(Pattern::is_for_kernel) {
            return Err(Failure::usage(
                "the kernel's lines cannot be counted, only its functions",
            ));
        }
        // Each probe of a program's runs kernel functions, which would then count as the target's.
        let has_others =
            !self.lines.is_empty() || !self.patterns.iter().all(Pattern::is_for_kernel);
        if self.is_for_kernel() && has_others {
            return Err(Failure::usage(
                "count kernel functions in one run, and a program's in another",
            ));
        }
        events::check_number(&self.events)
    }
}

/// What was counted between `start` and `stop`.
pub struct Counted<'a> {
    pub elapsed: Duration,
    pub functions: Vec<CountedFunction<'a>>,
    /// The system calls that were made at least once.
    pub syscalls: Vec<CountedSyscall>,
    pub lines: Option<CountedLines>,
    pub costs: Costs,
    /// How often the kernel skipped a program, for a target or for any other process.
    pub skipped: u64,
    /// Whether more privileges would have let it skip less.
    pub lacked_tracefs: bool,
}

pub struct CountedFunction<'a> {
    pub function: &'a Function,
    pub is_kernel: bool,
    pub stats: CallStats,
    /// Only with callers or events. Its `calls` is not used.
    pub sums: Option<Sums>,
    pub callers: Option<ByCaller>,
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
    kernel: Option<Kernel>,
    syscalls: Option<SyscallProbes>,
    _counters: Vec<PerfEvent>,
    programs: Programs,
    maps: CallMaps,
    files: Option<Files>,
    functions: Vec<Function>,
    lines: Vec<Lined>,
    /// The slot of the first function's `CallStats`. System calls have the slots before it, and the
    /// slot after the last function's is for measuring costs.
    first_function: u32,
    costs: Costs,
    history: History,
    began: Instant,
    skipped_before: u64,
    /// What the user should know before counting starts.
    pub warnings: Vec<String>,
}

impl Calls {
    /// This measures costs on our own process, which must have no other threads yet.
    pub fn attach(target: &Target, settings: &Settings) -> Result<Self> {
        settings.check()?;
        host::check_privileges()?;
        let kernel = settings.is_for_kernel().then(Kernel::open).transpose()?;
        let (mut functions, mut lines, mut line_slots) = (Vec::new(), Vec::new(), 0);
        let mut files = None;
        if let Some(kernel) = &kernel {
            functions = kernel.select(&settings.patterns)?;
        } else if !settings.patterns.is_empty() || !settings.lines.is_empty() {
            let files = files.insert(Files::of(target)?);
            functions = functions::select(&settings.patterns, files, &settings.debug_files)?;
            (lines, line_slots) = lines::select(&settings.lines, files, &settings.debug_files)?;
        }
        check_countable(&functions, settings)?;

        let first_function = if settings.syscalls { 2 * SYSCALLS } else { 0 };
        let slots = first_function + functions.len() as u32 + 1;
        let counting = Counting {
            profiler: std::process::id(),
            task_parent: task_offsets(&["real_parent"])?[0],
            can_exchange: host::can_exchange().into(),
            slots,
            copies: maps::copies(slots, host::online_cpus()?.last().map_or(1, |cpu| cpu + 1)),
            callers: settings.callers.into(),
            events: settings.events.len() as u32,
        };
        let uses = Uses {
            syscalls: settings.syscalls,
            functions: !functions.is_empty(),
            // The last is for measuring costs.
            line_slots: line_slots + 1,
        };
        let globals = [("COUNTING", bytemuck::bytes_of(&counting))];
        let sizes = maps::sizes(&counting, &uses);
        let mut programs = Programs::load(OBJECT, &target.selector, false, &globals, &sizes)?;
        if target.command.is_some() {
            programs.attach_to_tracepoint("on_exec", "sched_process_exec")?;
        }
        if settings.syscalls || !settings.events.is_empty() {
            programs.attach_to_tracepoint("on_free", "sched_process_free")?;
        }
        if kernel.is_some() {
            Kernel::prepare(&mut programs)?;
        }
        let syscalls = settings
            .syscalls
            .then(|| SyscallProbes::prepare(&mut programs));
        let uprobes = files.is_some().then(|| Uprobes::new(OBJECT, &mut programs));
        let mut calls = Self {
            uprobes: uprobes.transpose()?,
            kernel,
            syscalls: syscalls.transpose()?,
            _counters: events::attach(&settings.events, &mut programs)?,
            maps: CallMaps::take_from(&mut programs, counting)?,
            programs,
            files: None,
            functions,
            lines,
            first_function,
            costs: Costs::default(),
            history: History::default(),
            began: Instant::now(),
            skipped_before: 0,
            warnings: Vec::new(),
        };
        let note = |error: &anyhow::Error| log::debug!("{error:#}");
        if uses.functions {
            calls.costs.function = calls.measure_functions().inspect_err(note).ok();
        }
        if line_slots > 0 {
            calls.costs.line_ns = calls.measure_lines(line_slots).inspect_err(note).ok();
        }
        calls.attach_to_syscalls()?;
        if let Some(files) = &files {
            let may_confine = matches!(target.selector, Selector::Pids(_) | Selector::Trees(_))
                && !settings.children;
            calls.attach_to_files(files, may_confine)?;
        }
        if let Some(kernel) = &mut calls.kernel {
            let slow =
                kernel.place_all(&mut calls.programs, &mut calls.functions, first_function)?;
            calls.warnings.extend(slow);
            check_countable(&calls.functions, settings)?;
        }
        calls.files = files;
        Ok(calls)
    }

    /// For a command, counting starts when it calls exec.
    pub fn start(&mut self, selector: &Selector) -> Result<()> {
        self.began = Instant::now();
        self.maps.set_state(match selector {
            Selector::Launched => state::UNTIL_EXEC,
            _ => state::RUNNING,
        })?;
        self.skipped_before = self.skipped()?;
        self.burden().map(drop)
    }

    fn skipped(&self) -> Result<u64> {
        let of_links = self.uprobes.as_ref().map_or(Ok(0), Uprobes::skipped)?;
        Ok(self.programs.skipped()? + of_links)
    }

    pub fn stop(&mut self, settings: &Settings) -> Result<Counted<'_>> {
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
        let sites = Sites::new(self.maps.sites()?, &self.functions, self.first_function);
        let callers = match (&self.kernel, &self.files) {
            (Some(kernel), _) if settings.callers => sites.in_kernel(kernel),
            (_, Some(files)) if settings.callers => sites.in_files(files, &settings.debug_files),
            _ => Vec::new(),
        };
        let mut callers = callers.into_iter();
        for (slot, function) in (self.first_function..).zip(&self.functions) {
            functions.push(CountedFunction {
                function,
                is_kernel: self.kernel.is_some(),
                stats: self.maps.take(slot)?,
                sums: self.maps.take_sums(slot)?,
                callers: callers.next(),
            });
        }
        let lines = (!self.lines.is_empty()).then(|| lines::count(&self.lines, &self.maps));
        Ok(Counted {
            elapsed,
            functions,
            syscalls,
            lines: lines.transpose()?,
            costs: self.costs,
            skipped,
            lacked_tracefs: self
                .syscalls
                .as_ref()
                .is_some_and(SyscallProbes::is_second_best),
        })
    }
}

fn check_countable(functions: &[Function], settings: &Settings) -> Result<()> {
    if let Some(Function {
        name,
        plan: Err(why),
        ..
    }) = functions.first()
        && functions.iter().all(|function| function.plan.is_err())
    {
        bail!("`{}` cannot be counted: {why}", printable(name));
    }
    if !settings.events.is_empty()
        && let Some(function) = functions.iter().find(|function| function.is_go)
    {
        bail!(
            "events cannot be counted in `{}`: the kernel counts them by thread, and does not see \
             goroutines take turns. Sample them with `profiler -e`",
            printable(&function.name)
        );
    }
    Ok(())
}
