//! Events as people type them: lists, modifiers, and names that stand for several.

use anyhow::Result;

use super::{
    Tracepoints, Wildcard,
    names::{built_in, find_tracepoint, unknown},
    pmus::{self, Pmu},
};
use crate::{
    capture::bpf::{Event, Mode, PerfEvent},
    formats::printable,
    sys::failure::Failure,
};

/// The PMU and what follows it, if the name is of the form `pmu/terms/`.
fn split_pmu(name: &str) -> Option<(&str, &str)> {
    name.split_once('/').filter(|(pmu, _)| !pmu.contains(':'))
}

/// Splits at the commas that are not between a PMU's slashes.
pub fn split_list(list: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for piece in list.split(',').map(str::trim) {
        match names.last_mut() {
            Some(open) if split_pmu(open).is_some_and(|(_, rest)| !rest.contains('/')) => {
                *open += &format!(",{piece}");
            }
            _ => names.push(piece.to_owned()),
        }
    }
    names
}

/// The one event that a name stands for.
pub fn find(name: &str) -> Result<Event> {
    let mut events = find_all(name)?;
    if let [first, second, ..] = &events[..] {
        return Err(Failure::usage(format!(
            "`{}` stands for several events, such as {} and {}. Choose one",
            printable(name),
            first.name,
            second.name
        )));
    }
    Ok(events.remove(0))
}

/// There is at least one. There are several for a pattern of tracepoints, or if several PMUs have it.
pub fn find_all(typed: &str) -> Result<Vec<Event>> {
    let is_modifiers = |text: &str| text.chars().all(|letter| "ukpP".contains(letter));
    let refuse = |why: String| Failure::usage(printable(&format!("`{typed}`: {why}")).into_owned());
    let (mut events, modifiers) = match (split_pmu(typed), typed.rsplit_once(':')) {
        (Some((pmu, rest)), _) => {
            let Some((terms, modifiers)) = rest.split_once('/') else {
                return Err(refuse("its terms must end in a slash".into()));
            };
            let events = on_pmus(&pmus::of_this_machine(), pmu, terms);
            let events = events.map_err(|error| refuse(error.to_string()))?;
            (events, modifiers.trim_start_matches(':'))
        }
        (None, Some((name, modifiers)))
            if !modifiers.is_empty() && is_modifiers(modifiers) || built_in(name).is_some() =>
        {
            (by_name(name)?, modifiers)
        }
        (None, _) => (by_name(typed)?, ""),
    };
    if !is_modifiers(modifiers) || modifiers.matches('p').count() > 3 {
        let why = "the modifiers are u, k, p, pp, ppp and P".into();
        return Err(refuse(why));
    }
    for event in &mut events {
        event.mode = match (modifiers.contains('u'), modifiers.contains('k')) {
            (true, false) => Mode::User,
            (false, true) => Mode::Kernel,
            _ => Mode::Any,
        };
        event.precision = match modifiers.contains('P') {
            true => highest_precision(event),
            false => modifiers.matches('p').count() as u8,
        };
    }
    Ok(events)
}

fn highest_precision(event: &Event) -> u8 {
    let opens = |&precision: &u8| {
        let mut attributes = event.attributes();
        attributes.set_disabled(1);
        attributes.set_precise_ip(precision.into());
        attributes.__bindgen_anon_1.sample_period = 1 << 30;
        PerfEvent::open(attributes, Some(0), None).is_ok()
    };
    [3, 2, 1].into_iter().find(opens).unwrap_or(0)
}

fn on_pmus(all: &[Pmu], name: &str, terms: &str) -> Result<Vec<Event>> {
    let called = all.iter().filter(|pmu| pmu.is_called(name));
    let events: Vec<Event> = called.map(|pmu| pmu.event(terms)).collect::<Result<_>>()?;
    let known: Vec<&str> = all.iter().map(|pmu| &*pmu.name).collect();
    anyhow::ensure!(
        !events.is_empty(),
        "this machine has no PMU `{name}`. It has {}",
        known.join(", ")
    );
    Ok(events)
}

fn by_name(name: &str) -> Result<Vec<Event>> {
    if let Some(event) = built_in(name) {
        return Ok(vec![event]);
    }
    if !name.contains(':') {
        let all = pmus::of_this_machine();
        let having = all.iter().filter(|pmu| pmu.event_called(name).is_some());
        let events: Vec<Event> = having.map(|pmu| pmu.event(name)).collect::<Result<_>>()?;
        return match events.is_empty() {
            true => Err(unknown(
                name,
                all.iter().flat_map(Pmu::event_names).collect(),
            )),
            false => Ok(events),
        };
    }
    if !name.contains(['*', '?']) {
        return Ok(vec![find_tracepoint(name)?]);
    }
    let (pattern, tracepoints) = (Wildcard::new(name)?, Tracepoints::open()?);
    let names = tracepoints.names().into_iter();
    let names = names.filter(|name| pattern.matches(name));
    let events: Vec<Event> = names.filter_map(|name| tracepoints.find(&name)).collect();
    if events.is_empty() {
        return Err(Failure::usage(format!(
            "no tracepoint matches `{name}`. `profiler list tracepoint` shows them"
        )));
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_between_slashes_do_not_split() {
        let names = split_list("cycles:u, cpu/event=1,umask=2/k,a:b/c,msr/tsc/");
        assert_eq!(
            names,
            ["cycles:u", "cpu/event=1,umask=2/k", "a:b/c", "msr/tsc/"]
        );
    }

    #[test]
    fn modifiers_follow_a_colon_or_the_last_slash() {
        for (name, mode, precision) in [
            ("cycles:upp", Mode::User, 2),
            ("cycles:uk", Mode::Any, 0),
            ("software/config=2/kp", Mode::Kernel, 1),
            ("software/config=2/:u", Mode::User, 0),
        ] {
            let event = find(name).unwrap();
            assert_eq!((event.mode, event.precision), (mode, precision), "{name}");
        }
        for name in ["cycles:H", "cycles:pppp", "software/config=2/x"] {
            assert!(
                find(name)
                    .unwrap_err()
                    .to_string()
                    .contains("the modifiers are")
            );
        }
    }
}
