//! The saved form loses nothing, now or in a later release.

use profiler_tests::Folded;

use super::*;

#[test]
fn a_saved_recording_reopens_as_it_was_recorded_without_root_or_binary() {
    let desk = Desk::new();
    drop(desk.record(&["a.pb.gz", "a.folded", "a.svg", "a.txt"]));
    let folded = Folded::parse(&desk.read("a.folded"));
    assert!(folded.percent(|it| it.has_run(&["descend", "descend", "folded_in_[i]"])) > 8.0);
    assert!(folded.percent(|it| it.has("ask_kernel") && it.has_kernel_half()) > 2.0);
    // A copy, since the user may not be able to reach the build folder.
    let nobody = "cp $P profiler; chmod a+r a.pb.gz; setpriv --reuid 65534 --regid 65534 --clear-groups ./profiler";
    for (format, file) in [("folded", "a.folded"), ("svg", "a.svg"), ("text", "a.txt")] {
        assert_eq!(
            desk.shell(&format!("{nobody} report a.pb.gz -f {format}"))
                .ok(),
            desk.read(file)
        );
    }
}

/// Each release adds its profiles to `fixtures/saved`, and none of those is ever changed. Beside
/// each is what these two commands print for it.
#[test]
fn every_releases_profile_still_opens_whole() {
    let mut opened = 0;
    for entry in fs::read_dir(fixture("saved")).unwrap() {
        let path = entry.unwrap().path();
        let Some(stem) = path.to_str().unwrap().strip_suffix(".pb.gz") else {
            continue;
        };
        for (ending, words) in [
            ("folded", "report -f folded --lines --split pid,thread"),
            ("txt", "report --by module"),
        ] {
            let found = Desk::new()
                .run(profiler().args(words.split(' ')).arg(&path))
                .ok();
            assert_eq!(
                found,
                fs::read_to_string(format!("{stem}.{ending}")).unwrap()
            );
        }
        opened += 1;
    }
    assert!(opened > 0);
}
