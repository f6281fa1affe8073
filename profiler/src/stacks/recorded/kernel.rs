//! Names for the frames of a recorded kernel, from a list of the symbols of that very build: the
//! running kernel's, or the copy in perf's cache. Each boot moves the kernel, so the list is shifted.

use std::{fs, io::Read, ops::Range, path::PathBuf};

use anyhow::{Context, Result};

use super::{
    files::RecordedMapping,
    machine::{Machine, is_running_kernel},
};
use crate::{
    profile::file_name,
    stacks::{
        binary::{cached_build, open_regular},
        symbols::KernelLookup,
    },
};

const MAX_LIST_BYTES: u64 = 256 << 20;
const MAX_MODULES: usize = 4096;

#[derive(Default)]
pub struct RecordedKernel {
    build_id: Vec<u8>,
    is_this_boot: bool,
    debug_dirs: Vec<PathBuf>,
    /// A symbol, and where it was.
    landmark: Option<(String, u64)>,
    modules: Vec<Module>,
    /// Read at the first frame.
    list: Option<Option<List>>,
}

struct Module {
    name: String,
    range: Range<u64>,
}

struct Symbol {
    address: u64,
    /// In `List::text`: `name`, or `name\t[module]`.
    text: Range<usize>,
}

struct List {
    text: String,
    /// In address order.
    symbols: Vec<Symbol>,
    /// What is added to a recorded address to give the list's.
    shift: u64,
    /// The kernel's own code, without its modules.
    code: Range<u64>,
    /// `/proc/modules`, if the list is of the recorded boot. Modules move apart from the kernel.
    loaded: String,
}

impl List {
    fn parse(text: String, (landmark, recorded_at): &(String, u64)) -> Option<Self> {
        let mut symbols = Vec::new();
        for line in text.lines() {
            if let Some((address, rest)) = line.split_once(' ')
                && let Some(("t" | "T" | "w" | "W", name)) = rest.split_once(' ')
                && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
            {
                let start = name.as_ptr().addr() - text.as_ptr().addr();
                let text = start..start + name.len();
                symbols.push(Symbol { address, text });
            }
        }
        symbols.sort_by_key(|symbol| symbol.address);
        let address_of = |name: &str| {
            let is_named = |symbol: &&Symbol| text[symbol.text.clone()] == *name;
            Some(symbols.iter().find(is_named)?.address)
        };
        let shift = address_of(landmark)?.wrapping_sub(*recorded_at);
        let code = address_of("_stext")?..address_of("_etext")?;
        // As in the kernel's own lookup, the first of several names for an address wins.
        symbols.dedup_by_key(|symbol| symbol.address);
        Some(Self {
            text,
            symbols,
            shift,
            code,
            loaded: String::new(),
        })
    }

    fn before(&self, address: u64) -> Option<&str> {
        let after = (self.symbols).partition_point(|symbol| symbol.address <= address);
        Some(&self.text[self.symbols[..after].last()?.text.clone()])
    }

    fn in_module(&self, module: &Module, address: u64) -> Option<&str> {
        let place = format!("{:#018x}", module.range.start);
        let is_unmoved = self.loaded.lines().any(|line| {
            let mut fields = line.split(' ');
            fields.next() == Some(&module.name) && fields.any(|field| field == place)
        });
        let (name, owner) = self.before(address)?.split_once('\t')?;
        (is_unmoved && owner.trim_matches(['[', ']']) == module.name).then_some(name)
    }
}

impl RecordedKernel {
    pub fn new(machine: &Machine, debug_dirs: &[PathBuf]) -> Self {
        Self {
            build_id: machine.kernel_id.clone(),
            is_this_boot: machine.is_this_boot,
            debug_dirs: debug_dirs.to_vec(),
            ..Self::default()
        }
    }

    pub fn map(&mut self, mapping: &RecordedMapping) {
        let mapped = &mapping.mapped;
        let path = String::from_utf8_lossy(&mapped.path);
        if let Some(landmark) = path.strip_prefix("[kernel.kallsyms]") {
            if !landmark.is_empty() && mapped.offset != 0 {
                self.landmark = Some((landmark.to_owned(), mapped.offset));
            }
            if !mapping.build_id.is_empty() {
                self.build_id.clone_from(&mapping.build_id);
            }
        } else if self.modules.len() < MAX_MODULES && (path.contains(".ko") || path.ends_with(']'))
        {
            let name = file_name(&path).split(".ko").next().unwrap_or_default();
            self.modules.push(Module {
                name: name.trim_matches(['[', ']']).replace('-', "_"),
                range: mapped.start..mapped.end,
            });
        }
    }

    fn running_list(&self) -> Option<List> {
        let is_same_build = is_running_kernel(&self.build_id);
        (is_same_build || self.build_id.is_empty() && self.is_this_boot).then_some(())?;
        let text = fs::read_to_string("/proc/kallsyms").ok()?;
        let mut list = List::parse(text, self.landmark.as_ref()?)?;
        if self.is_this_boot && list.shift == 0 {
            list.loaded = fs::read_to_string("/proc/modules").unwrap_or_default();
        }
        (is_same_build || list.shift == 0).then_some(list)
    }

    fn cached_list(&self) -> Option<List> {
        let cached = (!self.build_id.is_empty()).then(|| cached_build(&self.build_id))?;
        self.debug_dirs.iter().find_map(|dir| {
            let (file, mut text) = (
                open_regular(&dir.join(&cached).join("kallsyms"))?,
                String::new(),
            );
            file.take(MAX_LIST_BYTES).read_to_string(&mut text).ok()?;
            List::parse(text, self.landmark.as_ref()?)
        })
    }
}

impl KernelLookup for RecordedKernel {
    fn is_recorded(&self) -> bool {
        true
    }

    fn describe(&mut self, address: u64) -> Result<String> {
        if self.list.is_none() {
            self.list = Some(self.running_list().or_else(|| self.cached_list()));
        }
        let list = self.list.iter().flatten().next();
        let list = list.context("no list of its symbols")?;
        let shifted = address.wrapping_add(list.shift);
        if list.code.contains(&shifted) {
            return Ok(list.before(shifted).unwrap_or_default().to_owned());
        }
        let module = (self.modules.iter()).rfind(|module| module.range.contains(&address));
        Ok(module.map_or_else(String::new, |module| {
            let name = list.in_module(module, address);
            name.map_or_else(|| format!("[{}]", module.name), str::to_owned)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::procfs::Mapped;

    const LIST: &str = "\
        ffffffff81000000 T _stext\nffffffff81000000 T _text\nffffffff81000100 t first\n\
        ffffffff81000200 T second\nffffffff81000300 T _etext\nffffffff81000400 D data\n\
        ffffffffc0000000 t mount\t[my_fs]\n";

    /// A kernel that no machine runs, loaded at `text`, whose list is in a cache.
    fn recorded(text: u64, cache: &tempfile::TempDir) -> RecordedKernel {
        let build_id = vec![7; 20];
        let folder = cache.path().join(cached_build(&build_id));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("kallsyms"), LIST).unwrap();
        let mut kernel = RecordedKernel {
            build_id,
            is_this_boot: true,
            debug_dirs: vec![cache.path().into()],
            ..RecordedKernel::default()
        };
        let module = ("/lib/my-fs.ko.xz", 0xffff_ffff_c000_0000);
        for (path, start) in [("[kernel.kallsyms]_text", text), module] {
            let mapped = Mapped {
                start,
                end: start + 0x1000,
                offset: start,
                path: path.into(),
                ..Mapped::default()
            };
            kernel.map(&RecordedMapping {
                pid: None,
                mapped,
                build_id: Vec::new(),
            });
        }
        kernel
    }

    #[test]
    fn a_list_from_another_boot_is_shifted_and_names_no_function_of_a_module() {
        let (text, cache) = (0xffff_ffff_9a00_0000, tempfile::tempdir().unwrap());
        let mut kernel = recorded(text, &cache);
        let in_module = 0xffff_ffff_c000_0010;
        let names = [text + 0x1ff, text + 0x200, text + 0x300, in_module];
        let names = names.map(|address| kernel.describe(address).unwrap());
        assert_eq!(names, ["first", "second", "", "[my_fs]"]);

        for (place, name) in [("c0000000", "mount"), ("c0008000", "[my_fs]")] {
            let list = kernel.list.iter_mut().flatten().next().unwrap();
            list.loaded = format!("my_fs 4096 0 - Live 0xffffffff{place}\n");
            assert_eq!(kernel.describe(in_module).unwrap(), name);
        }
    }

    #[test]
    fn another_build_is_never_named_from_the_running_kernel() {
        let mut kernel = recorded(0xffff_ffff_8100_0000, &tempfile::tempdir().unwrap());
        assert!(kernel.describe(0xffff_ffff_8100_0100).is_err());
    }
}
