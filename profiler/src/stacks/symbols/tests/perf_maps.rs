//! Perf maps, written on behalf of a sleeping process.

use std::{
    fs::{self, File},
    io::Write,
    process::{Child, Command},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{functions, name_all};
use crate::stacks::symbols::{
    CodeAddress, Options, PerfMap, Symbolized, Symbols, UnresolvedReason, remedy,
};

pub struct Runtime {
    child: Child,
    pub path: String,
}

impl Runtime {
    pub fn start() -> Self {
        let child = Command::new("sleep").arg("600").spawn().unwrap();
        let path = format!("/tmp/perf-{}.map", child.id());
        let _ = fs::remove_file(&path);
        Self { child, path }
    }

    pub fn map(&self) -> Arc<PerfMap> {
        PerfMap::new(self.child.id(), "node")
    }

    pub fn append(&self, text: &str) -> File {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(&self.path)
            .unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = (
            self.child.kill(),
            self.child.wait(),
            fs::remove_file(&self.path),
        );
    }
}

pub fn frame(map: &Arc<PerfMap>, address: u64) -> CodeAddress {
    let map = Arc::clone(map);
    CodeAddress::Jit { map, address }
}

fn name(map: &Arc<PerfMap>, address: u64) -> Symbolized {
    name_all(Options::default(), [frame(map, address)]).remove(0)
}

#[test]
fn bad_lines_are_skipped_and_half_a_line_waits_for_its_end() {
    let runtime = Runtime::start();
    let map = runtime.map();
    runtime.append("\u{feff}1000 10 first one\r\nnonsense\n\n0x2000\t0x10  second\n3000 10 thi");
    assert_eq!(functions(&name(&map, 0x100f)), ["first one"]);
    assert_eq!(name(&map, 0x1010), UnresolvedReason::NotInPerfMap.into());
    assert_eq!(functions(&name(&map, 0x2000)), ["second"]);
    assert_eq!(name(&map, 0x3000), UnresolvedReason::NotInPerfMap.into());
    runtime.append("rd\n");
    assert_eq!(functions(&name(&map, 0x3000)), ["third"]);
}

#[test]
fn a_map_written_at_exit_names_earlier_frames() {
    let mut runtime = Runtime::start();
    let map = runtime.map();
    let symbols = Symbols::start(Options::default());
    let [mut early, mut late] = [symbols.batch(), symbols.batch()];
    late.push(frame(&map, 0x1000));
    early.push(frame(&map, 0x1000));
    assert_eq!(early.finish(), [UnresolvedReason::NoPerfMap.into()]);
    assert!(remedy(&frame(&map, 0), UnresolvedReason::NoPerfMap).contains("--perf-basic-prof"));
    runtime.append("1000 10 late\n");
    runtime.child.kill().unwrap();
    runtime.child.wait().unwrap();
    assert_eq!(functions(&late.finish()[0]), ["late"]);
}

#[test]
fn reusing_a_named_address_starts_an_epoch() {
    let runtime = Runtime::start();
    let map = runtime.map();
    runtime.append("1000 100 old\n2000 100 unused\n");
    let symbols = Symbols::start(Options::default());
    let name = |address| {
        let mut requests = symbols.batch();
        requests.push(frame(&map, address));
        requests.finish().remove(0)
    };
    assert_eq!(functions(&name(0x1000)), ["old"]);
    runtime.append("2000 100 other\n1000 100 old\n");
    assert_eq!((functions(&name(0x1000)), map.epoch()), (vec!["old"], 0));

    runtime.append("1080 10 new\n");
    let start = Instant::now();
    while map.epoch() == 0 {
        assert!(start.elapsed() < Duration::from_secs(20));
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(functions(&name(0x1080)), ["new"]);
    assert_eq!(name(0x1000), UnresolvedReason::NotInPerfMap.into());

    fs::write(
        &runtime.path,
        format!("5000 100 {}\n", "rewritten".repeat(20)),
    )
    .unwrap();
    assert_eq!(name(0x1080), UnresolvedReason::NotInPerfMap.into());
    assert_eq!(name(0x5000).lines.len(), 1);
}

#[test]
fn the_map_of_an_earlier_process_gives_no_names() {
    let runtime = Runtime::start();
    let map = runtime.map();
    let long_ago = SystemTime::now() - Duration::from_secs(60);
    runtime
        .append("1000 10 stale\n")
        .set_modified(long_ago)
        .unwrap();
    assert_eq!(name(&map, 0x1000), UnresolvedReason::ForeignPerfMap.into());
    runtime.append("2000 10 fresh\n");
    assert_eq!(functions(&name(&map, 0x2000)), ["fresh"]);
    assert_eq!(name(&map, 0x1000), UnresolvedReason::NotInPerfMap.into());
}
