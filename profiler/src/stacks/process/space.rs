//! One address space: the code that it has, and had until lately.

use std::{ops::Range, sync::Arc};

use profiler_common::rule::Rule;

use super::{Backing, copied::NEAR, dormant::Dormant, moved::Audit};

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub backing: Backing,
    pub since: u64,
    /// Other code was at these addresses before.
    pub replaces: bool,
    /// Generated code in anonymous memory that a fork shares, and does not copy.
    pub is_shared: bool,
}

/// The rules of a runtime whose generated code keeps no frame pointer.
#[derive(Clone, Copy, Default)]
pub struct JitRules {
    pub private: Option<Rule>,
    pub shared: Option<Rule>,
}

impl Mapping {
    pub fn new(range: Range<u64>, backing: Backing) -> Self {
        Self {
            range,
            backing,
            since: 0,
            replaces: false,
            is_shared: false,
        }
    }

    pub(super) fn part(&self, range: Range<u64>) -> Option<Self> {
        let range = self.range.start.max(range.start)..self.range.end.min(range.end);
        (!range.is_empty()).then(|| Self {
            range,
            ..self.clone()
        })
    }
}

/// Perf does not report unmapping, so code stays here until other code takes its place.
pub struct AddressSpace<T> {
    pub(super) since: u64,
    /// In address order. Shared with forked children until either changes.
    mappings: Arc<Vec<Mapping>>,
    /// With the time at which each was replaced.
    replaced: Vec<(Mapping, u64)>,
    /// Our own child, which has not yet become the command.
    pub is_before_launch: bool,
    pub(super) audit: Audit,
    pub(super) dormant: Option<Dormant>,
    /// When it was woken from `/proc`, or else zero.
    pub(super) read_at: u64,
    pub jit_rules: JitRules,
    pub extra: T,
}

impl<T: Default> AddressSpace<T> {
    pub fn new(since: u64) -> Self {
        Self {
            since,
            mappings: Arc::default(),
            replaced: Vec::new(),
            is_before_launch: false,
            audit: Audit::default(),
            dormant: None,
            read_at: 0,
            jit_rules: JitRules::default(),
            extra: T::default(),
        }
    }

    pub(super) fn before_launch(since: u64) -> Self {
        Self {
            is_before_launch: true,
            ..Self::new(since)
        }
    }

    pub(super) fn dormant(since: u64) -> Self {
        Self {
            dormant: Some(Dormant::default()),
            ..Self::new(since)
        }
    }

    pub(super) fn fork(&self, since: u64) -> Self {
        Self {
            mappings: Arc::clone(&self.mappings),
            jit_rules: self.jit_rules,
            dormant: self.dormant.clone(),
            ..Self::new(since)
        }
    }

    /// Returns whether that replaced other code. Mapping the same code again, as `mprotect` does,
    /// changes nothing.
    pub fn map(&mut self, mut new: Mapping, time: u64) -> bool {
        new.since = time;
        let first = self
            .mappings
            .partition_point(|old| old.range.end <= new.range.start);
        let last = self
            .mappings
            .partition_point(|old| old.range.start < new.range.end);
        if new.range.is_empty() {
            return false;
        }
        let overlapped = &self.mappings[first..last];
        new.replaces = overlapped.iter().any(|old| old.backing != new.backing);

        let (mut pieces, mut tail) = (Vec::new(), None);
        let mut placed_until = new.range.start;
        for old in overlapped {
            if old.backing == new.backing {
                pieces.extend(new.part(placed_until..old.range.start));
                pieces.push(old.clone());
                placed_until = old.range.end;
            } else {
                pieces.extend(old.part(0..new.range.start));
                tail = old.part(new.range.end..u64::MAX);
                self.replaced
                    .extend(old.part(new.range.clone()).map(|part| (part, time)));
            }
        }
        pieces.extend(new.part(placed_until..u64::MAX));
        pieces.extend(tail);
        Arc::make_mut(&mut self.mappings).splice(first..last, pieces);
        new.replaces
    }

    /// Has the code in this range count only from `time` on.
    pub(super) fn doubt_before(&mut self, range: &Range<u64>, time: u64) {
        let mappings = Arc::make_mut(&mut self.mappings);
        let first = mappings.partition_point(|mapping| mapping.range.end <= range.start);
        let after = mappings[first..].iter_mut();
        for mapping in after.take_while(|mapping| mapping.range.start < range.end) {
            mapping.since = mapping.since.max(time);
        }
    }

    pub(super) fn forget_before(&mut self, time: u64) {
        self.replaced.retain(|&(_, until)| until > time);
    }
}

impl<T> AddressSpace<T> {
    /// Whether its mappings are yet to be learnt.
    pub fn is_dormant(&self) -> bool {
        self.dormant.is_some()
    }

    /// The code that it has now, in address order.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    pub(super) fn overlapping(&self, range: &Range<u64>) -> &[Mapping] {
        let first = self
            .mappings
            .partition_point(|mapping| mapping.range.end <= range.start);
        let rest = &self.mappings[first..];
        &rest[..rest.partition_point(|mapping| mapping.range.start < range.end)]
    }

    /// The files whose code is in or beside the range, or was in it lately.
    pub(super) fn backings_near(&self, range: &Range<u64>) -> impl Iterator<Item = &Backing> {
        let around = range.start.saturating_sub(NEAR)..range.end.saturating_add(NEAR);
        let former = self
            .replaced
            .iter()
            .rev()
            .take(64)
            .map(|(mapping, _)| mapping);
        let former =
            former.filter(|old| old.range.start < range.end && range.start < old.range.end);
        let all = self
            .overlapping(range)
            .iter()
            .chain(former)
            .chain(self.overlapping(&around));
        all.map(|mapping| &mapping.backing)
            .filter(|backing| backing.is_elf())
    }

    /// The rule for all of a mapping of generated code.
    pub fn jit_rule(&self, mapping: &Mapping) -> Rule {
        let JitRules { private, shared } = self.jit_rules;
        let rule = if mapping.is_shared { shared } else { private };
        rule.unwrap_or(Rule::FRAME_POINTER)
    }

    /// Which of `mappings` holds the address.
    pub fn position(&self, address: u64) -> Option<usize> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.range.end <= address);
        (self.mappings.get(index)?.range.start <= address).then_some(index)
    }

    pub fn find(&self, address: u64, time: u64) -> Option<&Mapping> {
        let current = &self.mappings[self.position(address)?];
        if current.since <= time {
            return Some(current);
        }
        let held = |(mapping, until): &&(Mapping, u64)| {
            mapping.range.contains(&address) && (mapping.since..*until).contains(&time)
        };
        self.replaced.iter().rfind(held).map(|(mapping, _)| mapping)
    }
}
