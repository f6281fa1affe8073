//! A stock Node's stacks are those that its own `Error` gives, in every tier.

use std::{fs, path::PathBuf, process::Command};

use profiler_tests::{Folded, Recorder, Recording, Running, Stack, build, scratch, source};
use tempfile::TempDir;

use crate::{at_rate, slowdown};

const SCENES: [&str; 4] = ["calls", "builtIns", "exceptions", "deflates"];
const UNKNOWN: &str = "[unknown]";

fn node() -> PathBuf {
    crate::interpreter("node", "node")
}

/// A JavaScript frame, as ours or as the program's own.
#[derive(Clone, Debug)]
struct Call {
    /// Its name and its file's.
    function: String,
    line: Option<u32>,
    is_inlined: bool,
}

impl Call {
    /// From `name file:12`, or from `name (file:12)_[j]`.
    fn parse(frame: &str) -> Option<Self> {
        let text = frame.trim_end_matches("_[j]").trim_end_matches("_[i]");
        let text = text.replace(['(', ')'], "");
        let (function, line) = match text.rsplit_once(':') {
            Some((function, line)) if line.parse::<u32>().is_ok() => (function, line.parse().ok()),
            _ => (&*text, None),
        };
        let is_script = function.contains(" node:") && !function.contains(" node::");
        (is_script || function.ends_with(".js")).then(|| Self {
            function: function.into(),
            line,
            is_inlined: frame.ends_with("_[i]"),
        })
    }

    /// The outermost code of a script that it loads reports no path.
    fn is_own(&self) -> bool {
        let loaded = ["odd odd.js", "even even.js"];
        self.function.ends_with(" tiers.js") || loaded.contains(&&*self.function)
    }
}

/// Whether the path begins with these calls. The last may be at any line, and a collection can
/// cost any of them its line.
fn begins(path: &[Call], calls: &[Call]) -> bool {
    let is_same = |(index, (ours, true_one)): (usize, (&Call, &Call))| {
        ours.function == true_one.function
            && (ours.line == true_one.line || ours.line.is_none() || index == calls.len() - 1)
    };
    path.len() >= calls.len() && calls.iter().zip(path).enumerate().all(is_same)
}

/// `tiers.js`, ready to run its scenes.
struct Node {
    running: Running,
    folder: TempDir,
    version: u32,
    /// From its `Error`s, root first.
    paths: Vec<Vec<Call>>,
}

impl Node {
    fn start(flags: &[&str], milliseconds: u32, scenes: &[&str]) -> Self {
        let (folder, mut command) = (scratch(), Command::new(node()));
        command.args(flags).arg(source("tiers.js"));
        command
            .arg((milliseconds * slowdown()).to_string())
            .args(scenes);
        let mut running = Running::start(command.current_dir(&folder));
        let mut line = || Some(running.read_line().trim_end().to_owned());
        let version = line().and_then(|line| line.split('.').next()?.parse().ok());
        let paths = std::iter::from_fn(line).take_while(|line| line.contains(';'));
        let call = |frame: &str| Call::parse(frame).expect(frame);
        Self {
            paths: (paths.map(|path| path.split(';').map(call).collect())).collect(),
            version: version.expect("Node starts"),
            running,
            folder,
        }
    }

    /// The command starts once sampling has, and Node outlives it.
    fn record(&self, recorder: Recorder) -> Recording {
        let (pid, folder) = (self.running.pid(), self.folder.path().display());
        let script = format!(
            "echo > /proc/{pid}/fd/0; \
            until [ -e {folder}/done ] || grep -q State:.Z /proc/{pid}/status; do sleep 0.1; done"
        );
        let recorder = recorder.args(["--lines", "-p", &pid.to_string()]);
        recorder.launch("sh", &["-c", &script])
    }

    fn is_anywhere(&self, calls: &[Call]) -> bool {
        let mut tails = (self.paths.iter()).flat_map(|path| (0..path.len()).map(|at| &path[at..]));
        tails.any(|tail| begins(tail, calls))
    }

    /// Whether the frames down to the last of the program's own are on a path, with each caller at
    /// its line. Those between two marks need only be somewhere on one.
    fn is_true(&self, stack: &Stack) -> bool {
        let parts = stack.user_half().split(|frame| frame == UNKNOWN);
        parts.enumerate().all(|(index, frames)| {
            let calls: Vec<Call> = frames.iter().filter_map(|f| Call::parse(f)).collect();
            let is_rooted = index == 0 && !stack.is_truncated();
            let Some(last) = calls.iter().rposition(Call::is_own) else {
                // Only `main` runs JavaScript, and only other threads run none.
                let is_main_thread = stack.has("node::Start") && !stack.has(UNKNOWN);
                return !is_rooted || !is_main_thread;
            };
            // The calls inlined where a sample fell are the nearest that V8 describes.
            let own = &calls[..=last];
            let exact = match last + 1 == calls.len() {
                true => own.iter().rposition(|call| !call.is_inlined).unwrap_or(0),
                false => last,
            };
            let is_placed = match is_rooted {
                true => self.paths.iter().any(|path| begins(path, &own[..=exact])),
                false => self.is_anywhere(&own[..=exact]),
            };
            is_placed && own[exact..].windows(2).all(|pair| self.is_anywhere(pair))
        })
    }

    /// The program's stacks, which must all be true, with only the names of their functions.
    #[track_caller]
    fn true_stacks(&self, recording: &Recording) -> Folded {
        recording.folded.assert_all(|stack| self.is_true(stack));
        names_alone(&recording.folded)
    }
}

fn names_alone(folded: &Folded) -> Folded {
    folded.edited(|frames| {
        for frame in frames.iter_mut().filter(|f| Call::parse(f).is_some()) {
            let name = frame.split(' ').next().unwrap_or_default();
            *frame = format!("{name}{}", &frame[frame.len() - 4..]);
        }
    })
}

#[track_caller]
fn assert_some(work: &Folded, what: &str, test: impl Fn(&Stack) -> bool) {
    assert!(work.count(test) >= 5, "no {what} in:\n{}", work.heaviest());
}

/// Not for a test that bounds the truncated share: at this rate, a slow machine's ring can fill
/// while the rules of V8's built-ins are worked out.
fn often() -> Recorder {
    at_rate(1999)
}

#[track_caller]
fn in_tier(flags: &[&str]) -> Folded {
    let node = Node::start(flags, 300, &SCENES);
    let recording = node.record(at_rate(999));
    let work = node.true_stacks(&recording);
    recording.folded.assert_percent(95.0, |stack| {
        let calls = stack.frames.iter().filter_map(|frame| Call::parse(frame));
        let mut callers = calls.filter(Call::is_own).rev().skip(1);
        callers.all(|call| call.line.is_some())
    });
    work.assert_percent(95.0, |stack| !stack.is_truncated() && !stack.has(UNKNOWN));
    assert_some(&work, "calls", |stack| stack.has_like("recurse_*"));
    assert_some(&work, "built-in", |stack| {
        stack.has_like("builtIns_*") && stack.has_like("v8::internal::Builtin_JsonParse*")
    });
    assert_some(&work, "exception", |stack| {
        stack.has_like("fail_*") && stack.has_like("v8::internal::ErrorUtils::Construct*")
    });
    assert_some(&work, "binding", |stack| {
        let is_in_zlib = stack.has_like("node::*ZlibContext*") || stack.has("deflate");
        stack.has_like("processChunkSync_*") && is_in_zlib
    });
    work
}

#[test]
fn interpreted() {
    let work = in_tier(&["--max-opt=0"]);
    work.assert_none(|stack| stack.has("leaf_[i]"));
    // Debian's Node is stripped of the names of the built-ins.
    let is_named = work.count(|stack| stack.has_like("Builtins_*")) > 0;
    let run = [
        "Builtins_JSEntry",
        "Builtins_JSEntryTrampoline",
        "revive_[j]",
    ];
    assert_some(&work, "call back", |stack| match is_named {
        true => stack.has_run(&run),
        false => stack.has_like("v8::internal::Builtin_JsonParse*") && stack.has(run[2]),
    });
}

#[test]
fn by_the_baseline_compiler() {
    in_tier(&["--max-opt=1", "--always-sparkplug"]).assert_none(|stack| stack.has("leaf_[i]"));
}

#[test]
fn with_no_flags() {
    assert_some(&in_tier(&[]), "inlined call", |stack| {
        stack.has("recurse_[i]") || stack.has("inner_[i]")
    });
}

/// So many samples fall in a prologue or an epilogue, where a caller is easily skipped.
#[test]
fn short_calls_keep_their_callers() {
    let node = Node::start(&["--no-turbo-inlining"], 800, &["calls"]);
    let work = node.true_stacks(&node.record(at_rate(999)));
    work.assert_percent(95.0, |stack| !stack.is_truncated() && !stack.has(UNKNOWN));
    assert_some(&work, "leaf", |stack| {
        stack.has_run(&["inner_[j]", "leaf_[j]"])
    });
}

#[track_caller]
fn assert_deoptimised_caller(flags: &[&str]) {
    let flags = [flags, &["--allow-natives-syntax"]].concat();
    let node = Node::start(&flags, 200, &["deoptimised"]);
    let work = node.true_stacks(&node.record(often()));
    assert_some(&work, "deoptimised caller", |stack| {
        stack.has_run(&["assume_[j]", "between_[i]", "linger_[j]"])
    });
}

#[test]
fn a_deoptimised_caller_keeps_its_inlined_calls() {
    assert_deoptimised_caller(&[]);
}

/// Only Node 24 has Maglev. Before that, these flags stop at the baseline compiler.
#[test]
fn by_maglev() {
    let node = Node::start(&["--max-opt=2"], 300, &["calls"]);
    let work = node.true_stacks(&node.record(often()));
    assert_some(&work, "calls", |stack| stack.has_like("recurse_*"));
    if node.version >= 24 {
        assert_deoptimised_caller(&["--max-opt=2"]);
    }
}

#[test]
fn a_moving_collection_never_gives_a_wrong_name() {
    let node = Node::start(&["--expose-gc", "--stress-compaction"], 700, &["collected"]);
    let work = node.true_stacks(&node.record(often()));
    assert_some(&work, "collection", |stack| {
        stack.has_like("collected_*") && stack.has_like("v8::internal::Heap::CollectGarbage*")
    });
}

#[test]
fn a_wait_has_its_javascript_frames() {
    let node = Node::start(&[], 20, &["sleeps"]);
    let work = node.true_stacks(&node.record(Recorder::new().args(["--off-cpu"])));
    // The first wait began before the recording did.
    for callee in ["readSync_[j]", "play_[j]"] {
        assert_some(&work, callee, |stack| {
            stack.has_run(&["main_[j]", callee])
                && stack.leaf() == "[blocked]"
                && !stack.is_truncated()
        });
    }
}

/// A worker has a heap and code of its own. A module's name is a URL.
#[test]
fn a_launched_node_with_a_worker_in_a_module() {
    let folder = scratch();
    let path = folder.path().join("my work.mjs");
    let text = "import { Worker, isMainThread } from 'node:worker_threads';\r\n\
        function spin(end) { while (process.cpuUsage().user < end) for (let i = 0; i < 1e6; i++); }\r\n\
        function inWorker() { spin(8e5 * process.argv[2]); }\r\n\
        if (isMainThread) new Worker(new URL(import.meta.url), { argv: [process.argv[2]] }); else inWorker();";
    fs::write(&path, text).unwrap();
    let recording = (at_rate(999).args(["--lines"]))
        .launch(node(), &[path.to_str().unwrap(), &slowdown().to_string()]);
    let spinning = (recording.folded).only(|stack| stack.has_like("spin (*"));
    let callers = [
        "<anonymous> (my work.mjs:4)_[j]",
        "inWorker (my work.mjs:3)_[j]",
    ];
    spinning
        .assert_all(|stack| stack.has_run(&callers) || stack.is_truncated() || stack.has(UNKNOWN));
    assert_some(&spinning, "module", |stack| stack.has_run(&callers));
    assert_some(&spinning, "line", |stack| {
        stack.has("spin (my work.mjs:2)_[j]")
    });
}

#[test]
fn code_from_eval_has_the_name_that_it_gives_itself() {
    let script = r"
        const work = () => { for (let i = 0; i < 1e6; i++); };
        const spin = 'const end = process.cpuUsage().user + 3e5 * process.argv[1];' +
            'while (process.cpuUsage().user < end) work();';
        eval(`(function bundled() { ${spin} })()\n//# sourceURL=webpack://shop/./src/cart.js?`);
        new Function('work', `(function view() { ${spin} })()\n//# sourceURL=/views/cart.ejs`)(work);
        eval(`(function plain() { ${spin} })()`);";
    let args = ["--no-opt", "-e", script, &slowdown().to_string()];
    let folded = at_rate(499).launch(node(), &args).folded;
    for name in ["bundled (src/cart.js)", "view (cart.ejs)", "plain (<eval>)"] {
        assert_some(&folded, name, |stack| stack.has_like(&format!("{name}_*")));
    }
}

#[test]
fn initializers_and_a_module_that_awaits_are_named_as_errors_name_them() {
    let folder = scratch();
    let path = folder.path().join("fields.mjs");
    let text =
        "export function spin() { const end = process.cpuUsage().user + 2e5 * process.argv[2];
            while (process.cpuUsage().user < end) for (let i = 0; i < 1e6; i++); }
        class Cart { items = spin(); static count = spin(); static async *each() { spin(); } }
        new Cart(); await Cart.each().next(); spin();";
    fs::write(&path, text).unwrap();
    let args = ["--no-opt", path.to_str().unwrap(), &slowdown().to_string()];
    let folded = at_rate(499).launch(node(), &args).folded;
    for caller in [
        "<instance_members_initializer>",
        "<static_initializer>",
        "each",
        "<anonymous>",
    ] {
        let calls = [caller, "spin"].map(|name| format!("{name} (fields.mjs)_[j]"));
        assert_some(&folded, caller, |stack| {
            stack.has_run(&[&calls[0], &calls[1]])
        });
    }
}

#[test]
fn an_unknown_layout_falls_back_to_the_perf_map() {
    let program = build(
        "toy_jit.c",
        &["-Wl,--defsym=v8dbg_SmiTag=main,--export-dynamic"],
    );
    let steps = ["sh:rm -f $MAP; echo $MAP", "map:method", "run:300"];
    let recording = Recorder::new().launch(&program.path, &steps);
    let _ = fs::remove_file(recording.stdout().trim());
    let truth = profiler_tests::known::toy_jit("method_[j]");
    (recording.folded.of_process("toy_jit")).assert_true_stacks(&truth);
    recording.assert_says("this V8 lacks a version number");
}
