//! What a worker keeps for each binary, within a budget, and for no longer than the binary lives.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use profiler_common::address::ElfAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Symbolized;
use crate::stacks::binary::{Binary, BinaryId};

const MAX_IN_MEMO: usize = 100_000;

pub struct PerBinary<T> {
    entries: FxHashMap<BinaryId, Entry<T>>,
    clock: u64,
}

struct Entry<T> {
    binary: Weak<Binary>,
    used: u64,
    value: T,
}

impl<T> Default for PerBinary<T> {
    fn default() -> Self {
        Self {
            entries: FxHashMap::default(),
            clock: 0,
        }
    }
}

impl<T> PerBinary<T> {
    pub fn get_or(&mut self, binary: &Arc<Binary>, make: impl FnOnce() -> T) -> &mut T {
        self.clock += 1;
        let entry = self.entries.entry(binary.id()).or_insert_with(|| Entry {
            binary: Arc::downgrade(binary),
            used: 0,
            value: make(),
        });
        entry.used = self.clock;
        &mut entry.value
    }

    /// How long its worker may be idle before it looks for files that have been closed.
    pub fn idle_period(&self) -> Duration {
        Duration::from_millis(if self.entries.is_empty() { 5000 } else { 250 })
    }

    pub fn has_closed_files(&self) -> bool {
        let mut entries = self.entries.values();
        entries.any(|entry| entry.binary.strong_count() == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (BinaryId, &T)> {
        self.entries.iter().map(|(id, entry)| (*id, &entry.value))
    }

    /// Keeps the most recently used entries that fit the budget, and at least the last one.
    pub fn trim(&mut self, budget: usize, cost: impl Fn(&T) -> usize) {
        self.entries
            .retain(|_, entry| entry.binary.strong_count() > 0);
        let mut total: usize = self.entries.values().map(|entry| cost(&entry.value)).sum();
        if total <= budget {
            return;
        }
        let mut by_age: Vec<_> = self
            .entries
            .iter()
            .map(|(id, entry)| (entry.used, *id))
            .collect();
        by_age.sort_unstable();
        by_age.pop();
        for (_, id) in by_age {
            if total > budget {
                total -= self
                    .entries
                    .remove(&id)
                    .map_or(0, |entry| cost(&entry.value));
            }
        }
    }
}

/// The names of the frames that have been looked up.
pub type Frames = PerBinary<Memo<ElfAddress, Option<Symbolized>>>;

impl Frames {
    pub fn forget_old(&mut self) {
        self.trim(MAX_IN_MEMO, |names| names.0.len());
    }
}

/// Shares one copy of each name among the frames that have it. Its owner replaces it when full.
#[derive(Default)]
pub struct Strings {
    known: FxHashSet<Arc<str>>,
    bytes: usize,
}

impl Strings {
    const MAX_BYTES: usize = 8 << 20;

    pub fn is_full(&self) -> bool {
        self.bytes > Self::MAX_BYTES
    }

    pub fn get(&mut self, text: &str) -> Arc<str> {
        if let Some(known) = self.known.get(text) {
            return Arc::clone(known);
        }
        self.bytes += text.len() + 48;
        let text: Arc<str> = text.into();
        self.known.insert(Arc::clone(&text));
        text
    }
}

/// A map that starts afresh when it is full.
pub struct Memo<K, V>(FxHashMap<K, V>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: std::hash::Hash + Eq, V: Clone> Memo<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key)
    }

    pub fn get_or(&mut self, key: K, make: impl FnOnce() -> V) -> V {
        if self.0.len() >= MAX_IN_MEMO {
            self.0.clear();
        }
        self.0.entry(key).or_insert_with(make).clone()
    }
}
