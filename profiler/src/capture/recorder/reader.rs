//! Moving what the kernel has sent into the pipeline, and keeping the time of each period.

use std::{
    fs::File,
    mem,
    os::fd::OwnedFd,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Settings;
use crate::{
    capture::{
        bpf::{Plan, Rate, Sampler},
        targets::{Target, cgroup_members},
    },
    profile::{Measure, Meta},
    stacks::{
        pipeline::{Interval, Losses, Pipeline, SampleBatch, Summary},
        process::SidebandEvent,
    },
    sys::clock,
};

/// How long what has been replaced is kept, after the last sample that could need it. It covers a
/// sample that was stamped and then held up, by a hypervisor say.
const GRACE: u64 = 250_000_000;

pub struct Reader {
    sampler: Sampler,
    pipeline: Pipeline,
    batch: SampleBatch,
    changes: Vec<SidebandEvent>,
    /// Of the current period.
    meta: Meta,
    running_since: Option<u64>,
    lost_before: Losses,
    /// When sampling last stopped.
    stopped: u64,
    cgroup: Option<File>,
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

        let sampler = Sampler::load(&target.selector, &settings.plan)?;
        let measure = measure(&settings.plan);
        Ok(Self {
            sampler,
            pipeline: Pipeline::new(
                &target.selector.scope(),
                &settings.symbols,
                settings.timeline,
                &measure,
            ),
            batch: SampleBatch::default(),
            changes: Vec::new(),
            meta: Meta {
                measure,
                target: target.describe(),
                ..Meta::default()
            },
            running_since: None,
            lost_before: Losses::default(),
            stopped: 0,
            cgroup: target.selector.cgroup().map(File::try_clone).transpose()?,
            tidied: clock::now(),
        })
    }

    pub fn wakeups(&self) -> Result<OwnedFd> {
        self.sampler.wakeups()
    }

    /// Works through one batch, and returns whether that emptied the rings.
    fn read(&mut self) -> bool {
        // In this order, every change that led to one of the samples is read with them.
        let emptied = self.sampler.read(&mut self.batch);
        let now = self.take_batch();
        if now > self.tidied + GRACE {
            self.tidied = now;
            // Each ring is in order, and the batch has some of every ring that is not empty.
            let oldest = self.batch.samples().map(|raw| raw.sample.tag.time).min();
            let read_until = oldest.unwrap_or(if emptied { now } else { 0 });
            let tables = self.sampler.tables.as_mut();
            self.pipeline
                .forget_before(read_until.saturating_sub(GRACE), tables);
            if let Err(error) = self.sampler.follow_cpus(self.running_since.is_some()) {
                log::warn!("cannot follow a change of CPUs: {error:#}");
            }
        }
        emptied
    }

    /// Returns the time up to which changes have been read.
    fn take_batch(&mut self) -> u64 {
        self.changes.clear();
        let now = self.sampler.changes.read(&mut self.changes);
        self.pipeline.take(
            &self.changes,
            &self.batch,
            now,
            self.sampler.tables.as_mut(),
        );
        now
    }

    /// Reads once, and returns whether there is nothing more to do for now.
    pub fn work(&mut self) -> bool {
        self.read() && !self.pipeline.is_busy()
    }

    pub fn samples(&self) -> u64 {
        self.pipeline.aggregator.counts.samples
    }

    pub fn followed(&self) -> Vec<u32> {
        self.pipeline.processes.pids().collect()
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        if running == self.running_since.is_some() {
            return Ok(());
        }
        self.sampler.set_running(running)?;
        self.keep_time(running);
        if running { self.add_sleepers() } else { Ok(()) }
    }

    /// Threads that sleep throughout never switch, so they are sampled here.
    fn add_sleepers(&mut self) -> Result<()> {
        let members = self.cgroup.as_ref().map(cgroup_members);
        let sleepers = self.sampler.sleepers(members.as_deref())?;
        for sleepers in sleepers.chunks(64) {
            self.batch.clear();
            if let Some(waits) = &self.sampler.waits {
                sleepers
                    .iter()
                    .for_each(|sleeper| waits.add_sleeper(sleeper, &mut self.batch));
            }
            self.take_batch();
            self.read();
        }
        Ok(())
    }

    fn keep_time(&mut self, running: bool) {
        let now = clock::now();
        if let Some(since) = mem::replace(&mut self.running_since, running.then_some(now)) {
            self.meta.duration += Duration::from_nanos(now - since);
            self.stopped = now;
        }
        if running && self.meta.start.is_none() {
            self.meta.start = Some(SystemTime::now());
            self.pipeline.aggregator.began = now;
        }
    }

    pub fn cut(&mut self) -> Result<Interval> {
        // While sampling goes on, the rings may never be empty. What is left is the next period's.
        let running = self.running_since.is_some();
        let deadline = clock::now() + GRACE;
        while !self.read() && (!running || clock::now() < deadline) {}

        self.keep_time(running);
        let next = Meta {
            start: None,
            duration: Duration::ZERO,
            ..self.meta.clone()
        };
        let unreported = self
            .sampler
            .waits
            .as_ref()
            .map(|waits| waits.unreported(self.stopped));
        let aggregator = self
            .pipeline
            .next_aggregator(&unreported.unwrap_or_default());
        let meta = mem::replace(&mut self.meta, next);
        self.running_since = running.then_some(self.stopped);
        self.keep_time(running);

        let lost = self.sampler.losses()?;
        let before = mem::replace(&mut self.lost_before, lost);
        let summary = Summary {
            losses: Losses {
                ring_full: lost.ring_full - before.ring_full,
                too_many_threads: lost.too_many_threads - before.too_many_threads,
            },
            duration: meta.duration,
            kernel_walks: self.sampler.tables.is_some(),
            ..Summary::default()
        };
        Ok(Interval {
            meta,
            aggregator,
            summary,
        })
    }
}

fn measure(plan: &Plan) -> Measure {
    match &plan.event {
        None => Measure::OffCpu,
        Some(_) if plan.off_cpu => Measure::Wall,
        Some((event, Rate::Frequency(frequency))) if event.is_clock() => Measure::CpuTime {
            frequency: *frequency,
        },
        Some((event, rate)) => Measure::Events {
            name: event.name.clone(),
            period: if let Rate::Every(period) = rate {
                *period
            } else {
                0
            },
        },
    }
}
