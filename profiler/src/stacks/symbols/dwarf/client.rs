//! Our side of the DWARF child: starting it, asking it, and replacing it when it dies.

use std::{
    env,
    ffi::OsStr,
    fmt,
    fs::File,
    io::{self, ErrorKind, Write},
    ops::Range,
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use super::{
    DwarfFiles,
    protocol::{Answer, Channel, Limits, Query, Reply, Request, Rows, Wanted},
    sections::{self, scratch_file},
    server::PROGRAM_NAME,
};
use crate::{
    stacks::binary::Binary,
    sys::{helper::Helper, text::cause},
};

/// How long past its CPU time a child may be silent. Then it is stopped, or stuck on a file.
const SILENCE: Duration = Duration::from_secs(60);

/// How many files the child may ask for in one request. A frame needs one or two.
const MAX_WANTED: usize = 1024;

/// Why a file gave no lines.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    CannotStart(String),
    /// The child says so, and goes on.
    Unreadable(String),
    OutOfTime,
    /// By someone else, such as the kernel when memory is short.
    Killed,
    Crashed,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the process that reads DWARF ")?;
        match self {
            Self::CannotStart(cause) => write!(formatter, "could not start ({cause})"),
            Self::Unreadable(cause) => write!(formatter, "could not open it ({cause})"),
            Self::OutOfTime => formatter.write_str("ran out of time"),
            Self::Killed => formatter.write_str("was killed"),
            Self::Crashed => formatter.write_str("crashed or ran out of memory"),
        }
    }
}

/// The child starts at the first request. It dies with the thread that made that request.
#[derive(Default)]
pub struct Client {
    child: Option<Child>,
}

struct Child {
    /// It is dropped first. Once the channel closes the child exits, and its own peak cannot be read.
    process: Helper,
    channel: Channel,
}

impl Client {
    /// Gives one answer for each query. Adds the size of any split DWARF that it takes to `dwarf_size`.
    pub fn resolve(
        &mut self,
        files: &DwarfFiles,
        queries: &[Query],
        limits: Limits,
        dwarf_size: &mut u64,
    ) -> Result<Vec<Answer>, Failure> {
        let request = Request::Resolve {
            file_id: files.main.id().0,
            queries: queries.to_vec(),
            limits,
        };
        match self.ask(files, &request, limits, dwarf_size)? {
            Reply::Resolved(answers) if answers.len() == queries.len() => Ok(answers),
            _ => Err(self.dismiss()),
        }
    }

    pub fn rows(
        &mut self,
        files: &DwarfFiles,
        ranges: &[Range<u64>],
        limits: Limits,
    ) -> Result<Rows, Failure> {
        let request = Request::Rows {
            file_id: files.main.id().0,
            ranges: ranges.to_vec(),
            limits,
        };
        match self.ask(files, &request, limits, &mut 0)? {
            Reply::Rows(rows) => Ok(rows),
            _ => Err(self.dismiss()),
        }
    }

    /// Ends a child whose reply does not fit the request.
    fn dismiss(&mut self) -> Failure {
        self.child = None;
        Failure::Crashed
    }

    fn ask(
        &mut self,
        files: &DwarfFiles,
        request: &Request,
        limits: Limits,
        dwarf_size: &mut u64,
    ) -> Result<Reply, Failure> {
        let was_dead = self.child.as_ref().is_some_and(Child::has_hung_up);
        if was_dead {
            self.child = None;
        }
        match self.try_to_ask(files, request, limits, dwarf_size) {
            // Neither is the file's fault. Ctrl-C can kill a child in its first millisecond.
            Err(Failure::Killed | Failure::CannotStart(_)) => {
                self.try_to_ask(files, request, limits, dwarf_size)
            }
            outcome => outcome,
        }
    }

    /// Has the child free what it has read of all other files. With none left, it ends.
    pub fn keep_only(&mut self, file_ids: Vec<u32>) {
        let is_needed = !file_ids.is_empty();
        let request = Request::KeepOnly { file_ids };
        self.child
            .take_if(|child| !is_needed || child.channel.send(&request, None).is_err());
    }

    #[cfg(test)]
    pub fn pid(&self) -> Option<u32> {
        Some(self.child.as_ref()?.process.pid())
    }

    fn try_to_ask(
        &mut self,
        files: &DwarfFiles,
        request: &Request,
        limits: Limits,
        dwarf_size: &mut u64,
    ) -> Result<Reply, Failure> {
        let child = match self.child.take() {
            Some(child) => child,
            None => Child::start().map_err(|error| Failure::CannotStart(cause(&error)))?,
        };
        let outcome = match child.exchange(files, request, limits, dwarf_size) {
            Ok(Reply::Failed(cause)) => Err(Failure::Unreadable(cause)),
            Ok(reply) => Ok(reply),
            Err(error) => return Err(child.cause_of_death(&error)),
        };
        self.child = Some(child);
        outcome
    }
}

impl Child {
    fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(SILENCE))?;
        ours.set_write_timeout(Some(SILENCE))?;
        // This path leads to the running program even if that has been replaced on disk. The
        // child gives up our rights only after the exec, which may need them.
        let mut command = Command::new("/proc/self/exe");
        let kept = ["LD_LIBRARY_PATH", "TMPDIR"].into_iter();
        command
            .arg0(OsStr::from_bytes(PROGRAM_NAME.to_bytes()))
            .env_clear()
            .envs(kept.filter_map(|name| Some((name, env::var_os(name)?))))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = Helper::spawn(&mut command)?;
        // It holds the child's end of the socket, which would hide the child's death.
        drop(command);
        let channel = Channel(ours);
        match channel.receive()? {
            Reply::Ready => Ok(Self { channel, process }),
            Reply::Failed(cause) => Err(io::Error::other(cause)),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    /// Between requests, only its death makes the socket readable.
    fn has_hung_up(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let mut socket = [PollFd::new(&self.channel.0, PollFlags::IN)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// Sends a request and the files that the child then asks for, and returns its last reply.
    fn exchange(
        &self,
        files: &DwarfFiles,
        request: &Request,
        limits: Limits,
        dwarf_size: &mut u64,
    ) -> io::Result<Reply> {
        let timeout = SILENCE + Duration::from_secs(limits.cpu_seconds);
        self.channel.0.set_read_timeout(Some(timeout))?;
        self.channel.send(request, None)?;
        let DwarfFiles {
            main,
            supplement,
            program,
            debug_dirs,
        } = files;
        for _ in 0..MAX_WANTED {
            let mut split = |found: Option<Binary>| {
                *dwarf_size += found.as_ref().map_or(0, sections::dwarf_size);
                descriptor_of(&found?)
            };
            let file = match self.channel.receive()? {
                Reply::Wants(Wanted::Main) => descriptor_of(main),
                Reply::Wants(Wanted::Supplement) => supplement.as_deref().and_then(descriptor_of),
                Reply::Wants(Wanted::Package) => split(program.find_package(main, debug_dirs)),
                Reply::Wants(Wanted::Unit {
                    folder,
                    name,
                    rejected,
                }) => split(program.find_split_unit(&folder, &name, rejected, debug_dirs)),
                reply => return Ok(reply),
            };
            self.channel.send(&Request::File, file.as_deref())?;
        }
        Err(ErrorKind::InvalidData.into())
    }

    fn cause_of_death(self, error: &io::Error) -> Failure {
        let signal = self.process.end().and_then(|status| status.signal());
        match (error.kind(), signal) {
            (ErrorKind::WouldBlock, _) | (_, Some(libc::SIGXCPU)) => Failure::OutOfTime,
            (ErrorKind::InvalidData, _) => Failure::Crashed,
            (_, Some(libc::SIGKILL)) => Failure::Killed,
            _ => Failure::Crashed,
        }
    }
}

/// The open file, or a copy of it where only its mapping is left.
fn descriptor_of(binary: &Binary) -> Option<Arc<File>> {
    binary.file().or_else(|| {
        let data = binary.data()?;
        let mut copy = scratch_file(data.len() as u64).ok()?;
        for chunk in data.chunks(8 << 20) {
            copy.write_all(chunk).ok()?;
            binary.release_pages();
        }
        Some(Arc::new(copy))
    })
}
