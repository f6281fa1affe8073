//! One file's source lines and inlined calls, through blazesym. It runs in the DWARF child alone.

use std::{io, path::PathBuf, sync::Arc};

use blazesym::{
    helper::ElfResolver,
    symbolize::{CodeInfo, FindSymOpts, Symbolize},
};

use super::{
    copy::{Input, PLACEHOLDER},
    dwz::Dwz,
    protocol::{Line, Query},
    sandbox,
};
use crate::{
    stacks::{
        binary::Binary,
        symbols::{
            cache::{Memo, Strings},
            demangle::demangle,
            worker_thread::catch,
        },
    },
    sys::files::descriptor_path,
};

const MAX_INLINED: usize = 256;
const MAX_SYMBOL_BYTES: usize = 16 << 10;
const MAX_PATH_BYTES: usize = 4096;

pub struct Reader {
    resolver: ElfResolver,
    dwz: Option<Dwz>,
    input: Input,
}

/// Demangles each symbol once.
#[derive(Default)]
pub struct Demangler {
    strings: Strings,
    names: Memo<Arc<str>, Arc<str>>,
}

impl Reader {
    pub fn open(input: Input) -> io::Result<Self> {
        let path = descriptor_path(&input.file);
        let resolver = ElfResolver::open_with_debug_dirs(&path, [] as [PathBuf; 0]);
        let dwz = input.supplement.as_ref().map(|supplement| {
            Dwz::new(
                Binary::from_path(&path),
                Binary::from_path(descriptor_path(supplement)),
            )
        });
        Ok(Self {
            resolver: resolver.map_err(|error| io::Error::other(error.to_string()))?,
            dwz,
            input,
        })
    }

    /// The function at an address, then the calls inlined in it. Empty if DWARF does not say.
    pub fn lines_at(&self, query: Query, demangler: &mut Demangler) -> Vec<Line> {
        let lines = catch(|| self.find(query, demangler));
        lines.flatten().unwrap_or_default()
    }

    pub fn release_pages(&self) {
        if self.input.is_large() {
            sandbox::release_file_pages();
        }
        self.dwz.iter().for_each(Dwz::release_pages);
    }

    fn find(&self, query: Query, demangler: &mut Demangler) -> Option<Vec<Line>> {
        let Query { address, has_name } = query;
        let options = FindSymOpts::CodeInfoAndInlined;
        let found = self.resolver.find_sym(address, &options).ok()?.ok()?;
        let is_placeholder = found.name == PLACEHOLDER;
        // A linker leaves the functions that it discards at address zero.
        let is_discarded = found.addr == 0 && found.size.is_some() && !is_placeholder;
        if is_discarded || found.inlined.len() > MAX_INLINED {
            return None;
        }
        // blazesym's fallback to the symbol table has no size where it is a guess.
        let covers = found
            .size
            .is_some_and(|size| address.wrapping_sub(found.addr) < size as u64);
        let is_sure = !is_placeholder && (covers || found.addr == 0);
        let function = match (has_name, is_sure) {
            (true, _) => String::new(),
            (false, true) => demangler.name(found.name)?,
            (false, false) => return None,
        };
        let mut lines = vec![line(function, found.code_info.as_deref())];
        let has_gaps = found.inlined.iter().any(|call| call.name.is_empty());
        let moved = match &self.dwz {
            Some(dwz) if has_gaps => dwz.inlined_at(address),
            _ => None,
        };
        let moved = moved.filter(|names| names.len() == found.inlined.len());
        for (depth, inlined) in found.inlined.iter().enumerate() {
            let symbol = moved.as_ref().map_or(&*inlined.name, |names| &names[depth]);
            if let Some(function) = demangler.name(symbol) {
                lines.push(line(function, inlined.code_info.as_ref()));
            }
        }
        Some(lines)
    }
}

impl Demangler {
    fn name(&mut self, symbol: &str) -> Option<String> {
        if !(1..MAX_SYMBOL_BYTES).contains(&symbol.len()) {
            return None;
        }
        if self.strings.is_full() {
            *self = Self::default();
        }
        let key = self.strings.get(symbol);
        let make = || self.strings.get(&demangle(symbol.as_bytes()));
        Some(self.names.get_or(key, make).to_string())
    }
}

fn line(function: String, place: Option<&CodeInfo>) -> Line {
    let path = place.map(CodeInfo::to_path);
    let path = path.filter(|path| (1..MAX_PATH_BYTES).contains(&path.as_os_str().len()));
    Line {
        function,
        file: path.map(|path| path.to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).unwrap_or(0),
    }
}
