//! Putting the rings' records back together as samples.

use std::ops::Range;

use profiler_common::{
    heap::Block,
    records::{PAGE, Page, Sample, Tag, Waited},
    script::{Description, ScriptStack},
    waking::Woken,
};
use rustc_hash::FxHashMap;

use crate::stacks::{
    runtime::{Described, ScriptList},
    unwind::HandedOver,
};

/// A sample as the kernel took it. Frames are leaf first.
#[derive(Clone, Copy)]
pub struct RawSample<'a> {
    pub sample: &'a Sample,
    pub kernel_frames: &'a [u64],
    pub user_frames: &'a [u64],
    pub handed_over: Option<&'a HandedOver>,
    pub script: Option<&'a ScriptHalf>,
}

/// What leads the sample of a process with a language runtime.
pub struct ScriptHalf {
    pub time: u64,
    pub list: ScriptList,
    /// The low half of each user frame's stack pointer.
    pub stack_pointers: Vec<u32>,
}

struct StoredSample {
    sample: Sample,
    frames: Range<usize>,
    handed_over: Option<Box<HandedOver>>,
    script: Option<Box<ScriptHalf>>,
}

/// Samples that have been read together.
#[derive(Default)]
pub struct SampleBatch {
    samples: Vec<StoredSample>,
    frames: Vec<u64>,
    /// The last reports on some waits.
    pub waited: Vec<Waited>,
    /// In the order of their times.
    pub woken: Vec<Woken>,
    pub descriptions: Vec<Described>,
    /// In the order in which they happened.
    pub blocks: Vec<Block>,
    bytes: usize,
    /// By source: handovers whose samples are yet to come.
    begun: FxHashMap<u32, Box<HandedOver>>,
    scripts: FxHashMap<u32, Box<ScriptHalf>>,
}

fn start<T: bytemuck::Pod>(record: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(record.get(..size_of::<T>())?).ok()
}

impl SampleBatch {
    /// The size of the records in it.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        self.samples.clear();
        self.frames.clear();
        self.waited.clear();
        self.woken.clear();
        self.descriptions.clear();
        self.blocks.clear();
        self.bytes = 0;
    }

    /// `record` is aligned as in a ring. Returns `None` for one that makes no sense.
    pub fn push(&mut self, record: &[u8]) -> Option<()> {
        self.bytes += record.len();
        let tag: &Tag = start(record)?;
        match tag.kind {
            Tag::HANDOVER => {
                let handed_over = HandedOver {
                    handover: *start(record)?,
                    pages: Vec::new(),
                    bytes: Vec::with_capacity(2 * PAGE),
                };
                self.begun.insert(tag.source, Box::new(handed_over));
            }
            Tag::PAGE => {
                let (page, begun): (&Page, _) = (start(record)?, self.begun.get_mut(&tag.source)?);
                begun.pages.push(page.address);
                begun.bytes.extend_from_slice(&page.bytes);
            }
            Tag::SCRIPT => {
                let stack: &ScriptStack = start(record)?;
                let frames = bytemuck::try_cast_slice(&record[size_of::<ScriptStack>()..]).ok()?;
                let half = ScriptHalf {
                    time: tag.time,
                    list: ScriptList {
                        attachment: stack.attachment,
                        frames: frames.to_vec(),
                        end: stack.end,
                    },
                    stack_pointers: Vec::new(),
                };
                self.scripts.insert(tag.source, Box::new(half));
            }
            Tag::STACK_POINTERS => {
                let half = self
                    .scripts
                    .get_mut(&tag.source)
                    .filter(|half| half.time == tag.time)?;
                let pointers = bytemuck::try_cast_slice(&record[size_of::<Tag>()..]).ok()?;
                half.stack_pointers = pointers.to_vec();
            }
            Tag::BLOCK => self.blocks.push(*start(record)?),
            Tag::DESCRIPTION => {
                let description: &Description = start(record)?;
                let bytes = &record[size_of::<Description>()..];
                self.descriptions.push(Described::new(description, bytes));
            }
            Tag::WAITED => self.waited.push(*start(record)?),
            Tag::WOKEN => {
                let place = (self.woken).partition_point(|woken| woken.tag.time <= tag.time);
                self.woken.insert(place, *start(record)?);
            }
            Tag::SAMPLE | Tag::WAIT | Tag::WAKER => {
                let sample: &Sample = start(record)?;
                let frames: &[u64] =
                    bytemuck::try_cast_slice(&record[size_of::<Sample>()..]).ok()?;
                frames.get(..sample.user_frames as usize)?;
                // A handover with another time belongs to a sample that found the ring full.
                let handed_over = (sample.end.needs_user_space())
                    .then(|| self.begun.remove(&tag.source))
                    .flatten()
                    .filter(|begun| begun.handover.tag.time == tag.time);
                let script = self.scripts.remove(&tag.source).filter(|half| {
                    half.time == tag.time
                        && half.stack_pointers.len() == sample.user_frames as usize
                });
                self.push_sample(sample, frames, handed_over, script);
            }
            _ => return None,
        }
        Some(())
    }

    pub fn push_sample(
        &mut self,
        sample: &Sample,
        frames: &[u64],
        handed_over: Option<Box<HandedOver>>,
        script: Option<Box<ScriptHalf>>,
    ) {
        let range = self.frames.len()..self.frames.len() + frames.len();
        self.frames.extend_from_slice(frames);
        self.samples.push(StoredSample {
            sample: *sample,
            frames: range,
            handed_over: handed_over.filter(|_| sample.end.needs_user_space()),
            script,
        });
    }

    pub fn samples(&self) -> impl Iterator<Item = RawSample<'_>> {
        self.samples.iter().map(|stored| {
            let (sample, frames) = (&stored.sample, &self.frames[stored.frames.clone()]);
            let (user_frames, kernel_frames) = frames.split_at(sample.user_frames as usize);
            RawSample {
                sample,
                kernel_frames,
                user_frames,
                handed_over: stored.handed_over.as_deref(),
                script: stored.script.as_deref(),
            }
        })
    }
}
