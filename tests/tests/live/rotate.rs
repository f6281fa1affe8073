//! `--rotate` and `--keep`.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, chown},
    path::Path,
    process::Command,
};

use profiler_tests::{Folded, build, known, profiler, profiler_path, require_root, scratch};
use serde_json::Value;

use crate::{Started, eventually, names, pulses, text};

fn rotating(folder: &Path, flags: &str) -> Command {
    require_root();
    let mut command = profiler();
    command.current_dir(folder).args(["--rotate", "1s"]);
    command.args(flags.split(' '));
    command
}

fn ending_in(folder: &Path, ending: &str) -> Vec<String> {
    let mut names = names(folder);
    names.retain(|name| name.ends_with(ending));
    names
}

fn figure(file: &Path, key: &str) -> u64 {
    let summary: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    summary[key].as_u64().unwrap()
}

/// The coming seconds, as `%t` writes them.
fn coming_times(count: u32) -> Vec<String> {
    let script = format!(
        "for s in $(seq 0 {count}); do echo @$(($(date +%s) + s)); done | date -u -f - +%Y%m%dT%H%M%SZ"
    );
    let output = Command::new("sh").args(["-c", &script]).output().unwrap();
    text(&output.stdout).lines().map(str::to_owned).collect()
}

#[test]
fn the_files_add_up_to_cpu_time_times_rate() {
    let (folder, shapes) = (scratch(), build("shapes.c", &[]));
    let folder = folder.path();
    let mut command = rotating(folder, "-F 999 -o %t.folded --summary %t.json --");
    let output = command
        .arg(&shapes.path)
        .args(["chain", "3000"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));

    let (files, mut stacks) = (ending_in(folder, ".folded"), Vec::new());
    assert!(
        files.len() >= 3 && names(folder).len() == 2 * files.len(),
        "{:?}",
        names(folder)
    );
    for name in &files {
        let folded = Folded::parse(&fs::read_to_string(folder.join(name)).unwrap());
        let summary = folder.join(name).with_extension("json");
        assert_eq!(
            (figure(&summary, "samples"), figure(&summary, "lost")),
            (folded.total(), 0)
        );
        stacks.extend(folded.0);
    }
    let folded = Folded(stacks);
    folded.assert_true_stacks(&known::shapes("chain"));
    let total = folded.count(|stack| stack.has("middle"));
    println!("{total} samples of 2997, in {} files", files.len());
    assert!(total.abs_diff(2997) <= 90, "{total} samples");
}

#[test]
fn keeps_the_newest_and_deletes_only_its_own() {
    let (folder, target) = (scratch(), pulses());
    let folder = folder.path();
    let older = "20010101T000000Z.folded";
    fs::write(folder.join(older), "theirs").unwrap();
    chown(folder, Some(65534), Some(65534)).unwrap();
    let flags = format!(
        "-q --keep 3 -o %t.folded -o %t.pb.gz --summary all.json -p {}",
        target.pid()
    );
    let mut command = rotating(folder, &flags);
    let mut started = Started(command.env("SUDO_UID", "65534").spawn().unwrap());

    // Once a second period is there, the first is finished with.
    let first = eventually(|| match &ending_in(folder, ".pb.gz")[..] {
        [first, _, ..] => Ok(first.clone()),
        files => Err(format!("{files:?}")),
    });
    let replaced = folder.join(first.replace("pb.gz", "folded"));
    fs::write(folder.join("new"), "theirs").unwrap();

    fs::rename(folder.join("new"), &replaced).unwrap();
    eventually(|| {
        (!folder.join(&first).exists())
            .then_some(())
            .ok_or("it stays".into())
    });
    started.stop();

    let kept = ending_in(folder, ".pb.gz");
    assert_eq!(
        (kept.len(), ending_in(folder, ".folded").len()),
        (3, 5),
        "{:?}",
        names(folder)
    );
    assert_eq!(fs::metadata(folder.join(&kept[0])).unwrap().uid(), 65534);
    for theirs in [folder.join(older), replaced] {
        assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
    }
    assert!(figure(&folder.join("all.json"), "duration_ms") >= 4000);
}

#[test]
fn never_replaces_another_runs_file() {
    let folder = scratch();
    let theirs: Vec<_> = coming_times(60)
        .iter()
        .map(|time| folder.path().join(format!("{time}.txt")))
        .collect();
    theirs
        .iter()
        .for_each(|file| fs::write(file, "theirs").unwrap());
    assert!(
        rotating(folder.path(), "-q -o %t.txt -- true")
            .status()
            .unwrap()
            .success()
    );
    assert!(names(folder.path()).len() > theirs.len());
    assert!(
        theirs
            .iter()
            .all(|file| fs::read(file).unwrap() == b"theirs")
    );
}

#[test]
fn a_full_disk_costs_its_periods_and_not_the_run() {
    let (folder, target) = (scratch(), pulses());
    let script = r#"mkdir disk tmp && mount -t tmpfs -o size=256k none disk || exit
        cat /dev/zero > disk/filler 2> /dev/null
        : > log
        TMPDIR=$PWD/tmp "$0" --rotate 1s -o disk/%t.folded -p "$1" 2> log &
        until grep -q 'goes on' log; do kill -0 $! || exit; sleep 0.1; done
        rm disk/filler
        until grep -q 'samples in' log; do kill -0 $! || exit; sleep 0.1; done
        kill $! && wait $! && ls -A disk"#;
    let mut command = Command::new("unshare");
    command
        .args(["-m", "timeout", "60", "sh", "-c", script])
        .arg(profiler_path())
        .arg(target.pid().to_string());
    let output = command
        .env_remove("SUDO_UID")
        .current_dir(&folder)
        .output()
        .unwrap();
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert!(output.status.success(), "{log}");
    assert!(
        log.contains("No space left") && log.contains("files are missing for"),
        "{log}"
    );
    let left = text(&output.stdout);
    assert!(
        !left.is_empty() && left.lines().all(|line| line.ends_with("Z.folded")),
        "{left}"
    );
    assert!(names(&folder.path().join("tmp")).is_empty());
}

#[test]
fn a_stuck_disk_drops_periods_and_shifts_none() {
    let (folder, target) = (scratch(), pulses());
    let folder = folder.path();
    // Until it has a reader, a FIFO holds its writer up as a stuck disk does.
    let fifos: Vec<String> = coming_times(120)
        .iter()
        .map(|time| format!("{time}.txt"))
        .collect();
    assert!(
        Command::new("mkfifo")
            .args(&fifos)
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
    let mut command = rotating(
        folder,
        &format!("-o %t.txt --summary %t.json -p {}", target.pid()),
    );
    let mut started = Started(
        command
            .stderr(File::create(folder.join("log")).unwrap())
            .spawn()
            .unwrap(),
    );
    eventually(|| {
        let log = fs::read_to_string(folder.join("log")).unwrap();
        log.contains("a period is dropped").then_some(()).ok_or(log)
    });
    let open = |name| {
        File::options()
            .read(true)
            .write(true)
            .open(folder.join(name))
            .unwrap()
    };
    let _readers: Vec<File> = fifos.iter().map(open).collect();
    started.stop();
    let log = fs::read_to_string(folder.join("log")).unwrap();
    let whole_run = log.lines().rfind(|line| line.contains("whole stacks"));
    assert!(!whole_run.unwrap().contains("none lost"), "{log}");

    let summaries = ending_in(folder, ".json");
    let waited: u64 = summaries[..17]
        .iter()
        .map(|file| figure(&folder.join(file), "duration_ms"))
        .sum();
    assert!(waited.abs_diff(17_000) < 1000, "{waited} ms");
    assert!(
        summaries
            .iter()
            .all(|file| figure(&folder.join(file), "lost") == 0)
    );
}

#[test]
fn refuses_what_would_overwrite() {
    let folder = scratch();
    for (flags, remedy) in [
        ("--rotate 1s", "%t"),
        ("--rotate 1s -o a.svg", "%t"),
        ("--rotate 1s -o %t.svg -o a.txt", "%t"),
        ("--rotate 500ms -o %t.svg", "1s or more"),
        ("--rotate 1s --keep 0 -o %t.svg", "above 0"),
        ("--keep 2 -o %t.svg", "--rotate"),
    ] {
        let mut command = profiler();
        command.args(flags.split(' ')).args(["--", "true"]);
        let output = command.current_dir(&folder).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(text(&output.stderr).contains(remedy), "{flags}");
    }
    assert!(names(folder.path()).is_empty());
}
