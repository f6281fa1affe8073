//! The tables of `diff` and `report`, for a pull request. Text from a profile is always set as code,
//! so it can neither format, link nor mention.

use std::io::{self, Write};

use super::{printable, shortened, text};
use crate::profile::{Comparison, Profile, Verdict, ViewOptions};

/// With these, the usual table fits in a comment on GitHub, which holds 65,536 characters.
const LONGEST_NAME: usize = 200;
const MAX_FAILURES: usize = 10;

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let mut table = Vec::new();
    text::write(profile, options, &mut table)?;
    let backticks = table.split(|&byte| byte != b'`').map(<[u8]>::len).max();
    let fence = "`".repeat(backticks.unwrap_or(0).max(2) + 1);
    writeln!(to, "{fence}text")?;
    to.write_all(&table)?;
    writeln!(to, "{fence}")
}

pub fn write_diff(
    comparison: &Comparison,
    verdict: Option<&Verdict>,
    options: &ViewOptions,
    to: &mut dyn Write,
) -> io::Result<()> {
    if let Some(title) = &options.title {
        writeln!(to, "### {}\n", code(title))?;
    }
    let measure = &comparison.sides[0].meta.measure;
    if let Some(verdict) = verdict {
        let outcome = if verdict.fails() { "Failed" } else { "Passed" };
        writeln!(to, "**{outcome}.** {}\n", code(&verdict.describe(measure)))?;
        for growth in verdict.functions.iter().take(MAX_FAILURES) {
            let change = code(&growth.describe(measure));
            writeln!(to, "1. {}: {change}", name(&growth.name))?;
        }
        if !verdict.functions.is_empty() {
            writeln!(to)?;
        }
    }
    for (word, side) in ["Before", "After"].iter().zip(&comparison.sides) {
        writeln!(to, "- {word}: {}", code(&side.heading()))?;
    }
    writeln!(
        to,
        "\n| Function | Self before | after | change | Total before | after | change |\n\
         |---|--:|--:|--:|--:|--:|--:|"
    )?;
    let differences = comparison.by_function(options);
    let limit = options.query.limit.unwrap_or(usize::MAX);
    for difference in differences.iter().take(limit) {
        let changes = [&difference.own, &difference.total];
        let cells = changes.map(|change| text::diff_cells(comparison, change));
        let cells = cells.concat().join(" | ").replace('~', r"\~");
        writeln!(to, "| {} | {cells} |", name(&difference.frame.label()))?;
    }
    if differences.len() > limit {
        writeln!(to, "\n{} more are left out.", differences.len() - limit)?;
    }
    let legend = text::diff_legend(comparison).replace('~', r"\~");
    writeln!(to, "\n{legend}")
}

fn name(name: &str) -> String {
    code(&shortened(name, LONGEST_NAME))
}

fn code(text: &str) -> String {
    let text = printable(text);
    // Renderers disagree on how these are escaped in a table's code span, and agree on entities.
    if !text.contains(['`', '|', '\\']) && !text.trim().is_empty() {
        return format!("`{text}`");
    }
    let escaped = text.chars().map(|character| match character {
        _ if character.is_ascii_punctuation() => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    });
    format!("<code>{}</code>", escaped.collect::<String>())
}
