//! Waiting for the end: a signal, the targets' exit, or the command's.

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::{Child, ExitCode},
    sync::{
        Arc, OnceLock,
        mpsc::{Receiver, Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use tokio::{
    runtime::{Builder, Handle},
    signal::unix::{SignalKind, signal},
};

use super::{Launch, Selector, orphans};

/// `timeout` and some shells send one interrupt twice: to the process, and to its group.
const ECHO: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Signal(Signal),
    /// Every process given with `-p` has exited.
    Targets,
    Command,
    /// The work that was being waited on has failed. `Watch::finish` returns the error.
    Failure,
}

struct Launched {
    child: Child,
    descriptor: OwnedFd,
}

pub struct Watch {
    runtime: Handle,
    sender: Sender<Ending>,
    endings: Receiver<Ending>,
    command: Option<Launched>,
    failure: Arc<OnceLock<String>>,
}

impl Watch {
    /// From now on the first SIGINT, SIGTERM or SIGHUP is an ending, and a later SIGINT exits.
    pub fn new(selector: &Selector) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let (sender, endings) = channel();
        let watch = Self {
            runtime: runtime.handle().clone(),
            sender,
            endings,
            command: None,
            failure: Arc::default(),
        };
        let signals = {
            let _inside = runtime.enter();
            listen(watch.sender.clone())?
        };
        thread::Builder::new()
            .name("watch".into())
            .spawn(move || runtime.block_on(signals))?;
        if let Some(pids) = selector.pids().filter(|pids| !pids.is_empty()) {
            let opened = pids.iter().map(|&pid| process_descriptor(pid));
            let living = opened.filter(|opened| !matches!(opened, Err(Errno::SRCH)));
            match living.collect() {
                Ok(living) => watch.on_exit(living, Ending::Targets),
                Err(error) => log::warn!(
                    "cannot watch for the targets' end ({error}), so only Ctrl-C or the duration will stop this"
                ),
            }
        }
        Ok(watch)
    }

    fn on_exit(&self, processes: Vec<OwnedFd>, ending: Ending) {
        let sender = self.sender.clone();
        self.runtime.spawn_blocking(move || {
            for process in processes {
                while poll(&mut [PollFd::new(&process, PollFlags::IN)], None) == Err(Errno::INTR) {}
            }
            sender.send(ending).ok()
        });
    }

    /// A way for another thread to end the wait with an error.
    pub fn on_failure(&self) -> Box<dyn Fn(anyhow::Error) + Send> {
        let (failure, sender) = (Arc::clone(&self.failure), self.sender.clone());
        Box::new(move |error| {
            if failure.set(format!("{error:#}")).is_ok() {
                let _ = sender.send(Ending::Failure);
            }
        })
    }

    /// Holds the first error that was given to `on_failure`.
    pub fn failure(&self) -> Arc<OnceLock<String>> {
        Arc::clone(&self.failure)
    }

    /// Returns the command's PID.
    pub fn launch(&mut self, command: &Launch, stdout_is_ours: bool) -> Result<u32> {
        if command.waits_for_descendants {
            orphans::adopt().context("cannot follow the command's descendants")?;
        }
        let child = command.spawn(stdout_is_ours)?;
        let pid = child.id();
        let descriptor = process_descriptor(pid).context("cannot watch the command")?;
        let watched = descriptor.try_clone()?;
        if command.waits_for_descendants {
            let sender = self.sender.clone();
            self.runtime.spawn_blocking(move || {
                orphans::wait_for_all(pid, &watched);
                sender.send(Ending::Command).ok()
            });
        } else {
            self.on_exit(vec![watched], Ending::Command);
        }
        self.command = Some(Launched { child, descriptor });
        Ok(pid)
    }

    /// Returns `None` if the time runs out first. With none given, waits for as long as it takes.
    pub fn wait(&mut self, time: Option<Duration>) -> Option<Ending> {
        let ending = self
            .endings
            .recv_timeout(time.unwrap_or(Duration::MAX))
            .ok()?;
        // A terminal sends SIGINT to the command itself.
        if let (Ending::Signal(signal), Some(command)) = (ending, &self.command)
            && signal != Signal::INT
        {
            // It fails only if the command has ended already.
            let _ = pidfd_send_signal(&command.descriptor, signal);
        }
        Some(ending)
    }

    /// Waits for the command, if there is one, and gives the status to exit with.
    /// `on_waiting` is called if the command is slow to end.
    pub fn finish(mut self, on_waiting: impl Fn()) -> Result<ExitCode> {
        let status = self.wait_for_command(on_waiting)?;
        match self.failure.get() {
            Some(failure) => Err(anyhow::anyhow!("{failure}")),
            None => Ok(status),
        }
    }

    fn wait_for_command(&mut self, on_waiting: impl Fn()) -> Result<ExitCode> {
        let mut said = false;
        loop {
            let Some(Launched { child, .. }) = &mut self.command else {
                return Ok(ExitCode::SUCCESS);
            };
            if let Some(status) = child.try_wait()? {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(ExitCode::from(code.unwrap_or(125) as u8));
            }
            if said {
                // With descendants that outlive it, no ending marks the command's own.
                self.wait(Some(4 * ECHO));
            } else if self.wait(Some(ECHO)).is_none() {
                // So that whoever reads the profile need not wait too.
                rustix::stdio::dup2_stdout(File::create("/dev/null")?)?;
                on_waiting();
                said = true;
            }
        }
    }
}

fn process_descriptor(pid: u32) -> Result<OwnedFd, Errno> {
    let pid = Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?;
    pidfd_open(pid, PidfdFlags::empty())
}

/// Whether we were started by `nohup`.
fn ignores_hangups() -> bool {
    let mask = crate::sys::procfs::status(std::process::id(), "SigIgn");
    let mask = mask.and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    mask.is_some_and(|mask| mask >> (libc::SIGHUP - 1) & 1 != 0)
}

fn listen(sender: Sender<Ending>) -> Result<impl Future<Output = ()> + use<>> {
    let mut hangup = (!ignores_hangups())
        .then(|| signal(SignalKind::hangup()))
        .transpose()?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        let mut first: Option<Instant> = None;
        loop {
            let signal = tokio::select! {
                _ = interrupt.recv() => Signal::INT,
                _ = terminate.recv() => Signal::TERM,
                Some(()) = async { hangup.as_mut()?.recv().await } => Signal::HUP,
            };
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO && signal == Signal::INT {
                std::process::exit(128 + libc::SIGINT);
            }
            if signal != Signal::INT {
                crate::sys::stream::stop_waiting_for_readers();
            }
            // No one listens once the work is done.
            let _ = sender.send(Ending::Signal(signal));
        }
    })
}
