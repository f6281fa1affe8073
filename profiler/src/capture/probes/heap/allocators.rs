//! The allocators of running processes, and where their probes go.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, bail, ensure};
use profiler_common::heap::cookie::{
    CALLOC, CLEARS, FREE, MALLOC, MEMALIGN, POSIX_MEMALIGN, REALLOC, RETURNS,
};

use crate::{
    capture::{
        probes::{
            code::{plan, tail_calls},
            files::{File, Files},
            symbols::{Symbols, file_offset},
            uprobes::Probe,
        },
        targets::{Target, libraries::is_native},
    },
    formats::printable,
    profile::{Gap, added_up},
    stacks::{binary::Binary, pipeline::own_heap, symbols::DebugFiles},
};

/// Each name, with the function whose arguments it shares. The C libraries' `reallocarray` calls
/// `realloc`. The names with an `x` are jemalloc's, and the mangled ones are `new` and `delete`.
const FUNCTIONS: [(u64, &str); 7] = [
    (
        MALLOC,
        "malloc valloc pvalloc mallocx _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t \
         _ZnwmSt11align_val_t _ZnamSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t \
         _ZnamSt11align_val_tRKSt9nothrow_t",
    ),
    (CALLOC, "calloc"),
    // The slow paths of tcmalloc, which its functions jump to through the PLT.
    (
        RETURNS,
        "_ZN8tcmalloc11ThreadCache21FetchFromCentralCacheEjiPFPvmE \
         _ZN8tcmalloc24allocate_full_malloc_oomEm _ZN8tcmalloc27allocate_full_cpp_throw_oomEm \
         _ZN8tcmalloc29allocate_full_cpp_nothrow_oomEm",
    ),
    (REALLOC, "realloc rallocx"),
    (MEMALIGN, "memalign aligned_alloc"),
    (POSIX_MEMALIGN, "posix_memalign"),
    (
        FREE,
        "free free_sized free_aligned_sized dallocx sdallocx _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm \
         _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t \
         _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t \
         _ZdaPvSt11align_val_tRKSt9nothrow_t",
    ),
];

/// A file with probes to place.
pub struct ProbedFile {
    pub binary: Arc<Binary>,
    pub probes: Vec<Probe>,
    /// With none, the probes are for every process that maps it.
    pub pids: Vec<u32>,
}

pub struct Allocators {
    pub files: Vec<ProbedFile>,
    pub unseen: Vec<Gap>,
}

impl Allocators {
    /// Fails if there is none to probe.
    pub fn of(target: &Target, with_frees: bool, debug_files: &DebugFiles) -> Result<Self> {
        let all = Files::of(target)?.all;
        let running: Vec<&File> = all.iter().filter(|file| !file.pids.is_empty()).collect();
        ensure!(
            !running.is_empty(),
            "no target is running. Its allocator is probed at the start, so start it first"
        );
        let (mut files, mut unseen) = (Vec::new(), Vec::new());
        for file in running.iter().filter(|file| is_native(&file.binary)) {
            unseen.extend(own_heap(&file.binary, file.is_program));
            match probes(file, with_frees, debug_files) {
                Ok(probes) if probes.is_empty() => {}
                Ok(probes) => files.push(ProbedFile {
                    binary: Arc::clone(&file.binary),
                    probes,
                    pids: file.pids.clone(),
                }),
                Err(why) => unseen.push(gap(file, "cannot_probe", why)),
            }
        }
        for program in running.iter().filter(|file| file.is_program) {
            let is_probed = |pid| files.iter().any(|file| file.pids.contains(pid));
            let has_reason = unseen.iter().any(|gap| gap.place == program.binary.name());
            if !has_reason && !program.pids.iter().all(is_probed) {
                let why = "none of its files has a malloc. It is static and stripped, or 32-bit.";
                unseen.push(gap(program, "no_malloc", why.into()));
            }
        }
        if let Some(gap) = unseen.first().filter(|_| files.is_empty()) {
            bail!("{}", printable(&gap.as_unseen_heap()));
        }
        let unseen = added_up(unseen);
        Ok(Self { files, unseen })
    }
}

fn gap(file: &File, reason: &str, remedy: String) -> Gap {
    Gap {
        place: file.binary.name().into(),
        reason: reason.into(),
        remedy,
        count: file.pids.len() as u64,
    }
}

/// There are none in a file with no `malloc`: the standard library's `new` calls another file's.
fn probes(file: &File, with_frees: bool, debug_files: &DebugFiles) -> Result<Vec<Probe>, String> {
    let find = |name: &str| match file.is_program {
        true => file.binary.defined(name),
        false => file.binary.exported(name),
    };
    if find("malloc").is_none() {
        return Ok(Vec::new());
    }
    if !file.can_be_probed_by_pid() {
        return Err("the main thread has exited, so probes cannot be kept to this process.".into());
    }
    let code = Symbols::of(&file.binary, debug_files);
    let mut cookies: BTreeMap<u64, u64> = BTreeMap::new();
    for (function, names) in FUNCTIONS {
        for name in names.split_whitespace() {
            let Some(symbol) = find(name).filter(|_| with_frees || function != FREE) else {
                continue;
            };
            let refusal = |why| format!("its {name} cannot be probed, since {why}.");
            let plan = plan(&code, symbol.address, false).map_err(refusal)?;
            if function != RETURNS {
                cookies.insert(plan.entry, function);
            }
            if function == CALLOC {
                let jumps = tail_calls(&code, symbol.address);
                cookies.extend(jumps.into_iter().map(|address| (address, CLEARS)));
            }
            let returns = match plan.returns {
                _ if function == FREE => continue,
                Ok(returns) => returns,
                // It jumps to one of the others, whose returns are probed.
                Err(_) if plan.may_escape && name != "malloc" => continue,
                Err(why) => return Err(refusal(why)),
            };
            for address in returns {
                cookies.entry(address).or_insert(RETURNS);
            }
        }
    }
    let probe = |(address, cookie)| {
        let offset = file_offset(&file.binary, address)?;
        Some(Probe { offset, cookie })
    };
    Ok(cookies.into_iter().filter_map(probe).collect())
}
