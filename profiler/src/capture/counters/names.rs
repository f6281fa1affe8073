//! Events by the names that perf gives them.

use anyhow::Result;
use perf_event_open_sys::bindings as sys;

use super::tracepoints::Tracepoints;
use crate::{capture::bpf::Event, formats::printable, sys::failure::Failure};

/// Each event's names, the usual one first. Its position is its number in the kernel.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    // These two count nothing.
    &[],
    &[],
    &["cgroup-switches"],
];
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb"],
    &["node"],
];
/// What is asked of a cache: one, and many.
const OPERATIONS: [[&str; 2]; 3] = [
    ["load", "loads"],
    ["store", "stores"],
    ["prefetch", "prefetches"],
];

/// An event that every kernel knows, though the machine may have no counter for it.
pub struct Generic {
    pub event: Event,
    pub aliases: Vec<String>,
}

impl Generic {
    fn new(kind: u32, config: u64, names: impl Iterator<Item = String>) -> Option<Self> {
        let mut names = names.fuse();
        let name = names.next()?;
        Some(Self {
            event: Event {
                name,
                kind,
                config,
                ..Event::default()
            },
            aliases: names.collect(),
        })
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        [&self.event.name].into_iter().chain(&self.aliases)
    }
}

/// The software events, then the hardware and cache events.
pub fn generic() -> Vec<Generic> {
    let mut all = Vec::new();
    for (kind, table) in [
        (sys::PERF_TYPE_SOFTWARE, &SOFTWARE[..]),
        (sys::PERF_TYPE_HARDWARE, &HARDWARE[..]),
    ] {
        for (config, names) in (0..).zip(table) {
            let names = names.iter().map(|&name| name.to_owned());
            all.extend(Generic::new(kind, config, names));
        }
    }
    for (cache, names) in (0..).zip(CACHES) {
        for (operation, [one, many]) in (0..).zip(OPERATIONS) {
            for (result, ending) in (0..).zip([many.to_owned(), format!("{one}-misses")]) {
                let config = cache | operation << 8 | result << 16;
                let names = names.iter().map(|name| format!("{name}-{ending}"));
                all.extend(Generic::new(sys::PERF_TYPE_HW_CACHE, config, names));
            }
        }
    }
    all
}

pub fn find_tracepoint(name: &str) -> Result<Event> {
    let found = Tracepoints::open()?.find(name);
    found.ok_or_else(|| unknown(name, Vec::new()))
}

/// A software, hardware or cache event, or `rNNNN`.
pub fn built_in(name: &str) -> Option<Event> {
    let has_the_name = |generic: &Generic| {
        generic
            .names()
            .any(|known| known.eq_ignore_ascii_case(name))
    };
    let named = generic().into_iter().find(has_the_name);
    named.map(|generic| generic.event).or_else(|| {
        let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
        if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        Some(Event {
            name: name.to_owned(),
            kind: sys::PERF_TYPE_RAW,
            config: u64::from_str_radix(digits, 16).ok()?,
            ..Event::default()
        })
    })
}

/// `known` are names to suggest, beside the generic events and the tracepoints.
pub fn unknown(name: &str, mut known: Vec<String>) -> anyhow::Error {
    let generic = generic().into_iter();
    known.splice(
        ..0,
        generic.flat_map(|generic| [vec![generic.event.name], generic.aliases].concat()),
    );
    known.extend(Tracepoints::open().iter().flat_map(Tracepoints::names));
    let guess = nearest(name, &known).map(|known| format!(" Did you mean `{known}`?"));
    Failure::usage(format!(
        "there is no event `{}`.{} `profiler list` shows this machine's events",
        printable(name),
        guess.unwrap_or_default()
    ))
}

/// The name that `typed` is most likely a slip for. A tracepoint may lack its group.
pub fn nearest<'a>(typed: &str, known: &'a [String]) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let most = (typed.len() / 4).clamp(1, 4);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let forms = [Some(&*name), name.rsplit(':').next()]
            .into_iter()
            .flatten();
        let near = forms.filter(|form| form.len().abs_diff(typed.len()) <= most);
        near.map(|form| strsim::osa_distance(form, &typed)).min()
    };
    let ranked = known
        .iter()
        .filter_map(|name| Some((distance(name)?, name)));
    let (distance, name) = ranked.min_by_key(|&(distance, _)| distance)?;
    (distance <= most).then_some(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_have_the_kernels_numbers() {
        let (software, hardware) = (sys::PERF_TYPE_SOFTWARE, sys::PERF_TYPE_HARDWARE);
        let expected = [
            ("faults", software, sys::PERF_COUNT_SW_PAGE_FAULTS),
            ("cs", software, sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
            ("major-faults", software, sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
            (
                "cgroup-switches",
                software,
                sys::PERF_COUNT_SW_CGROUP_SWITCHES,
            ),
            ("cpu-cycles", hardware, sys::PERF_COUNT_HW_CPU_CYCLES),
            ("branch-misses", hardware, sys::PERF_COUNT_HW_BRANCH_MISSES),
            ("ref-cycles", hardware, sys::PERF_COUNT_HW_REF_CPU_CYCLES),
            ("L1-dcache-load-misses", sys::PERF_TYPE_HW_CACHE, 0x1_0000),
            ("llc-stores", sys::PERF_TYPE_HW_CACHE, 0x102),
            ("dTLB-prefetch-misses", sys::PERF_TYPE_HW_CACHE, 0x1_0203),
            ("r01c2", sys::PERF_TYPE_RAW, 0x1c2),
        ];
        for (name, kind, config) in expected {
            let event = built_in(name).expect(name);
            assert_eq!((event.kind, event.config), (kind, config.into()), "{name}");
        }
        for name in ["", "r", "r+1", "rxyz", "r11112222333344445", "dummy"] {
            assert_eq!(built_in(name), None, "{name}");
        }
    }

    #[test]
    fn suggests_only_what_is_near() {
        let known = ["page-faults", "cycles", "sched:sched_switch"].map(String::from);
        assert_eq!(nearest("pagefault", &known), Some("page-faults"));
        assert_eq!(nearest("cylces", &known), Some("cycles"));
        assert_eq!(nearest("sched_switch", &known), Some("sched:sched_switch"));
        assert_eq!(nearest("bananas", &known), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn any_number_is_a_raw_event(config: u64) {
            prop_assert_eq!(built_in(&format!("r{config:x}")).map(|event| event.config), Some(config));
        }

        #[test]
        fn other_text_is_no_event(text in "\\PC{0,12}[ :é]\\PC{0,12}") {
            prop_assert_eq!(built_in(&text), None);
        }
    }
}
