//! The probes of `--alloc` and `--leaks`: one in the library that a launched command preloads, or many
//! on the allocators of running processes.

mod allocators;
mod governor;
mod library;

use std::{
    sync::{
        Arc,
        mpsc::{Sender, channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result};
use profiler_common::heap::counter;

use self::{
    allocators::{Allocators, ProbedFile},
    governor::{Governor, Policy},
    library::Library,
};
use super::{cost, uprobes::Uprobes};
use crate::{
    capture::{
        bpf::host,
        recorder::{OnFailure, Recorder},
        targets::Target,
    },
    formats::printable,
    profile::{Absorb, Gap},
    stacks::{
        pipeline::{HeapMode, Interval},
        symbols::{self, DebugFiles},
    },
    sys::procfs,
};

/// Where the probes will go.
pub struct HeapProbes {
    files: Vec<ProbedFile>,
    unseen: Vec<Gap>,
    policy: Option<Policy>,
}

impl HeapProbes {
    /// Has the target's command, if it is to be launched, preload the library. With `at_any_cost`,
    /// probes stay in a running process however much they slow it.
    pub fn prepare(
        target: &mut Target,
        mode: HeapMode,
        at_any_cost: bool,
        symbols: &symbols::Options,
    ) -> Result<Self> {
        host::check_privileges()?;
        if let Some(command) = target.command.as_mut().filter(|_| mode.preloads) {
            let library = Library::install(mode.distance)?;
            command.environment = library.environment();
            let file = ProbedFile {
                binary: Arc::new(library.file),
                probes: vec![library.probe],
                pids: Vec::new(),
            };
            return Ok(Self {
                files: vec![file],
                unseen: Vec::new(),
                policy: None,
            });
        }
        let Allocators { files, unseen } =
            Allocators::of(target, mode.leaks, &DebugFiles::new(symbols.clone()))?;
        let policy = if mode.leaks {
            Policy::Guard
        } else {
            Policy::Thin
        };
        Ok(Self {
            files,
            unseen,
            policy: (!at_any_cost).then_some(policy),
        })
    }

    /// Call it before sampling starts, so that no block is seen whose `free` is not.
    pub fn place(self, recorder: &Recorder, on_failure: OnFailure) -> Result<PlacedProbes> {
        let placer = Placer {
            recorder: recorder.clone(),
            files: self.files,
        };
        let hit_ns = self.policy.map(|_| placer.measure_hit()).transpose()?;
        let placed = placer.place()?;
        let (stop, stopped) = channel();
        let keep = move || {
            let Some((policy, hit_ns)) = self.policy.zip(hit_ns) else {
                let _ = stopped.recv();
                // Taking them out waits on the kernel, which the profile need not do.
                thread::spawn(move || drop(placed));
                return Duration::ZERO;
            };
            let governor = Governor {
                placer,
                policy,
                hit_ns,
            };
            let unprobed = governor.run(placed, &stopped);
            unprobed.map_err(on_failure).unwrap_or_default()
        };
        Ok(PlacedProbes {
            keeper: thread::Builder::new().name("probes".into()).spawn(keep)?,
            stop,
            unseen: self.unseen,
        })
    }
}

pub struct PlacedProbes {
    /// It holds the probes until `stop` is closed, and returns for how long they were out.
    keeper: JoinHandle<Duration>,
    stop: Sender<()>,
    unseen: Vec<Gap>,
}

impl PlacedProbes {
    /// Takes the probes out, and adds what they missed to the recording's only interval.
    pub fn finish(self, recorder: &Recorder, interval: &mut Interval) -> Result<()> {
        drop(self.stop);
        let unprobed = self.keeper.join().unwrap_or_default();
        interval.summary.losses.skipped += read_counter(recorder, counter::CROWDED_OUT)?;
        if let Some(heap) = &mut interval.aggregator.heap {
            let probed = interval.meta.duration.saturating_sub(unprobed);
            heap.summary.unprobed_ms = unprobed.as_millis() as u64;
            heap.summary.probed_ms = probed.as_millis() as u64;
            heap.summary.unseen.absorb(self.unseen);
            // Each time that the probes go out, some calls are under way.
            let hits = read_counter(recorder, counter::HITS)?;
            let expected = if unprobed.is_zero() { 0 } else { hits / 100 };
            let count = read_counter(recorder, counter::UNRETURNED)?;
            heap.summary.unreturned = if count > expected { count } else { 0 };
        }
        Ok(())
    }
}

fn read_counter(recorder: &Recorder, word: u32) -> Result<u64> {
    recorder.with_programs(|programs| programs.sum("HEAP_COUNTERS", word))
}

struct Placer {
    recorder: Recorder,
    files: Vec<ProbedFile>,
}

impl Placer {
    fn place(&self) -> Result<Uprobes> {
        self.place_in(&self.files)
    }

    fn place_in(&self, files: &[ProbedFile]) -> Result<Uprobes> {
        self.recorder.with_programs(|programs| {
            let mut uprobes = Uprobes::of_sampler(programs)?;
            for file in files {
                let mut place =
                    |pids: &[u32]| uprobes.place(programs, &file.binary, &file.probes, pids);
                let failure = || format!("cannot probe {}", printable(file.binary.name()));
                if file.pids.is_empty() {
                    place(&[]).with_context(failure)?;
                }
                for &pid in &file.pids {
                    // A target may end at any time.
                    let placed = place(&[pid]);
                    if procfs::is_alive(pid) {
                        placed.with_context(failure)?;
                    }
                }
            }
            Ok(uprobes)
        })
    }

    /// The nanoseconds that one probe costs, measured on a function of our own.
    fn measure_hit(&self) -> Result<u64> {
        let own = cost::own_function()?;
        let probes = own.probes(0);
        let count = probes.len().max(1) as u64;
        let bare = cost::time_of(cost::empty_function);
        let placed = self.place_in(&[ProbedFile {
            binary: own.binary,
            probes,
            pids: vec![std::process::id()],
        }])?;
        let hit_ns = cost::time_of(cost::empty_function).saturating_sub(bare) / count;
        thread::spawn(move || drop(placed));
        log::debug!("a probe costs {hit_ns} ns");
        Ok(hit_ns)
    }

    fn counter(&self, word: u32) -> Result<u64> {
        read_counter(&self.recorder, word)
    }

    fn pids(&self) -> Vec<u32> {
        let mut pids: Vec<u32> = self
            .files
            .iter()
            .flat_map(|file| file.pids.clone())
            .collect();
        pids.sort_unstable();
        pids.dedup();
        pids
    }
}
