//! The flame graph.

mod canvas;
mod colours;
mod diff;
mod footnotes;
mod label;

use std::io::{self, Write};

use canvas::{Canvas, Caption, Look};
pub use diff::write_diff;

use crate::profile::{GroupBy, Measure, Profile, View, ViewOptions, percent};

/// In a wall-clock profile, a frame that waits for this much of its time is drawn as waiting.
const WAITING_PERCENT: f64 = 90.0;

pub fn write(profile: &Profile, options: &ViewOptions, to: &mut dyn Write) -> io::Result<()> {
    let view = View::new(profile, options, GroupBy::Picture).reversed(options.reverse);
    let canvas = Canvas::new(&view);
    let (measure, total) = (&profile.meta.measure, profile.total().weight);
    let waiting = profile
        .samples()
        .map(|sample| match profile.is_waiting(sample.stack) {
            true => sample.amount.weight,
            false => 0,
        });
    let waiting: Vec<u64> = waiting.collect();
    let waiting = canvas.tree.add_up(|row| waiting[row]);

    let title = match measure {
        Measure::Counts { .. } => "Flame graph".to_owned(),
        _ => format!("Flame graph of {}", measure.name()),
    };
    let mut subtitle = vec![profile.describe()];
    if *measure == Measure::Wall {
        subtitle.push("blue is off the CPU".into());
    }
    let look = |index: usize| {
        let node = &canvas.tree.nodes[index];
        let share = percent(node.weight, total);
        let mut details = format!("{}, {share:.2}%", measure.quantity(node.weight));
        let off_cpu = percent(waiting[index], node.weight);
        if *measure == Measure::Wall {
            details += &format!("; {off_cpu:.0}% of it off the CPU");
        }
        let frame = node.frame.map(|frame| view.frame(frame));
        let colour = colours::of_frame(frame, off_cpu >= WAITING_PERCENT);
        Look { colour, details }
    };
    let footnotes = profile
        .origin()
        .into_iter()
        .chain(profile.summary.warnings())
        .collect();
    canvas.draw(
        options,
        &title,
        Caption {
            subtitle,
            footnotes,
        },
        look,
        to,
    )
}
