//! Finding the stretches of the interpreter in which the frame pointer is not the running method's.

mod aarch64;
mod x86_64;

use profiler_common::hotspot::{MAX_ZONES, Zone};

#[derive(Default)]
pub struct Zones {
    all: Vec<Zone>,
    /// See `Layout::caller_sp`. It is learnt from the first entry. Without an entry and a return,
    /// this is not an interpreter that we understand.
    caller_sp: Option<u8>,
    has_return: bool,
}

impl Zones {
    /// Codelets come in address order. `code` is at `offset`, and starts with the codelet's header.
    pub fn add(&mut self, offset: usize, description: &str, code: &[u8]) {
        let is_entry = description.contains("method entry point");
        // These serve debuggers only, and have too many exits to list.
        if description.starts_with("earlyret") {
            self.plain(offset, Zone::UNKNOWN);
        } else if cfg!(target_arch = "aarch64") {
            self.add_aarch64(offset, is_entry, code);
        } else {
            self.add_x86_64(offset, is_entry, code);
        }
    }

    fn plain(&mut self, start: usize, kind: u8) {
        self.begin(start, kind, 0, 0);
    }

    fn begin(&mut self, start: usize, kind: u8, return_address: u8, caller_sp: u8) {
        let at = |start: u64| Zone::new(start as u32, kind, return_address, caller_sp);
        let start = start as u64;
        while self.all.pop_if(|last| last.start() >= start).is_some() {}
        if self.all.last().is_none_or(|last| *last != at(last.start())) {
            self.all.push(at(start));
        }
    }

    /// Also returns `Layout::caller_sp`.
    pub fn finish(self) -> Option<([Zone; MAX_ZONES], u8)> {
        let mut zones = [Zone::UNUSED; MAX_ZONES];
        zones.get_mut(..self.all.len())?.copy_from_slice(&self.all);
        self.has_return.then_some((zones, self.caller_sp?))
    }
}
