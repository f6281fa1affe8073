//! The screens and the keys, on a profile whose figures are known.

use std::time::Duration;

use proptest::prelude::*;
use ratatui::{buffer::Buffer, crossterm::event::KeyCode, layout::Rect};

use super::{draw, feed::Window, scene::Scene, state::State};
use crate::profile::{Kind, Line, Meta, Profile, Task, ViewOptions};

fn profile(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = Profile::new(Meta {
        duration: Duration::from_secs(1),
        ..Meta::default()
    });
    let task = profile.task(Task {
        pid: 1,
        process: "app",
        ..Task::default()
    });
    for &(stack, count) in stacks {
        let frames = stack
            .split(';')
            .map(|name| profile.location(Kind::User, None, 0, &[Line::named(name)]));
        let frames: Vec<_> = frames.collect();
        let stack = profile.stack(&frames);
        profile.add(task, stack, count, count);
    }
    profile
}

const USUAL: [(&str, u64); 3] = [
    ("main;parse;hash", 60),
    ("main;render;hash", 15),
    ("main;render", 25),
];

/// Presses the keys, drawing after each as the session does, and returns the last screen.
fn after(
    state: &mut State,
    profile: &Profile,
    keys: &[KeyCode],
    (width, height): (u16, u16),
) -> String {
    let (options, mut buffer) = (
        ViewOptions::default(),
        Buffer::empty(Rect::new(0, 0, width, height)),
    );
    for &key in [KeyCode::Null].iter().chain(keys) {
        state.press(key.into(), &Scene::new(profile, &options, state.group_by));
        buffer.reset();
        draw::screen(
            &mut buffer,
            &Scene::new(profile, &options, state.group_by),
            state,
        );
    }
    let lines = buffer.content.chunks(usize::from(width).max(1));
    let lines = lines.map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>());
    let lines = lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_shows(keys: &[KeyCode], wanted: &str) {
    let screen = after(&mut State::default(), &profile(&USUAL), keys, (60, 14));
    assert!(screen.contains(wanted), "{screen}");
}

#[test]
fn sorts_by_self_or_total() {
    assert_shows(
        &[],
        "75.0% 75.0% hash\n25.0% 40.0% render\n0.0% 100.0% main",
    );
    assert_shows(&[KeyCode::Char('t')], "0.0% 100.0% main\n75.0% 75.0% hash");
}

#[test]
fn follows_callers() {
    use KeyCode::{Down, Enter, Esc};
    assert_shows(
        &[Enter],
        "Callers of hash\n80.0% 60.0% parse\n20.0% 15.0% render",
    );
    assert_shows(&[Enter, Down, Enter], "Callees of render\n37.5% 15.0% hash");
    assert_shows(&[Enter, Down, Enter, Esc], "Callers of hash");
}

#[test]
fn boxes_are_as_wide_as_their_weights() {
    use KeyCode::{Char, Down, Enter, Right};
    assert_shows(
        &[Char('f')],
        &format!(
            "{:-<36}{:-<9}\n{:-<36}{:-<24}\n",
            "|hash", "|hash", "|parse", "|render"
        ),
    );
    let zoom = [Char('f'), Down, Right, Enter];
    assert_shows(&zoom, &format!("{:-<23}\n{:-<60}\n", "|hash", "|render"));
    assert_shows(&zoom, "40.0% (40 samples), self 25.0%, zoomed: render");
}

#[test]
fn searches_whatever_the_case() {
    assert_shows(
        &['/', 'R', 'E'].map(KeyCode::Char),
        "Function\n25.0% 40.0% render\n\n",
    );
    assert_shows(&['f', '/', 'h', 'a'].map(KeyCode::Char), "75.0% matches");
}

#[test]
fn steps_through_the_matches_widest_first() {
    use KeyCode::{Char, Enter};
    let keys = [Char('f'), Char('/'), Char('r'), Enter, Char('n'), Char('n')];
    assert_shows(
        &keys[..4],
        "60.0% (60 samples), self 0.0%, 100.0% matches: parse",
    );
    assert_shows(&keys[..5], "matches: render");
    assert_shows(&keys, "matches: parse");
}

#[test]
fn zooms_to_a_match_that_is_too_narrow_to_see() {
    let profile = profile(&[("main;wide", 9990), ("main;narrow;tiny", 10)]);
    let keys = ['f', '/', 't'].map(KeyCode::Char);
    let screen = after(
        &mut State::default(),
        &profile,
        &[&keys[..], &[KeyCode::Enter]].concat(),
        (80, 14),
    );
    assert!(screen.contains("zoomed: tiny"), "{screen}");
}

#[test]
fn the_title_keeps_its_figures_whatever_the_target() {
    let mut profile = profile(&USUAL);
    profile.meta.target = "sh -c a; b, ".repeat(20);
    profile.notes.push("a note".into());
    let screen = after(&mut State::default(), &profile, &[], (60, 14));
    assert!(
        screen.starts_with("[a note] sh -c") && screen.contains(", 1.00 s, 100 samples\n"),
        "{screen}"
    );
}

#[test]
fn the_cursor_stays_on_its_function_as_rows_change_places() {
    let mut state = State::default();
    after(&mut state, &profile(&USUAL), &[KeyCode::Down], (60, 14));
    let later = profile(&[("main;hash", 5), ("main;other", 4), ("main;render", 1)]);
    assert!(after(&mut state, &later, &[KeyCode::Enter], (60, 14)).contains("Callers of render"));
}

#[test]
fn the_window_forgets_old_periods_and_their_warnings() {
    for (seconds, held) in [(0, 1..=1), (10, 10..=10), (100, 97..=103)] {
        let mut window = Window::new(Duration::from_secs(seconds));
        let mut lossy = profile(&USUAL);
        lossy.summary.throttled = 7;
        let mut whole = window.add(lossy).unwrap();
        assert_eq!(whole.remarks(), ["the kernel throttled sampling"]);
        for _ in 0..150 {
            whole = window.add(profile(&USUAL)).unwrap();
        }
        assert!(
            held.contains(&whole.meta.duration.as_secs()),
            "{:?}",
            whole.meta
        );
        assert_eq!(whole.total().weight, 100 * whole.meta.duration.as_secs());
        assert!(whole.remarks().is_empty());
    }
}

fn keys() -> impl Strategy<Value = Vec<KeyCode>> {
    use KeyCode::{Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up};
    let mut keys = vec![
        Down, End, Enter, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up,
    ];
    keys.extend("fftg/?an".chars().map(Char));
    prop::collection::vec(prop::sample::select(keys), 0..12)
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]
    #[test]
    fn any_keys_sizes_and_names_draw_safely(
        updates in prop::collection::vec((
            prop::collection::vec(("([ab]|漢字|\x1b\\[2J|x{70})(;[ab\n]){0,30}", 0..1000_u64), 0..6),
            keys(),
            (prop_oneof![0..8_u16, 0..130_u16], prop_oneof![0..6_u16, 0..30_u16]),
        ), 1..4),
        colour: bool,
    ) {
        let mut state = State::new(colour);
        for (stacks, keys, size) in &updates {
            let stacks: Vec<_> = stacks.iter().map(|(stack,count)| (stack.as_str(), *count)).collect();
            prop_assert!(!after(&mut state, &profile(&stacks), keys, *size).contains('\x1b'));
        }
    }
}
