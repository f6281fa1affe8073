//! Drawing the table of functions, and the lists of callers and callees.

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect, Size},
    style::{Color, Style},
};
use unicode_width::UnicodeWidthStr;

use super::{
    scene::{Call, Mark, Scene},
    state::{State, Table},
    text::{fitted, put, row},
};
use crate::profile::{Direction, DisplayFrame, GroupBy, Role, percent};

/// With fewer rows or columns than these, the table has the screen to itself.
const ROOM_FOR_CALLS: Size = Size::new(60, 18);
const ROOM_FOR_FIGURES: u16 = 100;
const ROOM_FOR_MODULES: u16 = 60;

fn heading(colour: bool) -> Style {
    match colour {
        true => Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(250)),
        false => Style::new().bold().underlined(),
    }
}

fn look(frame: &DisplayFrame, selected: bool, colour: bool) -> Style {
    match frame.role {
        _ if selected && colour => Style::new()
            .fg(Color::Indexed(231))
            .bg(Color::Indexed(26))
            .bold(),
        _ if selected => Style::new().reversed(),
        Role::Kernel if colour => Style::new().fg(Color::Indexed(172)),
        Role::Jit if colour => Style::new().fg(Color::Indexed(71)),
        _ => Style::new(),
    }
}

/// One line of the table, with the columns that there is room for.
fn columns(
    width: u16,
    modules: u16,
    shares: [String; 2],
    figures: [String; 2],
    module: &str,
    name: &str,
) -> String {
    let mut text = String::new();
    for (share, figure) in shares.iter().zip(figures) {
        text += &format!("{share:>7} ");
        if width >= ROOM_FOR_FIGURES {
            text += &format!("{figure:>9} ");
        }
    }
    if modules > 0 {
        let module = fitted(module, modules);
        let padding = usize::from(modules).saturating_sub(module.width());
        text += &format!(" {module}{:padding$} ", "");
    }
    let left = width.saturating_sub(text.width() as u16 + 1);
    format!("{text} {}", fitted(name, left))
}

pub fn table(buffer: &mut Buffer, mut area: Rect, scene: &Scene, state: &mut State) {
    let Table { rows, cursor } = state.table(scene);
    if area.height >= ROOM_FOR_CALLS.height
        && area.width >= ROOM_FOR_CALLS.width
        && state.has_calls()
        && let Some(sum) = rows.get(cursor)
    {
        let heights = [
            Constraint::Fill(1),
            Constraint::Length((area.height / 3).min(10)),
        ];
        let [above, below] = Layout::vertical(heights).spacing(1).areas(area);
        let panes = Layout::horizontal([Constraint::Fill(1); 2])
            .spacing(1)
            .areas(below);
        let mark = scene.mark(sum.frame);
        both_panes(
            buffer,
            panes,
            scene,
            &mark,
            &scene.calls(&mark),
            None,
            state.colour,
        );
        area = above;
    }
    state.page = usize::from(area.height.saturating_sub(1)).max(1);
    let scroll = state.scroll.min(rows.len().saturating_sub(state.page));
    state.scroll = scroll.clamp((cursor + 1).saturating_sub(state.page), cursor);

    let subject = match scene.group_by {
        GroupBy::Line => "Line",
        GroupBy::Module => "Module",
        GroupBy::Process => "Process",
        GroupBy::Thread => "Thread",
        _ => "Function",
    };
    // A width that the rows decided would change from one update to the next.
    let has_modules = matches!(scene.group_by, GroupBy::Function | GroupBy::Line)
        && area.width >= ROOM_FOR_MODULES;
    let modules = if has_modules {
        (area.width / 5).min(24)
    } else {
        0
    };
    let shares = if state.by_total {
        ["Self%", "▼Total%"]
    } else {
        ["▼Self%", "Total%"]
    };
    let [shares, figures] = [shares, ["Self", "Total"]].map(|texts| texts.map(String::from));
    let text = columns(area.width, modules, shares, figures, "Module", subject);
    put(buffer, row(area, 0), &text, heading(state.colour));
    if rows.is_empty() {
        put(
            buffer,
            row(area, 1),
            "Nothing matches. Esc clears the search.",
            Style::new(),
        );
    }
    for (y, (index, sum)) in (1..area.height).zip(rows.iter().enumerate().skip(state.scroll)) {
        let (frame, weights) = (
            scene.view.frame(sum.frame),
            [sum.own.weight, sum.total.weight],
        );
        let shares = weights.map(|weight| format!("{:.1}%", scene.share(weight)));
        let figures = weights.map(|weight| scene.profile.meta.measure.figure(weight));
        let text = columns(
            area.width,
            modules,
            shares,
            figures,
            frame.module,
            &frame.label(),
        );
        put(
            buffer,
            row(area, y),
            &text,
            look(frame, index == cursor, state.colour),
        );
    }
}

/// The callers, the function itself, and its callees.
pub fn calls(buffer: &mut Buffer, area: Rect, scene: &Scene, state: &mut State) {
    let Some(mark) = state.trail.last() else {
        return;
    };
    let calls = scene.calls(mark);
    let callers = calls.partition_point(|call| call.direction == Direction::Callers);
    let gap = u16::from(area.height >= 12);
    let most = usize::from(area.height.saturating_sub(1 + 2 * gap) / 2);
    let heights = [
        Constraint::Length((callers.max(1) + 1).min(most) as u16),
        Constraint::Length(1),
        Constraint::Fill(1),
    ];
    let [above, middle, below] = Layout::vertical(heights).spacing(gap).areas(area);
    let sum = scene.sum_of(mark).unwrap_or_default();
    let [own, total] = [sum.own, sum.total].map(|amount| scene.share(amount.weight));
    let text = format!(
        "self {own:.1}%, total {total:.1}%: {}",
        mark.frame().place()
    );
    put(
        buffer,
        middle,
        &fitted(&text, area.width),
        Style::new().bold(),
    );
    let cursor = Some(state.call_cursor(scene, &calls));
    both_panes(
        buffer,
        [above, below],
        scene,
        mark,
        &calls,
        cursor,
        state.colour,
    );
    state.page = most;
}

/// `cursor` counts through the callers and on into the callees.
fn both_panes(
    buffer: &mut Buffer,
    panes: [Rect; 2],
    scene: &Scene,
    of: &Mark,
    calls: &[Call],
    cursor: Option<usize>,
    colour: bool,
) {
    let whole = scene.sum_of(of).unwrap_or_default().total.weight;
    let (callers, callees) =
        calls.split_at(calls.partition_point(|call| call.direction == Direction::Callers));
    let lists = [("Callers", callers, 0), ("Callees", callees, callers.len())];
    for (area, (title, calls, first)) in panes.into_iter().zip(lists) {
        let title = format!("  Part%  Total%  {title} of {}", of.frame().label());
        put(
            buffer,
            row(area, 0),
            &fitted(&title, area.width),
            heading(colour),
        );
        if calls.is_empty() {
            put(
                buffer,
                row(area, 1),
                &format!("{:17}(none)", ""),
                Style::new().dim(),
            );
        }
        let cursor = cursor
            .and_then(|cursor| cursor.checked_sub(first))
            .filter(|&cursor| cursor < calls.len());
        let scroll = cursor.map_or(0, |cursor| (cursor + 2).saturating_sub(area.height.into()));
        for (y, (index, call)) in (1..area.height).zip(calls.iter().enumerate().skip(scroll)) {
            let frame = scene.view.frame(call.frame);
            let (part, share) = (percent(call.weight, whole), scene.share(call.weight));
            let text = format!("{part:6.1}% {share:6.1}%  {}", frame.label());
            put(
                buffer,
                row(area, y),
                &fitted(&text, area.width),
                look(frame, cursor == Some(index), colour),
            );
        }
    }
}
