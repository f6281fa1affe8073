//! What `--lines` prints: counts beside the source, JSON, or lcov.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use serde_json::{Value, json};

use super::report::some_names;
use crate::{
    capture::probes::{CountedLines, SourceFile},
    formats::{Table, printable},
    profile::{grouped, time},
    stacks::symbols::Source,
};

/// Lines with no code are shown between two that have some, if there are no more than this.
const LONGEST_GAP: u32 = 8;

pub struct Lines {
    pub counted: CountedLines,
    /// What each run of a probe costs.
    pub cost_ns: Option<u64>,
}

impl Lines {
    pub fn add_to_json(&self, json: &mut Value) {
        let of_file = |(path, file): (&String, &SourceFile)| {
            let lines = file
                .counts
                .iter()
                .map(|(line, count)| json!({ "line": line, "count": count }));
            let functions = file.functions.iter().map(|function| {
                json!({ "name": function.name, "symbol": function.symbol, "line": function.line, "calls": function.calls })
            });
            json!({ "source": path, "lines": lines.collect::<Value>(), "functions": functions.collect::<Value>() })
        };
        json["lines"] = self.counted.files.iter().map(of_file).collect();
        let refused = self.counted.refused.iter();
        json["lines_not_counted"] = refused
            .map(|(name, why)| json!({ "name": name, "why": why }))
            .collect();
        json["probe_cost"]["lines"] =
            json!({ "per_hit_ns": self.cost_ns, "hits": self.counted.hits });
    }

    pub fn write_lcov(&self, to: &mut dyn Write) -> io::Result<()> {
        for (
            path,
            SourceFile {
                counts, functions, ..
            },
        ) in &self.counted.files
        {
            writeln!(to, "TN:\nSF:{}", printable(path))?;
            for function in functions {
                // A comma would end the name.
                let symbol = printable(&function.symbol).replace(',', ";");
                writeln!(
                    to,
                    "FN:{},{symbol}\nFNDA:{},{symbol}",
                    function.line, function.calls
                )?;
            }
            let called = functions.iter().filter(|function| function.calls > 0);
            writeln!(to, "FNF:{}\nFNH:{}", functions.len(), called.count())?;
            for (line, count) in counts {
                count
                    .iter()
                    .try_for_each(|count| writeln!(to, "DA:{line},{count}"))?;
            }
            let known = counts.values().flatten();
            let ran = known.clone().filter(|&&count| count > 0).count();
            writeln!(to, "LF:{}\nLH:{ran}\nend_of_record", known.count())?;
        }
        Ok(())
    }

    pub fn write_text(&self, source_dirs: &[PathBuf], to: &mut dyn Write) -> io::Result<()> {
        for (path, file) in &self.counted.files {
            write_file(path, file, source_dirs, to)?;
        }
        writeln!(to)?;
        let mut by_reason: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (name, why) in &self.counted.refused {
            by_reason.entry(why).or_default().push(name.clone());
        }
        for (why, names) in by_reason {
            writeln!(
                to,
                "Lines not counted: {}: {}.",
                some_names(names.into_iter()),
                printable(why)
            )?;
        }
        let Some(cost) = self.cost_ns else {
            return Ok(());
        };
        let (each, in_all) = (
            time(cost as f64),
            time(cost as f64 * self.counted.hits as f64),
        );
        writeln!(
            to,
            "Probing adds up to {each} to a line or a branch, {in_all} in all."
        )
    }
}

fn write_file(
    path: &str,
    file: &SourceFile,
    source_dirs: &[PathBuf],
    to: &mut dyn Write,
) -> io::Result<()> {
    // The target chose the path, and we are root.
    let may_show = |source: &Source| {
        source.metadata.mode() & 0o004 != 0
            || Some(source.metadata.uid()) == file.owner
            || source_dirs
                .iter()
                .any(|folder| source.path.starts_with(folder))
    };
    let source = Source::find(path, source_dirs).filter(may_show);
    let text: Vec<&str> = source
        .iter()
        .flat_map(|source| source.text.lines())
        .collect();
    let mut shown: BTreeSet<u32> = file.counts.keys().copied().collect();
    for (&line, &next) in file.counts.keys().zip(file.counts.keys().skip(1)) {
        if next - line <= LONGEST_GAP + 1 && source.is_some() {
            shown.extend(line..next);
        }
    }
    let mut table = Table::new(&["Count", "Line"], &["Source"]);
    for line in shown {
        let count = match file.counts.get(&line) {
            None => String::new(),
            Some(None) => "?".into(),
            Some(Some(0)) => "never".into(),
            Some(&Some(count)) => grouped(count),
        };
        let text = text.get((line as usize).wrapping_sub(1)).unwrap_or(&"");
        table.row(
            [count, line.to_string()],
            [text.trim_start_matches('\u{feff}').replace('\t', "    ")],
        );
    }
    let ran = file
        .counts
        .values()
        .flatten()
        .filter(|&&count| count > 0)
        .count();
    let missing = match source {
        Some(_) => "",
        None => ". The source is missing or private: --source-dir says where it is",
    };
    writeln!(
        to,
        "\n{}: {ran} of {} lines ran{missing}",
        printable(path),
        file.counts.len()
    )?;
    table.write(to)
}
