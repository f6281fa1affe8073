//! Exact counts and times of calls, to functions and to the kernel. The kernel adds them up.

mod code;
mod cost;
mod files;
mod functions;
mod libraries;
mod report;
mod row;
mod symbols;
mod tallies;
mod uprobes;

use std::{ops::Range, time::Instant};

use anyhow::{Context, Result, bail};
use profiler_common::calls::{SYSCALLS, state};

pub use self::functions::Pattern;
use self::{
    cost::Cost,
    files::Files,
    functions::Function,
    report::{Report, Section},
    row::Row,
    tallies::Tallies,
    uprobes::Uprobes,
};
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

/// Its probes are removed when it is dropped, or when the process dies.
pub struct Calls {
    uprobes: Option<Uprobes>,
    programs: Programs,
    tallies: Tallies,
    functions: Vec<Function>,
    /// The system calls have the tallies before the functions'. The last is for measuring costs.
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
            tallies: Tallies::take_from(&mut programs)?,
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

    /// `bare` is the time of the call with no probe, and `tally` is where it is counted.
    fn measure(&mut self, call: fn(), bare: u64, tally: u32) -> Result<Cost> {
        self.tallies
            .set_state(state::ONLY + u64::from(std::process::id()))?;
        let probed = cost::time_of(call);
        self.tallies.take(tally)?;
        // A few calls, which are unlikely to be preempted, many times over.
        let mut least = u64::MAX;
        for _ in 0..8 {
            (0..16).for_each(|_| std::hint::black_box(call)());
            least = least.min(self.tallies.take(tally)?.nanoseconds / 16);
        }
        self.tallies.set_state(state::STOPPED)?;
        Ok(Cost {
            per_call_ns: probed.saturating_sub(bare),
            empty_call_ns: least,
        })
    }

    fn measure_functions(&mut self) -> Result<Cost> {
        let (own, tally) = (
            cost::own_function()?,
            self.first_function + self.functions.len() as u32,
        );
        let bare = cost::time_of(cost::empty_function);
        let uprobes = self.uprobes.as_mut().context("no uprobes")?;
        uprobes.place(
            &mut self.programs,
            &own.binary,
            &own.probes(tally),
            &[std::process::id()],
        )?;
        self.measure(cost::empty_function, bare, tally)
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
        (0..SYSCALLS).try_for_each(|number| self.tallies.take(number).map(drop))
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

    /// Functions of one file. If the kernel refuses an instruction, halving finds whose it is.
    fn place(&mut self, functions: Range<usize>, pids: &[u32]) -> Result<()> {
        let probes =
            |index: usize| self.functions[index].probes(self.first_function + index as u32);
        let probes: Vec<_> = functions.clone().flat_map(probes).collect();
        let Some(uprobes) = self.uprobes.as_mut().filter(|_| !probes.is_empty()) else {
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
        self.tallies.set_state(match selector {
            Selector::Launched => state::UNTIL_EXEC,
            _ => state::RUNNING,
        })
    }

    pub fn stop(&mut self, target: String) -> Result<Report> {
        self.tallies.set_state(state::STOPPED)?;
        let elapsed = self.began.elapsed();
        let errors = self.tallies.errors()?;
        let (mut syscalls, mut functions) = (Vec::new(), Vec::new());
        for index in 0..self.first_function {
            let tally = self.tallies.take(index)?;
            if tally.calls > 0 {
                syscalls.push(Row::of_syscall(index, tally, &errors));
            }
        }
        for (index, function) in (self.first_function..).zip(&self.functions) {
            functions.push(Row::of_function(function, self.tallies.take(index)?));
        }
        Ok(Report {
            target,
            elapsed,
            warnings: self.warnings.clone(),
            functions: (!functions.is_empty()).then(|| Section::new(functions, self.function_cost)),
            syscalls: self
                .syscall_cost
                .map(|cost| Section::new(syscalls, Some(cost))),
        })
    }
}
