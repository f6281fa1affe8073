//! `--rotate`: cutting a recording into periods on a fixed schedule. Another thread writes them, so
//! that no disk can hold up a cut.

use std::{
    sync::mpsc::{SyncSender, TrySendError, sync_channel},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::archive::Archive;
use crate::{
    capture::recorder::Recorder, commands::flags::target::duration, output::terminal,
    profile::Summary, stacks::pipeline::Interval, sys::allocator,
};

/// How many periods may wait for a slow disk. Any more are dropped.
const BACKLOG: usize = 16;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct RotateArgs {
    /// Record without gaps, and write new files this often. %t in each name is the period's start,
    /// in UTC
    #[arg(long, value_name = "TIME", value_parser = period)]
    pub rotate: Option<Duration>,
    /// Keep only the newest N of each output. Files from other runs are left alone
    #[arg(long, value_name = "N", requires = "rotate", value_parser = count)]
    pub keep: Option<usize>,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|interval| interval.as_secs() >= 1)
        .ok_or("it must be 1s or more, since %t tells files apart by the second")
}

fn count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or("it must be a number above 0. Without --keep, every file stays")
}

pub struct Rotation {
    period: Duration,
    /// The next cut, counted from the start of sampling, so that a late one shifts no other.
    edge: Duration,
    dropped_periods: u64,
    dropped_samples: u64,
    backlog: SyncSender<Interval>,
    writer: JoinHandle<Archive>,
}

impl Rotation {
    pub fn start(period: Duration, mut archive: Archive) -> Result<Self> {
        let (backlog, intervals) = sync_channel::<Interval>(BACKLOG);
        let writer = thread::Builder::new()
            .name("writer".into())
            .spawn(move || {
                for interval in intervals {
                    archive.add(interval.finish());
                    allocator::trim();
                }
                archive
            })?;
        Ok(Self {
            period,
            edge: period,
            dropped_periods: 0,
            dropped_samples: 0,
            backlog,
            writer,
        })
    }

    /// Cuts if a cut is due, and returns the time until the next.
    pub fn keep_up(&mut self, recorder: &Recorder, began: Instant) -> Result<Duration> {
        if began.elapsed() >= self.edge {
            if let Err(TrySendError::Full(interval)) = self.backlog.try_send(recorder.cut()?) {
                self.dropped_periods += 1;
                self.dropped_samples += interval.discard();
                terminal::say(&format!(
                    "profiler: a period is dropped, since {BACKLOG} wait to be written. Use a \
                     faster disk, or a longer --rotate."
                ));
            }
            // After a pause of ours, one long period stands for those that were missed.
            while began.elapsed() >= self.edge {
                self.edge += self.period;
            }
        }
        Ok(self.edge.saturating_sub(began.elapsed()))
    }

    /// Waits until every period is written, and adds up their summaries.
    pub fn finish(self, last: Interval) -> (Summary, Result<()>) {
        // It fails only if the writer has, which joining it shows.
        let _ = self.backlog.send(last);
        drop(self.backlog);
        match self.writer.join() {
            Ok(archive) => {
                let dropped = self.dropped_samples;
                let (summary, result) = archive.finish(self.dropped_periods);
                (Summary { dropped, ..summary }, result)
            }
            Err(_) => (Summary::default(), Err(anyhow!("writing the files failed"))),
        }
    }
}
