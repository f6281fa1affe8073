//! Writing folded stacks, merged and sorted.

use std::{
    cmp::Ordering,
    io::{self, Write},
};

use crate::{
    formats::printable,
    profile::{DisplayFrame, FrameId, GroupBy, Measure, Profile, View, ViewOptions},
};

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    // Other tools do their own hiding.
    let options = &ViewOptions {
        runtime_frames: true,
        ..options.clone()
    };
    let view = View::new(profile, options, GroupBy::Picture).reversed(options.reverse);
    let labels: Vec<String> = view.frames.iter().map(label).collect();
    let rows = view.rows.iter().filter(|row| row.amount.weight > 0);
    let mut rows: Vec<_> = rows
        .map(|row| (view.frames_of(row), row.amount.weight))
        .collect();
    rows.sort_unstable_by(|a, b| compare(&labels, a.0, b.0));

    let measure = &profile.meta.measure;
    // Merged rates are kept in nanoseconds, and CPU counts here are samples: at the highest rate.
    let periods = profile
        .samples()
        .filter_map(|sample| sample.amount.weight.checked_div(sample.amount.samples));
    let period = (*measure == Measure::cpu_nanoseconds())
        .then(|| periods.filter(|&period| period > 0).min());
    let period = period.flatten().unwrap_or(1);
    let mut line = String::new();
    for same in rows.chunk_by(|a, b| a.0 == b.0) {
        let weight = same.iter().fold(0, |sum, row| row.1.saturating_add(sum));
        let weight = weight / period + u64::from(weight % period > period / 2);
        line.clear();
        for &frame in same[0].0 {
            line.push_str(&labels[frame as usize]);
            line.push(';');
        }
        line.pop();
        // Other tools would take `step 2 10` for a stack with two counts, and `# a 1` for a comment.
        let before_number =
            line.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        if let Some(space) = before_number.strip_suffix(' ').map(str::len) {
            line.replace_range(space..=space, "_");
        }
        if line.starts_with('#') {
            line.insert(0, '_');
        }
        let (whole, fraction) = (weight / measure.divisor(), measure.fraction(weight));
        writeln!(to, "{line} {whole}{fraction}")?;
    }
    Ok(())
}

fn label(frame: &DisplayFrame) -> String {
    match printable(&frame.name).trim() {
        "" => "?".to_owned() + frame.role.suffix(),
        name => name.replace(';', ":") + frame.role.suffix(),
    }
}

/// The order that the two lines' bytes would have, without building the lines.
fn compare(labels: &[String], a: &[FrameId], b: &[FrameId]) -> Ordering {
    let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    if shared == a.len() || shared == b.len() {
        return a.len().cmp(&b.len());
    }
    let [left, right] = [a, b].map(|frames| labels[frames[shared] as usize].as_bytes());
    let common = left.len().min(right.len());
    left[..common].cmp(&right[..common]).then_with(|| {
        let [left, right] = [(left, a), (right, b)].map(|(label, frames)| {
            let separator = if frames.len() > shared + 1 {
                b';'
            } else {
                b' '
            };
            label[common..].iter().copied().chain([separator])
        });
        left.cmp(right).then_with(|| a.cmp(b))
    })
}
