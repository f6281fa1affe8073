//! Where output goes, with whose rights, and what happens when it cannot.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use super::*;

const STACKS: &str = "app;main 3\n";
const NOBODY: u32 = 65534;

fn desk() -> Desk {
    Desk::with(&[("in", STACKS)])
}

#[test]
fn the_name_picks_the_format_unless_a_flag_does() {
    let desk = desk();
    desk.shell("$P report in > a.svg && $P report in > b && $P report in -f folded -o c.svg")
        .ok();
    assert!(desk.read("a.svg").contains("<svg") && desk.read("b").contains("Total%"));
    assert_eq!(desk.read("c.svg"), STACKS);
    desk.profiler(
        "report in -o callgrind.out.1 -o d.firefox.json.gz -o e.speedscope.json -o F.COLLAPSED",
    )
    .ok();
    assert!(
        desk.read("callgrind.out.1")
            .starts_with("# callgrind format")
    );
    assert!(
        desk.shell("zcat d.firefox.json.gz")
            .ok()
            .contains("preprocessedProfileVersion")
    );
    assert!(desk.read("e.speedscope.json").contains("speedscope"));
    assert_eq!(desk.read("F.COLLAPSED"), STACKS);
}

#[test]
fn bad_outputs_are_refused_before_any_work() {
    let desk = desk();
    for (flags, status, cause) in [
        ("-o a.png", 2, "Add -f FORMAT"),
        ("-o a.svg -o b.svg -f svg", 2, "one output"),
        ("-o a.svg -o a.svg", 2, "twice"),
        ("-o a.svg -o absent/b.svg", 1, "Create its folder"),
        ("-o in/b.svg", 1, "Not a directory"),
        ("-o .", 1, "Give the name of a file"),
    ] {
        desk.profiler(&format!("report unread {flags}"))
            .assert_fails(status, cause);
        assert_eq!(desk.names(), ["in"]);
    }
}

#[test]
fn a_file_is_replaced_whole_through_its_link_and_keeps_its_mode() {
    let desk = desk();
    desk.shell(
        "echo old > real; chmod 640 real; ln real twin; ln -s real a.folded; ln -s new b.folded",
    )
    .ok();
    desk.profiler("report in -o a.folded -o b.folded").ok();
    assert_eq!(
        [desk.read("real"), desk.read("twin"), desk.read("new")],
        [STACKS, "old\n", STACKS]
    );
    assert!(desk.path("a.folded").is_symlink());
    assert_eq!(
        fs::metadata(desk.path("real")).unwrap().mode() & 0o777,
        0o640
    );
}

#[test]
fn pipes_are_written_in_place_and_a_closed_one_ends_quietly() {
    let desk = desk();
    assert_eq!(
        desk.shell(
            "mkfifo p.folded; cat p.folded & $P report in -o p.folded; wait; test -p p.folded"
        )
        .ok(),
        STACKS
    );
    assert_eq!(
        desk.shell("$P report in -f folded -o >(cat); wait $!").ok(),
        STACKS
    );
    let run = desk.shell("seq 100000 | sed 's/$/ 1/' | $P report - -o - -o all.folded | head -1");
    assert_eq!((run.status, &*run.stderr), (0, ""));
    assert_eq!(desk.read("all.folded").lines().count(), 100_000);
}

#[test]
fn a_full_disk_spoils_neither_the_old_file_nor_the_other_outputs() {
    require_root();
    let desk = desk();
    let script = "mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=8k none small; echo old > small/a.svg
        $P report in -o small/a.svg -o b.folded; status=$?; ls -A small; cat small/a.svg; exit $status'";
    let run = desk.shell(script);
    run.assert_fails(1, "cannot write small/a.svg: No space left on device");
    assert_eq!(run.stdout, "a.svg\nold\n");
    assert_eq!(desk.read("b.folded"), STACKS);
}

#[test]
fn under_sudo_files_are_written_with_the_users_rights_alone() {
    require_root();
    let desk = desk();
    desk.shell("mkdir mine team; echo secret > roots; ln -s ../roots mine/link.folded")
        .ok();
    chown(desk.path("mine"), Some(NOBODY), None).unwrap();
    chown(desk.path("team"), None, Some(4242)).unwrap();
    fs::set_permissions(desk.path("team"), fs::Permissions::from_mode(0o770)).unwrap();
    let sudo = format!("SUDO_UID={NOBODY} SUDO_GID={NOBODY} $P report in -o");

    desk.shell(&format!("{sudo} mine/a.folded")).ok();
    let file = fs::metadata(desk.path("mine/a.folded")).unwrap();
    assert_eq!((file.uid(), file.gid()), (NOBODY, NOBODY));
    for path in ["a.folded", "mine/link.folded", "team/a.folded"] {
        desk.shell(&format!("{sudo} {path}"))
            .assert_fails(1, "as the user who ran sudo");
    }
    assert_eq!(desk.read("roots"), "secret\n");

    let join = "echo team:x:4242:nobody > group; mount --bind group /etc/group";
    desk.shell(&format!("unshare -m sh -c '{join}; {sudo} team/a.folded'"))
        .ok();
    assert_eq!(desk.read("team/a.folded"), STACKS);
}

#[test]
fn a_recording_that_cannot_be_written_is_saved_elsewhere() {
    require_root();
    let (desk, workload) = (Desk::new(), build("hot_line.c", &[]));
    let run = desk.shell(&format!(
        "TMPDIR=$PWD $P -f svg -o /dev/full -- {}",
        workload.path.display()
    ));
    let [saved] = &desk.names()[..] else {
        panic!("{run:?}")
    };
    run.assert_fails(125, saved);
    assert!(shares(&desk.profiler(&format!("report {saved}")).ok())["work"][0] > 50.0);
}

#[test]
fn at_a_terminal_a_recording_shows_a_table_and_takes_an_unused_name() {
    require_root();
    let (desk, workload) = (
        Desk::with(&[("flame.svg", "mine")]),
        build("hot_line.c", &[]),
    );
    let screen = desk
        .shell(&format!(
            "script -qec \"$P -- {}\" /dev/null",
            workload.path.display()
        ))
        .ok();
    assert!(
        shares(&screen)["work"][0] > 50.0 && screen.contains("flame-2.svg"),
        "{screen}"
    );
    assert_eq!(desk.read("flame.svg"), "mine");
    assert!(desk.read("flame-2.svg").contains("<title>work ("));
    assert!(
        desk.shell("script -qec \"$P -f pprof -- true\" /dev/null")
            .stdout
            .contains("pprof is binary")
    );
}
