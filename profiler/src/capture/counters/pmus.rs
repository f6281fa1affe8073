//! The events that the kernel describes in sysfs, and perf's way to write them: `pmu/term=value/`.
//!
//! Each PMU's `format` folder says which bits of an event's numbers each term fills, and its
//! `events` folder gives names to lists of terms.

use std::{
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use crate::capture::bpf::{Event, Unit};

/// No machine has more, and a list of CPUs must not be endless.
const MAX_CPU: u32 = 1 << 16;

/// A performance monitoring unit: the counters of a kind of core, or of another part of the machine.
pub struct Pmu {
    pub name: String,
    /// Its `perf_event_attr.type`.
    pub number: u32,
    folder: PathBuf,
}

pub fn of_this_machine() -> Vec<Pmu> {
    read(Path::new("/sys/bus/event_source/devices"))
}

/// In the order of their names.
pub fn read(devices: &Path) -> Vec<Pmu> {
    let pmu = |name: String| {
        let folder = devices.join(&name);
        let number = fs::read_to_string(folder.join("type")).ok()?;
        Some(Pmu {
            name,
            number: number.trim().parse().ok()?,
            folder,
        })
    };
    names_in(devices).into_iter().filter_map(pmu).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.collect();
    names.sort();
    names
}

pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A list such as `0-7,32`, none of whose numbers is above `most`.
fn ranges(list: &str, most: u32) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok().filter(|&last| last <= most)?)
    };
    list.split(',').map(range).collect()
}

impl Pmu {
    pub fn file(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.folder.join(name)).ok()?;
        Some(text.trim().to_owned())
    }

    /// A name stands for each of the PMUs that add a number to it, as `uncore_imc_0` does.
    pub fn is_called(&self, name: &str) -> bool {
        let suffix = self.name.strip_prefix(name);
        let digits = suffix.and_then(|suffix| suffix.strip_prefix('_'));
        suffix == Some("") || digits.is_some_and(|digits| digits.parse::<u32>().is_ok())
    }

    pub fn event_names(&self) -> Vec<String> {
        let endings = [".scale", ".unit", ".per-pkg", ".snapshot"];
        let mut names = names_in(&self.folder.join("events"));
        names.retain(|name| !endings.iter().any(|ending| name.ends_with(ending)));
        names
    }

    /// The name as sysfs spells it.
    pub fn event_called(&self, name: &str) -> Option<String> {
        let mut names = self.event_names().into_iter();
        names.find(|known| known.eq_ignore_ascii_case(name))
    }

    /// `terms` is what stands between the slashes. A later term overrides an earlier one.
    pub fn event(&self, terms: &str) -> Result<Event> {
        let cpus = self.file("cpumask").and_then(|list| ranges(&list, MAX_CPU));
        let mut event = Event {
            name: format!("{}/{terms}/", self.name),
            kind: self.number,
            is_of_one_pmu: true,
            shared_on: cpus.into_iter().flatten().flatten().collect(),
            ..Event::default()
        };
        let mut wanting: Vec<String> = Vec::new();
        for term in terms.split(',').map(str::trim) {
            let Some(name) = self.event_called(term) else {
                let key = term.split('=').next().unwrap_or_default();
                wanting.retain(|wanted| wanted != key);
                self.set(term, &mut event)?;
                continue;
            };
            let file = |ending: &str| self.file(&format!("events/{name}{ending}"));
            for term in file("").unwrap_or_default().split(',') {
                match term.strip_suffix("=?") {
                    Some(key) => wanting.push(key.to_owned()),
                    None => self.set(term, &mut event)?,
                }
            }
            let scale = file(".scale").and_then(|scale| scale.parse().ok());
            event.unit = Unit {
                scale: scale.unwrap_or(1.0),
                name: file(".unit").unwrap_or_default(),
            };
        }
        if let Some(key) = wanting.first() {
            bail!("it needs a value for `{key}`, after the event's name");
        }
        Ok(event)
    }

    fn set(&self, term: &str, event: &mut Event) -> Result<()> {
        let (key, text) = term.split_once('=').unwrap_or((term, "1"));
        let known = names_in(&self.folder.join("format"));
        let format = match key {
            _ if known.iter().any(|known| known == key) => {
                self.file(&format!("format/{key}")).unwrap_or_default()
            }
            "config" | "config1" | "config2" | "config3" => format!("{key}:0-63"),
            "name" => {
                text.trim_matches('\'').clone_into(&mut event.name);
                return Ok(());
            }
            "period" | "freq" => bail!("the rate is set by -c or -F, and not by `{key}`"),
            _ if known.is_empty() => bail!("{} has no event or term `{key}`", self.name),
            _ => bail!(
                "{} has no event or term `{key}`. Its terms are {}",
                self.name,
                known.join(", ")
            ),
        };
        let mut value =
            number(text).with_context(|| format!("the value of `{key}` is not a number"))?;
        let unknown = || format!("the kernel's format of `{key}`, `{format}`, is not understood");
        let (field, bits) = format.split_once(':').with_context(unknown)?;
        let word = match field {
            "config" => &mut event.config,
            "config1" => &mut event.more_configs[0],
            "config2" => &mut event.more_configs[1],
            "config3" => &mut event.more_configs[2],
            _ => bail!(unknown()),
        };
        // The value's bits fill the ranges in turn, lowest first.
        let mut width = 0;
        for bit in ranges(bits, 63)
            .with_context(unknown)?
            .into_iter()
            .flatten()
        {
            *word = *word & !(1 << bit) | (value & 1) << bit;
            (value, width) = (value >> 1, width + 1);
        }
        ensure!(value == 0, "`{key}` has {width} bits, too few for {text}");
        Ok(())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use tempfile::TempDir;

    use super::*;

    /// Each line is a file's path, a space, and what it holds.
    pub fn tree(files: &str) -> (TempDir, Vec<Pmu>) {
        let top = tempfile::tempdir().unwrap();
        for (path, text) in files.lines().filter_map(|line| line.trim().split_once(' ')) {
            let path = top.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let pmus = read(top.path());
        (top, pmus)
    }

    const MACHINE: &str = "
        cpu/type 4
        cpu/format/event config:0-7,32-35
        cpu/format/umask config:8-15
        cpu/format/inv config:23
        cpu/format/ldlat config1:0-15
        cpu/events/mem-loads event=0xcd,umask=0x1,ldlat=3
        cpu/events/by-core event=1,umask=?
        uncore_imc_0/type 23
        uncore_imc_0/cpumask 0,28-29
        uncore_imc_0/format/event config:0-7
        uncore_imc_0/events/reads event=0x04
        uncore_imc_0/events/reads.scale 6.103515625e-5
        uncore_imc_0/events/reads.unit MiB";

    #[test]
    fn terms_fill_the_bits_that_sysfs_gives_them() {
        let (_top, pmus) = tree(MACHINE);
        for (terms, configs) in [
            ("event=0x3c", [0x3c, 0]),
            ("event=0x1a0,umask=30,inv", [0x1_0080_1ea0, 0]),
            ("mem-loads", [0x1cd, 3]),
            ("MEM-LOADS,ldlat=48", [0x1cd, 48]),
            ("by-core,umask=2", [0x201, 0]),
            ("config=0xffff,umask=0,config1=7", [0xff, 7]),
        ] {
            let event = pmus[0].event(terms).unwrap();
            let found = (event.kind, [event.config, event.more_configs[0]]);
            assert_eq!(found, (4, configs), "{terms}");
        }
        assert_eq!(pmus[0].event("event=1,name=mine").unwrap().name, "mine");
    }

    #[test]
    fn wrong_terms_are_explained() {
        let (_top, pmus) = tree(MACHINE);
        for (terms, words) in [
            ("evnt=1", "Its terms are event, inv, ldlat, umask"),
            ("event=0x1000", "has 12 bits"),
            ("event=x", "not a number"),
            ("by-core", "needs a value for `umask`"),
            ("event=1,period=9", "-c or -F"),
            ("../type", "no event or term"),
        ] {
            let error = pmus[0].event(terms).unwrap_err().to_string();
            assert!(error.contains(words), "{terms}: {error}");
        }
    }

    #[test]
    fn a_shared_event_has_its_cpus_and_its_unit() {
        let (_top, pmus) = tree(MACHINE);
        let memory = &pmus[1];
        assert!(memory.is_called("uncore_imc") && !memory.is_called("uncore"));
        assert_eq!(memory.event_names(), ["reads"]);
        let event = memory.event("reads").unwrap();
        assert_eq!(event.shared_on, [0, 28, 29]);
        assert_eq!(
            (event.unit.scale, &*event.unit.name),
            (1.0 / 16384.0, "MiB")
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]
        #[test]
        fn a_value_comes_back_from_its_bits(value in 0..1_u64 << 12, junk in "[a-z0-9=,?-]{0,12}") {
            let (_top, pmus) = tree(MACHINE);
            let config = pmus[0].event(&format!("event={value}")).unwrap().config;
            prop_assert_eq!(config & 0xff | config >> 24, value);
            let is_ours = |event: Event| event.kind == 4;
            prop_assert!(pmus[0].event(&junk).map_or(true, is_ours));
        }
    }
}
