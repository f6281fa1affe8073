//! Debug files from debuginfod servers, fetched in the background and kept on disk.

mod servers;

use std::{
    env,
    fs::{self, DirBuilder},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

pub use servers::take_server_failures;

use self::servers::{Servers, note_failure};
use super::worker_thread::{TIMEOUT, catch, lock, wait};
use crate::{
    stacks::binary::Binary,
    sys::text::{cause, hex},
};

const THREADS: usize = 4;
const MAX_QUEUED: usize = 1024;
/// A profile waits no longer than this for a server that sends nothing.
const SILENCE: Duration = Duration::from_secs(3);
const LARGEST_FILE: u64 = 4 << 30;
/// In bytes. The oldest files make room.
const CACHE_SIZE: u64 = 4 << 30;

pub struct Debuginfod(mpsc::SyncSender<Arc<Download>>);

pub struct Download {
    build_id: Vec<u8>,
    state: Mutex<State>,
    done: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Option<Fetched>>,
    /// The one that is being asked, if any.
    server: String,
    last_data: Option<Instant>,
    /// One profile has waited in vain, so the next ones of a continuous run do not.
    is_overdue: bool,
}

#[derive(Clone)]
pub struct Fetched {
    pub debug_file: Arc<Binary>,
    pub supplement: Option<Arc<Binary>>,
}

struct Client {
    servers: Servers,
    cache: Option<PathBuf>,
}

impl Debuginfod {
    /// Nothing, unless there is a server to ask.
    pub fn new(urls: Vec<String>) -> Option<Self> {
        let client = Arc::new(Client {
            servers: Servers::new(urls)?,
            cache: cache_folder(),
        });
        let (sender, receiver) = mpsc::sync_channel::<Arc<Download>>(MAX_QUEUED);
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..THREADS {
            let (client, receiver) = (Arc::clone(&client), Arc::clone(&receiver));
            let work = move || {
                let next = || lock(&receiver).recv().ok();
                while let Some(download) = next() {
                    let outcome = catch(|| client.fetch_with_supplement(&download)).flatten();
                    lock(&download.state).outcome = Some(outcome);
                    download.done.notify_all();
                }
            };
            thread::Builder::new()
                .name("debuginfod".into())
                .spawn(work)
                .ok()?;
        }
        Some(Self(sender))
    }

    pub fn fetch(&self, build_id: &[u8]) -> Option<Arc<Download>> {
        build_id.first()?;
        let download = Arc::new(Download {
            build_id: build_id.to_vec(),
            state: Mutex::default(),
            done: Condvar::new(),
        });
        self.0
            .try_send(Arc::clone(&download))
            .ok()
            .map(|()| download)
    }
}

impl Download {
    /// Nothing while it is under way.
    pub fn outcome(&self) -> Option<Option<Fetched>> {
        lock(&self.state).outcome.clone()
    }

    /// Waits for as long as the requests may last.
    pub fn wait_to_end(&self) -> Option<Fetched> {
        let is_done = |state: &State| state.outcome.is_some();
        let state = wait(&self.done, lock(&self.state), Duration::MAX, is_done);
        state.outcome.clone().flatten()
    }

    /// Waits while data keeps coming, within the patience of a profile that was ready at `since`.
    pub fn wait(&self, since: Instant) {
        let mut state = lock(&self.state);
        while state.outcome.is_none() && !state.is_overdue {
            let heard = state.last_data.map_or(since, |last| last.max(since));
            let deadline = (heard + SILENCE).min(since + TIMEOUT);
            let left = deadline.saturating_duration_since(Instant::now());
            state.is_overdue = left.is_zero();
            if state.is_overdue && !state.server.is_empty() {
                let cause = "it was too slow. `profiler report --debuginfod` waits for longer";
                note_failure(&state.server, cause.into());
            }
            state = wait(&self.done, state, left, |state| state.outcome.is_some());
        }
    }
}

impl Client {
    fn fetch_with_supplement(&self, download: &Download) -> Option<Fetched> {
        let debug_file = self.fetch(&download.build_id, download)?;
        let link = debug_file.supplement_link();
        let supplement = link.and_then(|link| self.fetch(&link.build_id, download));
        Some(Fetched {
            debug_file,
            supplement,
        })
    }

    fn fetch(&self, build_id: &[u8], download: &Download) -> Option<Arc<Binary>> {
        let id = hex(build_id);
        let cached = self
            .cache
            .as_ref()
            .map(|folder| folder.join(format!("{id}.debug")));
        let found = cached.as_deref().map(open_cached);
        let found = found
            .filter(|file| file.build_id() == build_id)
            .or_else(|| {
                self.servers.urls.iter().find_map(|server| {
                    lock(&download.state).server.clone_from(server);
                    let body = self.servers.open(server, &id).transpose()?;
                    body.and_then(|body| self.save(body, build_id, cached.as_deref(), download))
                        .inspect_err(|error| note_failure(server, cause(error)))
                        .ok()
                })
            });
        found.map(Arc::new)
    }

    fn save(
        &self,
        mut body: impl Read,
        build_id: &[u8],
        cached: Option<&Path>,
        download: &Download,
    ) -> anyhow::Result<Binary> {
        // It has no name until it is whole and right, so nothing is left if we end before that.
        let mut file = match &self.cache {
            Some(folder) => tempfile::tempfile_in(folder)?,
            None => tempfile::tempfile()?,
        };
        let (mut buffer, mut size) = (vec![0; 64 << 10], 0);
        while let count @ 1.. = body.read(&mut buffer)? {
            size += count as u64;
            anyhow::ensure!(size <= LARGEST_FILE, "the file is too large");
            file.write_all(&buffer[..count])?;
            lock(&download.state).last_data = Some(Instant::now());
        }
        let path = crate::sys::files::descriptor_path(&file);
        let binary = Binary::from_path(&path);
        anyhow::ensure!(
            binary.build_id() == build_id,
            "the file is of another build"
        );
        if let Some(cached) = cached
            && keep(&path, cached).is_ok()
        {
            return Ok(open_cached(cached));
        }
        Ok(binary)
    }
}

fn open_cached(path: &Path) -> Binary {
    let binary = Binary::from_path(path);
    binary.close_descriptor();
    binary
}

fn keep(unnamed: &Path, path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let folder = fs::read_dir(path.parent().unwrap_or(path))?.flatten();
    let files = folder.filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|(file, _)| std::cmp::Reverse(file.mtime()));
    let mut total = fs::metadata(unnamed)?.len();
    for (status, file) in files {
        total += status.len();
        if total > CACHE_SIZE || file == path {
            fs::remove_file(file)?;
        }
    }
    Ok(linkat(CWD, unnamed, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Under `sudo -E` the home is another user's, where we neither write nor trust what we find.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
    let folder = base.join("profiler/debuginfod");
    let us = rustix::process::geteuid().as_raw();
    let mut existing = folder
        .ancestors()
        .filter_map(|ancestor| ancestor.symlink_metadata().ok());
    existing
        .all(|ancestor| [0, us].contains(&ancestor.uid()))
        .then_some(())?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .ok()?;
    Some(folder)
}
