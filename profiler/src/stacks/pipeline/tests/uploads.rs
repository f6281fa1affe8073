//! What the kernel's tables receive after a handover.

use profiler_common::tables::CHUNK_BITS;

use super::*;

/// A sample that is handed over at its first instruction, with none of its stack.
pub fn handover_at(pid: u32, time: u64, pc: u64, as_of: u64) -> [Vec<u64>; 2] {
    let mut handover = Handover {
        tag: tag(Tag::HANDOVER, time),
        ..Handover::zeroed()
    };
    (handover.cursor.pc, handover.cursor.sp, handover.cursor.fp) = (pc, 0x7000, 0x7010);
    let sample = Sample {
        as_of,
        ..sample(pid, time, WalkEnd::NO_TABLE, 0)
    };
    [record(&handover, &[]), record(&sample, &[])]
}

/// A handover at this program's `_start`, which has no caller.
fn own_entry(time: u64, as_of: u64) -> [Vec<u64>; 2] {
    handover_at(std::process::id(), time, entry_point(), as_of)
}

fn entry_point() -> u64 {
    let vector = std::fs::read("/proc/self/auxv").unwrap();
    let mut pairs = vector
        .chunks(16)
        .map(bytemuck::pod_read_unaligned::<[u64; 2]>);
    let [_, entry] = pairs.find(|[key, _]| *key == libc::AT_ENTRY).unwrap();
    entry
}

impl FakeTables {
    fn region_at(&self, address: u64) -> Option<&Region> {
        self.regions
            .iter()
            .find(|region| (region.start..region.end).contains(&address))
    }

    /// Looks a rule up as the kernel program does.
    fn rule_at(&self, address: u64) -> Option<Rule> {
        let region = self.region_at(address)?;
        let address = address - region.bias;
        let key = ChunkKey {
            file: region.file,
            number: address >> CHUNK_BITS,
        };
        Some(
            *self
                .chunks
                .get(&key)?
                .range(..=address as u16)
                .next_back()?
                .1,
        )
    }
}

#[test]
fn a_handover_uploads_its_region_and_its_chunk_once() {
    let mut replay = Replay::of_cpu_time();
    replay.read(20, &[], &own_entry(10, 0));
    assert_eq!(replay.tables.rule_at(entry_point()), Some(Rule::ROOT));
    assert_eq!((replay.tables.as_of, replay.tables.inserts), (20, 2));

    // The first was taken before the upload, and the second after it.
    replay.read(40, &[], &[own_entry(15, 0), own_entry(30, 20)].concat());
    assert_eq!(replay.tables.inserts, 2);
    assert_eq!(replay.cut(&[]), ["_start 3"]);
}

#[test]
fn regions_that_the_kernel_has_dropped_are_uploaded_again() {
    let mut replay = Replay::of_cpu_time();
    replay.read(20, &[], &own_entry(10, 0));
    replay.read(40, &[], &own_entry(30, 0));
    assert_eq!((replay.tables.as_of, replay.tables.inserts), (40, 3));
}

#[test]
fn a_copy_that_was_too_short_brings_the_whole_table_in_small_steps() {
    let mut replay = Replay::of_cpu_time();
    let function = entry_point as *const () as u64;
    replay.read(20, &[], &handover_at(std::process::id(), 10, function, 0));
    assert!(replay.pipeline.is_busy());
    while replay.pipeline.is_busy() {
        let before = replay.tables.inserts;
        replay.read(30, &[], &[]);
        assert!(replay.tables.inserts - before <= 4);
    }
    let region = replay.tables.region_at(function).unwrap();
    let mut addresses = (region.start..region.end).step_by(4096);
    assert!(addresses.all(|address| replay.tables.rule_at(address).is_some()));
}

#[test]
fn replaced_code_leaves_the_regions_until_its_successor_has_settled() {
    let mut replay = Replay::of_cpu_time();
    replay.read(20, &[], &handover_at(PID, 10, 0x1010, 0));
    assert!(replay.tables.region_at(0x1010).is_some());

    replay.read(
        40,
        &[map(30, 0x1000, "")],
        &handover_at(PID, 35, 0x1010, 20),
    );
    assert_eq!(
        (replay.tables.region_at(0x1010), replay.tables.as_of),
        (None, 40)
    );

    replay.read(3 * SECOND, &[], &handover_at(PID, 2 * SECOND, 0x1010, 40));
    assert_eq!(
        replay.tables.region_at(0x1010).unwrap().file,
        Region::NO_FILE
    );
}

#[test]
fn lost_sideband_events_clear_the_tables_and_mark_the_samples_among_them() {
    let mut replay = Replay::of_cpu_time();
    replay.read(20, &[], &own_entry(10, 0));
    replay.read(
        50,
        &[event(30, SidebandKind::Lost { until: 45 })],
        &own_entry(40, 20),
    );
    assert_eq!(
        (replay.tables.clears, replay.tables.rule_at(entry_point())),
        (1, None)
    );
    assert_eq!(replay.cut(&[]), ["[truncated];[unknown] 1", "_start 1"]);
}

#[test]
fn stacks_stay_whole_when_the_tables_take_nothing() {
    let mut replay = Replay::of_cpu_time();
    replay.tables.is_broken = true;
    replay.read(20, &[], &own_entry(10, 0));
    assert_eq!(replay.tables.inserts, 0);
    assert_eq!(replay.cut(&[]), ["_start 1"]);
}
