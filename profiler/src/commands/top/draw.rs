//! What every screen has: the title, the keys and the help.

use ratatui::{buffer::Buffer, layout::Rect, style::Style};
use unicode_width::UnicodeWidthStr;

use super::{
    lists,
    scene::Scene,
    state::{Screen, State},
    text::{fitted, put, row},
};
use crate::profile::time;

const HELP: [(&str, &str); 17] = [
    ("arrows", "move; so do h j k l"),
    ("PgUp PgDn", "move a page; Home and End go all the way"),
    ("Enter", "show callers and callees; zoom in"),
    ("Esc", "go back; zoom out; clear the search"),
    ("f Tab", "switch between table and flame graph"),
    ("t", "sort by self or by total"),
    ("g", "group by function, line, module, process, thread"),
    ("/", "search"),
    ("n", "go to the next match in the flame graph"),
    ("p Space", "pause the screen; sampling goes on"),
    ("r", "reset: forget the samples so far"),
    ("s", "save this profile as SVG and pprof"),
    ("q Ctrl-C", "quit, and end a launched command"),
    ("", ""),
    ("Self", "in the function itself"),
    ("Total", "in the function and all that it calls"),
    ("Part", "of the selected function's total"),
];

pub fn screen(buffer: &mut Buffer, scene: &Scene, state: &mut State) {
    let whole = buffer.area;
    state.flame.width = whole.width;
    // On the smallest terminals the figures come first.
    let (top, bottom) = (u16::from(whole.height >= 4), u16::from(whole.height >= 3));
    let body = Rect {
        y: whole.y + top,
        height: whole.height - top - bottom,
        ..whole
    };
    if top > 0 {
        title(buffer, row(whole, 0), scene, state);
    }
    if bottom > 0 {
        put(
            buffer,
            row(whole, whole.height - 1),
            &footer(state, whole.width),
            Style::new().bold(),
        );
    }
    if let Some(scroll) = &mut state.help {
        *scroll = HELP.len().saturating_sub(body.height.into()).min(*scroll);
        for (y, (keys, meaning)) in (0..).zip(&HELP[*scroll..]) {
            put(
                buffer,
                row(body, y),
                &format!("{keys:>9}  {meaning}"),
                Style::new(),
            );
        }
        return;
    }
    match state.screen {
        _ if scene.profile.total().weight == 0 => {
            put(buffer, row(body, 0), why_empty(scene, state), Style::new())
        }
        Screen::Table => lists::table(buffer, body, scene, state),
        Screen::Calls => lists::calls(buffer, body, scene, state),
        Screen::Flame => {
            let graph = Rect {
                height: body.height.saturating_sub(1),
                ..body
            };
            state.page = graph.height.into();
            let about = state
                .flame
                .draw(buffer, graph, scene, &state.search, state.colour);
            put(
                buffer,
                row(body, graph.height),
                &fitted(&about, body.width),
                Style::new(),
            );
        }
    }
}

fn why_empty(scene: &Scene, state: &State) -> &'static str {
    let filters = &scene.options.filters;
    match scene.profile.meta.duration.as_millis() {
        _ if state.ended => "No samples. The target has ended.",
        0..100 => "Sampling...",
        _ if filters.focus.is_empty() && filters.ignore.is_empty() => {
            "No samples: the target is idle."
        }
        _ => "No samples pass --focus and --ignore.",
    }
}

/// Draws the top line, which says what is shown. The target's name is what gives way, and warnings come before it all.
fn title(buffer: &mut Buffer, line: Rect, scene: &Scene, state: &State) {
    let (profile, target) = (scene.profile, &scene.profile.meta.target);
    let mut flags: Vec<String> = Vec::new();
    flags.extend(state.ended.then(|| "ENDED".into()));
    flags.extend(state.paused.then(|| "PAUSED".into()));
    flags.extend((!state.search.text.is_empty()).then(|| format!("/{}", state.search.text)));
    flags.extend(profile.remarks());
    let flags: String = flags.iter().map(|flag| format!("[{flag}] ")).collect();

    let described = profile.describe();
    let length = format!(", {}, ", time(profile.meta.duration.as_nanos() as f64));
    let figures = described.rfind(&length).map_or("", |at| &described[at..]);
    let figures = figures.split("; ").next().unwrap_or(figures);
    let taken = flags.width() + figures.width();
    let room = usize::from(line.width).saturating_sub(taken).max(16);
    let target = fitted(scene.options.title.as_ref().unwrap_or(target), room as u16);
    put(
        buffer,
        line,
        &fitted(&format!("{flags}{target}{figures}"), line.width),
        Style::new().bold(),
    );
}

/// As many of the keys as fit, the most needed first.
fn footer(state: &State, width: u16) -> String {
    if let Some(message) = &state.message {
        return fitted(message, width);
    }
    let search = format!("Search: {}_", state.search.text);
    let pause = if state.paused { "p resume" } else { "p pause" };
    let sort = if state.by_total { "t self" } else { "t total" };
    let (first, rest): (&[&str], &[&str]) = match state.screen {
        _ if state.typing => (&[&search], &["Enter keep", "Esc cancel"]),
        _ if state.help.is_some() => (&["q quit"], &["Esc back", "arrows scroll"]),
        Screen::Table => (
            USUAL,
            &[
                "Enter calls",
                "f flame",
                sort,
                "/ search",
                pause,
                "s save",
                "g group",
                "r reset",
            ],
        ),
        Screen::Calls => (
            USUAL,
            &["Enter follow", "Esc back", "f flame", pause, "s save"],
        ),
        Screen::Flame if !state.search.text.is_empty() => (
            USUAL,
            &[
                "n next",
                "Enter zoom",
                "Esc back",
                "f table",
                pause,
                "s save",
            ],
        ),
        Screen::Flame => (
            USUAL,
            &[
                "Enter zoom",
                "Esc back",
                "f table",
                "/ search",
                pause,
                "s save",
                "arrows move",
            ],
        ),
    };
    let mut text = first.join("  ");
    for key in rest {
        if text.width() + 2 + key.len() > width.into() {
            break;
        }
        text = format!("{text}  {key}");
    }
    text
}

const USUAL: &[&str] = &["q quit", "? help"];
