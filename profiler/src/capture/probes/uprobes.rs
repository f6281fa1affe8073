//! Placing probes in files, and taking them out.
//!
//! Linux 6.6 places any number with one link. Before that each is a perf event, and the kernel
//! waits for every CPU as it removes each one.

use std::{
    collections::HashSet,
    ffi::CString,
    io,
    num::NonZeroU32,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    maps::Map,
    programs::{
        UProbe,
        uprobe::{UProbeAttachPoint, UProbeScope},
    },
};
use aya_obj::Object;
use rustix::thread::{CapabilitySet, capabilities};

use crate::{
    capture::bpf::{Programs, host, syscall},
    stacks::binary::Binary,
    sys::files::descriptor_path,
};

const PROGRAM: &str = "on_probe";
const FEW_WITHOUT_LINKS: usize = 30;
const MAX_WITHOUT_LINKS: usize = 500;
const MAX_CLOSING_THREADS: usize = 16;

pub struct Probe {
    /// Where the instruction is in its file.
    pub offset: u64,
    /// What the eBPF program is told: see `profiler_common::calls::cookie`.
    pub cookie: u64,
}

pub struct Uprobes {
    /// The program, loaded for links of many probes, if the kernel has those.
    for_links: Option<OwnedFd>,
    /// Otherwise, the name of the program.
    program: &'static str,
    placed: Vec<Box<dyn Send>>,
}

impl Uprobes {
    pub fn new(object: &[u8], programs: &mut Programs) -> Result<Self> {
        let loaded = syscall::has_sound_uprobe_links().then(|| {
            load_for_links(object, programs).inspect_err(|error| log::debug!("{error:#}"))
        });
        let for_links = loaded.and_then(Result::ok);
        if for_links.is_none() {
            programs.program(PROGRAM)?;
        }
        Ok(Self {
            for_links,
            program: PROGRAM,
            placed: Vec::new(),
        })
    }

    /// For the programs of a recording of a heap.
    pub fn of_sampler(programs: &Programs) -> Result<Self> {
        let for_links = programs.linked_program();
        Ok(Self {
            for_links: for_links
                .map(|program| program.try_clone_to_owned())
                .transpose()?,
            program: if host::has_bpf_loop() {
                PROGRAM
            } else {
                "on_probe_no_loop"
            },
            placed: Vec::new(),
        })
    }

    /// Whether dropping this takes all the probes out at once, before it waits on the kernel.
    pub fn are_linked(&self) -> bool {
        self.for_links.is_some()
    }

    /// Gives a warning if removing so many will be slow.
    pub fn check_room(&self, probes: usize) -> Result<Option<String>> {
        ensure!(
            self.for_links.is_some() || probes <= MAX_WITHOUT_LINKS,
            "that needs {probes} probes, and this kernel would take too long to remove them. \
             Narrow the pattern to {MAX_WITHOUT_LINKS}, or use Linux 6.10 or later"
        );
        let is_slow = self.for_links.is_none() && probes > FEW_WITHOUT_LINKS;
        Ok(is_slow.then(|| format!("This kernel removes probes one by one, so these {probes} will take a while at the end.")))
    }

    /// Places all of the probes or none: in each of `pids`, or with none given, in every process.
    pub fn place(
        &mut self,
        programs: &mut Programs,
        binary: &Binary,
        probes: &[Probe],
        pids: &[u32],
    ) -> Result<()> {
        let file = binary.file().context("the file has changed")?;
        ensure!(binary.is_intact(), "the file has changed");
        let path = descriptor_path(&file);
        let mut placed: Vec<Box<dyn Send>> = Vec::new();
        for pid in pids
            .iter()
            .copied()
            .map(Some)
            .chain(pids.is_empty().then_some(None))
        {
            if let Some(program) = &self.for_links {
                let path = CString::new(path.clone().into_os_string().into_vec())?;
                placed.push(Box::new(syscall::link_uprobes(
                    program.as_fd(),
                    &path,
                    probes.iter().map(|probe| (probe.offset, probe.cookie)),
                    pid,
                )?));
                continue;
            }
            let program: &mut UProbe = programs.program(self.program)?.try_into()?;
            let scope = pid
                .and_then(NonZeroU32::new)
                .map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
            for &Probe { offset, cookie } in probes {
                let point = UProbeAttachPoint {
                    location: offset.into(),
                    cookie: Some(cookie),
                };
                let link = program.attach(point, &path, scope);
                let link = link.map_err(|error| explain_denial(error.into()))?;
                placed.push(Box::new(program.take_link(link)?));
            }
        }
        self.placed.append(&mut placed);
        Ok(())
    }

    /// As `Programs::skipped`, for the program that is loaded here.
    pub fn skipped(&self) -> Result<u64> {
        let program = self.for_links.as_ref().map(AsFd::as_fd);
        Ok(program.map_or(Ok(0), syscall::recursion_misses)?)
    }
}

fn errno(error: &anyhow::Error) -> Option<i32> {
    error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}

/// Most kernels want more for a probe that is a perf event than for a link.
fn explain_denial(error: anyhow::Error) -> anyhow::Error {
    let is_admin =
        capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN));
    match errno(&error) {
        Some(libc::EACCES | libc::EPERM) if !is_admin => anyhow!(
            "this kernel has no uprobe links (Linux 6.10), and without them a probe needs \
             CAP_SYS_ADMIN. Run this with sudo, or in a container add --cap-add SYS_ADMIN"
        ),
        _ => error,
    }
}

/// Whether the kernel refused to place a probe on one of the instructions.
pub fn is_refused_instruction(error: &anyhow::Error) -> bool {
    const ENOTSUPP: i32 = 524;
    matches!(
        errno(error),
        Some(ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC | libc::EILSEQ)
    )
}

impl Drop for Uprobes {
    /// Threads share the waits.
    fn drop(&mut self) {
        let each = self.placed.len().div_ceil(MAX_CLOSING_THREADS);
        thread::scope(|scope| {
            while !self.placed.is_empty() {
                let some = self
                    .placed
                    .split_off(self.placed.len().saturating_sub(each));
                // With no thread to be had, they are closed here.
                let _ = thread::Builder::new().spawn_scoped(scope, move || drop(some));
            }
        });
    }
}

/// aya cannot load a program for such links, so this links it again, to the maps that aya made.
fn load_for_links(object: &[u8], programs: &Programs) -> Result<OwnedFd> {
    let mut object = Object::parse(object)?;
    let definitions = std::mem::take(&mut object.maps);
    let maps = programs.maps().filter_map(|(name, map)| match map {
        Map::Array(data)
        | Map::PerCpuArray(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerfEventArray(data)
        | Map::CgroupArray(data) => {
            Some((name, data.fd().as_fd().as_raw_fd(), definitions.get(name)?))
        }
        _ => None,
    });
    let sections: HashSet<usize> = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    object.relocate_maps(maps, &sections)?;
    object.relocate_calls(&sections)?;
    let program = object.programs.get(PROGRAM).context("no program")?;
    let code = &object.functions[&program.function_key()].instructions;
    Ok(syscall::load_for_uprobes(PROGRAM, code, &program.license)?)
}
