//! From the text of a stack to its locations. Reading a large file spends its time here.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{
    formats::input::limits::{Budget, check_depth},
    profile::{Kind, Line, LocationId, Profile, Role},
};

/// A function and the calls inlined into it, which make one location.
struct Run {
    text: Range<usize>,
    /// The stack's frames up to the end of this run.
    depth: usize,
}

#[derive(Default)]
pub struct Locator {
    /// The location of each run that is a bare name, by that name's id in the profile.
    named: Vec<Option<LocationId>>,
    /// That of each other run that has been seen, by its text.
    known: FxHashMap<Box<str>, LocationId>,
    /// The last stack. In a sorted file, most of the next one is the same.
    previous: String,
    runs: Vec<Run>,
    locations: Vec<LocationId>,
}

impl Locator {
    /// The stack's locations, and how many frames they hold.
    pub fn locate(
        &mut self,
        text: &str,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<(&[LocationId], usize)> {
        let kept = self.shared_runs(text);
        self.runs.truncate(kept);
        self.locations.truncate(kept);
        self.split(text)?;

        for index in kept..self.runs.len() {
            let run = &text[self.runs[index].text.clone()];
            let location = self.location_of(run, profile, budget)?;
            self.locations.push(location);
        }
        text.clone_into(&mut self.previous);
        Ok((&self.locations, self.runs.last().map_or(0, |run| run.depth)))
    }

    fn location_of(
        &mut self,
        run: &str,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<LocationId> {
        // Every suffix ends so.
        let name = (!run.ends_with(']')).then(|| profile.text(run).index());
        let known = match name {
            Some(name) => self.named.get(name).copied().flatten(),
            None => self.known.get(run).copied(),
        };
        if let Some(known) = known {
            return Ok(known);
        }
        budget.entry(run.len())?;
        let new = location(run, profile);
        match name {
            Some(name) => {
                self.named.resize(self.named.len().max(name + 1), None);
                self.named[name] = Some(new);
            }
            None => _ = self.known.insert(run.into(), new),
        }
        Ok(new)
    }

    /// How many of the last stack's runs this one surely starts with.
    fn shared_runs(&self, text: &str) -> usize {
        let [old, new] = [&self.previous, text].map(|line| line.as_bytes().as_chunks::<16>().0);
        let same = 16
            * old
                .iter()
                .zip(new)
                .take_while(|(old, new)| old == new)
                .count();
        let ends_alike = |run: &&Run| {
            let end = run.text.end;
            end + 2 <= same && matches!(text.as_bytes()[end..end + 2], [b';', next] if next != b' ')
        };
        // The last shared run is left out, since this stack may add inlined calls to it.
        self.runs
            .iter()
            .take_while(ends_alike)
            .count()
            .saturating_sub(1)
    }

    /// Adds the runs that follow those already there.
    fn split(&mut self, text: &str) -> Result<()> {
        let (from, mut depth) = self
            .runs
            .last()
            .map_or((0, 0), |run| (run.text.end, run.depth));
        for frame in frames(text, from) {
            depth += 1;
            check_depth(depth)?;
            let is_inlined = text.as_bytes()[frame.clone()].ends_with(b"_[i]");
            match self.runs.last_mut() {
                Some(run) if is_inlined && takes_inlined_calls(&text[run.text.clone()]) => {
                    (run.text.end, run.depth) = (frame.end, depth);
                }
                _ => self.runs.push(Run { text: frame, depth }),
            }
        }
        Ok(())
    }
}

/// The kernel's frames and markers have no inlined calls in the model, so there the suffix stays
/// in the name.
fn takes_inlined_calls(run: &str) -> bool {
    let is_marker = run.starts_with('[') && run.ends_with(']') && !run.ends_with("_[i]");
    !run.ends_with(Role::Kernel.suffix()) && !is_marker
}

fn location(run: &str, profile: &mut Profile) -> LocationId {
    fn strip(line: &mut Line, role: Role) -> bool {
        let name = line
            .function
            .strip_suffix(role.suffix())
            .filter(|name| !name.is_empty());
        line.function = name.unwrap_or(line.function);
        name.is_some()
    }
    let mut lines: Vec<Line> = frames(run, 0)
        .map(|frame| Line::named(&run[frame]))
        .collect();
    let mut kinds = [Kind::Kernel, Kind::Jit].into_iter();
    let kind = kinds.find(|&kind| strip(&mut lines[0], Role::of(kind, false)));
    for line in &mut lines[1..] {
        strip(line, Role::Inlined);
    }
    profile.location(kind.unwrap_or(Kind::User), None, 0, &lines)
}

/// The ranges of a stack's frames from `from` on, trimmed, without the empty ones.
fn frames(text: &str, from: usize) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut start) = (text.as_bytes(), from);
    let mut ends = memchr::memchr_iter(b';', &bytes[from..]);
    std::iter::from_fn(move || {
        while start < bytes.len() {
            let end = ends.next().map_or(bytes.len(), |end| from + end);
            if bytes.get(end + 1) == Some(&b' ') && is_array_length(&text[end + 2..]) {
                continue;
            }
            let frame = bytes[start..end].trim_ascii_end();
            let range = start + frame.len() - frame.trim_ascii_start().len()..start + frame.len();
            start = end + 1;
            if !range.is_empty() {
                return Some(range);
            }
        }
        None
    })
}

/// Some tools leave the semicolon in Rust's `[u8; 2]`.
fn is_array_length(text: &str) -> bool {
    let rest =
        text.trim_start_matches(|character: char| character.is_alphanumeric() || character == '_');
    rest.starts_with(']')
}
