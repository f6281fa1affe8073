//! A profile's locks: how long each was waited for, by whom, and who held it.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Amount, Kind, Location, LocationId, LockRecord, Profile, ViewOptions,
    waiting::{OwnCode, holder_of, lock_of},
};

/// One lock. Those of one name in processes of one name count together, as in a graph.
pub struct LockRow<'a> {
    pub process: &'a str,
    pub kind: &'static str,
    pub name: &'a str,
    pub amount: Amount,
    /// In microseconds. It is not known of a part of the lock's waits.
    pub longest: Option<u64>,
    /// Both are heaviest first.
    pub waiters: Vec<Party<'a>>,
    pub holders: Vec<Party<'a>>,
}

pub struct Party<'a> {
    /// The innermost of the program's own. None for a holder that is not known.
    pub function: Option<&'a str>,
    /// The names of its threads, heaviest first.
    pub threads: Vec<&'a str>,
    pub weight: u64,
}

/// Weights by function and then by thread.
#[derive(Default)]
struct Parties<'a>(BTreeMap<Option<&'a str>, BTreeMap<&'a str, u64>>);

impl<'a> Parties<'a> {
    fn add(&mut self, function: Option<&'a str>, thread: &'a str, weight: u64) {
        let sum = self
            .0
            .entry(function)
            .or_default()
            .entry(thread)
            .or_default();
        *sum = sum.saturating_add(weight);
    }

    fn sorted(self) -> Vec<Party<'a>> {
        let party = |(function, threads): (_, BTreeMap<&'a str, u64>)| {
            let mut names: Vec<&str> = threads.keys().copied().collect();
            names.retain(|name| !name.is_empty());
            names.sort_by_key(|name| Reverse(threads[name]));
            Party {
                function,
                threads: names,
                weight: threads.into_values().fold(0, u64::saturating_add),
            }
        };
        let mut parties: Vec<Party> = self.0.into_iter().map(party).collect();
        parties.sort_by_key(|party| Reverse(party.weight));
        parties
    }
}

#[derive(Default)]
struct Tally<'a> {
    amount: Amount,
    waiters: Parties<'a>,
    holders: Parties<'a>,
}

impl Profile {
    fn is_lock(&self, location: &Location) -> bool {
        location.kind == Kind::Marker && lock_of(self.name_of(location)).is_some()
    }

    pub fn has_locks(&self) -> bool {
        self.locations().any(|location| self.is_lock(location))
    }

    /// Heaviest first. It is empty unless the stacks have the markers of locks.
    pub fn locks<'a>(&'a self, options: &'a ViewOptions) -> Vec<LockRow<'a>> {
        let name = |id: LocationId| self.name_of(self.location_of(id));
        if !self.has_locks() {
            return Vec::new();
        }
        let mut own_code = OwnCode::new(self, options);
        let mut function = |locations: &[LocationId]| match own_code.find(locations) {
            Some(site) => {
                let location = self.location_of(locations[site.depth]);
                self.text_of(location.lines[site.line].function)
            }
            None => super::UNKNOWN,
        };
        let mut tallies: BTreeMap<(&str, &str), Tally> = BTreeMap::new();
        for sample in self.samples() {
            let (task, stack) = (self.task_of(sample.task), self.stack_of(sample.stack));
            let (waiter, holder) = self.split_at_cause(stack.locations);
            let Some(lock) = waiter
                .iter()
                .position(|&id| self.is_lock(self.location_of(id)))
            else {
                continue;
            };
            // In a folded file, the process is the first frame.
            let process = match task.is_known() || lock == 0 {
                true => task.process,
                false => name(waiter[0]),
            };
            let tally = tallies.entry((process, name(waiter[lock]))).or_default();
            let weight = sample.amount.weight;
            tally.amount += sample.amount;
            (tally.waiters).add(Some(function(&waiter[lock..])), task.thread, weight);
            match holder.first().and_then(|&marker| holder_of(name(marker))) {
                Some(thread) => tally.holders.add(Some(function(holder)), thread, weight),
                None => tally.holders.add(None, "", weight),
            }
        }
        let row = |((process, frame), tally): ((&'a str, &'a str), Tally<'a>)| {
            let (kind, name) = lock_of(frame)?;
            let record = self.summary.locks.get(&LockRecord::key(process, frame));
            let record = record.filter(|record| record.waits == tally.amount.samples);
            Some(LockRow {
                process,
                kind,
                name,
                amount: tally.amount,
                longest: record.map(|record| record.longest),
                waiters: tally.waiters.sorted(),
                holders: tally.holders.sorted(),
            })
        };
        let mut rows: Vec<LockRow> = tallies.into_iter().filter_map(row).collect();
        rows.sort_by_key(|row| Reverse(row.amount.weight));
        rows
    }
}
