use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::{stacks::binary::Binary, sys::procfs::Mapped, testing};

fn generated(time: u64, pid: u32, start: u64) -> SidebandEvent {
    let mapped = Mapped {
        start,
        end: start + 0x1000,
        ..Mapped::default()
    };
    SidebandEvent {
        time,
        pid,
        kind: SidebandKind::Mapped(mapped),
    }
}

fn has(processes: &mut Processes<()>, pid: u32, time: u64, address: u64) -> bool {
    processes
        .at(pid, time)
        .is_some_and(|space| space.find(address, time).is_some())
}

/// PIDs that no process has.
const PARENT: u32 = 5_000_001;
const CHILD: u32 = 5_000_002;

#[test]
fn each_sample_sees_its_own_time_across_fork_exec_and_reuse() {
    let mut processes = Processes::<()>::new(&Scope::default(), &[]);
    let change = |time, pid, kind| SidebandEvent { time, pid, kind };
    for change in [
        change(10, PARENT, SidebandKind::Executed),
        generated(11, PARENT, 0x1000),
        change(
            20,
            CHILD,
            SidebandKind::Forked {
                parent: PARENT,
                thread: PARENT,
            },
        ),
        generated(21, PARENT, 0x2000),
        change(30, CHILD, SidebandKind::Executed),
        generated(31, CHILD, 0x3000),
        change(40, CHILD, SidebandKind::Exited { tid: CHILD }),
        change(
            50,
            CHILD,
            SidebandKind::Forked {
                parent: PARENT,
                thread: PARENT,
            },
        ),
    ] {
        processes.apply(&change);
    }
    let mut sees =
        |time| [0x1000, 0x2000, 0x3000].map(|address| has(&mut processes, CHILD, time, address));
    assert_eq!(sees(19), [false, false, false]);
    assert_eq!(sees(25), [true, false, false]);
    assert_eq!(sees(30), [false, false, false]);
    assert_eq!(sees(45), [false, false, true]);
    assert_eq!(sees(55), [true, true, false]);

    processes.apply(&change(60, CHILD, SidebandKind::Exited { tid: CHILD }));
    processes.forget_before(59);
    assert!(processes.knows(CHILD));
    processes.forget_before(61);
    assert!(!processes.knows(CHILD));
}

#[test]
fn after_lost_changes_nothing_is_trusted_until_proc_is_read_again() {
    let (own, code) = (std::process::id(), has as *const () as u64);
    let mut processes = Processes::<()>::new(
        &Scope {
            pids: Some(vec![own]),
            ..Scope::default()
        },
        &[],
    );
    processes.adopt(own, 0);
    let lost = clock::now();
    let loss = |until| SidebandEvent {
        time: lost,
        pid: 0,
        kind: SidebandKind::Lost { until },
    };
    assert_eq!(processes.apply(&loss(lost)), Replaced::Everything);
    // Another CPU's, which that reading of /proc covers; and one that went on beyond it.
    assert_eq!(processes.apply(&loss(lost)), Replaced::Nothing);
    assert_eq!(processes.apply(&loss(clock::now())), Replaced::Everything);
    assert!(has(&mut processes, own, lost - 1, code));
    assert!(!has(&mut processes, own, lost, code));
    assert!(has(&mut processes, own, clock::now(), code));
}

#[test]
fn code_that_was_unmapped_does_not_pile_up() {
    let mut processes = Processes::<()>::new(
        &Scope {
            pids: Some(vec![PARENT]),
            ..Scope::default()
        },
        &[],
    );
    processes.adopt(PARENT, 0);
    for index in 0..MAX_MAPPINGS as u64 + 10 {
        processes.apply(&generated(1 + index, PARENT, index * 0x800));
    }
    assert!(processes.current(PARENT).unwrap().mappings().len() < 10);
}

#[test]
fn reads_a_line_of_maps() {
    let line = b"7f00-7f80 r-xp 00026000 fe:01 42     /a b/lib\xff.so (deleted)";
    let mapped = procfs::parse(line, 7).unwrap();
    assert_eq!(
        (mapped.start, mapped.end, mapped.offset),
        (0x7f00, 0x7f80, 0x26000)
    );
    assert_eq!((mapped.major, mapped.minor, mapped.inode), (0xfe, 1, 42));
    assert_eq!(mapped.path, b"/a b/lib\xff.so (deleted)");
    assert_eq!(
        procfs::parse(b"7f00-7f80 rwxp 00000000 00:00 0 ", 7)
            .unwrap()
            .path,
        b""
    );
    assert!(
        procfs::parse(b"7f00-7f80 rw-p 00000000 00:00 0 [x]", 7)
            .unwrap()
            .is_data
    );
}

proptest! {
    #![proptest_config(testing::seeded(256))]

    #[test]
    fn damaged_maps_do_no_harm(damage in testing::damage()) {
        let line = testing::damaged(b"7f00-7f80 r-xp 00026000 fe:01 42 /lib.so".to_vec(), &damage);
        if let Some(mapped) = procfs::parse(&line, 1) {
            prop_assert!(mapped.start < mapped.end);
        }
    }

    /// The model keeps, for each time, what is at each address.
    #[test]
    fn a_space_agrees_with_a_plain_model(maps in prop::collection::vec((0..24u64, 1..12u64, 0..3u64), 1..16)) {
        let binary = Arc::new(Binary::from_bytes("a", Vec::new()));
        let (mut space, mut history) = (AddressSpace::<()>::new(0), vec![[None; 36]]);
        for (time, &(start, len, bias)) in (1..).zip(&maps) {
            let mut model = history[history.len() - 1];
            let covered = &mut model[start as usize..(start + len) as usize];
            let replaces = covered.iter().any(|cell| cell.is_some_and(|old| old != bias));
            covered.fill(Some(bias));
            history.push(model);
            let backing = Backing::File { binary: Arc::clone(&binary), bias };
            prop_assert_eq!(space.map(Mapping::new(start..start + len, backing), time), replaces);
        }
        for (time, model) in (0..).zip(history) {
            for (address, expected) in (0..).zip(model) {
                let found = space.find(address, time).and_then(|mapping| match mapping.backing {
                    Backing::File { bias, .. } => Some(bias),
                    _ => None,
                });
                prop_assert_eq!(found, expected, "{} at time {}", address, time);
            }
        }
    }
}
