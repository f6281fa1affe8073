//! Moving what the kernel has sent into the pipeline, and keeping the time of each interval.

use std::{
    env,
    fs::File,
    mem,
    os::fd::OwnedFd,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{OnFailure, Settings};
use crate::{
    capture::{
        bpf::{Plan, Rate, Sampler},
        targets::{LeftOutProcesses, Selector, Target, cgroup_members, libraries},
    },
    profile::{Losses, Measure, Meta, Summary},
    stacks::{
        pipeline::{Heap, HeapMode, Inquiry, Interval, Pipeline, SampleBatch, ScriptMode},
        process::SidebandEvent,
        runtime::{Known, foresee},
    },
    sys::clock,
};

/// How long what has been replaced is kept, after the last sample that could need it. It covers a
/// sample that was stamped and then held up, by a hypervisor say.
const GRACE: u64 = 250_000_000;

const FAILED: &str = "sampling ended early, because of a fault in the profiler";

/// What the reader's thread does after a round.
pub enum Next {
    Work,
    /// Comes back soon, since sideband events will not wake it.
    Poll,
    Wait,
}

pub struct Reader {
    pub sampler: Sampler,
    pub pipeline: Pipeline,
    batch: SampleBatch,
    events: Vec<SidebandEvent>,
    /// Describes the current interval.
    meta: Meta,
    on_tracepoint: bool,
    running_since: Option<u64>,
    lost_before: Losses,
    /// When sampling last stopped.
    stopped: u64,
    cgroup: Option<File>,
    left_out: LeftOutProcesses,
    /// When the pipeline last dropped what no sample can need.
    tidied: u64,
    on_failure: OnFailure,
    /// The pipeline has panicked, so it is given nothing more.
    has_failed: bool,
    /// `PROFILER_PANIC_AFTER` makes the reader panic at this many samples, for tests.
    panic_after: Option<u64>,
}

impl Reader {
    pub fn new(target: &Target, settings: &Settings, on_failure: OnFailure) -> Result<Self> {
        // Mapped files are held open. A lower limit works too, with more reopening.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: most,
                maximum: most,
            },
        );

        let left_out = LeftOutProcesses::of(&target.selector);
        let mut sampler = Sampler::load(&target.selector, &settings.plan)?;
        if sampler.script_mode == ScriptMode::Wanted
            && let Some(runtime) = runtime_to_launch(target)
        {
            sampler.prepare(runtime);
        }
        let measure =
            (settings.plan.heap).map_or_else(|| measure(&settings.plan), HeapMode::measure);
        let mut symbols = settings.symbols.clone();
        symbols.kernel_lookup = Some(sampler.kernel_symbols.clone());
        let scope = target.selector.scope();
        let mut pipeline = Pipeline::new(&scope, &symbols, settings.timeline, &measure);
        (pipeline.waits).inquire(settings.plan.inquiry, &symbols.debug_dirs);
        pipeline.find_runtimes(sampler.script_mode);
        pipeline.heap = settings.plan.heap.map(Heap::new);
        pipeline.set_resting(true);
        pipeline.allow_inference();
        sampler.publish(pipeline.runtimes.publications.drain(..));
        Ok(Self {
            sampler,
            pipeline,
            batch: SampleBatch::default(),
            events: Vec::new(),
            meta: Meta {
                measure,
                target: target.describe(),
                host: rustix::system::uname()
                    .nodename()
                    .to_string_lossy()
                    .into_owned(),
                ..Meta::default()
            },
            on_tracepoint: matches!(&settings.plan.event, Some((event, _)) if event.is_tracepoint()),
            running_since: None,
            lost_before: Losses::default(),
            stopped: 0,
            cgroup: target.selector.cgroup().map(File::try_clone).transpose()?,
            left_out,
            tidied: clock::now(),
            on_failure,
            has_failed: false,
            panic_after: env::var("PROFILER_PANIC_AFTER")
                .ok()
                .and_then(|count| count.parse().ok()),
        })
    }

    pub fn wakeups(&self) -> Result<OwnedFd> {
        self.sampler.wakeups()
    }

    /// Works through one batch, and returns whether that emptied the rings.
    ///
    /// A panic ends the sampling. What has been counted stays whole, since each sample is added
    /// only once its stack is complete, so the interval can still be cut and saved.
    fn read(&mut self) -> bool {
        if self.has_failed {
            return true;
        }
        catch_unwind(AssertUnwindSafe(|| self.read_batch())).unwrap_or_else(|_| {
            self.has_failed = true;
            if let Err(error) = self.set_running(false) {
                log::warn!("cannot stop sampling: {error:#}");
            }
            (self.on_failure)(anyhow!(
                "{FAILED}. Please report it, with the message above"
            ));
            true
        })
    }

    fn read_batch(&mut self) -> bool {
        assert!(
            self.panic_after.is_none_or(|count| self.samples() < count),
            "PROFILER_PANIC_AFTER is set"
        );
        // In this order, every sideband event that led to one of the samples is read with them.
        let emptied = self.sampler.read(&mut self.batch);
        let now = self.take_batch();
        if now > self.tidied + GRACE {
            self.tidied = now;
            if self.running_since.is_some() {
                self.left_out.look_if_due();
            }
            // Each ring is in order, and the batch has some of every ring that is not empty.
            let oldest = self.batch.samples().map(|raw| raw.sample.tag.time).min();
            let read_until = oldest.unwrap_or(if emptied { now } else { 0 });
            let tables = self.sampler.tables.as_mut();
            self.pipeline
                .forget_before(read_until.saturating_sub(GRACE), tables);
            self.pipeline.allow_inference();
            if let Err(error) = self.sampler.follow_cpus(self.running_since.is_some()) {
                log::warn!(
                    "sampling has stopped, since CPUs came or went and the events cannot be opened again: {error:#}"
                );
            }
        }
        emptied
    }

    /// Returns the time up to which sideband events have been read.
    fn take_batch(&mut self) -> u64 {
        let mut now = self.take_sideband();
        for raw in self.batch.samples() {
            self.pipeline.wake(raw.sample);
        }
        if self.pipeline.processes.last_read() >= now {
            now = self.take_sideband();
        }
        let (sampler, pipeline) = (&mut self.sampler, &mut self.pipeline);
        pipeline.take(&[], &self.batch, now, sampler.tables.as_mut());
        sampler.publish(pipeline.runtimes.publications.drain(..));
        now
    }

    fn take_sideband(&mut self) -> u64 {
        self.events.clear();
        let now = self.sampler.sideband.read(&mut self.events);
        // A short script cannot wait for the samples to be worked through.
        let (sampler, pipeline) = (&mut self.sampler, &mut self.pipeline);
        pipeline.apply(&self.events, sampler.tables.as_mut());
        sampler.publish(pipeline.runtimes.publications.drain(..));
        now
    }

    /// Reads once.
    pub fn work(&mut self) -> Next {
        match self.read() {
            _ if self.has_failed => Next::Wait,
            false => Next::Work,
            true if self.pipeline.is_busy() => Next::Work,
            true if self.sampler.sideband.is_flooded() => Next::Poll,
            true => Next::Wait,
        }
    }

    pub fn samples(&self) -> u64 {
        self.pipeline.aggregator.counts.samples
    }

    pub fn followed(&self) -> Vec<u32> {
        self.pipeline.processes.pids().collect()
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        let running = running && !self.has_failed;
        if running == self.running_since.is_some() {
            return Ok(());
        }
        // A pipeline that has panicked is given nothing more.
        if !self.has_failed {
            self.pipeline.set_resting(!running);
            self.sampler
                .publish(self.pipeline.runtimes.publications.drain(..));
        }
        self.sampler.set_running(running)?;
        self.keep_time(running);
        self.left_out.look_for_more();
        self.left_out.look(!running);
        if running { self.add_sleepers() } else { Ok(()) }
    }

    /// Threads that sleep throughout never switch, so they are sampled here.
    fn add_sleepers(&mut self) -> Result<()> {
        let members = self.cgroup.as_ref().map(cgroup_members);
        let sleepers = self.sampler.sleepers(members.as_deref())?;
        for sleepers in sleepers.chunks(64) {
            self.batch.clear();
            if let Some(waits) = &self.sampler.waits {
                for sleeper in sleepers {
                    let script = self.pipeline.walk_sleeper(sleeper);
                    waits.add_sleeper(sleeper, script, &mut self.batch);
                }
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
        // While sampling goes on, the rings may never be empty. What is left is the next interval's.
        let deadline = clock::now() + GRACE;
        while !self.read() && (self.running_since.is_none() || clock::now() < deadline) {}

        let running = self.running_since.is_some();
        self.keep_time(running);
        let next = Meta {
            start: None,
            duration: Duration::ZERO,
            ..self.meta.clone()
        };
        if let Some(waits) = &self.sampler.waits {
            (self.pipeline.waits).find_holders(self.stopped, &|| waits.blocked());
        }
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
                skipped: lost.skipped - before.skipped,
            },
            duration: meta.duration,
            left_out_cpu: match running {
                true => self.left_out.look_at_all_and_take(),
                false => self.left_out.take(),
            },
            kernel_walks: self.sampler.tables.is_some(),
            ..Summary::default()
        };
        Ok(Interval {
            meta,
            aggregator,
            summary,
            on_tracepoint: self.on_tracepoint,
        })
    }
}

/// The runtime that the command will have, where its files show that. Verifying a runtime's programs
/// takes about as long as an interpreter takes to start.
fn runtime_to_launch(target: &Target) -> Option<&'static Known> {
    let is_target = matches!(target.selector, Selector::Launched);
    let command = target.command.as_ref().filter(|_| is_target)?;
    libraries::run_by(command.program()).find_map(|file| foresee(&file.into()))
}

fn measure(plan: &Plan) -> Measure {
    match &plan.event {
        None if plan.inquiry == Inquiry::Locks => Measure::Locks,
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
