//! What `list` shows: the events that match and that open here, with notes on the rest.

use anyhow::Result;
use perf_event_open_sys::bindings as sys;
use serde::Serialize;

use crate::capture::counters::{
    Missing, Tracepoints, Wanted, Wildcard, generic, open_as_allowed, pmus,
};

const KINDS: [&str; 5] = ["software", "hardware", "cache", "pmu", "tracepoint"];

#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub kind: &'static str,
    pub aliases: Vec<String>,
}

#[derive(Default)]
pub struct Listing {
    pub events: Vec<Listed>,
    /// What is left out, and why.
    pub notes: Vec<String>,
}

/// `filter` is a kind of event, or a pattern for part of a name.
pub fn list(filter: Option<&str>) -> Result<Listing> {
    let kind = filter.and_then(|filter| match filter {
        "sw" => Some("software"),
        "hw" => Some("hardware"),
        _ => KINDS
            .into_iter()
            .find(|kind| *kind == filter.trim_end_matches('s')),
    });
    let pattern = Wildcard::new(&format!("*{}*", filter.unwrap_or_default()))?;
    let is_wanted = |event: &Listed| match kind {
        Some(kind) => event.kind == kind,
        None => {
            pattern.matches(&event.name) || event.aliases.iter().any(|alias| pattern.matches(alias))
        }
    };

    let mut listing = Listing::default();
    let mut missing = Vec::new();
    for known in generic() {
        let listed = Listed {
            name: known.event.name.clone(),
            kind: match known.event.kind {
                sys::PERF_TYPE_SOFTWARE => "software",
                sys::PERF_TYPE_HARDWARE => "hardware",
                _ => "cache",
            },
            aliases: known.aliases,
        };
        if is_wanted(&listed) {
            match open_as_allowed(&Wanted::from(known.event), None)?.counter {
                Ok(_) => listing.events.push(listed),
                Err(why) => missing.push(why),
            }
        }
    }
    if missing.contains(&Missing::Unsupported)
        && listing.events.iter().all(|event| event.kind == "software")
    {
        let note =
            "No hardware counter is listed: virtual machines seldom have any. Sample on cpu-clock.";
        listing.notes.push(note.to_owned());
    }
    if missing.contains(&Missing::NotPermitted) {
        let note =
            "kernel.perf_event_paranoid forbids some events. Run this with sudo to list them.";
        listing.notes.push(note.to_owned());
    }
    // These are not tried, since many open only in a group, or only for root.
    for pmu in pmus::of_this_machine() {
        let listed = pmu.event_names().into_iter().map(|name| Listed {
            name: format!("{}/{name}/", pmu.name),
            kind: "pmu",
            aliases: Vec::new(),
        });
        listing.events.extend(listed.filter(is_wanted));
    }
    // Tracepoints are not tried: closing each one takes the kernel tens of milliseconds.
    match Tracepoints::open() {
        _ if kind.is_some_and(|kind| kind != "tracepoint") => {}
        Ok(tracepoints) => {
            let listed = tracepoints.names().into_iter().map(|name| Listed {
                name,
                kind: "tracepoint",
                aliases: Vec::new(),
            });
            listing.events.extend(listed.filter(is_wanted));
        }
        Err(why) => listing
            .notes
            .push(format!("No tracepoint is listed: {why}.")),
    }
    Ok(listing)
}
