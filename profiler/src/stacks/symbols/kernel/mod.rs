//! Names for kernel frames: the kernel's own functions, modules and BPF programs.

mod lookup;

use std::{cell::LazyCell, fs::File, io::Read};

use blazesym::{
    MaybeDefault,
    symbolize::{Input, Symbolizer, source},
};

use self::lookup::Lookup;
use super::{
    Symbolized, UnresolvedReason, batch::Ticket, cache::Strings, demangle::demangle,
    worker_thread::Worker,
};

pub type Job = (u64, Ticket);

pub struct Kernel {
    source: LazyCell<Source>,
    strings: Strings,
}

enum Source {
    Hidden,
    Lookup(Lookup),
    /// Reads all of `/proc/kallsyms`, once.
    Kallsyms(Box<Symbolizer>),
}

impl Default for Kernel {
    fn default() -> Self {
        Self {
            source: LazyCell::new(Source::open),
            strings: Strings::default(),
        }
    }
}

impl Worker for Kernel {
    type Job = Job;

    fn run(&mut self, jobs: Vec<Job>, _: &dyn Fn()) {
        for (address, ticket) in jobs {
            ticket.answer(match self.source.symbol_at(address) {
                Ok(symbol) => Symbolized::function(self.strings.get(&demangle(symbol.as_bytes()))),
                Err(missing) => missing.into(),
            });
        }
    }
}

impl Source {
    fn open() -> Self {
        if !may_see_addresses() {
            return Self::Hidden;
        }
        Lookup::load().map_or_else(
            |error| {
                log::debug!("reading /proc/kallsyms, for want of a quicker way: {error}");
                Self::kallsyms()
            },
            Self::Lookup,
        )
    }

    fn kallsyms() -> Self {
        let builder = Symbolizer::builder().enable_code_info(false);
        let builder = builder.enable_demangling(false).enable_auto_reload(false);
        Self::Kallsyms(Box::new(builder.build()))
    }

    fn symbol_at(&self, address: u64) -> Result<String, UnresolvedReason> {
        let symbol = match self {
            Self::Hidden => return Err(UnresolvedReason::KernelHidden),
            Self::Lookup(lookup) => lookup.symbol_at(address),
            Self::Kallsyms(symbolizer) => {
                let source = source::Source::Kernel(source::Kernel {
                    vmlinux: MaybeDefault::None,
                    debug_syms: false,
                    ..source::Kernel::default()
                });
                let found = symbolizer.symbolize_single(&source, Input::AbsAddr(address));
                let found = found.ok().and_then(|found| found.into_sym());
                // Far beyond a symbol is code that the list leaves out.
                found
                    .filter(|symbol| symbol.offset < 64 << 10)
                    .map(|symbol| symbol.name.into_owned())
            }
        };
        symbol.ok_or(UnresolvedReason::NotInKernel)
    }
}

/// Whether this machine's policy (`kptr_restrict`) lets us match kernel addresses with names.
fn may_see_addresses() -> bool {
    let mut start = String::new();
    let file = File::open("/proc/kallsyms");
    let _ = file.and_then(|file| file.take(4096).read_to_string(&mut start));
    let addresses = start.lines().filter_map(|line| line.split_once(' '));
    addresses
        .map(|(address, _)| address)
        .any(|address| address.bytes().any(|digit| digit != b'0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sources_agree_with_the_kernels_list() {
        let list = std::fs::read_to_string("/proc/kallsyms").unwrap();
        let line = list
            .lines()
            .find(|line| line.ends_with(" T vfs_read"))
            .unwrap();
        let address = u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
        if address == 0 {
            assert_eq!(
                Source::open().symbol_at(1),
                Err(UnresolvedReason::KernelHidden)
            );
            return;
        }
        for source in [Source::open(), Source::kallsyms()] {
            assert_eq!(source.symbol_at(address + 8).as_deref(), Ok("vfs_read"));
            assert_eq!(
                source.symbol_at(u64::MAX - 4096),
                Err(UnresolvedReason::NotInKernel)
            );
        }
    }
}
