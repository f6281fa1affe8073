//! Recording, which is what `profiler` does with no subcommand.

mod archive;
mod heap;
mod rotate;

use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueHint;

use self::{
    archive::Archive,
    heap::HeapArgs,
    rotate::{RotateArgs, Rotation},
};
use super::{
    exit::explain_beside_command,
    flags::{
        outputs::OutputArgs,
        sampling::SamplingArgs,
        target::{TargetArgs, duration, time},
        view::ViewArgs,
    },
};
use crate::{
    capture::{
        bpf::Rate,
        recorder::{Recorder, Settings},
        targets::{Ending, Selector, Target, Watch},
    },
    formats::Format,
    output::{Destination, progress::Progress, summary, terminal},
    profile::Summary,
    stacks::pipeline::Inquiry,
    sys::{failure::Failure, procfs},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    /// How long to sample, such as 10s, 500ms or 1m30s [default: until Ctrl-C or the target's end]
    #[arg(short, long, value_name = "TIME", value_parser = duration, help_heading = "Sampling")]
    duration: Option<Duration>,
    /// Wait this long before sampling
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Sampling")]
    delay: Option<Duration>,
    #[command(flatten)]
    heap: HeapArgs,
    #[command(flatten)]
    outputs: OutputArgs,
    #[command(flatten)]
    rotation: RotateArgs,
    /// Keep each sample's time in the .pb.gz, for `report --from` and the Firefox Profiler
    #[arg(long, help_heading = "Output")]
    timeline: bool,
    /// Write the summary as JSON. With --rotate, one for each period if the name has %t
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Output")]
    summary: Option<PathBuf>,
    /// Show no progress and no summary
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    #[command(flatten)]
    options: ViewArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    record(&args).or_else(|error| Ok(explain_beside_command(args.target.has_command(), &error)))
}

fn record(args: &Args) -> Result<ExitCode> {
    let options = args.options.options()?;
    let mut target = args.target.target()?;
    let heap = args.heap.mode(&target, args.sampling.event.count)?;
    let mut summary_file = args.summary.as_ref().map(Destination::check).transpose()?;
    let (outputs, mut rotation) = match args.rotation.rotate {
        None => (args.outputs.for_recording()?, None),
        Some(period) => {
            // Not rescued when they fail, or a full disk would go on to fill /tmp.
            let outputs = args.outputs.for_reading()?;
            let (summary, keep) = (args.summary.as_ref(), args.rotation.keep);
            let archive =
                Archive::new(outputs.clone(), summary, options.clone(), keep, args.quiet)?;
            summary_file.take_if(|_| archive.has_summaries());
            (outputs, Some(Rotation::start(period, archive)?))
        }
    };
    let kept = summary_file
        .as_ref()
        .filter(|&file| *file != Destination::Path("/dev/null".into()));
    if outputs
        .iter()
        .any(|output| Some(&output.destination) == kept)
    {
        return Err(Failure::usage(
            "the summary and the profile would go to the same place. Give each its own file",
        ));
    }
    if args.timeline
        && !outputs.iter().any(|output| {
            matches!(
                output.format,
                Format::Pprof | Format::Firefox | Format::Html
            )
        })
    {
        return Err(Failure::usage(
            "--timeline needs an output that can hold it. Add -o profile.pb.gz",
        ));
    }
    let stdout_is_ours = outputs.uses_stdout() || summary_file == Some(Destination::Stdout);
    let mut settings = args.sampling.settings_for(&target, heap)?;
    settings.timeline = args.timeline || outputs.wants_timeline();
    settings.plan.true_wait_times = settings.timeline;

    let mut probes = args.heap.probes(&mut target, &settings)?;
    let mut watch = Watch::new(&target.selector)?;
    let recorder = Recorder::new(&target, &settings, watch.on_failure())?;
    // A command has the terminal to itself, and rotation prints a line for each period.
    let shown = !args.quiet && target.command.is_none() && rotation.is_none();
    let progress = Progress::new(shown, args.duration);
    let delay = args.delay.filter(|delay| !delay.is_zero());
    if delay.is_none() {
        probes.place(&recorder, watch.on_failure())?;
    }
    recorder.set_running(delay.is_none())?;
    if let Some(command) = &target.command {
        watch.launch(command, stdout_is_ours)?;
    }
    progress.show("Waiting to sample. Ctrl-C stops.");
    let mut ending = delay.and_then(|delay| watch.wait(Some(delay)));
    if ending.is_none() {
        probes.place(&recorder, watch.on_failure())?;
        recorder.set_running(true)?;
        ending = sample(
            &recorder,
            &mut watch,
            &progress,
            args.duration,
            &mut rotation,
        )?;
    }
    recorder.set_running(false)?;
    progress.show("Naming the frames. Ctrl-C again gives up.");
    let mut interval = recorder.cut()?;
    probes.finish(&recorder, &mut interval)?;
    if let Err(unseen) = heap::check_seen(&interval) {
        return super::exit::finish(watch, args.quiet).and(Err(unseen));
    }
    let survivors = match (&target.selector, ending) {
        (Selector::Launched, Some(Ending::Command)) | (_, Some(Ending::Targets)) => {
            recorder.followed()
        }
        _ => Vec::new(),
    };
    // Closing the events waits on the kernel, which the profile need not do.
    std::thread::spawn(move || drop(recorder));
    let (summary, written) = match rotation {
        Some(rotation) => rotation.finish(interval),
        None => {
            let profile = interval.finish();
            drop(progress);
            let written = outputs.write(&profile, &options);
            if !args.quiet {
                outputs.show_locks(&profile, &options);
            }
            (profile.summary.clone(), written)
        }
    };
    let summary_written = summary_file.map_or(Ok(()), |file| {
        file.write(|to| writeln!(to, "{:#}", summary::json(&summary)))
    });
    if !args.quiet {
        terminal::say(&summary::text(
            &summary,
            why_none(&target, &settings, &summary),
        ));
        warn_of_survivors(survivors);
    }
    let status = super::exit::finish(watch, args.quiet)?;
    written.and(summary_written).map(|()| status)
}

/// Returns when the duration has passed, or with what else has ended the recording.
fn sample(
    recorder: &Recorder,
    watch: &mut Watch,
    progress: &Progress,
    duration: Option<Duration>,
    rotation: &mut Option<Rotation>,
) -> Result<Option<Ending>> {
    let began = Instant::now();
    let redraw = progress.is_shown().then_some(Duration::from_millis(100));
    let left = || duration.map(|duration| duration.saturating_sub(began.elapsed()));
    while left() != Some(Duration::ZERO) {
        let next_cut = rotation
            .as_mut()
            .map(|rotation| rotation.keep_up(recorder, began));
        let waits = [next_cut.transpose()?, left(), redraw];
        if let Some(ending) = watch.wait(waits.into_iter().flatten().min()) {
            return Ok(Some(ending));
        }
        if progress.is_shown() {
            progress.show_sampling(began.elapsed(), recorder.samples());
        }
    }
    Ok(None)
}

fn why_none(target: &Target, settings: &Settings, summary: &Summary) -> &'static str {
    let event = settings.plan.event.as_ref();
    match (&target.selector, event) {
        _ if summary.duration.is_zero() => "It ended during --delay.",
        _ if let Some(mode) = settings.plan.heap => heap::why_none(mode),
        (Selector::Name(_), _) => "No process with that name ran. `ps -e` shows the names.",
        _ if settings.plan.inquiry == Inquiry::Locks => {
            "No thread slept on a lock of a kind that is known. --wakers shows every wait."
        }
        (_, None) => "The target never left the CPU.",
        (_, Some((_, Rate::Every(1)))) => "The event did not occur in the target.",
        (_, Some((event, _))) if !event.is_clock() => {
            "The event was too rare: give a low -c, or count it with `profiler stat -e`."
        }
        _ if summary.duration < Duration::from_millis(50) => {
            "That was too short: record for longer, or raise -F."
        }
        (Selector::Pids(_) | Selector::Trees(_), _) => {
            "The target was idle: see where it waits with --off-cpu."
        }
        _ => {
            "The target was idle, or -F too low: give it work, or see where it waits with --off-cpu."
        }
    }
}

/// A daemon's first process ends at once, which leaves a clean profile of next to nothing.
fn warn_of_survivors(mut pids: Vec<u32>) {
    pids.retain(|&pid| procfs::is_alive(pid));
    pids.sort_unstable();
    if let [first, others @ ..] = &pids[..] {
        let others = match others.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        terminal::say(&format!(
            "  The target ended, and so did the recording, but it left PID {first}{others} running. \
             To follow that, use -p or --name, or launch it with --subprocesses."
        ));
    }
}
