//! The top-down method: what became of each slot in which the processor could have issued work.

use anyhow::{Result, bail};

use super::{
    Count, Wanted,
    pmus::{self, Pmu},
};

pub const PARTS: [&str; 4] = [
    "retiring",
    "bad speculation",
    "front-end bound",
    "back-end bound",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// Intel since Ice Lake, and its Atom cores, count each part.
    Direct,
    /// Earlier Intel cores count the slots that were issued, retired and left empty.
    Bubbles,
    /// Arm cores count stalled slots, of which each cycle has so many.
    Stalls { slots: f64 },
}

const DIRECT: [&str; 4] = [
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
];
const BUBBLES: [&str; 4] = [
    "topdown-total-slots",
    "topdown-slots-issued",
    "topdown-slots-retired",
    "topdown-fetch-bubbles",
];
const STALLS: [&str; 6] = [
    "cpu_cycles",
    "op_retired",
    "op_spec",
    "stall_slot",
    "stall_slot_frontend",
    "stall_slot_backend",
];
/// Cores that lack this event count such slots as issued.
const RECOVERY: &str = "topdown-recovery-bubbles";

/// The analysis of one kind of core.
pub struct Topdown {
    pub pmu: String,
    method: Method,
    pub events: Vec<Wanted>,
}

impl Topdown {
    pub fn of_this_machine() -> Result<Vec<Self>> {
        Self::of_all(&pmus::of_this_machine())
    }

    fn of_all(pmus: &[Pmu]) -> Result<Vec<Self>> {
        let is_core = |pmu: &&Pmu| pmu.name == "cpu" || pmu.file("cpus").is_some();
        let (mut all, mut failure) = (Vec::new(), None);
        for pmu in pmus.iter().filter(is_core) {
            match Self::of(pmu) {
                Ok(topdown) => all.push(topdown),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            _ if !all.is_empty() => Ok(all),
            Some(error) => Err(error),
            None => bail!(
                "--topdown needs hardware counters, and this machine has none; virtual machines \
                 seldom do"
            ),
        }
    }

    fn of(pmu: &Pmu) -> Result<Self> {
        let has = |name: &str| pmu.event_called(name).is_some();
        let (method, mut names) = if has(BUBBLES[0]) {
            (Method::Bubbles, BUBBLES.to_vec())
        } else if has(STALLS[0]) {
            let slots = pmu.file("caps/slots").and_then(|text| pmus::number(&text));
            let slots = slots.unwrap_or(0) as f64;
            (Method::Stalls { slots }, STALLS.to_vec())
        } else {
            (Method::Direct, DIRECT.to_vec())
        };
        let mut missing: Vec<&str> = names.iter().copied().filter(|name| !has(name)).collect();
        missing.extend((method == Method::Stalls { slots: 0.0 }).then_some("caps/slots"));
        if !missing.is_empty() {
            bail!(
                "--topdown needs {}, which the kernel does not describe for this processor's PMU, {}",
                missing.join(", "),
                pmu.name
            );
        }
        let total = pmu.file(&format!("events/{}", BUBBLES[0]));
        if total.is_some_and(|terms| terms.contains("any=1")) {
            bail!(
                "--topdown needs hyper-threading off on this processor, which counts the slots of \
                 both threads of a core together"
            );
        }
        // The kernel works these out from `slots`, and only in a group that it leads.
        let is_group = method == Method::Direct && has("slots");
        names.splice(..0, is_group.then_some("slots"));
        names.extend(has(RECOVERY).then_some(RECOVERY));
        let wanted = |(index, name): (usize, &&str)| {
            Ok(Wanted {
                event: pmu.event(name)?,
                is_led: is_group && index > 0,
            })
        };
        Ok(Self {
            pmu: pmu.name.clone(),
            method,
            events: names
                .iter()
                .enumerate()
                .map(wanted)
                .collect::<Result<_>>()?,
        })
    }

    /// The share of each of `PARTS`, from 0 to 1. `None` if some counter has no value, or if the
    /// target never ran on these cores.
    pub fn shares(&self, counts: &[Count]) -> Option<[f64; 4]> {
        let count = |name: &str| {
            let name = format!("{}/{name}/", self.pmu);
            counts.iter().find(|count| count.of.event.name == name)
        };
        let value = |name: &str| Some(count(name)?.reading().ok()?.value);
        let values =
            |names: &[&str]| -> Option<Vec<f64>> { names.iter().map(|name| value(name)).collect() };
        let slots = match self.method {
            Method::Direct => values(&DIRECT)?.try_into().ok()?,
            Method::Bubbles => {
                let [total, issued, retired, front_end] = values(&BUBBLES)?.try_into().ok()?;
                let recovery = count(RECOVERY).map_or(Some(0.0), |_| value(RECOVERY))?;
                let wasted = issued - retired + recovery;
                [
                    retired,
                    wasted,
                    front_end,
                    total - retired - wasted - front_end,
                ]
            }
            Method::Stalls { slots } => {
                let [cycles, retired, issued, stalled, front_end, back_end] =
                    values(&STALLS)?.try_into().ok()?;
                let used = slots * cycles - stalled;
                let useful = used * retired / issued;
                [useful, used - useful, front_end, back_end]
            }
        };
        // Counters that took turns with the hardware can make a small part negative.
        let slots: [f64; 4] = slots.map(|slots: f64| slots.max(0.0));
        let total: f64 = slots.iter().sum();
        (total > 0.0).then(|| slots.map(|slots| slots / total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::counters::pmus::tests::tree;

    /// A PMU with these events, and these other lines for `tree`.
    fn analysis(pmu: &str, events: &[&str], more: &str) -> Result<Topdown> {
        let mut files = format!("{pmu}/type 4\n{pmu}/format/event config:0-15\n");
        files += &format!("{pmu}/format/any config:21\n");
        for (code, name) in events.iter().enumerate() {
            files += &format!("{pmu}/events/{name} event={code}\n");
        }
        Ok(Topdown::of_all(&tree(&(files + more)).1)?.remove(0))
    }

    fn percentages(topdown: &Topdown, values: &[u64]) -> Option<[f64; 4]> {
        assert_eq!(values.len(), topdown.events.len());
        let count = |(of, &value): (&Wanted, &u64)| Count {
            of: of.clone(),
            words: Ok([value, 1, 1]),
        };
        let counts: Vec<Count> = topdown.events.iter().zip(values).map(count).collect();
        Some(
            topdown
                .shares(&counts)?
                .map(|share| (100.0 * share).round()),
        )
    }

    const SHARES: Option<[f64; 4]> = Some([40.0, 10.0, 20.0, 30.0]);

    #[test]
    fn each_kind_of_core_gives_the_same_shares_from_its_own_counts() {
        let ice_lake = analysis("cpu", &[&DIRECT[..], &["slots"]].concat(), "").unwrap();
        assert_eq!(percentages(&ice_lake, &[1000, 400, 100, 200, 300]), SHARES);
        let led: Vec<bool> = ice_lake.events.iter().map(|event| event.is_led).collect();
        assert_eq!(led, [false, true, true, true, true]);

        let atom = analysis("cpu_atom", &DIRECT, "cpu_atom/cpus 8-15").unwrap();
        assert_eq!(percentages(&atom, &[400, 100, 200, 300]), SHARES);
        assert_eq!(percentages(&atom, &[0; 4]), None);

        let scales = format!(
            "cpu/events/{}.scale 4\ncpu/events/{RECOVERY}.scale 4",
            BUBBLES[0]
        );
        let skylake = analysis("cpu", &[&BUBBLES[..], &[RECOVERY]].concat(), &scales).unwrap();
        assert_eq!(percentages(&skylake, &[250, 460, 400, 200, 10]), SHARES);

        let caps = "armv8/cpus 0-63\narmv8/caps/slots 0x00000008";
        let neoverse = analysis("armv8", &STALLS, caps).unwrap();
        assert_eq!(
            percentages(&neoverse, &[125, 360, 450, 500, 200, 300]),
            SHARES
        );
    }

    #[test]
    fn says_what_is_missing() {
        let shared = format!("cpu/events/{} event=0x3c,any=1", BUBBLES[0]);
        for (result, words) in [
            (analysis("msr", &["tsc"], ""), "this machine has none"),
            (analysis("cpu", &DIRECT[..3], ""), "needs topdown-be-bound,"),
            (analysis("cpu", &BUBBLES, &shared), "hyper-threading off"),
            (
                analysis("armv8", &STALLS[..5], "armv8/cpus 0"),
                "needs stall_slot_backend, caps/slots,",
            ),
        ] {
            let error = result.err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
