//! Functions and their callers as a callgrind file, with true counts of calls.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use profiler_common::calls::{Amounts, Sums};

use super::{
    row::{Callee, Row},
    sums::Events,
};
use crate::formats::{CallgrindNames, printable};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Function<'a> {
    file: &'a str,
    name: &'a str,
    address: u64,
}

#[derive(Default)]
struct Costs<'a> {
    /// Zero for a caller that was not probed.
    own: Amounts,
    calls: Vec<(Function<'a>, &'a Sums)>,
}

pub fn write(
    target: &str,
    warnings: &[&String],
    rows: &[Row],
    events: &Events,
    to: &mut dyn Write,
) -> io::Result<()> {
    let mut graph: BTreeMap<Function, Costs> = BTreeMap::new();
    let mut all = Sums::default();
    for row in rows.iter().filter(|row| row.stats.calls > 0) {
        let (Callee::Function { file, address, .. }, Some(sums)) = (&row.callee, &row.sums) else {
            continue;
        };
        let callee = Function {
            file,
            name: &row.name,
            address: *address,
        };
        graph.entry(callee).or_default().own = sums.own;
        all.add(sums);
        for incoming in row.callers.iter().flatten() {
            let (file, address) = incoming
                .caller
                .as_ref()
                .map_or(("", 0), |caller| (&caller.file, caller.address));
            let caller = Function {
                file,
                name: incoming.name(),
                address,
            };
            graph
                .entry(caller)
                .or_default()
                .calls
                .push((callee, &incoming.sums));
        }
    }

    let version = env!("CARGO_PKG_VERSION");
    writeln!(
        to,
        "# callgrind format\nversion: 1\ncreator: profiler {version}\ncmd: {}",
        printable(target)
    )?;
    for warning in warnings {
        writeln!(to, "desc: Warning: {}", printable(warning))?;
    }
    let word = |label: &String| {
        format!(
            " {}",
            label.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
        )
    };
    let labels: String = events.labels().iter().map(word).collect();
    let figures = |amounts: &Amounts| -> String {
        amounts[..=events.0.len()]
            .iter()
            .map(|amount| format!(" {amount}"))
            .collect()
    };
    writeln!(
        to,
        "positions: line\nevents: nanoseconds{labels}\nsummary:{}",
        figures(&all.own)
    )?;

    let mut namesakes: BTreeMap<&str, usize> = BTreeMap::new();
    graph
        .keys()
        .for_each(|function| *namesakes.entry(function.name).or_default() += 1);
    let (mut files, mut functions) = (CallgrindNames::default(), CallgrindNames::default());
    let mut name = |prefix: &str, function| {
        let Function {
            file,
            name,
            address,
        } = function;
        // Readers take functions with one name to be one function.
        let name = if namesakes[name] > 1 {
            format!("{name} at {address:#x}")
        } else {
            name.to_owned()
        };
        format!(
            "{prefix}ob={}\n{prefix}fn={}",
            files.of(file, file),
            functions.of(function, &name)
        )
    };
    writeln!(to, "\nfl=???")?;
    for (&function, Costs { own, calls }) in &graph {
        writeln!(to, "\n{}\n0{}", name("", function), figures(own))?;
        for &(callee, sums) in calls {
            writeln!(
                to,
                "{}\ncalls={} 0\n0{}",
                name("c", callee),
                sums.calls,
                figures(&sums.total)
            )?;
        }
    }
    writeln!(to, "\ntotals:{}", figures(&all.own))
}
