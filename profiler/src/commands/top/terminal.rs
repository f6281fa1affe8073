//! Taking over the terminal, and reading its keys.

use std::{
    env,
    fs::File,
    io::{self, BufWriter, IsTerminal, Stdout, Write},
    mem::ManuallyDrop,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use ratatui::{
    Frame,
    backend::CrosstermBackend,
    crossterm::event::{self, Event},
};
use rustix::{
    process::{Signal, kill_current_process_group},
    termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr},
};

use super::restore;

/// The alternate screen, cleared.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J";

/// Whether there is a screen to draw on, and a keyboard.
pub fn has_terminal() -> bool {
    io::stdout().is_terminal()
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
        && (io::stdin().is_terminal() || File::open("/dev/tty").is_ok())
}

pub fn wants_colour() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// The terminal is given back when this is dropped.
pub struct Terminal {
    /// Never dropped: ratatui's clean-up panics after a hang-up, and `restore` does the same work.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    /// Keys are read for as long as this lives.
    _listening: Arc<()>,
}

impl Terminal {
    /// `tell` gets each key and each change of size, on another thread.
    pub fn take(tell: impl Fn(Event) + Send + 'static) -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let listening = Arc::new(());
        let wanted = Arc::downgrade(&listening);
        let this = Self {
            screen: ManuallyDrop::new(ratatui::Terminal::new(backend)?),
            _listening: listening,
        };
        enter()?;
        // Not on our thread: crossterm's read never returns once the terminal has hung up.
        thread::Builder::new()
            .name("keys".into())
            .spawn(move || listen(&wanted, tell))?;
        Ok(this)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.screen.draw(draw).map(drop)
    }

    /// Makes the next `draw` start from an empty screen.
    pub fn clear(&mut self) -> io::Result<()> {
        self.screen.swap_buffers();
        io::stdout().write_all(b"\x1b[2J")
    }

    /// Does what Ctrl-Z does, and returns once the job is in the foreground again.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore::restore();
        kill_current_process_group(Signal::TSTP)?;
        enter()?;
        self.clear()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore::restore();
    }
}

fn enter() -> io::Result<()> {
    let mut modes = tcgetattr(io::stdout())?;
    restore::arm(&modes);
    modes.make_raw();
    // Ctrl-C stays a signal, so that it reaches a launched command. Ctrl-Z becomes a key.
    modes.local_modes |= LocalModes::ISIG;
    modes.special_codes[SpecialCodeIndex::VSUSP] = libc::_POSIX_VDISABLE;
    tcsetattr(io::stdout(), OptionalActions::Now, &modes)?;
    io::stdout().write_all(ENTER)?;
    io::stdout().flush()
}

fn listen(wanted: &Weak<()>, tell: impl Fn(Event)) -> io::Result<()> {
    while wanted.strong_count() > 0 {
        if event::poll(Duration::from_millis(100))? {
            tell(event::read()?);
        }
    }
    Ok(())
}
