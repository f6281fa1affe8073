//! The DWARF child: what it may do, and what its death costs.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    DwarfFiles,
    client::{Client, Failure},
    protocol::{Limits, Query},
};
use crate::{
    stacks::symbols::tests::Workshop,
    sys::{helper::own_usage, procfs::status},
};

const LIMITS: Limits = Limits {
    cpu_seconds: 1,
    address_space: 128 << 20,
};

struct Program {
    workshop: Workshop,
    files: DwarfFiles,
}

impl Program {
    fn healthy() -> Self {
        Self::of(Workshop::with_program("-g"))
    }

    /// Its 50,000 units all share one list, which repeats this range 200,000 times.
    fn with_shared_ranges(range: [u64; 2]) -> Self {
        let workshop = Workshop::with_program("-gdwarf-5");
        let ranges = range.map(u64::to_le_bytes).concat().repeat(200_000);
        let unit = b"\x0c\0\0\0\x04\0\0\0\0\0\x08\x01\0\0\0\0";
        fs::write(workshop.path("abbrev"), b"\x01\x11\0\x55\x17\0\0\0").unwrap();
        fs::write(workshop.path("info"), unit.repeat(50_000)).unwrap();
        fs::write(workshop.path("ranges"), [ranges, vec![0; 16]].concat()).unwrap();
        workshop.sh(
            "objcopy --update-section .debug_abbrev=abbrev --update-section .debug_info=info \
             --add-section .debug_ranges=ranges -R .debug_aranges program",
        );
        Self::of(workshop)
    }

    fn of(workshop: Workshop) -> Self {
        let files = DwarfFiles {
            main: workshop.binary("program"),
            supplement: None,
            program: workshop.binary("program"),
            debug_dirs: Vec::new(),
        };
        Self { workshop, files }
    }

    /// The name that DWARF gives `outer`.
    fn resolve(&self, client: &mut Client) -> Result<String, Failure> {
        let query = Query {
            address: self.workshop.symbol("program", "outer").start,
            has_name: false,
        };
        let answers = client.resolve(&self.files, &[query], LIMITS, &mut 0)?;
        Ok(answers[0].lines[0].function.clone())
    }
}

fn signal(client: &Client, signal: Signal) {
    let pid = Pid::from_raw(client.pid().unwrap() as i32).unwrap();
    kill_process(pid, signal).unwrap();
}

#[test]
fn the_child_has_no_privileges_and_reads_a_private_file() {
    let workshop = Workshop::with_program("-g");
    fs::set_permissions(workshop.path("program"), fs::Permissions::from_mode(0o600)).unwrap();
    let mut client = Client::default();
    assert_eq!(Program::of(workshop).resolve(&mut client).unwrap(), "outer");
    let field = |name| status(client.pid().unwrap(), name).unwrap();
    assert!(!field("Uid").split('\t').any(|id| id == "0"));
    assert_eq!(field("NoNewPrivs"), "1");
    for set in ["CapPrm", "CapEff", "CapInh", "CapAmb"] {
        assert_eq!(field(set), "0000000000000000");
    }
}

#[test]
fn a_killed_child_is_replaced_and_an_interrupted_one_stays() {
    let (program, mut client) = (Program::healthy(), Client::default());
    program.resolve(&mut client).unwrap();
    let first = client.pid();
    for ending in [Signal::INT, Signal::TERM, Signal::HUP] {
        signal(&client, ending);
        assert_eq!(program.resolve(&mut client).unwrap(), "outer");
        assert_eq!(client.pid(), first);
    }
    signal(&client, Signal::KILL);
    assert_eq!(program.resolve(&mut client).unwrap(), "outer");
    assert_ne!(client.pid(), first);
}

#[test]
fn a_runaway_costs_its_own_file_alone_and_counts_as_our_work() {
    let (healthy, mut client) = (Program::healthy(), Client::default());
    healthy.resolve(&mut client).unwrap();
    // Empty ranges are skipped, which takes only time. Others are kept.
    for (range, failure) in [([1, 1], Failure::OutOfTime), ([1, 2], Failure::Crashed)] {
        let runaway = Program::with_shared_ranges(range);
        assert_eq!(runaway.resolve(&mut client), Err(failure));
        assert_eq!(healthy.resolve(&mut client).unwrap(), "outer");
    }
    let alone = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let usage = own_usage();
    assert!(usage.cpu >= Duration::try_from(alone).unwrap() + Duration::from_secs(1));
}
