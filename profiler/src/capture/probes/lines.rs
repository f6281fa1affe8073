//! Counting source lines: the probes of each function, and their counts added up by file.

use std::{collections::BTreeMap, os::unix::fs::MetadataExt};

use anyhow::{Result, bail, ensure};
use profiler_common::calls::cookie;

use super::{
    code::{Blocks, parts_of},
    files::Files,
    functions::{self, Function, Pattern},
    maps::CallMaps,
    symbols::{Symbols, file_offset},
    uprobes::Probe,
};
use crate::{
    formats::printable,
    profile::grouped,
    stacks::symbols::{DebugFiles, LineTables, SourceLine},
};

const MAX_PROBES: usize = 200_000;

/// A function whose lines are to be counted.
pub struct Lined {
    pub function: Function,
    /// Or why its lines cannot be counted.
    pub blocks: Result<Blocks, String>,
    /// The slot in `LINES` of its first probe.
    first_slot: u32,
}

impl Lined {
    pub fn probes(&self) -> Vec<Probe> {
        let addresses = self.blocks.iter().flat_map(Blocks::probes);
        let probe = |(slot, address): (u32, u64)| {
            Some(Probe {
                offset: file_offset(&self.function.binary, address)?,
                cookie: u64::from(slot) | cookie::LINE,
            })
        };
        (self.first_slot..)
            .zip(addresses)
            .filter_map(probe)
            .collect()
    }
}

/// The functions that match, in the order of their files, and how many slots they use.
pub fn select(
    patterns: &[Pattern],
    files: &mut Files,
    debug_files: &DebugFiles,
) -> Result<(Vec<Lined>, u32)> {
    let mut functions = functions::select(patterns, files, debug_files)?
        .into_iter()
        .peekable();
    let (mut all, mut slots) = (Vec::new(), 0);
    while let Some(first) = functions.peek() {
        let file = first.file;
        let symbols = Symbols::of(&first.binary, debug_files);
        let mut tables = LineTables::of(&first.binary, debug_files);
        while let Some(function) = functions.next_if(|function| function.file == file) {
            let blocks = blocks_of(&function, &symbols, &mut tables);
            let first_slot = slots as u32;
            slots += blocks.iter().flat_map(Blocks::probes).count();
            ensure!(
                slots <= MAX_PROBES,
                "those lines need more than {} probes. Narrow the pattern",
                grouped(MAX_PROBES as u64)
            );
            all.push(Lined {
                function,
                blocks,
                first_slot,
            });
        }
    }
    if let Some(Lined {
        function,
        blocks: Err(why),
        ..
    }) = all.first()
        && slots == 0
    {
        bail!(
            "the lines of `{}` cannot be counted: {why}",
            printable(&function.name)
        );
    }
    Ok((all, slots as u32))
}

fn blocks_of(
    function: &Function,
    symbols: &Symbols,
    tables: &mut LineTables,
) -> Result<Blocks, String> {
    let is_fragment = |start: u64| {
        let index = symbols
            .all
            .partition_point(|symbol| symbol.addresses.start < start);
        symbols
            .all
            .get(index)
            .is_some_and(|symbol| symbol.is_fragment())
    };
    let parts = parts_of(symbols, function.address, function.is_go, &is_fragment)?;
    let rows = tables.rows(&parts)?;
    if rows.is_empty() {
        return Err("it has no line numbers. Build with -g, or install the debug symbols".into());
    }
    Ok(Blocks::new(symbols, &parts, &rows)?)
}

#[derive(Default)]
pub struct CountedLines {
    /// By path.
    pub files: BTreeMap<String, SourceFile>,
    /// Each function that was not counted, and why.
    pub refused: Vec<(String, String)>,
    /// How often the probes ran.
    pub hits: u64,
}

#[derive(Default)]
pub struct SourceFile {
    /// By line number. A line on which no probe could go has no count.
    pub counts: BTreeMap<u32, Option<u64>>,
    pub functions: Vec<SourceFunction>,
    /// The user who owns the program that names this file.
    pub owner: Option<u32>,
}

pub struct SourceFunction {
    pub name: String,
    pub symbol: String,
    pub line: u32,
    /// The count of its first instructions.
    pub calls: u64,
}

pub fn count(all: &[Lined], maps: &CallMaps) -> Result<CountedLines> {
    let mut counted = CountedLines::default();
    for Lined {
        function,
        blocks,
        first_slot,
    } in all
    {
        let blocks = match blocks {
            Ok(blocks) => blocks,
            Err(why) => {
                counted.refused.push((function.name.clone(), why.clone()));
                continue;
            }
        };
        let slots = (*first_slot..).take(blocks.probes().count());
        let hits: Vec<u64> = slots.map(|slot| maps.line(slot)).collect::<Result<_>>()?;
        counted.hits += hits.iter().sum::<u64>();
        let owner = function
            .binary
            .file()
            .and_then(|file| Some(file.metadata().ok()?.uid()));
        for (SourceLine { file, number }, count) in blocks.counts(&hits) {
            let file = counted.files.entry(file.to_string()).or_default();
            file.owner = owner;
            // Inlined code and templates put one line in several functions.
            let sum = file.counts.entry(*number).or_insert(Some(0));
            *sum = sum.zip(count).map(|(sum, count)| sum + count);
        }
        if let Some(SourceLine { file, number }) = blocks.first_line() {
            counted
                .files
                .entry(file.to_string())
                .or_default()
                .functions
                .push(SourceFunction {
                    name: function.name.clone(),
                    symbol: function.symbol.clone(),
                    line: *number,
                    calls: hits.first().copied().unwrap_or(0),
                });
        }
    }
    Ok(counted)
}
