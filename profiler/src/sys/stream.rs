//! Writing to pipes and terminals, whose readers may never read, and past the limit on file sizes.
//! Neither may keep us from ending, or end us with the profile unsaved.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::{
        fd::BorrowedFd,
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, fstat},
    io::Errno,
};

/// How long a reader may take nothing, once we have been told to end.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);

static IS_TOLD_TO_END: AtomicBool = AtomicBool::new(false);

/// From now on, a write that waits for its reader fails after a short while.
pub fn stop_waiting_for_readers() {
    IS_TOLD_TO_END.store(true, Relaxed);
}

/// How long a reader has taken nothing since we were told to end.
#[derive(Default)]
struct Stall(Duration);

impl Stall {
    fn add_pause(&mut self) -> io::Result<()> {
        if IS_TOLD_TO_END.load(Relaxed) {
            self.0 += PAUSE;
        }
        if self.0 < PATIENCE {
            return Ok(());
        }
        let cause = "nobody reads it, and the profiler was told to end";
        Err(io::Error::new(ErrorKind::TimedOut, cause))
    }
}

/// Opens a file that exists. A FIFO waits for its reader.
pub fn open(path: &Path, append: bool) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).append(append);
    if !path.metadata()?.file_type().is_fifo() {
        return options.open(path);
    }
    let mut stall = Stall::default();
    loop {
        match options.custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => stall.add_pause()?,
            opened => return opened,
        }
        thread::sleep(PAUSE);
    }
}

/// Writes only what the descriptor has room for. Its flags stay as they are, since others share them.
pub struct Stream<'a> {
    descriptor: BorrowedFd<'a>,
    is_regular: bool,
    stall: Stall,
}

impl<'a> Stream<'a> {
    pub fn new(descriptor: BorrowedFd<'a>) -> Self {
        let kind = fstat(descriptor).map(|status| FileType::from_raw_mode(status.st_mode));
        Self {
            descriptor,
            is_regular: kind == Ok(FileType::RegularFile),
            stall: Stall::default(),
        }
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_regular {
            return Ok(rustix::io::write(self.descriptor, bytes)?);
        }
        let pause = Timespec {
            tv_sec: 0,
            tv_nsec: PAUSE.subsec_nanos().into(),
        };
        // A pipe that polls as writable has room for this much.
        let part = &bytes[..bytes.len().min(libc::PIPE_BUF)];
        loop {
            let mut polled = [PollFd::new(&self.descriptor, PollFlags::OUT)];
            if poll(&mut polled, Some(&pause))? > 0 {
                match rustix::io::write(self.descriptor, part) {
                    Err(Errno::AGAIN) => thread::sleep(PAUSE),
                    written => {
                        self.stall = Stall::default();
                        return Ok(written?);
                    }
                }
            }
            self.stall.add_pause()?;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Has a write past `ulimit -f` fail, where SIGXFSZ would kill us. An exec undoes a handler, so a
/// launched command meets the limit as it would have without us.
#[expect(unsafe_code, reason = "a signal handler")]
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler touches nothing.
    unsafe {
        if libc::signal(libc::SIGXFSZ, do_nothing as *const () as usize) == libc::SIG_IGN {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
}
