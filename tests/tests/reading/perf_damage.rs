//! `perf.data` that is cut or damaged: a message or a profile, and never a crash or a hang.

use std::fs;

use profiler_tests::build;

use super::{Desk, Run};

const FILES: [&str; 3] = ["plain.data", "packed.data", "piped.data"];

fn recorded() -> Desk {
    let desk = Desk::new();
    // It is static and stripped, so that each reading is quick.
    desk.take_program(&build("known_events.c", &["-static", "-s"]), "known");
    let events = "-N -e page-faults/period=20/ -e cpu-clock:u --call-graph dwarf,256";
    desk.with_perf(&format!(
        "work='./known faults=100 fork faults=100'
         $R {events} -o plain.data $work; $R {events} -z --buildid-mmap -o packed.data $work
         $R -N -g -e page-faults/period=20/ -o - $work > piped.data"
    ))
    .ok();
    desk
}

/// Reads the bytes with limits on memory and on CPU time, which kill it if they are reached.
fn read(desk: &Desk, bytes: &[u8]) -> Run {
    fs::write(desk.path("given"), bytes).unwrap();
    desk.with_perf("ulimit -d 1000000 -t 20; exec $P report given -o out.pb.gz")
}

#[test]
fn a_file_that_is_cut_or_unfinished_says_so() {
    let desk = recorded();
    for file in FILES {
        let whole = fs::read(desk.path(file)).unwrap();
        read(&desk, &whole).ok();
        // A pipe has no mark at its end, but none of its records ends at an odd place.
        for length in [9, 101, (whole.len() / 2) | 1, whole.len() - 11] {
            read(&desk, &whole[..length]).assert_fails(1, "cut short");
        }
    }
    let mut unfinished = fs::read(desk.path(FILES[0])).unwrap();
    unfinished[48..56].fill(0);
    read(&desk, &unfinished).assert_fails(1, "perf did not finish this file");
}

#[test]
fn damage_anywhere_gives_a_message_or_a_profile() {
    let rounds = std::env::var("MUTATIONS").map_or(20, |rounds| rounds.parse().unwrap());
    let desk = recorded();
    let mut state: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut below = |limit: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let mut refused = 0;
    for file in FILES {
        let whole = fs::read(desk.path(file)).unwrap();
        // Sizes and counts are what a reader is most likely to trust, and they are small numbers.
        let is_small = |&at: &usize| whole[at] != 0 && whole[at + 2..at + 4] == [0, 0];
        let small: Vec<usize> = (0..whole.len() - 8).step_by(4).filter(is_small).collect();
        for round in 0..rounds {
            let mut bytes = whole.clone();
            for _ in 0..=below(4) {
                let at = [small[below(small.len())], below(whole.len() - 8)][below(4) / 3];
                let value = [0, u64::MAX, 0x7fff_fff0, 1 << 61, below(300) as u64][below(5)];
                let length = [4, 8][below(2)];
                bytes[at..at + length].copy_from_slice(&value.to_le_bytes()[..length]);
            }
            let run = read(&desk, &bytes);
            let is_clear = run.status == 0 || run.status == 1 && run.stderr.contains("given: ");
            assert!(
                is_clear && !run.stderr.contains("panic"),
                "{file}, {round}: {run:?}"
            );
            refused += run.status;
        }
    }
    assert!(refused > 0);
}
