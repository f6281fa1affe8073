//! `perf.data`: files that perf records here, of programs whose stacks are known.

use std::{fs, path::Path};

use profiler_tests::{Build, Folded, Truth, build, known, require_root};

use super::{Desk, Run, shares};

const DWARF: &str = "-e cpu-clock -F 999 --call-graph dwarf";

impl Desk {
    /// Runs a script with perf's cache in this folder. `$R` is a quiet `perf record`, with room
    /// for all of a test's samples.
    #[track_caller]
    pub(super) fn with_perf(&self, script: &str) -> Run {
        require_root();
        self.shell(&format!(
            "set -e; export HOME=$PWD R='perf record -q -m 8M --no-bpf-event'; unset DEBUGINFOD_URLS\n{script}"
        ))
    }

    #[track_caller]
    pub(super) fn take_program(&self, program: &Build, name: &str) {
        fs::copy(&program.path, self.path(name)).unwrap();
    }

    /// The stacks that `report` finds with these words, and its stderr.
    #[track_caller]
    fn stacks(&self, words: &str) -> (Folded, String) {
        let run = self.with_perf(&format!("$P report {words} -o out.folded"));
        assert_eq!(run.status, 0, "{}", run.stderr);
        (Folded::parse(&self.read("out.folded")), run.stderr)
    }

    /// The samples and the sum of their periods that `perf report` finds for each event.
    #[track_caller]
    fn perfs_totals(&self, file: &str) -> Vec<[u64; 2]> {
        let script = format!(
            "perf report -i {file} --stdio -g none --no-children -s pid -F sample,period,pid |
             awk '/^# Samples/ {{ n++ }} /^ *[0-9]/ {{ s[n] += $1; p[n] += $2 }}
                  END {{ for (i = 1; i <= n; i++) printf \"%.0f %.0f\\n\", s[i], p[i] }}'"
        );
        let totals = self.with_perf(&script).ok();
        let pair = |line: &str| {
            let (samples, periods) = line.split_once(' ').unwrap();
            [samples, periods].map(|number| number.parse().unwrap())
        };
        totals.lines().map(pair).collect()
    }
}

fn twin(name: &str, padding: &str) -> Build {
    let name = format!("-DNAME={name}");
    build("twin.c", &[&name, padding, "-no-pie", "-g"])
}

fn count(folded: &Folded, function: &str) -> u64 {
    folded.count(|stack| stack.has_like(function))
}

#[test]
fn copies_of_the_stack_give_true_stacks_and_perfs_totals_in_every_form_of_file() {
    let desk = Desk::new();
    desk.take_program(&build("stacks.c", &[]), "stacks");
    desk.with_perf(&format!(
        "$R {DWARF} -o plain.data ./stacks plain 200
         $R {DWARF} -z -o packed.data ./stacks plain 200
         $R {DWARF} -o - ./stacks plain 200 > piped.data
         gzip -1 -k plain.data"
    ))
    .ok();
    for (words, file) in [
        ("plain.data", "plain.data"),
        ("plain.data.gz", "plain.data"),
        ("- < <(cat plain.data)", "plain.data"),
        ("packed.data", "packed.data"),
        ("piped.data", "piped.data"),
        ("- < <(cat piped.data)", "piped.data"),
    ] {
        let (folded, _) = desk.stacks(words);
        assert_eq!(folded.total(), desk.perfs_totals(file)[0][0], "{words}");
        let ours = folded.of_process("stacks");
        ours.assert_true_stacks(&known::stacks("plain"));
    }
}

#[test]
fn system_calls_have_both_halves_and_a_short_copy_is_marked() {
    let desk = Desk::new();
    desk.take_program(&build("stacks.c", &[]), "stacks");
    desk.with_perf(&format!(
        "$R {DWARF} -o calls.data ./stacks system_calls 200
         $R {DWARF},1024 -o deep.data ./stacks deep 100"
    ))
    .ok();
    let (folded, _) = desk.stacks("calls.data");
    let ours = folded.of_process("stacks");
    ours.assert_true_stacks(&known::system_calls());
    ours.assert_percent(50.0, |stack| stack.has_like("*getrandom*_[k]"));

    let (folded, said) = desk.stacks("deep.data");
    let working = folded.only(|stack| stack.has_like("work"));
    working
        .assert_all(|stack| stack.is_truncated() && stack.has_run(&["recurse", "recurse", "work"]));
    assert!(said.contains("1,024 bytes that perf copied"), "{said}");
}

#[test]
fn a_chain_of_frame_pointers_never_joins_a_function_to_its_callers_caller() {
    let desk = Desk::new();
    let flags = ["-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"];
    desk.take_program(&build("shapes.c", &flags), "framed");
    desk.take_program(&build("shapes.c", &[]), "frameless");
    desk.with_perf(
        "for name in framed frameless; do $R -e cpu-clock -F 999 -g -o $name.data ./$name thread 150; done
         $R -e cpu-clock -F 999 -o flat.data ./framed thread 150",
    )
    .ok();
    let in_leaf = |file: &str| {
        let (folded, said) = desk.stacks(file);
        assert_eq!(folded.total(), desk.perfs_totals(file)[0][0]);
        let is_in_leaf = |stack: &profiler_tests::Stack| stack.leaf() == "leaf";
        (folded.only(is_in_leaf), said)
    };
    // `leaf` has no frame, so the chain goes from it to `worker`, and leaves out `middle`.
    let (folded, _) = in_leaf("framed.data");
    folded.assert_all(|stack| stack.has_run(&["worker", "[unknown]", "leaf"]));
    let (folded, said) = in_leaf("frameless.data");
    folded.assert_all(|stack| stack.has_run(&["[truncated]", "leaf"]));
    assert!(said.contains("--call-graph dwarf"), "{said}");
    let (folded, said) = in_leaf("flat.data");
    folded.assert_all(|stack| stack.is_rooted_at("leaf"));
    assert!(said.contains("it has no callers"), "{said}");
}

#[test]
fn each_of_several_events_has_perfs_total() {
    let desk = Desk::new();
    desk.take_program(&build("known_events.c", &[]), "known");
    desk.with_perf(
        "events='--call-graph dwarf,1024 -e page-faults/period=10/ -e cpu-clock/freq=999/'
         $R $events -o perf.data ./known faults=5000 burn=50 fork faults=1000",
    )
    .ok();
    let [faults, clock] = desk.perfs_totals("perf.data")[..2] else {
        panic!("two events");
    };
    let (folded, said) = desk.stacks("perf.data");
    assert_eq!(folded.total(), faults[1]);
    // Each process's counter on each CPU may hold back up to one period.
    let error = count(&folded, "touch_pages").abs_diff(7000);
    let cpus = std::thread::available_parallelism().unwrap().get() as u64;
    assert!(error <= 40 * cpus, "{error}");
    assert!(
        said.contains(&format!("left cpu-clock ({})", clock[0])),
        "{said}"
    );
    assert_eq!(desk.stacks("perf.data -e cpu-clock").0.total(), clock[0]);
    desk.with_perf("$P report perf.data -e cycles")
        .assert_fails(
            1,
            "no sample is of the event cycles. The file has page-faults",
        );
}

#[test]
fn a_program_is_named_only_from_its_own_build() {
    let desk = Desk::new();
    let (first, second) = (twin("first", "-DPAD=64"), twin("second", "-DPAD=256"));
    desk.take_program(&first, "app");
    desk.take_program(&first, "first");
    desk.take_program(&second, "second");
    // The other build takes the first one's path and, for the file with no build ids, its inode.
    desk.with_perf(&format!(
        "$R {DWARF} -o perf.data ./app 150; mkdir copy; cp app copy
         $R {DWARF} -o - copy/app 50 > piped.data
         $R {DWARF} -o other.data ./second 150
         rm app; cp second app; until [ copy/app -nt piped.data ]; do cat second > copy/app; done"
    ))
    .ok();
    let truth = known::twin(Truth::c(), "main", "first");
    let assert_named = |words| {
        let (folded, _) = desk.stacks(words);
        folded.of_process("app").assert_true_stacks(&truth);
    };
    let assert_unnamed = |words, cause| {
        let (folded, said) = desk.stacks(words);
        folded.assert_none(|stack| stack.has_like("first_*") || stack.has_like("second_*"));
        assert!(
            count(&folded, "app+0x*") > 20 && said.contains(cause),
            "{said}"
        );
    };
    assert_named("perf.data");
    let source = desk.with_perf("$P annotate perf.data first_inner").ok();
    assert!(source.contains("BURN(ms + pad[0])"), "{source}");
    let assembly = desk
        .with_perf("$P annotate perf.data first_inner --asm")
        .ok();
    assert!(assembly.contains("ret"), "{assembly}");
    let changes = desk
        .with_perf("$P diff perf.data other.data --format text")
        .ok();
    assert!(
        changes.contains("first_inner") && changes.contains("second_inner"),
        "{changes}"
    );

    assert_unnamed("piped.data", "perf recorded no build id");
    desk.with_perf("mv .debug moved; mkdir given; mv first given/any-name")
        .ok();
    assert_unnamed("perf.data", "No file with its build id");
    assert_named("perf.data --debug-dir moved");
    assert_named("perf.data --debug-dir given");
}

#[test]
fn a_program_that_is_replaced_during_the_recording_lends_no_names_to_the_first() {
    let desk = Desk::new();
    desk.take_program(&twin("first", "-DPAD=64"), "first");
    desk.take_program(&twin("second", "-DPAD=256"), "second");
    desk.with_perf(&format!(
        "both='cp first app; ./app 100; cp second new; mv new app; exec ./app 100'
         $R {DWARF} --buildid-mmap -o ids.data sh -c \"$both\"; rm app
         $R {DWARF} -o perf.data sh -c \"$both\""
    ))
    .ok();
    let (folded, said) = desk.stacks("perf.data");
    let [unnamed, second] = ["app+0x*", "second_inner"].map(|name| count(&folded, name));
    assert!(unnamed > 40 && second > 40, "{unnamed} {second}");
    assert!(said.contains("More than one file had its path"), "{said}");
    let (folded, _) = desk.stacks("ids.data --debug-dir .");
    assert!(count(&folded, "first_inner") > 40 && count(&folded, "second_inner") > 40);
}

/// Changes every occurrence of these bytes in the file.
fn spoil(file: &Path, bytes: &[u8]) {
    let mut data = fs::read(file).unwrap();
    let places = (0..data.len()).filter(|&at| data[at..].starts_with(bytes));
    let places: Vec<usize> = places.collect();
    assert!(!places.is_empty());
    places.iter().for_each(|&at| data[at] ^= 1);
    fs::write(file, data).unwrap();
}

#[test]
fn nothing_is_taken_from_this_machine_unless_it_is_the_recorded_one() {
    let desk = Desk::new();
    desk.take_program(&build("toy_jit.c", &[]), "toy");
    let script = "$R -e cpu-clock -F 999 --call-graph dwarf,2048 -o perf.data \
            ./toy map:compiled run:100 'sh:echo $MAP; head -c 30M /dev/urandom > /dev/null'
        perf buildid-list -k -i perf.data";
    let printed = desk.with_perf(script).ok();
    let [map, kernel] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}");
    };
    let is_named_kernel = |frame: &String| frame.ends_with("_[k]") && frame != "[kernel]_[k]";
    let kernel_names =
        |folded: &Folded| folded.count(|stack| stack.frames.iter().any(is_named_kernel));

    let traced = "strace -f -e trace=%file -o trace $P report perf.data -o traced.folded";
    desk.with_perf(traced).ok();
    let here = Folded::parse(&desk.read("traced.folded"));
    assert!(count(&here, "compiled_[j]") > 40 && kernel_names(&here) > 0);
    let pid = map.trim_matches(|character: char| !character.is_ascii_digit());
    let trace = desk.read("trace");
    let mut calls = trace.lines();
    assert_eq!(
        calls.find(|call| call.contains(&format!("/proc/{pid}/"))),
        None
    );

    let byte = |at| u8::from_str_radix(&kernel[at..at + 2], 16).unwrap();
    let id: Vec<u8> = (0..kernel.len()).step_by(2).map(byte).collect();
    spoil(&desk.path("perf.data"), &id);
    let (elsewhere, said) = desk.stacks("perf.data");
    desk.with_perf(&format!("mv {map} .")).ok();
    assert_eq!(
        count(&elsewhere, "compiled_[j]") + kernel_names(&elsewhere),
        0
    );
    assert!(said.contains("the recorded kernel's own list"), "{said}");
    let (given, _) = desk.stacks("perf.data --debug-dir .");
    assert_eq!(count(&given, "compiled_[j]"), count(&here, "compiled_[j]"));
}

#[test]
fn a_running_process_is_read_with_no_root() {
    let desk = Desk::new();
    let program = build("shapes.c", &[]);
    let running = program.start(&["thread", "20000"]);
    desk.with_perf(&format!(
        "$R {DWARF} -o perf.data -p {pid} -- bash -c '
             used() {{ cut -d\" \" -f14 /proc/{pid}/stat; }}
             end=$(($(used) + 20)); until (($(used) >= end)); do sleep 0.05; done'
         chmod a+r perf.data; cp $P .",
        pid = running.pid()
    ))
    .ok();
    drop(running);
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups ./profiler report perf.data";
    let folded = desk.with_perf(&format!("{nobody} --format folded")).ok();
    Folded::parse(&folded).assert_true_stacks(&known::shapes_thread());
    let table = desk.with_perf(nobody).ok();
    assert!(shares(&table)["leaf"][0] > 80.0, "{table}");
}
