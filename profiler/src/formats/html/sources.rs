//! The source text that `--embed-source` puts in a page: the lines of its frames, and those nearby.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::{
    formats::{printable, shortened},
    profile::{Profile, ReadSource},
};

/// The lines that are kept on each side of a frame's.
const CONTEXT: usize = 3;
/// A minified script is one line, and not worth reading.
const LONGEST_LINE: usize = 240;

/// By path: the lines by number, and whether the file is newer than the recording.
pub fn excerpts(sides: &[&Profile], read: ReadSource) -> Map<String, Value> {
    let mut wanted: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for profile in sides {
        let lines = profile.locations().flat_map(|location| &location.lines);
        for ids in lines.filter(|ids| ids.line != 0) {
            let line = ids.line as usize;
            let numbers = wanted.entry(profile.text_of(ids.file)).or_default();
            numbers.extend(line.saturating_sub(CONTEXT)..=line + CONTEXT);
        }
    }
    let start = sides.iter().filter_map(|side| side.meta.start).min();
    let excerpt = |(path, numbers): (&str, BTreeSet<usize>)| {
        let source = read(path)?;
        let lines: BTreeMap<usize, String> = (1..)
            .zip(source.text.lines())
            .filter(|(number, _)| numbers.contains(number))
            .map(|(number, line)| {
                let line = shortened(line, LONGEST_LINE).replace('\t', "    ");
                (number, printable(&line).into_owned())
            })
            .collect();
        let is_newer = start.is_some_and(|start| source.modified > start);
        let excerpt = json!({ "lines": lines, "isNewer": is_newer });
        Some((printable(path).into_owned(), excerpt))
    };
    wanted.into_iter().filter_map(excerpt).collect()
}
