//! Where the statements of a unit's line table are. It runs in the DWARF child alone.
//!
//! addr2line keeps one row for each address. But an optimiser leaves several statements at one
//! address, and scatters pieces of others, in rows that are marked as no statement, among code
//! that runs more often than they do.

use std::{ffi::OsStr, num::NonZeroU64, ops::Range, os::unix::ffi::OsStrExt, path::PathBuf};

use gimli::{DebugLineOffset, UnitRef};

use super::{
    protocol::{Row, Rows},
    sections::Bytes,
};

const MAX_PATH_BYTES: usize = 4096;

/// The rows of the unit that was last asked for.
#[derive(Default)]
pub struct Statements {
    program: Option<DebugLineOffset>,
    /// Sorted by address. Their files have the numbers that the unit gives them.
    rows: Vec<Row>,
}

impl Statements {
    /// Adds the rows within `range`. One that reaches outside it is cut to fit.
    pub fn add(&mut self, unit: UnitRef<Bytes>, range: &Range<u64>, to: &mut Rows) {
        let program = unit
            .line_program
            .as_ref()
            .map(|program| program.header().offset());
        if self.program != program {
            (self.program, self.rows) = (program, read(unit).unwrap_or_default());
        }
        let first = self
            .rows
            .partition_point(|row| row.addresses.start < range.start);
        let reaching_in = self.rows[..first]
            .last()
            .filter(|row| row.addresses.end > range.start);
        let within = self.rows[first..]
            .iter()
            .take_while(|row| row.addresses.start < range.end);
        let mut indices = rustc_hash::FxHashMap::default();
        for row in reaching_in.into_iter().chain(within) {
            let index = indices.entry(row.file).or_insert_with(|| {
                to.files.push(path(unit, row.file as u64)?);
                Some(to.files.len() - 1)
            });
            let addresses = row.addresses.start.max(range.start)..row.addresses.end.min(range.end);
            to.rows.extend(index.map(|file| Row {
                addresses,
                file,
                ..*row
            }));
        }
    }
}

/// The rows that begin a statement, and those that go straight on with its line.
fn read(unit: UnitRef<Bytes>) -> Option<Vec<Row>> {
    let mut program = unit.line_program.clone()?.rows();
    let (mut all, mut open): (Vec<Row>, Option<Row>) = Default::default();
    let mut sequence_start = None;
    while let Some((_, row)) = program.next_row().ok()? {
        let (address, file) = (row.address(), row.file_index() as usize);
        let line = row
            .line()
            .map(NonZeroU64::get)
            .and_then(|line| u32::try_from(line).ok());
        let before = open.take().map(|before| Row {
            addresses: before.addresses.start..address,
            ..before
        });
        let goes_on = before
            .as_ref()
            .is_some_and(|before| before.file == file && Some(before.line) == line);
        // A linker leaves the functions that it discards at address zero.
        if *sequence_start.get_or_insert(address) != 0 {
            // A statement at the end of a sequence has the address of whatever comes next.
            let is_real = |before: &Row| {
                !before.addresses.is_empty() || before.is_statement && !row.end_sequence()
            };
            all.extend(before.filter(is_real));
        }
        if row.end_sequence() {
            sequence_start = None;
        } else if row.is_stmt() || goes_on {
            open = line.map(|line| Row {
                addresses: address..address,
                file,
                line,
                is_statement: row.is_stmt(),
            });
        }
    }
    all.sort_by_key(|row| row.addresses.start);
    Some(all)
}

fn path(unit: UnitRef<Bytes>, file: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    let mut path = PathBuf::from(OsStr::from_bytes(
        unit.comp_dir.as_deref().unwrap_or_default(),
    ));
    // Folder zero is that of the compilation.
    let folder = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    for part in folder.into_iter().chain([file.path_name()]) {
        path.push(OsStr::from_bytes(&unit.attr_string(part).ok()?));
    }
    let path: PathBuf = path.components().collect();
    (path.as_os_str().len() < MAX_PATH_BYTES).then(|| path.to_string_lossy().into_owned())
}
