//! The HTML page beside speedscope, on a large profile that `tests/viewer/generate.js` makes.

use std::fs;

use anyhow::Result;

use super::{Bench, numbers, table::ratio};
use crate::viewer;

pub fn beside_speedscope(bench: &Bench) -> Result<()> {
    viewer::install()?;
    bench.shell(
        "node \"$TOP/tests/viewer/generate.js\" generated.pb.gz
        profiler report generated.pb.gz -o big.pb.gz -o big.html -o big.speedscope.json",
    )?;
    let megabytes = |name: &str| -> Result<f64> {
        Ok(fs::metadata(bench.folder.join(name))?.len() as f64 / 1e6)
    };
    let medians = bench.table(
        "100,000 stacks, a million timed samples",
        [
            ("File, MB", 1),
            ("First graph, ms", 0),
            ("CPU", 0),
            ("Zoom, ms", 0),
            ("CPU", 0),
            ("Search, ms", 0),
            ("CPU", 0),
            ("New range, ms", 0),
            ("CPU", 0),
        ],
        &[
            ("profiler", "big.html"),
            ("speedscope", "big.speedscope.json"),
        ],
        |file| {
            let times = bench.shell(&format!("node \"$TOP/tests/viewer/bench.js\" {file}"))?;
            let blanks = " NaN".repeat(6);
            numbers(&format!("{} {times}{blanks}", megabytes(file)?))
        },
    )?;
    ratio("First graph", medians[0][1], medians[1][1]);
    ratio(
        "Size, to the .pb.gz",
        medians[0][0],
        megabytes("big.pb.gz")?,
    );
    Ok(())
}
