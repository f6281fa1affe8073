//! Hybrid processors. Each kind of core has a PMU of its own, and a task's counter counts only
//! while the task is on that PMU's cores.

use perf_event_open_sys::bindings as sys;

use super::pmus::{self, Pmu};
use crate::capture::bpf::Event;

/// The type numbers of the cores' PMUs, if there are several.
pub struct CorePmus(Vec<u32>);

impl CorePmus {
    pub fn of_this_machine() -> Self {
        Self::among(&pmus::of_this_machine())
    }

    /// Only a core's PMU has a file `cpus`. Those of the rest of the chip have `cpumask`.
    fn among(all: &[Pmu]) -> Self {
        let cores = all.iter().filter(|pmu| pmu.file("cpus").is_some());
        let mut types: Vec<u32> = cores.map(|pmu| pmu.number).collect();
        types.sort_unstable();
        Self(if types.len() > 1 { types } else { Vec::new() })
    }

    /// The event on each PMU, or nothing if one counter is enough.
    pub fn split(&self, event: &Event) -> Vec<Event> {
        let on_pmu = |&pmu: &u32| {
            let (kind, config) = match event.kind {
                _ if event.is_of_one_pmu => return None,
                sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE => (
                    event.kind,
                    event.config | u64::from(pmu) << sys::PERF_PMU_TYPE_SHIFT,
                ),
                sys::PERF_TYPE_RAW => (pmu, event.config),
                _ => return None,
            };
            Some(Event {
                kind,
                config,
                ..event.clone()
            })
        };
        self.0.iter().filter_map(on_pmu).collect()
    }
}

/// Joins the words of one event's counters. Each was enabled all the time, and they ran in turns.
pub fn join([value, enabled, running]: [u64; 3], other: [u64; 3]) -> [u64; 3] {
    [value + other[0], enabled.max(other[1]), running + other[2]]
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::capture::counters::{counter::Reading, find};

    /// Each device is its name, its type, and the file that lists its CPUs.
    fn machine(devices: &[(&str, u32, &str)]) -> CorePmus {
        let tree = tempfile::tempdir().unwrap();
        for (name, number, list) in devices {
            let device = tree.path().join(name);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("type"), format!("{number}\n")).unwrap();
            fs::write(device.join(list), "0-3\n").unwrap();
        }
        CorePmus::among(&pmus::read(tree.path()))
    }

    fn split(pmus: &CorePmus, name: &str) -> Vec<(u32, u64)> {
        let events = pmus.split(&find(name).unwrap());
        events
            .iter()
            .map(|event| (event.kind, event.config))
            .collect()
    }

    #[test]
    fn a_hardware_event_has_a_counter_on_each_kind_of_core() {
        let pmus = machine(&[
            ("cpu_atom", 10, "cpus"),
            ("cpu_core", 4, "cpus"),
            ("uncore_imc_0", 23, "cpumask"),
            ("software", 1, "uevent"),
        ]);
        assert_eq!(
            split(&pmus, "instructions"),
            [(0, 0x4_0000_0001), (0, 0xa_0000_0001)]
        );
        assert_eq!(
            split(&pmus, "LLC-loads"),
            [(3, 0x4_0000_0002), (3, 0xa_0000_0002)]
        );
        assert_eq!(split(&pmus, "r1c2"), [(4, 0x1c2), (10, 0x1c2)]);
        assert_eq!(split(&pmus, "page-faults"), []);
    }

    #[test]
    fn one_kind_of_core_needs_one_counter() {
        for core in [("cpu", 4, "uevent"), ("armv8_pmuv3_0", 8, "cpus")] {
            let pmus = machine(&[core, ("power", 9, "cpumask")]);
            assert_eq!(split(&pmus, "cycles"), []);
        }
        assert_eq!(split(&CorePmus::among(&[]), "cycles"), []);
    }

    #[test]
    fn time_on_another_kind_of_core_is_not_scaled_for() {
        let value = |first, second| {
            let reading = Reading::new(join(first, second)).unwrap();
            (reading.value, reading.counted)
        };
        assert_eq!(value([900, 100, 30], [700, 100, 70]), (1600.0, 1.0));
        assert_eq!(value([0, 100, 0], [700, 100, 100]), (700.0, 1.0));
        assert_eq!(value([300, 100, 10], [400, 100, 40]), (1400.0, 0.5));
    }
}
