//! The titles that processes give themselves, such as `postgres: walwriter`.
//!
//! A title is in its process's memory, and reading that can block, so a thread of its own does it.

use std::{
    fs::{self, File},
    io::Read,
    mem,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::file_name;

/// In bytes.
const LONGEST_TITLE: u64 = 256;
/// A process is read when it is first sampled, and then after pauses that double between these.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(5);
/// How long a profile waits for the last titles.
const PATIENCE: Duration = Duration::from_secs(2);
/// Each interval has a thread, and a target can keep one waiting for ever.
const MAX_THREADS: usize = 64;
const VARIES: &str = " ...";

static THREADS: AtomicUsize = AtomicUsize::new(0);

/// By PID and name, so that a title outlives neither an exec nor its process.
pub type TitlesByProcess = FxHashMap<(u32, String), String>;

/// The titles of one interval's processes.
#[derive(Default)]
pub struct Titles {
    is_off: bool,
    asked: FxHashSet<u32>,
    found: Arc<Mutex<TitlesByProcess>>,
    thread: Option<TitleThread>,
}

struct TitleThread {
    pids: Sender<u32>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

struct Watched {
    pid: u32,
    due: Instant,
    pause: Duration,
}

impl Titles {
    /// For processes that are not this machine's.
    pub fn none() -> Self {
        Self {
            is_off: true,
            ..Self::default()
        }
    }

    /// Never waits.
    pub fn watch(&mut self, pid: u32) {
        if self.is_off || pid == 0 || !self.asked.insert(pid) {
            return;
        }
        if self.thread.is_none() && THREADS.load(Relaxed) < MAX_THREADS {
            let ((pids, asked), (ending, ended)) = (channel(), channel());
            let found = Arc::clone(&self.found);
            let started = thread::Builder::new().name("titles".into()).spawn(move || {
                THREADS.fetch_add(1, Relaxed);
                keep_reading(&asked, &found);
                THREADS.fetch_sub(1, Relaxed);
                drop(ending);
            });
            self.thread = started.ok().map(|_| TitleThread { pids, ended });
        }
        if let Some(thread) = &self.thread {
            let _ = thread.pids.send(pid);
        }
    }

    pub fn finish(self) -> TitlesByProcess {
        if let Some(TitleThread { pids, ended }) = self.thread {
            drop(pids);
            let _ = ended.recv_timeout(PATIENCE);
        }
        mem::take(&mut self.found.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn keep_reading(asked: &Receiver<u32>, found: &Mutex<TitlesByProcess>) {
    // Says whether the process is still there.
    let read = |pid: u32| {
        let Some((name, argument)) = name_and_first_argument(pid) else {
            return false;
        };
        if is_title(&name, &argument) {
            let mut found = found.lock().unwrap_or_else(PoisonError::into_inner);
            let entry = found.entry((pid, name));
            let entry = entry.and_modify(|known| *known = common_title(known, &argument));
            entry.or_insert(argument);
        }
        true
    };
    let (mut watched, mut next_round) = (Vec::new(), Instant::now() + FIRST_PAUSE);
    loop {
        match asked.recv_timeout(next_round.saturating_duration_since(Instant::now())) {
            Ok(pid) if read(pid) => watched.push(Watched {
                pid,
                due: Instant::now(),
                pause: FIRST_PAUSE,
            }),
            Err(RecvTimeoutError::Disconnected) => return,
            _ => {}
        }
        let now = Instant::now();
        if now >= next_round {
            next_round = now + FIRST_PAUSE;
            watched.retain_mut(|process| {
                if process.due > now {
                    return true;
                }
                process.due = now + process.pause;
                process.pause = LAST_PAUSE.min(2 * process.pause);
                read(process.pid)
            });
        }
    }
}

/// The other arguments may hold secrets, and a saved profile travels.
fn name_and_first_argument(pid: u32) -> Option<(String, String)> {
    let name = || fs::read(format!("/proc/{pid}/comm")).ok();
    let (before, mut arguments) = (name()?, Vec::new());
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    file.take(LONGEST_TITLE).read_to_end(&mut arguments).ok()?;
    if name()? != before {
        arguments.clear();
    }
    let first = arguments.split(|&byte| byte == 0).next()?.trim_ascii();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some((text(before.strip_suffix(b"\n")?), text(first)))
}

/// Unless a process rewrites it, its first argument is its program's name or path.
fn is_title(name: &str, argument: &str) -> bool {
    let is_path =
        argument.contains('/') && (!argument.contains(' ') || file_name(argument) == name);
    !argument.is_empty() && argument != name && !is_path
}

/// What holds of a process that had both titles: the words that they start with, or else both.
fn common_title(known: &str, new: &str) -> String {
    let steady = known.strip_suffix(VARIES).unwrap_or(known);
    let pairs = steady.split(' ').zip(new.split(' '));
    let words: Vec<&str> = pairs.map_while(|(a, b)| (a == b).then_some(a)).collect();
    match known.split_once(" → ") {
        _ if known == new => new.to_owned(),
        Some((first, _)) => format!("{first} → {new}"),
        None if words.is_empty() => format!("{known} → {new}"),
        None => words.join(" ") + VARIES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_own_name_or_path_is_no_title() {
        for argument in ["", "app", "./app", "/my tools/app", "/usr/bin/python3"] {
            assert!(!is_title("app", argument), "{argument}");
        }
        for argument in ["app: writer", "app: master /etc/app.conf", "worker-1"] {
            assert!(is_title("app", argument), "{argument}");
        }
    }

    #[test]
    fn a_title_that_changes_keeps_what_is_steady() {
        for (titles, expected) in [
            (&["db: writer", "db: writer"][..], "db: writer"),
            (
                &["db: ann idle", "db: ann UPDATE", "db: ann idle"],
                "db: ann ...",
            ),
            (&["db: ann", "db: ann UPDATE", "db: bob"], "db: ..."),
            (&["load", "sort", "save"], "load → save"),
        ] {
            let join = |known: String, new: &&str| common_title(&known, new);
            assert_eq!(
                titles[1..].iter().fold(titles[0].to_owned(), join),
                expected
            );
        }
    }
}
