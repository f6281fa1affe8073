//! Holding back stderr while the screen is ours. A launched command's output, diagnostics and a
//! panic's message all go there, and are shown afterwards.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, IsTerminal, PipeReader, Read, Write},
    os::fd::AsFd,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use rustix::stdio::{dup2_stderr, dup2_stdin};

const MAX_BYTES: usize = 1 << 20;

struct Store {
    terminal: File,
    /// The newest bytes. None once they have been shown, and more may pass straight through.
    held: Option<VecDeque<u8>>,
    dropped: usize,
}

pub struct HeldOutput {
    store: Arc<Mutex<Store>>,
    pipe: PipeReader,
}

impl HeldOutput {
    /// None if stderr goes somewhere other than a terminal.
    pub fn start() -> io::Result<Option<Self>> {
        if !io::stderr().is_terminal() {
            return Ok(None);
        }
        let store = Arc::new(Mutex::new(Store {
            terminal: io::stderr().as_fd().try_clone_to_owned()?.into(),
            held: Some(VecDeque::new()),
            dropped: 0,
        }));
        let (pipe, writer) = io::pipe()?;
        let (shared, mut reader) = (Arc::clone(&store), pipe.try_clone()?);
        thread::Builder::new().name("held".into()).spawn(move || {
            let mut buffer = [0; 1 << 14];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .take(&buffer[..count]);
            }
        })?;
        dup2_stderr(writer)?;
        Ok(Some(Self { store, pipe }))
    }

    /// Shows what has been held, and lets the rest through as it comes.
    pub fn release(&self) {
        let mut store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut held) = store.held.take() else {
            return;
        };
        // A terminal that has hung up cannot be told anything.
        let _ = dup2_stderr(&store.terminal);
        if store.dropped > 0 {
            let dropped = crate::profile::grouped(store.dropped as u64);
            crate::output::terminal::say(&format!(
                "[{dropped} earlier bytes of output are left out]"
            ));
        }
        let _ = store.terminal.write_all(held.make_contiguous());
    }
}

impl Drop for HeldOutput {
    /// Gives what is still in the pipe a moment to come through, since the process is about to end.
    fn drop(&mut self) {
        self.release();
        for _ in 0..100 {
            let is_empty = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) == 0;
            thread::sleep(Duration::from_millis(10));
            if is_empty {
                break;
            }
        }
        drop(self.store.lock());
    }
}

impl Store {
    fn take(&mut self, bytes: &[u8]) {
        let Some(held) = &mut self.held else {
            return drop(self.terminal.write_all(bytes));
        };
        held.extend(bytes);
        let excess = held.len().saturating_sub(MAX_BYTES);
        self.dropped += held.drain(..excess).len();
    }
}

/// Runs `launch` with an empty stdin in place of a terminal, so that the keys stay ours.
pub fn without_keyboard<T>(launch: impl FnOnce() -> T) -> io::Result<T> {
    if !io::stdin().is_terminal() {
        return Ok(launch());
    }
    let keyboard = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    let launched = launch();
    dup2_stdin(keyboard)?;
    Ok(launched)
}
