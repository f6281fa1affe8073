//! The frames of one profile, and their names as they come in.

use std::{
    mem,
    sync::{Arc, Condvar, Mutex},
    time::Instant,
};

use profiler_common::address::ElfAddress;
use rustc_hash::FxHashMap;

use super::{
    CodeAddress, Symbolized, Symbols, UnresolvedReason,
    debuginfod::Download,
    worker_thread::{TIMEOUT, lock, wait},
};

pub struct SymbolRequests {
    symbols: Symbols,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    done: Condvar,
}

#[derive(Default)]
struct State {
    names: Vec<Symbolized>,
    starts: FxHashMap<usize, ElfAddress>,
    tickets: usize,
    retries: Vec<Retry>,
}

pub struct Answers {
    pub names: Vec<Symbolized>,
    /// By index, for frames that a symbol table does not name: where the function seems to start.
    pub starts: FxHashMap<usize, ElfAddress>,
}

/// A frame that may get a better name by the end, from a download or a perf map.
struct Retry {
    index: usize,
    frame: CodeAddress,
    after: Option<Arc<Download>>,
}

/// The right to name one frame. `SymbolRequests::finish` waits until every ticket is dropped.
pub struct Ticket {
    shared: Arc<Shared>,
    index: usize,
}

impl SymbolRequests {
    pub(super) fn new(symbols: Symbols) -> Self {
        Self {
            symbols,
            shared: Arc::default(),
        }
    }

    /// Returns the frame's index in the result: 0, 1, 2 and so on. Never waits for a name.
    pub fn push(&mut self, frame: CodeAddress) -> u32 {
        let index = {
            let names = &mut lock(&self.shared.state).names;
            names.push(UnresolvedReason::Slow.into());
            names.len() - 1
        };
        self.submit(frame, index);
        index as u32
    }

    pub fn finish(self) -> Vec<Symbolized> {
        self.answers().names
    }

    /// Waits for the remaining names, though not for long.
    pub fn answers(self) -> Answers {
        let deadline = Instant::now() + TIMEOUT;
        let retries = self.settle(deadline, |state| mem::take(&mut state.retries));
        let waiting_since = Instant::now();
        for retry in &retries {
            retry
                .after
                .iter()
                .for_each(|download| download.wait(waiting_since));
        }
        let deadline = deadline + waiting_since.elapsed();
        for retry in retries {
            self.submit(retry.frame, retry.index);
        }
        self.settle(deadline, |state| Answers {
            names: mem::take(&mut state.names),
            starts: mem::take(&mut state.starts),
        })
    }

    fn submit(&self, frame: CodeAddress, index: usize) {
        lock(&self.shared.state).tickets += 1;
        let shared = Arc::clone(&self.shared);
        self.symbols.submit(frame, Ticket { shared, index });
    }

    fn settle<T>(&self, deadline: Instant, then: impl FnOnce(&mut State) -> T) -> T {
        self.symbols.flush();
        let Shared { state, done } = &*self.shared;
        let left = deadline.saturating_duration_since(Instant::now());
        then(&mut wait(done, lock(state), left, |state| {
            state.tickets == 0
        }))
    }
}

impl Ticket {
    /// Another ticket for the same frame.
    pub fn share(&self) -> Self {
        lock(&self.shared.state).tickets += 1;
        Self {
            shared: Arc::clone(&self.shared),
            index: self.index,
        }
    }

    /// Says where the frame's function starts.
    pub fn place(&self, start: ElfAddress) {
        lock(&self.shared.state).starts.insert(self.index, start);
    }

    /// Replaces any earlier answer.
    pub fn answer(&self, symbolized: Symbolized) {
        if let Some(slot) = lock(&self.shared.state).names.get_mut(self.index) {
            *slot = symbolized;
        }
    }

    /// Gives what DWARF adds to the answer, which may be nothing.
    pub fn refine(&self, better: Option<Symbolized>) {
        if let Some(slot) = lock(&self.shared.state).names.get_mut(self.index) {
            slot.lacks_debug_info = false;
            if let Some(better) = better {
                *slot = better;
            }
        }
    }

    /// Says why DWARF adds nothing to the answer, or less than it should.
    pub fn note_fault(&self, cause: &Arc<str>) {
        if let Some(slot) = lock(&self.shared.state).names.get_mut(self.index) {
            slot.lacks_debug_info = false;
            slot.debug_info_fault = Some(Arc::clone(cause));
        }
    }

    /// Has the frame named once more in `SymbolRequests::finish`.
    pub fn retry(&self, frame: CodeAddress, after: Option<Arc<Download>>) {
        lock(&self.shared.state).retries.push(Retry {
            index: self.index,
            frame,
            after,
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.tickets -= 1;
        if state.tickets == 0 {
            self.shared.done.notify_all();
        }
    }
}
