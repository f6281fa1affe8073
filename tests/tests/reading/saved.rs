//! The saved form loses nothing, now or in a later release.

use super::*;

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

/// Neither is in the stacks.
#[test]
fn a_saved_title_and_a_locks_longest_wait_are_still_read() {
    for (file, by, row) in [
        ("titled", "title", "42  shop: worker"),
        ("locks", "function", "6  210.6 ms  mutex table_lock"),
    ] {
        let path = fixture("saved").join(format!("{file}.pb.gz"));
        let table = Desk::new()
            .run(profiler().args(["report", "--by", by]).arg(path))
            .ok();
        assert!(table.contains(row), "{table}");
    }
}
