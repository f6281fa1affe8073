//! bpftrace's maps: `@NAME[KEY, KEY]: VALUE`, where a key that is a stack has a line for each frame.

use anyhow::{Result, bail};
use indexmap::IndexSet;

use super::{CUT_SHORT, Entry, kernel_depth};
use crate::{
    formats::input::{
        Lines, Loaded, Reading, Skipped, TextLine,
        limits::{Budget, check_stack},
    },
    profile::Profile,
};

/// How many of a file's other maps are named in a remark.
const MAX_MAPS: usize = 16;

/// Whether any line of this text starts an entry of a map.
pub fn is_start(head: &str) -> bool {
    let mut openings = head.split(['\n', '\r']).filter_map(opening);
    openings.any(|(_, keys)| {
        keys.is_empty() || keys.ends_with([',', '(']) || keys.contains("]: ") && !keys.contains(';')
    })
}

/// The map's name, and what follows its bracket.
fn opening(line: &str) -> Option<(&str, &str)> {
    let (map, keys) = line.trim().split_once('[')?;
    let mut name = map.strip_prefix('@')?.chars();
    name.all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        .then_some((map, keys))
}

pub fn read(lines: &mut Lines, reading: Reading) -> Result<Loaded> {
    let mut reader = Reader {
        chosen: reading
            .event
            .map(|name| format!("@{}", name.trim_start_matches('@'))),
        ..Reader::default()
    };
    lines.each(|line| reader.line(line))?;
    reader.finish()
}

/// An entry of a map, as far as it has been read.
#[derive(Default)]
struct Keys {
    map: String,
    /// The keys that are text, which are most often `comm`.
    names: Vec<String>,
    stacks: Vec<Vec<String>>,
    frames: usize,
    bytes: usize,
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    open: Option<Keys>,
    chosen: Option<String>,
    /// The maps that count by stack.
    maps: IndexSet<String>,
    /// Entries with empty stacks, by their maps, from before a map was chosen.
    early: Vec<(String, Entry)>,
    understood: u64,
    skipped: Skipped,
    budget: Budget,
}

impl Reader {
    fn line(&mut self, line: TextLine) -> Result<()> {
        let text = line.text.trim();
        if text.is_empty() {
            return Ok(());
        }
        let rest = match (&mut self.open, opening(text)) {
            (Some(_), Some(_)) => bail!("an entry starts inside another, which has no end"),
            (None, Some((map, rest))) => {
                self.open = Some(Keys {
                    map: map.into(),
                    ..Keys::default()
                });
                rest
            }
            (Some(_), None) if text.starts_with([',', ']']) || text.starts_with(")]") => text,
            (Some(keys), None) => {
                keys.frames += 1;
                keys.bytes += text.len();
                if let Some(stack) = keys.stacks.last_mut() {
                    stack.push(text.into());
                }
                self.understood += 1;
                return check_stack(keys.frames, keys.bytes);
            }
            (None, None) => {
                // The greeting, a map with no keys, or a row of a histogram.
                let starts = ["Attach", "^C", "#", "@", "[", "("];
                if !starts.iter().any(|start| text.starts_with(start)) {
                    self.skipped.add(line);
                }
                return Ok(());
            }
        };
        self.understood += 1;
        // A cut just before the value looks like the start of a histogram.
        if !line.ended && rest.ends_with("]:") {
            return Ok(());
        }
        self.keys(rest)
    }

    /// Takes the keys that come before a stack, between two, or before the value.
    fn keys(&mut self, text: &str) -> Result<()> {
        let Some(mut keys) = self.open.take() else {
            return Ok(());
        };
        let end = text.rsplit_once("]:");
        let others = end
            .map_or(text, |(others, _)| others)
            .split(',')
            .map(str::trim);
        let is_name = |key: &&str| !["", "(", ")"].contains(key) && key.parse::<i128>().is_err();
        keys.names.extend(others.filter(is_name).map(str::to_owned));
        keys.bytes += 32 * text.len();
        check_stack(keys.frames, keys.bytes)?;
        match end {
            None => {
                keys.stacks.push(Vec::new());
                self.open = Some(keys);
                Ok(())
            }
            Some((_, value)) => self.close(keys, value.trim()),
        }
    }

    fn close(&mut self, keys: Keys, value: &str) -> Result<()> {
        let Keys {
            map,
            names,
            mut stacks,
            frames,
            ..
        } = keys;
        let count = match value.parse::<u64>() {
            Ok(count) => count,
            // A histogram, or the figures of `stats`.
            Err(_) if value.is_empty() || value.starts_with(['c', '{']) => return Ok(()),
            Err(_) if frames == 0 || self.chosen.as_ref().is_some_and(|chosen| *chosen != map) => {
                return Ok(());
            }
            Err(_) => bail!("the value {value:.40} is no count"),
        };
        // Whichever key came first, the kernel's stack is nearer the leaf.
        stacks.sort_by_cached_key(|stack| kernel_depth(stack) == 0);
        let kernel = stacks.first().filter(|stack| kernel_depth(stack) > 0);
        let entry = Entry {
            process: names.join(" "),
            pid: 0,
            kernel_depth: kernel.map_or(0, Vec::len),
            frames: stacks.concat(),
            count,
        };
        if frames > 0 {
            let chosen = self.chosen.get_or_insert_with(|| map.clone());
            if *chosen == map || self.maps.len() < MAX_MAPS {
                self.maps.insert(map.clone());
            }
        }
        match &self.chosen {
            Some(chosen) if *chosen == map => entry.add_to(&mut self.profile, &mut self.budget),
            Some(_) => Ok(()),
            None => {
                self.budget.entry(128 + map.len() + entry.process.len())?;
                self.early.push((map, entry));
                Ok(())
            }
        }
    }

    fn finish(mut self) -> Result<Loaded> {
        let chosen = self.chosen.unwrap_or_default();
        let is_found = self.maps.shift_remove(&chosen);
        let others = Vec::from_iter(self.maps).join(", ");
        match (is_found, others.is_empty(), &self.open) {
            (true, ..) => {}
            (false, false, _) => bail!("no map of stacks is named {chosen}. The file has {others}"),
            (false, true, Some(_)) => bail!("the file is cut short, before its first count"),
            (false, true, None) => bail!(
                "this is bpftrace's text, but no map counts by stack, as `@[ustack] = count()` does"
            ),
        }
        for (_, entry) in self.early.iter().filter(|(map, _)| *map == chosen) {
            entry.add_to(&mut self.profile, &mut self.budget)?;
        }
        let mut remarks = self.skipped.verdict(self.understood, "part of a map")?;
        remarks.extend(self.open.map(|_| CUT_SHORT.into()));
        if !others.is_empty() {
            remarks.push(format!(
                "took the map {chosen}, and left {others}. --event picks another"
            ));
        }
        Ok(Loaded {
            profile: self.profile,
            remarks,
        })
    }
}
