//! `--from` and `--to`: which part of some saved profiles to report on.

use std::{
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};

use super::target::time;
use crate::{
    profile::{self, Profile},
    sys::{clock, failure::Failure},
};

const DAY: i64 = 24 * 3600;
/// The last second of the year 9999, past which no date can be written.
const LAST_SECOND: u64 = 253_402_300_799;

#[derive(clap::Args)]
pub struct RangeArgs {
    /// Keep what happened from then on: an offset such as 1.5s, a local time such as 14:05:30 or
    /// 2025-01-31T14:05, or either of those with Z for UTC
    #[arg(long, value_name = "TIME", value_parser = Edge::parse)]
    from: Option<Edge>,
    /// Keep what happened before then. Both need --timeline in the recording, to cut inside a file
    #[arg(long, value_name = "TIME", value_parser = Edge::parse)]
    to: Option<Edge>,
}

#[derive(Clone, Debug)]
struct Edge {
    /// As it was typed.
    text: String,
    when: When,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    /// Since the earliest file's start.
    Offset(Duration),
    /// What a clock showed: since midnight, or with a date since that of 1970-01-01.
    Clock {
        shown: Duration,
        has_date: bool,
        is_utc: bool,
    },
}

/// A profile, and the file that it came from.
pub struct Source<'a> {
    pub path: &'a Path,
    pub profile: Profile,
}

impl RangeArgs {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The part of each profile that is in the range. Those with no part in it are dropped.
    pub fn select<'a>(&self, sources: Vec<Source<'a>>) -> Result<Vec<Source<'a>>> {
        let starts = sources.iter().map(|source| source.profile.meta.start);
        let origin = starts.min().flatten();
        if let (None, 2..) = (origin, sources.len()) {
            bail!(
                "--from and --to need each file's start time, and folded stacks and `perf script` have none"
            );
        }
        let offset_of = |profile: &Profile| {
            let since = profile
                .meta
                .start
                .zip(origin)
                .and_then(|(start, origin)| start.duration_since(origin).ok());
            since.unwrap_or_default()
        };
        let ends = sources
            .iter()
            .map(|source| offset_of(&source.profile) + source.profile.meta.span());
        let span = ends.max().unwrap_or_default();
        let resolve = |edge: &Option<Edge>| {
            edge.as_ref()
                .map(|edge| edge.offset(origin, span))
                .transpose()
        };
        let (from, to) = (
            resolve(&self.from)?.unwrap_or_default(),
            resolve(&self.to)?.unwrap_or(Duration::MAX),
        );
        if from >= to && !to.is_zero() {
            return Err(Failure::usage("--from must be earlier than --to"));
        }

        let edges = [("from", &self.from), ("to", &self.to)].into_iter();
        let words =
            edges.filter_map(|(word, edge)| Some(format!("{word} {}", edge.as_ref()?.text)));
        let words = words.collect::<Vec<_>>().join(" ");
        let mut kept = Vec::new();
        for Source { path, mut profile } in sources {
            let (start, length) = (offset_of(&profile), profile.meta.span());
            let is_whole =
                from <= start && (self.to.is_none() || start + length <= to && !length.is_zero());
            let is_timed = profile.has_timeline() || !length.is_zero();
            if !is_whole && is_timed && (to <= start || from >= start + length) {
                continue;
            }
            if !is_whole {
                ensure!(
                    profile.has_timeline(),
                    "{} has no timeline, so it cannot be cut{}. Record with --timeline",
                    path.display(),
                    if is_timed {
                        format!(": it covers {}", covers(profile.meta.start, length))
                    } else {
                        String::new()
                    }
                );
                profile = profile.between(from.saturating_sub(start)..to - start);
            }
            profile.note(words.clone());
            kept.push(Source { path, profile });
        }
        ensure!(
            !kept.is_empty(),
            "nothing was recorded {words}. The recording covers {}",
            covers(origin, span)
        );
        Ok(kept)
    }
}

/// `4.00 s, starting at 2025-01-31T14:05:30.120Z`
fn covers(start: Option<SystemTime>, length: Duration) -> String {
    let length = profile::time(length.as_nanos() as f64);
    match start.filter(|&start| start < UNIX_EPOCH + Duration::from_secs(LAST_SECOND)) {
        Some(start) => format!(
            "{length}, starting at {}",
            humantime::format_rfc3339_millis(start)
        ),
        None => length,
    }
}

impl Edge {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let when = match text.contains(':') {
            true => clock_time(text),
            false => time(text).ok().map(When::Offset),
        };
        let when = when.ok_or(
            "write an offset like 1.5s, or a time like 14:05, 14:05:30.5Z or 2025-01-31T14:05",
        )?;
        Ok(Self {
            text: text.into(),
            when,
        })
    }

    /// The time since `origin`, or zero if it is earlier. A time with no date is on the day that
    /// puts it nearest to the recording.
    fn offset(&self, origin: Option<SystemTime>, span: Duration) -> Result<Duration> {
        let (shown, has_date, is_utc) = match self.when {
            When::Offset(offset) => return Ok(offset),
            When::Clock {
                shown,
                has_date,
                is_utc,
            } => (shown, has_date, is_utc),
        };
        let origin = origin.and_then(|origin| origin.duration_since(UNIX_EPOCH).ok());
        let origin =
            origin.context("the profile has no time of day. Give an offset, such as 1.5s")?;
        let on_day = |day: i64| {
            let seconds = day * DAY + shown.as_secs() as i64;
            // The zone's offset depends on the time that is sought, so a first guess finds it.
            let ahead = if is_utc {
                0
            } else {
                clock::utc_offset(seconds - clock::utc_offset(seconds))
            };
            Duration::new((seconds - ahead).max(0) as u64, shown.subsec_nanos())
        };
        if has_date {
            return Ok(on_day(0).saturating_sub(origin));
        }
        let today = origin.as_secs() as i64 / DAY;
        let distance = |time: &Duration| {
            origin
                .saturating_sub(*time)
                .max(time.saturating_sub(origin + span))
        };
        let mut times = [-1, 0, 1, 2, 3].map(|day| on_day(today + day));
        times.sort_by_key(distance);
        if distance(&times[1]).is_zero() {
            return Err(Failure::usage(format!(
                "the recording passes {} more than once. Add the date, as in 2025-01-31T14:05",
                self.text
            )));
        }
        Ok(times[0].saturating_sub(origin))
    }
}

/// `[DATE(T| )]H:MM[:SS[.F]][Z]`
fn clock_time(text: &str) -> Option<When> {
    let local = text.trim().trim_end_matches(['Z', 'z']);
    let dated = local.split_once(['T', ' ']);
    let (date, time) = dated.unwrap_or(("1970-01-01", local));
    let (hour, rest) = time.split_once(':')?;
    let seconds = if rest.contains(':') { "" } else { ":00" };
    // The parser would take an offset from UTC for part of the fraction.
    if !rest
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'))
    {
        return None;
    }
    let shown = humantime::parse_rfc3339(&format!("{date}T{hour:0>2}:{rest}{seconds}Z")).ok()?;
    Some(When::Clock {
        shown: shown.duration_since(UNIX_EPOCH).ok()?,
        has_date: dated.is_some(),
        is_utc: local != text.trim(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_found_across_midnight_and_refused_if_it_comes_twice() {
        let origin = humantime::parse_rfc3339("2025-01-31T23:59:00Z").ok();
        let offset = |text, seconds| {
            Edge::parse(text)
                .unwrap()
                .offset(origin, Duration::from_secs(seconds))
        };
        for (text, milliseconds) in [
            ("1.5s", 1500),
            ("23:59:30.25Z", 30_250),
            ("0:01Z", 120_000),
            ("23:00Z", 0),
            ("2025-02-01 00:00Z", 60_000),
        ] {
            assert_eq!(
                offset(text, 300).unwrap().as_millis(),
                milliseconds,
                "{text}"
            );
        }
        assert!(
            offset("0:01Z", 90_000)
                .unwrap_err()
                .to_string()
                .contains("more than once")
        );
        for text in ["25:00", "14:5", "14:05:00+02:00", "soon", ":"] {
            assert!(Edge::parse(text).is_err(), "{text}");
        }
    }
}
