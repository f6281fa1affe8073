//! The HTML page: one file that holds the profile and its viewer, and makes no request.
//!
//! The viewer is the modules in `viewer/`, joined. The profile is gzipped and in
//! base64, so no name in it can be taken for markup.

mod about;
mod columns;
mod payload;
mod sources;
mod timeline;

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use regex::Regex;
use ring::digest::{SHA256, digest};

use self::payload::Payload;
use crate::profile::{Comparison, Profile, ViewOptions};

macro_rules! modules {
    ($($name:literal),*) => { concat!($(include_str!(concat!("viewer/", $name, ".js"))),*) };
}

/// Only `main` does anything as it loads, so only its place matters.
const MODULES: &str = modules!(
    "dom",
    "figures",
    "names",
    "data",
    "state",
    "frames",
    "stacks",
    "selection",
    "change",
    "sums",
    "tree",
    "search",
    "model",
    "colours",
    "tooltip",
    "paint",
    "flame",
    "lanes",
    "tracks",
    "live",
    "ranges",
    "moment",
    "timeline",
    "table",
    "details",
    "lines",
    "chooser",
    "toolbar",
    "about",
    "main"
);
const STYLE: &str = include_str!("viewer/style.css");
const BODY: &str = include_str!("viewer/body.html");

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    page(&Payload::of_profile(profile, options), to)
}

pub fn write_diff(
    comparison: &Comparison,
    options: &ViewOptions,
    to: &mut dyn Write,
) -> io::Result<()> {
    page(&Payload::of_comparison(comparison, options), to)
}

fn page(payload: &Payload, to: &mut dyn Write) -> io::Result<()> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    payload.write(&mut packed)?;
    let data = STANDARD.encode(packed.finish()?);

    // Joined, the modules share one scope and have nothing to import. Types and indents go too.
    let needless =
        Regex::new(r"(?ms)^import [^;]*;\n|^ +|/\*\*.*?\*/\s*").map_err(io::Error::other)?;
    let script = needless.replace_all(MODULES, "");
    let [script_hash, style_hash] =
        [&*script, STYLE].map(|text| STANDARD.encode(digest(&SHA256, text.as_bytes())));
    write!(
        to,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>Profile</title>
<style>{STYLE}</style>
</head>
<body>
{BODY}<script id="profile" type="text/plain">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"#
    )
}
