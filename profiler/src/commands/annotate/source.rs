//! Samples by source line.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Result, bail};

use super::listing::{CONTEXT, Entry, Heat, Subject};
use crate::{
    formats::printable,
    profile::{Kind, Language, LineIds, Location, Role, percent},
    stacks::{binary::Binary, symbols::Source},
    sys::text::hex,
};

pub fn write(subject: &Subject, to: &mut dyn Write, remarks: &mut Vec<String>) -> Result<()> {
    let profile = subject.profile;
    let mut files: BTreeMap<&str, BTreeMap<usize, Heat>> = BTreeMap::new();
    let mut unplaced = 0;
    // A perf map has no lines. Profiles from 0.1.0 hold that of a JavaScript function's start.
    let is_from_perf_map =
        |location: &Location| location.kind == Kind::Jit && location.language == Language::Native;
    let place = |location, ids: LineIds| {
        let starts_there =
            is_from_perf_map(location) && subject.frame.name.ends_with(&format!(":{}", ids.line));
        (
            profile.text_of(ids.file),
            if starts_there { 0 } else { ids.line },
        )
    };
    for ((file, line), heat) in subject.heat(false, place) {
        match line {
            0 => unplaced += heat.total,
            _ => _ = files.entry(file).or_default().insert(line as usize, heat),
        }
    }
    if files.is_empty() {
        let remedy = match profile.modules().len() {
            _ if subject.frame.role == Role::Jit => {
                "A perf map names generated code, and does not say which line a sample fell on"
            }
            _ if subject.frame.role == Role::Kernel => "Kernel frames have none",
            0 => "Save the recording as .pb.gz: other formats keep no lines",
            _ => {
                "Build with -g, or install the debug symbols, and record again. --asm needs neither"
            }
        };
        bail!(
            "the profile has no source lines for {}. {remedy}",
            printable(&subject.frame.name)
        );
    }
    remarks.extend(rebuilt(subject));
    for (path, heats) in &files {
        let text = find(path, subject, remarks);
        let lines: Vec<&str> = text.iter().flat_map(|text| text.lines()).collect();
        let (first, last) = (
            heats.keys().min().unwrap_or(&1),
            heats.keys().max().unwrap_or(&1),
        );
        let mut numbers: BTreeSet<usize> = heats.keys().copied().collect();
        numbers.extend(first.saturating_sub(CONTEXT).max(1)..=lines.len().min(last + CONTEXT));
        let entry = |number: usize| Entry {
            heat: heats.get(&number).copied().unwrap_or_default(),
            position: number.to_string(),
            text: lines.get(number - 1).unwrap_or(&"").replace('\t', "    "),
        };
        let entries: Vec<Entry> = numbers.into_iter().map(entry).collect();
        let missing = if text.is_none() {
            " (the source is missing)"
        } else {
            ""
        };
        writeln!(to, "\n{}{missing}", printable(path))?;
        subject.list(["Line", "Source"], &entries, to)?;
    }
    if unplaced > 0 {
        let share = percent(unplaced, subject.sum.total.weight);
        writeln!(to, "{share:.2}% is in code that has no line.")?;
    }
    Ok(())
}

/// The figures come from the profile and stay right, but the text beside them may not.
fn rebuilt(subject: &Subject) -> Option<String> {
    let profile = subject.profile;
    let modules = subject
        .heat(false, |location, _| location.module)
        .into_keys()
        .flatten();
    modules
        .map(|module| profile.module_of(module))
        .find_map(|module| {
            let now = hex(Binary::from_path(&module.path).build_id());
            let differs = !now.is_empty() && !module.build_id.is_empty() && now != module.build_id;
            let path = &module.path;
            differs.then(|| {
            format!(
                "the build id of {path} has changed since the recording, so the source may have too"
            )
        })
        })
}

fn find(path: &str, subject: &Subject, remarks: &mut Vec<String>) -> Option<String> {
    let Some(source) = Source::find(path, &subject.options.source_dirs) else {
        remarks.push(format!(
            "the source file {path} is missing. If it has moved, add --source-dir DIR"
        ));
        return None;
    };
    let changed = source.metadata.modified().ok();
    if changed
        .zip(subject.profile.meta.start)
        .is_some_and(|(changed, start)| changed > start)
    {
        remarks.push(format!(
            "{} is newer than the recording, so its lines may have moved",
            source.path.display()
        ));
    }
    Some(source.text)
}
