//! What pprof has no field for goes in comments. Its tools hide those that start with `#`.

use std::time::Duration;

use crate::profile::{Absorb, Profile, Summary};

pub const MEASURE: &str = "#profiler.measure=";
const SUMMARY: &str = "#profiler.summary=";
const SPAN: &str = "#profiler.span=";
const TARGET: &str = "target: ";
const HOST: &str = "host: ";
const NOTE: &str = "note: ";
/// Only for readers of other tools: we make the warnings again from the summary.
const WARNING: &str = "warning: ";

/// Every comment but the measure's.
pub fn comments(profile: &Profile) -> serde_json::Result<Vec<String>> {
    let (meta, mut comments) = (&profile.meta, Vec::new());
    if profile.summary != Summary::default() {
        comments.push(format!(
            "{SUMMARY}{}",
            serde_json::to_string(&profile.summary)?
        ));
    }
    comments.extend(
        meta.elapsed
            .map(|span| format!("{SPAN}{}", span.as_nanos())),
    );
    for (prefix, text) in [(TARGET, &meta.target), (HOST, &meta.host)] {
        if !text.is_empty() {
            comments.push(format!("{prefix}{text}"));
        }
    }
    comments.extend(profile.notes.iter().map(|note| format!("{NOTE}{note}")));
    let warnings = profile.summary.warnings();
    comments.extend(warnings.iter().map(|warning| format!("{WARNING}{warning}")));
    Ok(comments)
}

/// What follows `prefix`, in each comment that starts with it.
pub fn starting<'a>(comments: &[&'a str], prefix: &str) -> impl Iterator<Item = &'a str> {
    comments
        .iter()
        .filter_map(move |comment| comment.strip_prefix(prefix))
}

pub fn read(comments: &[&str], profile: &mut Profile, remarks: &mut Vec<String>) {
    let first = |prefix| starting(comments, prefix).next().unwrap_or("");
    profile.meta.target = first(TARGET).to_owned();
    profile.meta.host = first(HOST).to_owned();
    profile.meta.elapsed = first(SPAN).parse().ok().map(Duration::from_nanos);
    profile.notes = starting(comments, NOTE).map(str::to_owned).collect();
    // `go tool pprof` keeps the comments of every file that it merges.
    for json in starting(comments, SUMMARY) {
        match serde_json::from_str(json) {
            Ok(summary) if profile.summary == Summary::default() => profile.summary = summary,
            Ok(summary) => profile.summary.absorb(summary),
            Err(_) => remarks.push("its summary is damaged, so losses are not known".into()),
        }
    }
}
