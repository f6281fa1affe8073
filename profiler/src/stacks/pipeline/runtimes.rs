//! Finding the language runtime of each process, and telling the kernel of it.
//!
//! A runtime is looked for when its file is mapped, so that the kernel knows of it before the
//! interpreter has started. Samples mend whatever that misses: one that comes without its script
//! frames has the runtime published again.

use std::{
    mem,
    sync::{Arc, Weak},
};

use profiler_common::{
    records::Sample,
    script::{Attachment, AttachmentKey, salt},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{ProcessState, jit_frames::JitNamer};
use crate::{
    profile::Language,
    stacks::{
        binary::{Binary, BinaryId},
        process::{AddressSpace, Backing, Processes},
        runtime::{Attached, Descriptions, KNOWN, Process, Refusal, Runtime, detect},
    },
    sys::{clock, memory::start_of_stack},
};

/// A runtime that refused is asked again after this long, then twice as long, up to `LONGEST_PAUSE`.
const FIRST_PAUSE: u64 = 4_000_000;
const LONGEST_PAUSE: u64 = 1_000_000_000;

/// Whether the frames of runtimes are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScriptMode {
    #[default]
    Unwanted,
    Wanted,
    /// They are wanted, but this kernel cannot run their programs.
    Impossible,
}

/// Something for the kernel to be told.
pub struct Publication {
    pub key: AttachmentKey,
    pub attachment: Attachment,
}

/// What we keep with each address space.
#[derive(Default)]
pub struct RuntimeState {
    pub found: Option<Found>,
    /// No file that could change `found` has been mapped since it was looked for.
    is_current: bool,
    pause: u64,
    retry_at: u64,
    published_at: u64,
    /// A sample has come with its script frames.
    is_confirmed: bool,
}

pub struct Found {
    pub language: Language,
    pub attached: Result<Box<dyn Attached>, Refusal>,
}

impl Found {
    pub fn jit(&mut self, sample: &Sample) -> Option<JitNamer<'_>> {
        Some(JitNamer {
            jit: self.attached.as_mut().ok()?.jit()?,
            language: self.language,
            salt: salt(&sample.space),
        })
    }
}

impl RuntimeState {
    /// Has a runtime that was starting asked again at once.
    pub fn retry_if_starting(&mut self) {
        if self.refusal().is_some_and(Refusal::is_starting) {
            self.retry_at = 0;
        }
    }

    pub fn attached(&mut self) -> Option<&mut Box<dyn Attached>> {
        self.found.as_mut()?.attached.as_mut().ok()
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.found.as_ref()?.attached.as_ref().err()
    }
}

struct File {
    binary: Weak<Binary>,
    runtime: Option<Detected>,
}

struct Detected {
    /// An index into `KNOWN`.
    rank: usize,
    runtime: Box<dyn Runtime>,
}

#[derive(Default)]
pub struct Runtimes {
    pub mode: ScriptMode,
    pub descriptions: Descriptions,
    pub publications: Vec<Publication>,
    files: FxHashMap<BinaryId, File>,
    /// The processes that have mapped files since `publish_new`.
    changed: FxHashSet<u32>,
}

impl Runtimes {
    fn detect(&mut self, binary: &Arc<Binary>) -> Option<&Detected> {
        let file = self.files.entry(binary.id()).or_insert_with(|| File {
            binary: Arc::downgrade(binary),
            runtime: detect(binary).map(|(rank, runtime)| Detected { rank, runtime }),
        });
        file.runtime.as_ref()
    }

    /// Has a process that was read from `/proc` looked at.
    pub fn adopted(&mut self, pid: u32) {
        self.changed.insert(pid);
    }

    /// Notes that the process has just mapped code at this address.
    pub fn mapped(&mut self, pid: u32, space: &mut AddressSpace<ProcessState>, address: u64) {
        if self.mode != ScriptMode::Unwanted
            && let Some(mapping) = space.find(address, u64::MAX)
            && let Backing::File { binary, .. } = &mapping.backing
        {
            let has_runtime = self.detect(binary).is_some();
            let state = &mut space.extra.runtime;
            if has_runtime || state.refusal().is_some() {
                state.is_current = false;
            }
            if has_runtime || (state.found.is_some() && !state.is_confirmed) {
                self.changed.insert(pid);
            }
        }
    }

    /// Publishes the runtimes of the processes that have changed.
    pub fn publish_new(&mut self, processes: &mut Processes<ProcessState>) {
        for pid in mem::take(&mut self.changed) {
            if let Some(space) = processes.current(pid) {
                self.refresh(pid, space, clock::now());
                if space.extra.runtime.attached().is_some()
                    && let Some(lineage) = start_of_stack(pid)
                {
                    self.publish(pid, lineage, &mut space.extra.runtime);
                }
            }
        }
    }

    /// Brings the space's runtime up to date.
    pub fn refresh(&mut self, pid: u32, space: &mut AddressSpace<ProcessState>, now: u64) {
        let state = &space.extra.runtime;
        let is_due = !state.is_current || (state.refusal().is_some() && now >= state.retry_at);
        if self.mode != ScriptMode::Unwanted && is_due {
            let pause = (2 * state.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            space.extra.runtime = RuntimeState {
                found: self.find(pid, space),
                is_current: true,
                pause,
                retry_at: now + pause,
                ..RuntimeState::default()
            };
            if let Some(attached) = space.extra.runtime.attached() {
                space.jit_rules = attached.jit_rules();
            }
        }
    }

    fn find(&mut self, pid: u32, space: &AddressSpace<ProcessState>) -> Option<Found> {
        let mappings = space.mappings();
        let files = mappings
            .iter()
            .filter_map(|mapping| match &mapping.backing {
                Backing::File { binary, bias } => Some((binary, *bias, mapping.since)),
                _ => None,
            });
        // Code that is unmapped stays among the mappings, so the newest copy is the one in use.
        let (_, binary, bias) = files
            .filter_map(|(binary, bias, since)| {
                let order = (self.detect(binary)?.rank, std::cmp::Reverse(since));
                Some((order, binary, bias))
            })
            .min_by_key(|&(order, ..)| order)?;
        let mode = self.mode;
        let Detected { rank, runtime } = self.detect(binary)?;
        let process = Process {
            pid,
            binary,
            bias,
            mappings,
        };
        let attached = match mode {
            ScriptMode::Impossible => Err(Refusal {
                reason: "old_kernel",
                remedy: "they need Linux 5.17, or 6.0 on arm64.".into(),
            }),
            _ => runtime.attach(&process),
        };
        Some(Found {
            language: KNOWN[*rank].language,
            attached,
        })
    }

    /// Notes whether a sample came with the frames of its process's runtime.
    pub fn sampled(&mut self, sample: &Sample, state: &mut RuntimeState, has_frames: bool) {
        state.is_confirmed |= has_frames;
        if !has_frames && sample.tag.time > state.published_at {
            self.publish(sample.space.pid, sample.lineage, state);
        }
    }

    fn publish(&mut self, pid: u32, lineage: u64, state: &mut RuntimeState) {
        if let Some(attached) = state.attached() {
            self.publications.extend([pid, 0].map(|pid| Publication {
                key: AttachmentKey {
                    lineage,
                    pid: pid.into(),
                },
                attachment: *attached.attachment(),
            }));
            state.published_at = clock::now();
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        self.descriptions.forget_before(time);
        self.files.retain(|_, file| file.binary.strong_count() > 0);
    }
}
