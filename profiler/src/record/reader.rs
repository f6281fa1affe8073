//! Moving what the kernel has sent into the pipeline, and keeping the time of each period.

use std::{
    mem,
    os::fd::OwnedFd,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Period, Settings, Summary, pipeline::Pipeline};
use crate::{
    kernel::{self, Batch, Change, Rate, Sampler},
    profile::{Measure, Meta},
    target::Target,
};

/// How long what has been replaced is kept, once the rings have been seen empty. It covers a
/// sample that was stamped and then held up, by a hypervisor say.
const GRACE: u64 = 250_000_000;

pub struct Reader {
    sampler: Sampler,
    pipeline: Pipeline,
    batch: Batch,
    changes: Vec<Change>,
    /// Of the current period.
    meta: Meta,
    running_since: Option<u64>,
    lost_before: u64,
    tidied: u64,
}

impl Reader {
    pub fn new(target: &Target, settings: &Settings) -> Result<Self> {
        // Mapped files are held open. A lower limit works too, with more reopening.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: most,
                maximum: most,
            },
        );

        let Settings {
            event,
            rate,
            halves,
            include_idle,
            ..
        } = settings;
        let sampler = Sampler::load(&target.selector, event, *rate, *halves, *include_idle)?;
        let measure = match *rate {
            Rate::Frequency(frequency) if event.is_clock() => Measure::CpuTime { frequency },
            Rate::Frequency(_) => Measure::Events {
                name: event.name.clone(),
                period: 0,
            },
            Rate::Every(period) => Measure::Events {
                name: event.name.clone(),
                period,
            },
        };
        Ok(Self {
            sampler,
            pipeline: Pipeline::new(&target.selector, settings, &measure),
            batch: Batch::default(),
            changes: Vec::new(),
            meta: Meta {
                measure,
                target: target.describe(),
                ..Meta::default()
            },
            running_since: None,
            lost_before: 0,
            tidied: kernel::now(),
        })
    }

    pub fn descriptors(&self) -> std::io::Result<Vec<OwnedFd>> {
        self.sampler
            .descriptors()
            .map(|it| it.try_clone_to_owned())
            .collect()
    }

    /// Works through one batch, and returns whether that emptied the rings.
    pub fn read(&mut self) -> bool {
        // In this order, every change that led to one of the samples is read with them.
        let emptied = self.sampler.read(&mut self.batch);
        self.changes.clear();
        let now = self.sampler.changes.read(&mut self.changes);
        self.pipeline.take(
            &self.changes,
            &self.batch,
            now,
            self.sampler.tables.as_mut(),
        );
        if emptied && now > self.tidied + GRACE {
            self.pipeline
                .forget_before(mem::replace(&mut self.tidied, now));
        }
        emptied
    }

    pub fn samples(&self) -> u64 {
        self.pipeline.tally.counts.samples
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        self.keep_time(running);
        self.sampler.set_running(running)
    }

    fn keep_time(&mut self, running: bool) {
        let now = kernel::now();
        if let Some(since) = mem::replace(&mut self.running_since, running.then_some(now)) {
            self.meta.duration += Duration::from_nanos(now - since);
        }
        if running && self.meta.start.is_none() {
            self.meta.start = Some(SystemTime::now());
            self.pipeline.tally.began = now;
        }
    }

    pub fn cut(&mut self) -> Result<Period> {
        // While sampling goes on, the rings may never be empty. What is left is the next period's.
        let running = self.running_since.is_some();
        let deadline = kernel::now() + GRACE;
        while !self.read() && (!running || kernel::now() < deadline) {}

        self.keep_time(running);
        let next = Meta {
            start: None,
            duration: Duration::ZERO,
            ..self.meta.clone()
        };
        let (meta, tally) = (
            mem::replace(&mut self.meta, next),
            self.pipeline.next_tally(),
        );
        self.keep_time(running);

        let lost = self.sampler.lost()?;
        let summary = Summary {
            lost: lost - mem::replace(&mut self.lost_before, lost),
            duration: meta.duration,
            kernel_walks: self.sampler.tables.is_some(),
            ..Summary::default()
        };
        Ok(Period {
            meta,
            tally,
            summary,
        })
    }
}
