//! The lines of whole functions, asked of the DWARF child on the calling thread.

use std::{ops::Range, sync::Arc};

use super::{
    DwarfFiles,
    client::Client,
    limits,
    protocol::{Row, Rows},
    sections::dwarf_size,
};
use crate::stacks::{binary::Binary, symbols::DebugFiles};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    pub number: u32,
    pub file: Arc<str>,
}

pub struct LineRow {
    /// Empty for a statement that has no code of its own there.
    pub addresses: Range<u64>,
    pub line: SourceLine,
    /// Otherwise it goes on with the line before it.
    pub is_statement: bool,
}

/// One file's line tables. The child ends when this is dropped.
pub struct LineTables {
    client: Client,
    files: DwarfFiles,
    /// In bytes, decompressed.
    dwarf_size: u64,
    /// Why it gave no lines. The file is not tried again.
    fault: Option<String>,
}

impl LineTables {
    pub fn of(binary: &Arc<Binary>, debug_files: &DebugFiles) -> Self {
        let lacks_lines = binary.raw_section(".debug_line").is_none();
        let other = lacks_lines
            .then(|| debug_files.find(&[binary]).pop()?)
            .flatten();
        let main = other.unwrap_or_else(|| Arc::clone(binary));
        let debug_dirs = debug_files.folders().to_vec();
        Self {
            client: Client::default(),
            dwarf_size: dwarf_size(&main),
            files: DwarfFiles {
                supplement: main.find_supplement(&debug_dirs).map(Arc::new),
                main,
                program: Arc::clone(binary),
                debug_dirs,
            },
            fault: None,
        }
    }

    /// The rows within these ranges of addresses, or why they cannot be had.
    pub fn rows(&mut self, ranges: &[Range<u64>]) -> Result<Vec<LineRow>, String> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        if self.dwarf_size == 0 {
            return Ok(Vec::new());
        }
        let Rows { files, rows } =
            match self
                .client
                .rows(&self.files, ranges, limits(self.dwarf_size))
            {
                Ok(rows) if self.files.main.is_intact() => rows,
                Ok(_) => return Err("the file was overwritten while its DWARF was read".into()),
                Err(failure) => return Err(self.fault.insert(failure.to_string()).clone()),
            };
        let files: Vec<Arc<str>> = files.into_iter().map(Arc::from).collect();
        let row = |row: Row| {
            Some(LineRow {
                addresses: row.addresses,
                line: SourceLine {
                    number: row.line,
                    file: Arc::clone(files.get(row.file)?),
                },
                is_statement: row.is_statement,
            })
        };
        Ok(rows.into_iter().filter_map(row).collect())
    }
}
