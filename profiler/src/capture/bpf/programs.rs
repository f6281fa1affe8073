//! Loading an eBPF object, and pointing its filter at the targets.

use std::{
    mem::offset_of,
    os::fd::{AsFd, BorrowedFd},
    thread,
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, CgroupArray, Map, MapError, PerCpuArray},
    programs::{Program, RawTracePoint},
};
use aya_log::EbpfLogger;
use aya_obj::generated::btf_ext_header;
use object::{Endianness, Object, ObjectSection, read::elf::ElfFile64};
use profiler_common::config::Filter;
use rustix::thread::UnshareFlags;

use super::{
    btf, host,
    linked::{Linked, OpenMap},
    syscall,
};
use crate::capture::targets::Selector;

/// Lets plain data from `profiler-common` be a map's key or value.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

#[expect(unsafe_code, reason = "aya has its own marker trait")]
// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Nothing is pinned, so the kernel frees it all when this is dropped or the process dies.
pub struct Programs {
    ebpf: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    open_maps: Vec<OpenMap>,
    /// The heap's programs, where the kernel has links of many uprobes.
    pub(super) linked: Option<Linked>,
}

impl Programs {
    /// `object` uses `profiler_ebpf::filter`, and has its `follow_fork` as a program `on_fork`.
    /// `globals` are its other settings, and `sizes` the maps that it leaves to the loader.
    pub fn load(
        object: &[u8],
        selector: &Selector,
        include_idle: bool,
        globals: &[(&str, &[u8])],
        sizes: &[(&str, u32)],
    ) -> Result<Self> {
        Self::load_with(loader(), object, selector, include_idle, globals, sizes)
    }

    pub(super) fn load_with(
        loader: EbpfLoader,
        object: &[u8],
        selector: &Selector,
        include_idle: bool,
        globals: &[(&str, &[u8])],
        sizes: &[(&str, u32)],
    ) -> Result<Self> {
        host::check_privileges()?;
        let filter = filter(selector, include_idle)?;
        let verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if verbose {
            aya_log::Level::Debug as u8
        } else {
            0
        };

        // Binding it again lets it borrow from this function.
        let mut loader = loader;
        loader
            .verifier_log_level(if verbose {
                VerifierLogLevel::default()
            } else {
                VerifierLogLevel::STATS
            })
            .override_global("FILTER", bytemuck::bytes_of(&filter), true)
            .override_global(aya_log::LEVEL, &log_level, false);
        for &(name, value) in globals {
            loader.override_global(name, value, true);
        }
        for &(name, size) in sizes {
            loader.map_max_entries(name, size);
        }
        let plain = (!verbose).then(|| without_source_lines(object));
        let mut ebpf = loader
            .load(plain.transpose()?.as_deref().unwrap_or(object))
            .map_err(|error| host::explain_refusal(error.into()))?;
        let open_maps = ebpf.maps().filter_map(OpenMap::of).collect();
        let logger = verbose.then(|| EbpfLogger::init(&mut ebpf).ok()).flatten();
        let mut programs = Self {
            ebpf,
            logger,
            open_maps,
            linked: None,
        };
        programs.select(selector)?;
        Ok(programs)
    }

    fn select(&mut self, selector: &Selector) -> Result<()> {
        if let Selector::Cgroup { directory, .. } = selector {
            let map = self.ebpf.map_mut("CGROUP").context("no CGROUP map")?;
            CgroupArray::try_from(map)?.set(0, directory.as_fd(), 0)?;
        }
        if let Some(pids) = selector.pids() {
            self.set_listed(&pids, true)?;
            self.attach_to_tracepoint("on_fork", "sched_wakeup_new")?;
            // A tree may have grown before its forks were followed.
            let mut since = selector.pids().unwrap_or_default();
            let earlier: rustc_hash::FxHashSet<u32> = pids.into_iter().collect();
            since.retain(|pid| !earlier.contains(pid));
            self.set_listed(&since, true)?;
        }
        Ok(())
    }

    pub(super) fn set_listed(&mut self, pids: &[u32], listed: bool) -> Result<()> {
        let map = self.ebpf.map_mut("TARGETS").context("no TARGETS map")?;
        let mut targets = Array::<_, u64>::try_from(map)?;
        for pid in pids {
            let others = targets.get(&(pid / 64), 0)? & !(1 << (pid % 64));
            targets.set(pid / 64, others | u64::from(listed) << (pid % 64), 0)?;
        }
        Ok(())
    }

    /// Has the kernel verify a program, once.
    pub fn program(&mut self, name: &str) -> Result<&mut Program> {
        let program = self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("no program {name}"))?;
        if program.fd().is_err() {
            let loaded = match program {
                Program::PerfEvent(it) => it.load(),
                Program::TracePoint(it) => it.load(),
                Program::RawTracePoint(it) => it.load(),
                Program::UProbe(it) => it.load(),
                Program::KProbe(program) => program.load(),
                Program::Iter(it) => it.load("task", &aya::Btf::from_sys_fs()?),
                _ => bail!("{name} is of a kind that we do not load"),
            };
            loaded.map_err(|error| host::explain_refusal(error.into()))?;
            if log::log_enabled!(log::Level::Debug)
                && let Some(count) = program.info()?.verified_instruction_count()
            {
                log::debug!("{name}: {count} instructions verified");
            }
        }
        Ok(program)
    }

    pub fn descriptor(&mut self, name: &str) -> Result<BorrowedFd<'_>> {
        Ok(self.program(name)?.fd()?.as_fd())
    }

    /// Loads the heap's programs for links of many uprobes, and not by aya.
    pub(super) fn link(&mut self) -> Result<()> {
        self.linked = Some(Linked::load(&self.open_maps)?);
        Ok(())
    }

    /// The plain one of those.
    pub fn linked_program(&self) -> Option<BorrowedFd<'_>> {
        self.linked.as_ref().map(|linked| linked.plain.as_fd())
    }

    /// One word of a per-CPU array that has not been taken, added up over the CPUs.
    pub fn sum(&self, map: &str, word: u32) -> Result<u64> {
        let map = self
            .ebpf
            .map(map)
            .with_context(|| format!("no {map} map"))?;
        Ok(PerCpuArray::<_, u64>::try_from(map)?
            .get(&word, 0)?
            .iter()
            .sum())
    }

    /// Raw tracepoints need no tracefs.
    pub fn attach_to_tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        let program: &mut RawTracePoint = self.program(name)?.try_into()?;
        let attached = program.attach(tracepoint).map(drop);
        attached.with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))
    }

    /// How often the kernel has skipped one of the programs, as it does while that program, or for
    /// a classic tracepoint any user of a map, is preempted or interrupted on the same CPU.
    pub fn skipped(&self) -> Result<u64> {
        let loaded = self.ebpf.programs().flat_map(|(_, program)| program.fd());
        loaded
            .map(|fd| Ok(syscall::recursion_misses(fd.as_fd())?))
            .sum()
    }

    /// The map must stay open until every program that uses it has been verified.
    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M> {
        let map = self
            .ebpf
            .take_map(name)
            .with_context(|| format!("no {name} map"))?;
        Ok(map.try_into()?)
    }

    /// Those not yet taken.
    pub fn maps(&self) -> impl Iterator<Item = (&str, &Map)> {
        self.ebpf.maps()
    }

    /// Prints what the programs have logged, under `-v`.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// A copy of the object whose `.BTF.ext` lists no source lines.
///
/// Only the verifier's log quotes them, and aya keeps a copy of them all for each function, which
/// would be half of our heap.
pub(super) fn without_source_lines(object: &[u8]) -> Result<Vec<u8>> {
    let file = ElfFile64::<Endianness>::parse(object)?;
    let section = file.section_by_name(".BTF.ext");
    let (header, _) = (section.and_then(|section| section.file_range())).context("no .BTF.ext")?;
    let length = header as usize + offset_of!(btf_ext_header, line_info_len);
    let mut copy = object.to_vec();
    copy[length..][..size_of::<u32>()].fill(0);
    Ok(copy)
}

/// A loader that applies no CO-RE relocations.
///
/// aya 0.14 parses all of the kernel's BTF whenever it makes a loader, which would be a quarter of
/// our start-up time and the peak of our memory. So it is made on a thread that cannot see that file.
pub(super) fn loader() -> EbpfLoader<'static> {
    let make = || {
        #[expect(unsafe_code, reason = "some other flags of `unshare` are unsafe")]
        // SAFETY: it only gives this thread its own root and working folder.
        if unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }.is_ok() {
            // Without the privilege, it only takes longer.
            let _ = rustix::process::chroot("/proc/self/fdinfo");
        }
        EbpfLoader::new()
    };
    let made = thread::Builder::new().spawn(make).ok();
    let mut loader = made.and_then(|made| made.join().ok()).unwrap_or_default();
    loader.btf(None);
    loader
}

fn filter(selector: &Selector, include_idle: bool) -> Result<Filter> {
    let (mut name, mut name_mask) = ([0u8; 16], [0u8; 16]);
    let by = match selector {
        Selector::Everything => Filter::EVERYTHING,
        Selector::Pids(_) | Selector::Trees(_) | Selector::Launched => Filter::BY_PID,
        Selector::Cgroup { .. } => Filter::BY_CGROUP,
        Selector::Name(wanted) => {
            let len = wanted.len().min(15);
            name[..len].copy_from_slice(&wanted[..len]);
            name_mask[..=len].fill(0xff);
            Filter::BY_NAME
        }
    };
    Ok(Filter {
        offsets: btf::offsets()?,
        name: bytemuck::cast(name),
        name_mask: bytemuck::cast(name_mask),
        by,
        namespace: host::pid_namespace()?,
        launcher: selector.launcher().unwrap_or(0),
        include_idle: include_idle.into(),
    })
}
