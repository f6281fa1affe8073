//! What every screen has: the title, the keys, and text that fits its place.

use ratatui::{buffer::Buffer, layout::Rect, style::Style, text::Span};

use super::{
    lists,
    scene::Scene,
    state::{Screen, State},
};
use crate::{formats::printable, profile::time};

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

/// Line `y` of `area`, which is empty if there is no such line.
pub fn row(area: Rect, y: u16) -> Rect {
    Rect::new(area.x, area.y.saturating_add(y), area.width, 1).intersection(area)
}

/// Fills a line with `style`, and with as much of `text` as fits. Names come from the target, so
/// this is the only way that text reaches the screen.
pub fn put(buffer: &mut Buffer, line: Rect, text: &str, style: Style) {
    if !line.is_empty() {
        buffer.set_style(line, style);
        buffer.set_stringn(line.x, line.y, printable(text), line.width.into(), style);
    }
}

/// At most `width` columns, ending in `..` if any were cut.
pub fn fitted(text: &str, width: u16) -> String {
    let (text, width) = (printable(text), usize::from(width));
    if Span::raw(&*text).width() <= width {
        return text.into_owned();
    }
    let mut used = 2;
    let kept = text.chars().take_while(|character| {
        used += Span::raw(&*character.encode_utf8(&mut [0; 4])).width();
        used <= width
    });
    kept.chain("..".chars().take(width)).collect()
}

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

/// What is shown. The target's name is what gives way, and warnings come before it all.
fn title(buffer: &mut Buffer, line: Rect, scene: &Scene, state: &State) {
    let (profile, target) = (scene.profile, &scene.profile.meta.target);
    let mut flags: Vec<String> = Vec::new();
    flags.extend(state.ended.then(|| "ENDED".into()));
    flags.extend(state.paused.then(|| "PAUSED".into()));
    flags.extend((!state.search.0.is_empty()).then(|| format!("/{}", state.search.0)));
    flags.extend(profile.notes.iter().cloned());
    let flags: String = flags.iter().map(|flag| format!("[{flag}] ")).collect();

    let described = profile.describe();
    let length = format!(", {}, ", time(profile.meta.duration.as_nanos() as f64));
    let figures = described.rfind(&length).map_or("", |at| &described[at..]);
    let figures = figures.split("; ").next().unwrap_or(figures);
    let taken = flags.chars().count() + figures.chars().count();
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
    let search = format!("Search: {}_", state.search.0);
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
        Screen::Flame if !state.search.0.is_empty() => (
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
        if text.chars().count() + 2 + key.len() > width.into() {
            break;
        }
        text = format!("{text}  {key}");
    }
    text
}

const USUAL: &[&str] = &["q quit", "? help"];
