//! The sampling programs, attached to their events.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{Array, MapData, PerCpuArray};
use profiler_common::{
    config::{MAX_RINGS, Sampling, counter},
    records::Sleeper,
};
use rustix::event::epoll;

use super::{
    Event, PerfEvent, Programs, Rate, Sideband, Tables, host, ksym::KernelSymbols,
    linked::HEAP_OBJECT, perf::use_our_clock, programs::loader, runtimes::Attachments,
    sample_ring::SampleRing, syscall, waits::WaitMap,
};
use crate::{
    capture::targets::Selector,
    profile::Losses,
    stacks::{
        pipeline::{HeapMode, Inquiry, Publication, SampleBatch, ScriptMode},
        runtime::Known,
    },
};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/sampler.x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/sampler.aarch64.o");

const RINGS: [&str; MAX_RINGS as usize] = ["RING_0", "RING_1", "RING_2", "RING_3"];
const CPUS_PER_RING: usize = 32;

/// Sideband events wait while a batch is worked through, so batches are small.
const BATCH_BYTES: usize = 512 << 10;

/// Which halves of each stack to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Halves {
    pub user: bool,
    pub kernel: bool,
}

/// What to sample.
#[derive(Clone)]
pub struct Plan {
    /// None for time off the CPU alone.
    pub event: Option<(Event, Rate)>,
    pub off_cpu: bool,
    pub inquiry: Inquiry,
    /// Never add waits together in the kernel, so that each has its own start and length.
    pub true_wait_times: bool,
    pub halves: Halves,
    pub include_idle: bool,
    /// Record the frames of language runtimes.
    pub scripts: bool,
    /// Sample allocations, in place of an event. `probes::heap` places the probes.
    pub heap: Option<HeapMode>,
}

impl Plan {
    /// How many runs of the program make one sample. Only a tracepoint's runs for every event.
    fn every(&self) -> u64 {
        match &self.event {
            Some((event, Rate::Every(every))) if event.is_tracepoint() => *every,
            _ => 1,
        }
    }
}

pub struct Sampler {
    events: Vec<PerfEvent>,
    programs: Programs,
    plan: Plan,
    /// Those that the events are open on.
    cpus: Vec<u32>,
    arrivals: Vec<Option<u64>>,
    wakeups: OwnedFd,
    rings: Vec<SampleRing>,
    running: Array<MapData, u32>,
    counters: PerCpuArray<MapData, u64>,
    attachments: Attachments,
    pub script_mode: ScriptMode,
    pub sideband: Sideband,
    pub waits: Option<WaitMap>,
    /// None where the kernel cannot walk stacks.
    pub tables: Option<Tables>,
    /// It outlives the sampler, until the last frame is named.
    pub kernel_symbols: Arc<Mutex<KernelSymbols>>,
}

impl Sampler {
    /// Collects sideband events from now on, but takes no samples until `set_running`.
    pub fn load(selector: &Selector, plan: &Plan) -> Result<Self> {
        let &Plan {
            halves,
            include_idle,
            ..
        } = plan;
        let cpus = host::online_cpus()?;
        let rings = cpus
            .len()
            .div_ceil(CPUS_PER_RING)
            .next_power_of_two()
            // A block and its `free` must come in order.
            .min(if plan.heap.is_some() { 1 } else { RINGS.len() });
        let ring_bytes = ((cpus.len() / rings).next_power_of_two() << 20).clamp(8 << 20, 16 << 20);
        let walks = host::has_bpf_loop();
        let script_mode = match plan.scripts && halves.user {
            true if walks && host::has_tail_calls() => ScriptMode::Wanted,
            true => ScriptMode::Impossible,
            false => ScriptMode::Unwanted,
        };
        let sampling = Sampling {
            runtimes: (script_mode == ScriptMode::Wanted).into(),
            wakers: WaitMap::wakers(plan.inquiry),
            every: plan.heap.map_or(plan.every(), |heap| heap.distance),
            ring_bytes: ring_bytes as u64,
            rings: rings as u32,
            user_stacks: halves.user.into(),
            kernel_stacks: halves.kernel.into(),
            user_read_hangs: host::user_read_hangs().into(),
            timed: log::log_enabled!(log::Level::Debug).into(),
            merge_waits: (!plan.true_wait_times).into(),
        };
        let globals = [("SAMPLING", bytemuck::bytes_of(&sampling))];
        let mut sizes: Vec<_> = RINGS[..rings]
            .iter()
            .map(|&ring| (ring, ring_bytes as u32))
            .collect();
        if !plan.off_cpu && plan.heap.is_none() {
            sizes.extend([("WAITS", 1), ("SCRIPTS", 1), ("COPIES", 1)]);
        }
        let object = plan.heap.map_or(OBJECT, |_| HEAP_OBJECT);
        let mut loader = loader();
        let kernel_symbols = Arc::new(Mutex::new(KernelSymbols::load(&mut loader)));
        let mut programs =
            Programs::load_with(loader, object, selector, include_idle, &globals, &sizes)?;

        if plan.heap.is_some() && walks && syscall::has_sound_uprobe_links() {
            programs.link()?;
        }

        let on_switch = variant("on_switch", walks);
        let waits = plan
            .off_cpu
            .then(|| WaitMap::attach(&mut programs, &on_switch, plan.inquiry))
            .transpose()?;
        let arrivals = host::cpu_arrivals(&cpus);
        let sideband = Sideband::open(&cpus)?;
        let events = attach(&mut programs, plan, walks, &cpus, &sideband)?;
        let on_event = plan.event.as_ref().map(|(event, _)| program_for(event));
        let in_use: Vec<_> = on_event
            .into_iter()
            .chain(plan.off_cpu.then_some("on_switch"))
            .chain(plan.heap.map(|_| "on_probe"))
            .collect();
        Ok(Self {
            attachments: Attachments::take_from(&mut programs, &in_use)?,
            script_mode,
            events,
            waits,
            rings: RINGS[..rings]
                .iter()
                .map(|ring| programs.take_map(ring))
                .collect::<Result<_>>()?,
            running: programs.take_map("RUNNING")?,
            counters: programs.take_map("COUNTERS")?,
            tables: walks
                .then(|| Tables::take_from(&mut programs))
                .transpose()?,
            sideband,
            kernel_symbols,
            programs,
            plan: plan.clone(),
            cpus,
            arrivals,
            wakeups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        })
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        if let Some(waits) = self.waits.as_mut().filter(|_| running) {
            waits.clear();
        }
        self.running.set(0, u32::from(running), 0)?;
        for event in &self.events {
            event.set_enabled(running)?;
        }
        Ok(())
    }

    /// Has the kernel walk these processes' script frames from now on.
    pub fn publish(&mut self, publications: impl Iterator<Item = Publication>) {
        for publication in publications {
            self.attachments.publish(&mut self.programs, &publication);
        }
    }

    /// Has a runtime's programs verified now, and not while its first process runs.
    pub fn prepare(&mut self, runtime: &Known) {
        self.attachments
            .prepare(&mut self.programs, runtime.program);
    }

    pub fn programs(&mut self) -> &mut Programs {
        &mut self.programs
    }

    /// An epoll descriptor that wakes when there is something to do before the next tick.
    pub fn wakeups(&self) -> Result<OwnedFd> {
        wake_on(
            &self.wakeups,
            self.rings
                .iter()
                .map(AsFd::as_fd)
                .chain(self.sideband.rings()),
        )?;
        Ok(self.wakeups.try_clone()?)
    }

    /// Opens the events afresh if a CPU has come or gone.
    pub fn follow_cpus(&mut self, running: bool) -> Result<()> {
        let cpus = host::online_cpus()?;
        let arrivals = host::cpu_arrivals(&cpus);
        if cpus != self.cpus || arrivals != self.arrivals {
            self.cpus.clear();
            self.events.clear();
            self.sideband.reopen(&cpus)?;
            wake_on(&self.wakeups, self.sideband.rings())?;
            self.events = attach(
                &mut self.programs,
                &self.plan,
                self.tables.is_some(),
                &cpus,
                &self.sideband,
            )?;
            self.events
                .iter()
                .try_for_each(|event| event.set_enabled(running))?;
            (self.cpus, self.arrivals) = (cpus, arrivals);
        }
        Ok(())
    }

    /// Refills `batch`, and returns whether that emptied the rings.
    pub fn read(&mut self, batch: &mut SampleBatch) -> bool {
        self.programs.flush_log();
        batch.clear();
        let mut emptied = true;
        for (index, ring) in self.rings.iter_mut().enumerate() {
            emptied &= ring.drain(|record| {
                batch.push(record);
                batch.bytes() <= (index + 1) * BATCH_BYTES
            });
        }
        emptied
    }

    fn sum(&self, word: u32) -> Result<u64> {
        Ok(self.counters.get(&word, 0)?.iter().sum())
    }

    /// Since loading.
    pub fn losses(&self) -> Result<Losses> {
        if let nanoseconds @ 1.. = self.sum(counter::NANOSECONDS)? {
            log::debug!("{nanoseconds} ns in the sampling program so far");
        }
        Ok(Losses {
            ring_full: self.sum(counter::RING_FULL)?,
            too_many_threads: self.sum(counter::TOO_MANY_THREADS)?,
            skipped: self.programs.skipped()?.div_ceil(self.plan.every()),
        })
    }

    /// Begins a wait for each target that is off the CPU already. `members` are the processes of
    /// the cgroup, if that is the target.
    pub fn sleepers(&mut self, members: Option<&[u32]>) -> Result<Vec<Sleeper>> {
        if self.waits.is_none() {
            return Ok(Vec::new());
        }
        self.programs
            .set_listed(members.unwrap_or_default(), true)?;
        let sleepers = WaitMap::sleepers(&mut self.programs);
        self.programs
            .set_listed(members.unwrap_or_default(), false)?;
        sleepers
    }
}

fn wake_on<'a>(wakeups: &OwnedFd, rings: impl Iterator<Item = BorrowedFd<'a>>) -> Result<()> {
    // By edge, since a ring is readable with even one sample in it.
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    for ring in rings {
        epoll::add(wakeups, ring, epoll::EventData::new_u64(0), flags)?;
    }
    Ok(())
}

fn program_for(event: &Event) -> &'static str {
    if event.is_tracepoint() {
        "on_trace"
    } else {
        "on_event"
    }
}

fn variant(program: &str, walks: bool) -> String {
    format!("{program}{}", if walks { "" } else { "_no_loop" })
}

/// Opens the plan's event, disabled, and gives it its program.
fn attach(
    programs: &mut Programs,
    plan: &Plan,
    walks: bool,
    cpus: &[u32],
    sideband: &Sideband,
) -> Result<Vec<PerfEvent>> {
    let Some((event, rate)) = &plan.event else {
        return Ok(Vec::new());
    };
    let events = open_events(event, *rate, plan.include_idle, cpus, sideband)?;
    let program = programs.descriptor(&variant(program_for(event), walks))?;
    for event in &events {
        event
            .attach(program)
            .context("cannot attach to the perf event")?;
    }
    Ok(events)
}

fn open_events(
    event: &Event,
    rate: Rate,
    include_idle: bool,
    cpus: &[u32],
    sideband: &Sideband,
) -> Result<Vec<PerfEvent>> {
    let mut attributes = event.attributes();
    attributes.set_disabled(1);
    use_our_clock(&mut attributes);
    if event.is_tracepoint() {
        // Its programs run on every CPU, whichever the event is for.
        let opened = PerfEvent::open(attributes, None, cpus.first().copied());
        return Ok(vec![opened.map_err(|error| explain(event, &error))?]);
    }
    match rate {
        Rate::Every(period) => attributes.__bindgen_anon_1.sample_period = period,
        Rate::Frequency(frequency) => {
            let highest = host::highest_rate().unwrap_or(u32::MAX);
            ensure!(
                frequency <= highest,
                "{frequency} Hz is above this kernel's limit, \
                 kernel.perf_event_max_sample_rate = {highest}. Use -F {highest} or less"
            );
            attributes.set_freq(1);
            attributes.__bindgen_anon_1.sample_freq = frequency.into();
        }
    }
    // Only the clocks can do this. The program's filter does it for the rest.
    attributes.set_exclude_idle((event.is_clock() && !include_idle).into());
    let open = |(&cpu, ring): (&u32, BorrowedFd)| {
        let opened = PerfEvent::open(attributes, None, Some(cpu))?;
        // So that we hear of throttling.
        opened.write_to(ring)?;
        Ok(opened)
    };
    let opened: io::Result<_> = cpus.iter().zip(sideband.rings()).map(open).collect();
    opened.map_err(|error| explain(event, &error))
}

fn explain(event: &Event, error: &io::Error) -> anyhow::Error {
    let name = &event.name;
    match error.raw_os_error() {
        Some(libc::EOPNOTSUPP | libc::EINVAL) if event.precision > 0 => anyhow!(
            "this machine cannot sample `{name}` so precisely. `:P` takes the most that it can"
        ),
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL) => anyhow!(
            "this machine has no counter that can sample `{name}`; virtual machines seldom do. \
             Use -e cpu-clock, or see `profiler list`"
        ),
        _ => anyhow!("cannot open the event `{name}`: {error}"),
    }
}
