//! What was copied of each script function while it ran, kept for as long as samples may need it.

use profiler_common::script::{DESCRIPTION_PERIOD_BITS, Description, PARTS};
use rustc_hash::FxHashMap;

/// Beyond this, new functions go unnamed until old ones are forgotten.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Described {
    pub description: Description,
    /// What could be copied of each part.
    pub bytes: [Box<[u8]>; PARTS],
}

impl Described {
    /// `bytes` are the parts, end to end.
    pub fn new(description: &Description, mut bytes: &[u8]) -> Self {
        let part = |len: u64| bytes.split_off(..len as usize).unwrap_or_default().into();
        Self {
            description: *description,
            bytes: description.copied.map(part),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.iter().map(|bytes| bytes.len()).sum::<usize>()
    }
}

#[derive(Default)]
pub struct Descriptions {
    by_function: FxHashMap<u64, Described>,
    size: usize,
    /// The oldest period whose descriptions are kept.
    period: u64,
}

impl Descriptions {
    pub fn insert(&mut self, described: Described) {
        let function = described.description.function;
        if let Some(old) = self.by_function.remove(&function) {
            self.size -= old.size();
        }
        if self.size + described.size() <= MAX_BYTES {
            self.size += described.size();
            self.by_function.insert(function, described);
        }
    }

    pub fn get(&self, function: u64) -> Option<&Described> {
        self.by_function.get(&function)
    }

    /// Drops what only samples from before `time` could need.
    pub fn forget_before(&mut self, time: u64) {
        let period = time >> DESCRIPTION_PERIOD_BITS;
        if period > self.period {
            self.period = period;
            let is_recent = |time: u64| time >> DESCRIPTION_PERIOD_BITS >= period;
            self.by_function
                .retain(|_, described| is_recent(described.description.tag.time));
            self.size = self.by_function.values().map(Described::size).sum();
        }
    }
}
