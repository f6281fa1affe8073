//! Memory over a long rotation, on a machine where processes and their programs come and go.

use std::{fs, os::unix::fs::MetadataExt, path::Path, process::Command};

use super::*;

fn anonymous_mib() -> f64 {
    let field = procfs::status(std::process::id(), "RssAnon").unwrap();
    field.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// A process that runs this file, and is handed over at a few places in it.
fn run_once(replay: &mut Replay, path: &Path, second: u64) {
    let (pid, time, status) = (
        PID + second as u32,
        second * SECOND,
        fs::metadata(path).unwrap(),
    );
    let start = second << 24;
    let mapped = Mapped {
        start,
        end: start + status.size(),
        major: rustix::fs::major(status.dev()),
        minor: rustix::fs::minor(status.dev()),
        inode: status.ino(),
        path: path.as_os_str().as_encoded_bytes().to_vec(),
        ..Mapped::default()
    };
    let (parent, thread) = (std::process::id(), 0);
    let events = [
        SidebandKind::Forked { parent, thread },
        SidebandKind::Executed,
        SidebandKind::Mapped(mapped),
        SidebandKind::Exited { tid: pid },
    ];
    // No mapping can be older than its file.
    let time = time + clock::now();
    let events = events.map(|kind| SidebandEvent { time, pid, kind });
    let place = |index: u64| start + 0x2000 + (second * 7 + index * 1021) % 0x4000;
    let samples = (0..4).flat_map(|index| uploads::handover_at(pid, time, place(index), 0));
    replay.read(time, &events, &samples.collect::<Vec<_>>());
    let tables = Some(&mut replay.tables);
    replay.pipeline.forget_before(time, tables);
}

/// Each minute has a new program, sixty processes and a cut. Returns our memory after the first
/// twelfth and at the end.
fn churn(minutes: u64) -> [f64; 2] {
    let folder = tempfile::tempdir().unwrap();
    let (mut replay, mut early) = (Replay::of_cpu_time(), 0.0);
    for minute in 1..=minutes {
        let path = folder.path().join(format!("program-{minute}"));
        fs::copy("/bin/cat", &path).unwrap();
        (0..60).for_each(|second| run_once(&mut replay, &path, minute * 60 + second));
        assert!(
            replay
                .cut(&[])
                .iter()
                .any(|stack| stack.contains(&format!("program-{minute}+")))
        );
        fs::remove_file(path).unwrap();
        if minute == minutes / 12 {
            early = anonymous_mib();
        }
    }
    assert!(replay.pipeline.processes.pids().count() <= 3);
    [early, anonymous_mib()]
}

#[test]
#[ignore = "it needs a process of its own, which the next test and `cargo xtask bench churn` give it"]
fn a_days_churn() {
    let minutes = std::env::var("CHURN_MINUTES").map_or(24 * 60, |text| text.parse().unwrap());
    let [early, late] = churn(minutes);
    println!("anonymous MiB: {early:.2} {late:.2}");
    assert!(late < early + 3.0);
}

#[test]
fn memory_is_flat_under_churn() {
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--ignored", "--nocapture", "a_days_churn"]);
    let output = test.env("CHURN_MINUTES", "120").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && said.contains("anonymous MiB"),
        "{output:?}"
    );
}
