//! Names for kernel frames: the kernel's own functions, modules and BPF programs.
//!
//! The kernel is asked for each name where it can be. Reading `/proc/kallsyms` takes longer than
//! all else in a short recording. That list also has no sizes, so it gives a seccomp filter the
//! name of the BPF program before it, and it goes out of date as modules and programs are loaded.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use blazesym::{
    MaybeDefault,
    symbolize::{Input, Symbolizer, source},
};

use super::{
    Symbolized, UnresolvedReason,
    cache::Strings,
    demangle::demangle,
    requests::Ticket,
    worker_thread::{Worker, lock},
};

/// A way to ask the running kernel what is at an address.
pub trait KernelLookup: Send {
    /// As `%ps` prints it: `name`, `name [module]`, or the address itself.
    fn describe(&mut self, address: u64) -> anyhow::Result<String>;

    /// Whether it stands for the kernel of an earlier recording instead. The running one is then
    /// never asked, and an error means that no frame can be named.
    fn is_recorded(&self) -> bool {
        false
    }
}

pub type SharedLookup = Arc<Mutex<dyn KernelLookup>>;

pub struct Job {
    pub address: u64,
    pub ticket: Ticket,
}

pub struct Kernel {
    lookup: Option<SharedLookup>,
    /// Chosen at the first frame.
    source: Option<Source>,
    strings: Strings,
}

enum Source {
    Hidden,
    Lookup(SharedLookup),
    Recorded(SharedLookup),
    /// Reads the whole list, once.
    Kallsyms {
        symbolizer: Box<Symbolizer>,
        path: PathBuf,
    },
}

impl Kernel {
    pub fn new(lookup: Option<SharedLookup>) -> Self {
        Self {
            lookup,
            source: None,
            strings: Strings::default(),
        }
    }
}

impl Worker for Kernel {
    type Job = Job;

    fn run(&mut self, jobs: Vec<Job>, _: &dyn Fn()) {
        for Job { address, ticket } in jobs {
            let choose = || Source::choose(self.lookup.take(), Path::new("/proc/kallsyms"));
            ticket.answer(
                match self.source.get_or_insert_with(choose).symbol_at(address) {
                    Ok(symbol) => {
                        Symbolized::function(self.strings.get(&demangle(symbol.as_bytes())))
                    }
                    Err(reason) => reason.into(),
                },
            );
        }
    }
}

impl Source {
    fn choose(lookup: Option<SharedLookup>, kallsyms: &Path) -> Self {
        if let Some(lookup) = lookup.clone().filter(|lookup| lock(lookup).is_recorded()) {
            return Self::Recorded(lookup);
        }
        if !shows_addresses(kallsyms) {
            return Self::Hidden;
        }
        if let Some(lookup) = lookup {
            let trial = lock(&lookup).describe(0);
            match trial {
                Ok(_) => return Self::Lookup(lookup),
                Err(error) => log::debug!("cannot ask the kernel for names: {error:#}"),
            }
        }
        log::debug!("reading {}", kallsyms.display());
        let builder = Symbolizer::builder().enable_code_info(false);
        let builder = builder.enable_demangling(false).enable_auto_reload(false);
        Self::Kallsyms {
            symbolizer: Box::new(builder.build()),
            path: kallsyms.to_owned(),
        }
    }

    fn symbol_at(&self, address: u64) -> Result<String, UnresolvedReason> {
        let symbol = match self {
            Self::Hidden => return Err(UnresolvedReason::KernelHidden),
            Self::Recorded(lookup) => match lock(lookup).describe(address) {
                Ok(symbol) => Some(symbol).filter(|symbol| !symbol.is_empty()),
                Err(_) => return Err(UnresolvedReason::KernelHidden),
            },
            Self::Lookup(lookup) => {
                let text = lock(lookup).describe(address).unwrap_or_default();
                let symbol = text.split(' ').next().unwrap_or_default();
                (!symbol.is_empty() && !symbol.starts_with("0x")).then(|| symbol.to_owned())
            }
            Self::Kallsyms { symbolizer, path } => {
                let source = source::Source::Kernel(source::Kernel {
                    kallsyms: MaybeDefault::Some(path.clone()),
                    vmlinux: MaybeDefault::None,
                    debug_syms: false,
                    ..source::Kernel::default()
                });
                let found = symbolizer.symbolize_single(&source, Input::AbsAddr(address));
                let found = found.ok().and_then(|found| found.into_sym());
                // An address far beyond its symbol is in code that the list leaves out.
                found
                    .filter(|symbol| symbol.offset < 64 << 10)
                    .map(|symbol| symbol.name.into_owned())
            }
        };
        symbol.ok_or(UnresolvedReason::NotInKernel)
    }
}

/// Whether this machine's policy (`kptr_restrict`) lets us match kernel addresses with names.
fn shows_addresses(kallsyms: &Path) -> bool {
    let mut start = String::new();
    let _ = File::open(kallsyms).and_then(|file| file.take(4096).read_to_string(&mut start));
    let addresses = start.lines().filter_map(|line| line.split_once(' '));
    addresses
        .map(|(address, _)| address)
        .any(|address| address.bytes().any(|digit| digit != b'0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0xffff_ffff_8100_0000;
    const LIST: &str = "ffffffff81000000 T first\nffffffff81000100 t second\n";

    /// Knows one address, under another name than the list's.
    struct FakeLookup {
        works: bool,
    }

    impl KernelLookup for FakeLookup {
        fn describe(&mut self, address: u64) -> anyhow::Result<String> {
            anyhow::ensure!(self.works);
            Ok(match address {
                START => "asked [module]".to_owned(),
                _ => format!("{address:#x}"),
            })
        }
    }

    fn names(list: &str, works: bool) -> [Result<String, UnresolvedReason>; 3] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, list).unwrap();
        let source = Source::choose(
            Some(Arc::new(Mutex::new(FakeLookup { works }))),
            file.path(),
        );
        [START, START + 0x108, START + (1 << 20)].map(|address| source.symbol_at(address))
    }

    #[test]
    fn the_kernel_is_asked_first_and_its_list_is_the_fallback() {
        let unknown = || Err(UnresolvedReason::NotInKernel);
        assert_eq!(
            names(LIST, true),
            [Ok("asked".into()), unknown(), unknown()]
        );
        assert_eq!(
            names(LIST, false),
            [Ok("first".into()), Ok("second".into()), unknown()]
        );
    }

    #[test]
    fn hidden_addresses_get_no_name_even_where_the_kernel_would_give_one() {
        let [name, ..] = names("0000000000000000 T first\n", true);
        assert_eq!(name, Err(UnresolvedReason::KernelHidden));
    }
}
