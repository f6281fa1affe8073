//! A stock JVM's stacks are those that its own `Throwable` gives, in every tier.

use std::{fs, path::PathBuf, process::Command};

use profiler_tests::{Build, Folded, Recorder, Recording, Running, Stack, Truth, build};

use crate::{at_rate, slowdown};

/// How a thread gets from its start to its first Java frame.
const THREAD_START: [&str; 2] = ["JavaCalls::call_virtual", "JavaCalls::call_helper"];
const SCENES: [&str; 5] = ["calls", "exceptions", "copies", "zlib", "deoptimised"];

fn java() -> PathBuf {
    crate::interpreter("java", "java")
}

/// `Tiers.java`, ready to run its scenes.
struct Jvm {
    running: Running,
    classes: Build,
    version: u32,
    /// From its `Throwable`s: the root first, and each frame as `Class.method File.java:LINE`.
    paths: Vec<Vec<String>>,
}

impl Jvm {
    fn start(flags: &[&str], scenes: &[&str]) -> Self {
        let classes = build("Tiers.java", &["--release", "11"]);
        let mut command = Command::new("sh");
        command
            .args(["-c", "echo; exec \"$@\"", "sh"])
            .arg(java())
            .arg("-Xmx64m");
        command.args(flags).args(["-cp", ".", "Tiers"]);
        command.arg((400 * slowdown()).to_string());
        let mut running = Running::start(command.args(scenes).current_dir(&classes.folder));
        let mut line = || Some(running.read_line().trim_end().to_owned());
        let version = line().and_then(|line| line.parse().ok());
        let paths = std::iter::from_fn(line).take_while(|line| line.contains(';'));
        Self {
            paths: paths
                .map(|path| path.split(';').map(str::to_owned).collect())
                .collect(),
            version: version.expect("the JVM starts"),
            running,
            classes,
        }
    }

    /// The command starts once sampling has, and the JVM outlives it.
    fn record(&self, recorder: Recorder) -> Recording {
        let (pid, folder) = (self.running.pid(), self.classes.folder.path().display());
        let script = format!(
            "echo > /proc/{pid}/fd/0; \
            until [ -e {folder}/done ] || grep -q State:.Z /proc/{pid}/status; do sleep 0.1; done"
        );
        let recorder = recorder.args(["--lines", "--split", "thread", "-p", &pid.to_string()]);
        recorder.launch("sh", &["-c", &script])
    }

    /// Whether the program's own frames are on a path, with each caller at its line. A whole stack
    /// has the path from its root. Below the last of them may be a library's.
    fn is_true(&self, stack: &Stack) -> bool {
        let frames = stack.user_half();
        // Constructors report no paths, and call nothing of the program's.
        let is_own = |frame: &String| frame.starts_with("Tiers") && !frame.contains(".<init>");
        let (Some(first), Some(last)) = (
            frames.iter().position(is_own),
            frames.iter().rposition(is_own),
        ) else {
            // A thread's start and end are all that runs outside them.
            return stack.is_truncated() || !stack.has_like("java.util.zip.*");
        };
        let own = &frames[first..=last];
        // The calls inlined where a sample fell are the nearest that the JVM describes. They need
        // only be calls that the program makes.
        let exact = match frames[last + 1..]
            .iter()
            .all(|frame| frame.ends_with("_[i]"))
        {
            true => own
                .iter()
                .rposition(|frame| !frame.ends_with("_[i]"))
                .unwrap_or(0),
            false => own.len() - 1,
        };
        let is_anywhere = |calls: &[String]| {
            let mut tails = self
                .paths
                .iter()
                .flat_map(|path| (0..path.len()).map(|at| &path[at..]));
            tails.any(|tail| begins(tail, calls))
        };
        let is_placed = if stack.is_truncated() {
            is_anywhere(&own[..=exact])
        } else {
            let start: Vec<String> = frames[..first].iter().map(|f| function(f)).collect();
            start.ends_with(&THREAD_START.map(String::from))
                && self.paths.iter().any(|path| begins(path, &own[..=exact]))
        };
        is_placed && own[exact..].windows(2).all(is_anywhere)
    }

    /// The stacks of the threads that run scenes, which must all be true and nearly all whole.
    #[track_caller]
    fn true_stacks(&self, recording: &Recording) -> Folded {
        let work = recording
            .folded
            .only(|stack| stack.frames[1].contains("work"));
        work.assert_all(|stack| self.is_true(stack));
        work.assert_percent(97.0, |stack| !stack.is_truncated());
        work.edited(|frames| frames.iter_mut().for_each(|f| *f = function(f)))
    }
}

/// Whether the path begins with these calls. The last may be at any line.
fn begins(path: &[String], calls: &[String]) -> bool {
    let (last, callers) = calls.split_last().expect("a frame");
    let name = |frame: &str| frame.split(' ').next().map(str::to_owned);
    let mut pairs = callers.iter().zip(path);
    path.len() >= calls.len()
        && pairs.all(|(ours, true_one)| plain(ours) == *true_one || ours == "[unknown]")
        && name(&plain(last)) == name(&path[callers.len()])
}

/// As a `Throwable` has it: no suffix, and no brackets.
fn plain(frame: &str) -> String {
    let frame = frame.trim_end_matches("_[j]").trim_end_matches("_[i]");
    frame.replace(['(', ')'], "")
}

/// A frame less its file and line.
fn function(frame: &str) -> String {
    let suffix = frame.rfind("_[").map_or("", |at| &frame[at..]);
    match frame
        .strip_suffix(suffix)
        .and_then(|name| name.rsplit_once(' '))
    {
        Some((name, place)) if place.contains('.') => format!("{name}{suffix}"),
        _ => frame.to_owned(),
    }
}

#[track_caller]
fn assert_some(work: &Folded, what: &str, test: impl Fn(&Stack) -> bool) {
    assert!(work.count(test) >= 5, "no {what} in:\n{}", work.heaviest());
}

#[track_caller]
fn in_tier(flags: &[&str]) -> Folded {
    let jvm = Jvm::start(flags, &SCENES);
    let recording = jvm.record(at_rate(1499));
    let work = jvm.true_stacks(&recording);
    work.assert_percent(99.0, |stack| !stack.has("[unknown]"));
    assert_some(&work, "recursion", |stack| stack.has_like("Tiers.recurse*"));
    assert_some(&work, "exception", |stack| {
        stack.has_like("Tiers.fail*") && stack.has_like("JVM_FillInStackTrace*")
    });
    assert_some(&work, "copy", |stack| stack.has_like("Tiers.copies*"));
    assert_some(&work, "zlib", |stack| {
        let native = "java.util.zip.Deflater.deflateBytesBytes_[j]";
        stack.has_run(&[native, "Java_java_util_zip_Deflater_deflateBytesBytes"])
    });
    let handed_over = recording.figure("/diagnostics/handed_over");
    assert!(
        handed_over < recording.figure("/samples") / 2,
        "{handed_over} were handed over"
    );
    work
}

/// The frame that waits for `linger` was compiled with `between` in it, and then deoptimised.
const COMPILING: [&str; 5] = [
    "-Xbatch",
    "-XX:CompileCommand=quiet",
    "-XX:CompileCommand=dontinline,Tiers::leaf",
    "-XX:CompileCommand=dontinline,Tiers::linger",
    "-XX:CompileCommand=dontinline,Tiers::assume",
];

#[track_caller]
fn assert_deoptimised_caller(work: &Folded) {
    let run = ["Tiers.assume_[j]", "Tiers.between_[i]", "Tiers.linger_[j]"];
    assert_some(work, "deoptimised caller", |stack| stack.has_run(&run));
}

#[test]
fn interpreted() {
    in_tier(&["-Xint"]).assert_none(|stack| stack.has_like("Tiers*_[i]"));
}

#[test]
fn by_the_first_compiler() {
    let flags = [&COMPILING[..], &["-XX:TieredStopAtLevel=3"]].concat();
    assert_deoptimised_caller(&in_tier(&flags));
}

#[test]
fn by_the_optimising_compiler() {
    let flags = [&COMPILING[..], &["-XX:-TieredCompilation"]].concat();
    assert_deoptimised_caller(&in_tier(&flags));
}

#[test]
fn with_no_flags() {
    in_tier(&[]);
}

#[test]
fn between_compiled_and_interpreted_methods() {
    let flags = [
        "-XX:CompileCommand=quiet",
        "-XX:CompileCommand=exclude,Tiers::leaf",
        "-XX:CompileCommand=exclude,Tiers$Circle::area",
    ];
    let jvm = Jvm::start(&flags, &["calls", "calls"]);
    jvm.true_stacks(&jvm.record(at_rate(1499)));
}

#[test]
fn unloaded_classes_never_lend_their_names() {
    let jvm = Jvm::start(&["-XX:+UseG1GC"], &["unloading", "unloading"]);
    let recording = jvm.record(at_rate(1499));
    let work = recording
        .folded
        .only(|stack| stack.frames[1].contains("work"));
    work.assert_all(|stack| jvm.is_true(stack));
    // A class that is gone before its frames are read has no name, and is counted.
    let unnamed = work.count(|stack| stack.has("[unknown]"));
    let plugged = work.only(|stack| stack.has("[unknown]") || stack.has_like("Tiers$Plug*"));
    assert_some(&plugged, "loaded class", |stack| {
        stack.has_like("Tiers.unloading*")
    });
    assert!(
        unnamed == 0 || recording.figure("/frames_named") + unnamed <= recording.figure("/frames")
    );
}

#[test]
fn a_wait_has_its_java_frames() {
    let jvm = Jvm::start(&[], &["copies"]);
    let folded = jvm.record(Recorder::new().args(["--off-cpu"])).folded;
    let folded = folded.edited(|frames| frames.iter_mut().for_each(|f| *f = function(f)));
    // The first wait began before the recording did.
    for callee in ["java.io.BufferedInputStream.read", "java.lang.Thread.sleep"] {
        assert_some(&folded, callee, |stack| {
            let run = [
                "JavaCalls::call_helper",
                "Tiers.main_[j]",
                &format!("{callee}_[j]"),
            ];
            stack.has_run(&run) && stack.leaf() == "[blocked]" && !stack.is_truncated()
        });
    }
}

/// Versions before 21 have none, and there a platform thread must show no gap.
#[test]
fn a_virtual_thread_shows_its_thawed_frames_a_gap_and_its_carrier() {
    let plain = Jvm::start(&[], &["copies"]);
    if plain.version < 21 {
        let work = plain.true_stacks(&plain.record(at_rate(999)));
        return work.assert_none(|stack| stack.has("[frozen frames]"));
    }
    let folded = Jvm::start(&[], &["virtual"]).record(at_rate(999)).folded;
    let folded = folded.edited(|frames| frames.iter_mut().for_each(|f| *f = function(f)));
    let thawed = folded.only(|stack| stack.leaf() == "Tiers.thawed_[j]");
    thawed.assert_all(|stack| {
        let carrier = "jdk.internal.vm.Continuation.run_[j]";
        let mut own =
            (stack.frames.iter().rev().skip(1)).skip_while(|f| f.starts_with("Tiers.descend"));
        stack.has("java.util.concurrent.ForkJoinWorkerThread.run_[j]")
            && stack.has_run(&[carrier, "[frozen frames]"])
            && own.next().is_some_and(|frame| frame == "[frozen frames]")
    });
}

#[test]
fn a_launched_jvm() {
    let classes = build("Named.java", &["--release", "11"]);
    let path = classes.folder.path().to_str().unwrap();
    let rounds = (500 * slowdown()).to_string();
    let args = ["-XX:-Inline", "-cp", path, "Named", &rounds, "1000000"];
    let folded = at_rate(999).launch(java(), &args).folded;
    let run = [
        "JavaCalls::call_helper",
        "Named.main_[j]",
        "Named.outerLoop_[j]",
        "Named.hotLeaf_[j]",
    ];
    let hot = folded.only(|stack| stack.has("Named.hotLeaf_[j]") && !stack.is_truncated());
    hot.assert_all(|stack| stack.has_run(&run));
}

#[test]
fn an_unknown_layout_falls_back_to_the_perf_map() {
    let tables = "-Wl,--defsym=gHotSpotVMStructs=main,--export-dynamic";
    let program = build("toy_jit.c", &[tables]);
    let steps = ["sh:rm -f $MAP; echo $MAP", "map:method", "run:300"];
    let recording = Recorder::new().launch(&program.path, &steps);
    let _ = fs::remove_file(recording.stdout().trim());
    let truth: Truth = profiler_tests::known::toy_jit("method_[j]");
    (recording.folded.of_process("toy_jit")).assert_true_stacks(&truth);
    recording.assert_says("this JVM");
}
