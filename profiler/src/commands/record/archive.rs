//! The files of a rotating recording: a set for each period, of which the newest are kept.

use std::{
    collections::VecDeque,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, anyhow};

use crate::{
    formats::Format,
    output::{Destination, Outputs, summary, terminal},
    profile::{Absorb, Profile, Summary, ViewOptions},
    sys::{failure::Failure, text::cause, users::as_user},
};

pub struct Archive {
    outputs: Outputs,
    /// `--summary`, if there is to be one for each period.
    summaries: Option<Outputs>,
    options: ViewOptions,
    keep: Option<usize>,
    quiet: bool,
    /// The earliest time that the next names may carry.
    unused: SystemTime,
    /// For each output and then the summary, its files, oldest first. Empty without `keep`.
    files: Vec<VecDeque<Own>>,
    total: Summary,
    periods: u64,
    failures: u64,
    has_written: bool,
}

impl Archive {
    /// Takes `summary` if its name has `%t`. Any other is for the whole run.
    pub fn new(
        outputs: Outputs,
        summary: Option<&PathBuf>,
        options: ViewOptions,
        keep: Option<usize>,
        quiet: bool,
    ) -> Result<Self> {
        if !outputs.all_take_a_time() {
            return Err(Failure::usage(
                "with --rotate, each output must be a file with %t in its name, or every period \
                 would replace the last. For example: -o cpu-%t.pb.gz",
            ));
        }
        let as_output = |path: &PathBuf| {
            Outputs::new(std::slice::from_ref(path), Some(Format::Text), Format::Text)
        };
        let summaries = summary.map(as_output).transpose()?;
        Ok(Self {
            outputs,
            summaries: summaries.filter(Outputs::all_take_a_time),
            options,
            keep,
            quiet,
            unused: UNIX_EPOCH,
            files: Vec::new(),
            total: Summary::default(),
            periods: 0,
            failures: 0,
            has_written: false,
        })
    }

    pub fn has_summaries(&self) -> bool {
        self.summaries.is_some()
    }

    /// Writes a period's files. A failure is a warning, since the next period may fare better.
    pub fn add(&mut self, profile: Profile) {
        let summary = &profile.summary;
        let time = self.claim(profile.meta.start.unwrap_or_else(SystemTime::now));
        let mut written = (self.outputs.at(time)).write_and_list(&profile, &self.options);
        self.has_written |= !written.paths.is_empty();
        if let (Some(path), false) = (written.paths.first(), self.quiet) {
            let text = summary::text(summary, "");
            let headline = text.lines().next().unwrap_or_default().trim_end();
            terminal::say(&format!("{}: {headline}", path.display()));
        }
        let mut results = vec![written.result];
        if let Some(file) = self.summaries.as_ref().map(|outputs| outputs.at(time)) {
            let result = file.write_with(|_, to| writeln!(to, "{:#}", summary::json(summary)));
            written
                .paths
                .extend(paths(&file).filter(|_| result.is_ok()));
            results.push(result);
        }
        self.periods += 1;
        self.failures += u64::from(results.iter().any(Result::is_err));
        for error in results.into_iter().filter_map(Result::err) {
            terminal::say(&format!("profiler: {error}. Recording goes on."));
        }
        self.prune(time, &written.paths);
        self.total.absorb(profile.summary);
    }

    /// `dropped` periods never got here. Fails only if no profile at all was written.
    pub fn finish(self, dropped: u64) -> (Summary, Result<()>) {
        if !self.has_written {
            return (self.total, Err(anyhow!("no period could be written")));
        }
        let (missing, periods) = (self.failures + dropped, self.periods + dropped);
        if missing > 0 {
            terminal::say(&format!(
                "profiler: files are missing for {missing} of {periods} periods."
            ));
        }
        (self.total, Ok(()))
    }

    fn paths_at(&self, time: SystemTime) -> Vec<PathBuf> {
        let all = [&self.outputs].into_iter().chain(&self.summaries);
        all.flat_map(|outputs| paths(&outputs.at(time)).collect::<Vec<_>>())
            .collect()
    }

    /// The period's start, or the first second after it whose names are free. The clock may have
    /// been set back, and another run may share the folder.
    fn claim(&mut self, start: SystemTime) -> SystemTime {
        let seconds = start
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let mut time = self.unused.max(UNIX_EPOCH + Duration::from_secs(seconds));
        let is_taken = |time| as_user(|| Ok(self.paths_at(time).iter().any(|path| path.is_file())));
        while is_taken(time).unwrap_or(false) {
            time += Duration::from_secs(1);
        }
        self.unused = time + Duration::from_secs(1);
        time
    }

    /// A file goes only once a newer one of the same output is there to take its place.
    fn prune(&mut self, time: SystemTime, written: &[PathBuf]) {
        let Some(keep) = self.keep else { return };
        let paths = self.paths_at(time);
        self.files.resize_with(paths.len(), VecDeque::new);
        for (path, files) in paths.into_iter().zip(&mut self.files) {
            if written.contains(&path) {
                files.extend(Own::of(path));
            }
            for old in files.drain(..files.len().saturating_sub(keep)) {
                if let Err(error) = old.delete() {
                    let (path, cause) = (old.path.display(), cause(&error));
                    terminal::say(&format!("profiler: cannot delete {path}: {cause}."));
                }
            }
        }
    }
}

fn paths(outputs: &Outputs) -> impl Iterator<Item = PathBuf> {
    outputs
        .iter()
        .filter_map(|output| match &output.destination {
            Destination::Path(path) => Some(path.clone()),
            _ => None,
        })
}

/// A regular file that this run wrote.
struct Own {
    path: PathBuf,
    identity: Identity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
    /// Inode numbers are soon used again.
    modified: SystemTime,
}

fn identify(path: &Path) -> Option<Identity> {
    let file = fs::symlink_metadata(path)
        .ok()
        .filter(|file| file.is_file())?;
    Some(Identity {
        device: file.dev(),
        inode: file.ino(),
        modified: file.modified().ok()?,
    })
}

impl Own {
    fn of(path: PathBuf) -> Option<Self> {
        let identity = as_user(|| Ok(identify(&path))).ok()??;
        Some(Self { path, identity })
    }

    /// Leaves alone whatever has taken the file's name since.
    fn delete(&self) -> io::Result<()> {
        as_user(|| match identify(&self.path) == Some(self.identity) {
            true => fs::remove_file(&self.path),
            false => Ok(()),
        })
    }
}
