//! Running a walker in user space, as the kernel program does.

use bytemuck::Zeroable;
use profiler_common::script::{
    Attachment, Description, Fields, Heap, MAX_PART, MAX_STEPS, ScriptEnd, ScriptFrame,
    ScriptFrames, Thread, Walker, salted,
};
use rustc_hash::FxHashMap;

use super::Described;
use crate::sys::memory::RemoteMemory;

/// A sample's script frames, leaf first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptList {
    /// `Attachment::id`.
    pub attachment: u64,
    pub frames: Vec<ScriptFrame>,
    pub end: ScriptEnd,
}

pub struct Walked {
    pub list: ScriptList,
    pub descriptions: Vec<Described>,
}

pub fn walk<W: Walker>(
    attachment: &Attachment,
    thread: &Thread,
    salt: u64,
    heap: &mut impl Heap,
) -> Walked {
    let (mut walker, layout) = (W::zeroed(), attachment.layout());
    let mut list = ScriptFrames::zeroed();
    let mut descriptions = FxHashMap::default();
    let mut steps = || {
        walker.begin(layout, thread, heap)?;
        for _ in 0..MAX_STEPS {
            let mut frame = walker.step(layout, heap)?;
            if frame.function != 0 {
                frame.function = salted(frame.function, salt);
                descriptions.entry(frame.function).or_insert_with(|| {
                    let mut description = Description::zeroed();
                    description.function = frame.function;
                    walker.describe(layout, heap, &mut description);
                    copy_parts(description, heap)
                });
            }
            list.push(frame)?;
        }
        Ok(())
    };
    let end = steps().err().unwrap_or(ScriptEnd::TOO_DEEP);
    Walked {
        list: ScriptList {
            attachment: attachment.id,
            frames: list.frames[..list.stack.len as usize].to_vec(),
            end,
        },
        descriptions: descriptions.into_values().collect(),
    }
}

fn copy_parts(mut description: Description, heap: &mut impl Heap) -> Described {
    let bytes = description.parts.map(|part| {
        let (len, mut fields) = (part.len.min(MAX_PART as u64), Fields::zeroed());
        let mut bytes = Vec::new();
        for start in (0..len).step_by(Fields::SIZE as usize) {
            let (address, len) = (part.address.wrapping_add(start), len - start);
            let len = len.min(Fields::SIZE);
            if heap.read(address, len, &mut fields).is_err() {
                return Box::default();
            }
            bytes.extend(&bytemuck::bytes_of(&fields)[..len as usize]);
        }
        bytes.into_boxed_slice()
    });
    description.copied = bytes.each_ref().map(|bytes| bytes.len() as u64);
    Described { description, bytes }
}

impl Heap for RemoteMemory {
    fn word(&mut self, address: u64) -> Result<u64, ScriptEnd> {
        self.value(address).ok_or(ScriptEnd::UNREADABLE)
    }

    fn read(&mut self, address: u64, len: u64, into: &mut Fields) -> Result<(), ScriptEnd> {
        match bytemuck::bytes_of_mut(into).get_mut(..len as usize) {
            Some(into) => RemoteMemory::read(self, address, into).then_some(()),
            None => None,
        }
        .ok_or(ScriptEnd::UNREADABLE)
    }
}
