//! The text of bpftrace and of bcc's tools.

use super::*;

pub const BPFTRACE: &str = "\
Attaching 2 probes...
^C

@calls: 12
@cpu[, , idle]: 4
@cpu[
    read+18
    operator++12
    main+40
, 
    vfs_read+5
    entry_SYSCALL_64_after_hwframe+110
, my app]: 3
@cpu[
    0x55d0c0ffee00
    main+44
, , my app]: 2
@sizes[
    main+40
]: 
[4, 8)                 1 |@@@@@@@@@@|

@waits[app, 41, 
\t55d0c0ffee00 poll(int, long)+7 (/opt/my app)
\t55d0c0ffee40 main+9 (/opt/my app)
]: 9
";

pub const BCC: &str = "\
Sampling at 49 Hertz of all threads by user + kernel stack... Hit Ctrl-C to end.
^C
    vfs_read
    entry_SYSCALL_64_after_hwframe
    read
    main
    -                my app (41)
        3

    ffffffff8105eb66 native_safe_halt
    --
    b'main'
    -                b'other' (42)
        2
";

#[test]
fn bpftrace_gives_its_first_map_of_stacks_or_the_one_named() {
    let loaded = load(BPFTRACE).unwrap();
    assert_eq!(
        text(&loaded.profile, Format::Folded),
        "idle 4\nmy app;main;0x55d0c0ffee00 2\n\
         my app;main;operator+;read;entry_SYSCALL_64_after_hwframe_[k];vfs_read_[k] 3\n"
    );
    assert_eq!(
        loaded.remarks,
        ["took the map @cpu, and left @waits. --event picks another"]
    );
    let reading = Reading {
        event: Some("waits"),
        timeline: false,
    };
    let waits = read_from(BPFTRACE.as_bytes(), "file", reading)
        .unwrap()
        .profile;
    assert_eq!(text(&waits, Format::Folded), "app;main;poll(int, long) 9\n");
    assert!(refusal("@[app]: 3\n@[sh]: 4\n").contains("no map counts by stack"));
}

#[test]
fn bcc_gives_processes_halves_and_units() {
    let loaded = load(BCC).unwrap();
    assert_eq!(
        text(&loaded.profile, Format::Folded),
        "my app;main;read;entry_SYSCALL_64_after_hwframe_[k];vfs_read_[k] 3\n\
         other;main;native_safe_halt_[k] 2\n"
    );
    assert_eq!(loaded.remarks, [""; 0]);
    assert_eq!(
        loaded.profile.meta.measure,
        Measure::CpuTime { frequency: 49 }
    );
    let waits = BCC.replace("Sampling at 49 Hertz", "Tracing off-CPU time (us)");
    assert_eq!(load(waits).unwrap().profile.meta.measure, Measure::OffCpu);
}

#[test]
fn other_spellings_give_the_same_stacks() {
    for clean in [BPFTRACE, BCC] {
        for text in [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\n\n"),
            clean.replace("    ", "\t"),
            clean.lines().map(str::trim).collect::<Vec<_>>().join("\n"),
            format!("My recording\n\n{clean}"),
        ] {
            assert_eq!(refolded(&text), refolded(clean), "{text}");
        }
    }
}

#[test]
fn any_stacks_come_back_and_a_cut_adds_none() {
    let stacks = vec((vec("[g-z][a-z:<>]{0,6}", 1..5), 1..10_u64), 2..6);
    check(
        300,
        (stacks, any::<bool>(), any::<prop::sample::Index>()),
        |(stacks, is_bcc, cut)| {
            let entries = stacks.iter().map(|(frames, count)| {
                let lines: String = frames
                    .iter()
                    .rev()
                    .map(|name| format!("    {name}+0x1f\n"))
                    .collect();
                match is_bcc {
                    true => format!("{lines}    -                app (7)\n        {count}\n"),
                    false => format!("@[\n{lines}, app]: {count}\n"),
                }
            });
            let entries: Vec<String> = entries.collect();
            let folded = |stacks: &[(Vec<String>, u64)]| {
                let lines = stacks
                    .iter()
                    .map(|(frames, count)| format!("app;{} {count}\n", frames.join(";")));
                refolded(lines.collect::<String>())
            };
            let (whole, last) = (entries.concat(), entries.len() - 1);
            assert_eq!(refolded(&whole), folded(&stacks));
            let lost = 2 + cut.index(entries[last].len() - 7);
            let loaded = load(&whole[..whole.len() - lost]).unwrap();
            assert_eq!(
                text(&loaded.profile, Format::Folded),
                folded(&stacks[..last])
            );
            assert!(loaded.remarks.concat().contains("cut short"));
        },
    );
}
