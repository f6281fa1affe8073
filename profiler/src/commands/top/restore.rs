//! Giving the terminal back, however the process ends: by `exit` on any thread, or by a signal.
#![expect(unsafe_code, reason = "an exit handler and signal handlers")]

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering},
};

use rustix::{
    stdio::stdout,
    termios::{OptionalActions, Termios, tcsetattr},
};

/// Plain text, the cursor shown, and the main screen.
const LEAVE: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1049l";
/// The signals that end a process, less those that `Watch` turns into an orderly end.
const FATAL: [i32; 10] = [
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
];

static ORIGINAL: OnceLock<Termios> = OnceLock::new();
static TAKEN: AtomicBool = AtomicBool::new(false);

/// Call it before changing the terminal. The first call's modes are the ones that come back.
pub fn arm(original: &Termios) {
    if ORIGINAL.set(original.clone()).is_ok() {
        // SAFETY: the handlers are async-signal-safe, and zero is a valid `sigaction`.
        unsafe {
            libc::atexit(restore);
            for signal in FATAL {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                if action.sa_sigaction == libc::SIG_DFL {
                    action.sa_sigaction = die as *const () as usize;
                    action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                }
            }
        }
    }
    TAKEN.store(true, Ordering::SeqCst);
}

/// Restores the terminal, with system calls alone. They fail only if the terminal has gone.
pub extern "C" fn restore() {
    if let (true, Some(original)) = (TAKEN.swap(false, Ordering::SeqCst), ORIGINAL.get()) {
        let _ = rustix::io::write(stdout(), LEAVE);
        let _ = tcsetattr(stdout(), OptionalActions::Now, original);
    }
}

extern "C" fn die(signal: i32) {
    restore();
    // SAFETY: `raise` is async-signal-safe, and the signal has its default action again.
    unsafe { libc::raise(signal) };
}
