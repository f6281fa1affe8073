//! What the keys have chosen.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    flame::Flame,
    scene::{Call, Mark, Scene, Search},
};
use crate::profile::{Direction, GroupBy, Sum};

const GROUPINGS: [GroupBy; 5] = [
    GroupBy::Function,
    GroupBy::Line,
    GroupBy::Module,
    GroupBy::Process,
    GroupBy::Thread,
];
const LONGEST_SEARCH: usize = 200;
const LONGEST_TRAIL: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Screen {
    #[default]
    Table,
    Calls,
    Flame,
}

/// What a key asks of the session.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Suspend,
    Redraw,
    Reset,
    Save,
}

#[derive(Default)]
pub struct State {
    pub colour: bool,
    pub screen: Screen,
    pub group_by: GroupBy,
    pub by_total: bool,
    pub paused: bool,
    /// The target has ended, and the last update stays.
    pub ended: bool,
    /// How far the list of keys is scrolled, while it is shown.
    pub help: Option<usize>,
    pub search: Search,
    pub typing: bool,
    /// Shown until the next key.
    pub message: Option<String>,
    /// The row with the cursor. With none, or while it has no samples, that is the first row.
    selected: Option<Mark>,
    /// The functions that were followed to reach the calls on the screen, which are the last one's.
    pub trail: Vec<Mark>,
    call: Option<ChosenCall>,
    pub flame: Flame,
    /// The table's first visible row, and how many are visible, as last drawn.
    pub scroll: usize,
    pub page: usize,
}

/// The caller or callee that has the cursor.
struct ChosenCall {
    direction: Direction,
    mark: Mark,
}

pub struct Table {
    pub rows: Vec<Sum>,
    /// Which row has the cursor.
    pub cursor: usize,
}

impl State {
    pub fn new(colour: bool) -> Self {
        Self {
            colour,
            ..Self::default()
        }
    }

    pub fn table(&self, scene: &Scene) -> Table {
        let rows = scene.rows(self.by_total, &self.search);
        let cursor = self
            .selected
            .as_ref()
            .and_then(|mark| scene.find(&rows, mark));
        Table {
            rows,
            cursor: cursor.unwrap_or(0),
        }
    }

    /// Which of `calls` has the cursor.
    pub fn call_cursor(&self, scene: &Scene, calls: &[Call]) -> usize {
        let is_chosen = |call: &Call| {
            let chosen = self.call.as_ref();
            chosen.is_some_and(|ChosenCall { direction, mark }| {
                *direction == call.direction && mark.is(scene.view.frame(call.frame))
            })
        };
        calls.iter().position(is_chosen).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyEvent, scene: &Scene) -> Option<Action> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            match key.code {
                KeyCode::Char('z') => return Some(Action::Suspend),
                KeyCode::Char('l') => return Some(Action::Redraw),
                KeyCode::Char('u') => self.search.text.clear(),
                KeyCode::Char('h') if self.typing => drop(self.search.text.pop()),
                _ => {}
            }
            return None;
        }
        if self.typing {
            self.type_in(key.code);
            if !self.typing && self.screen == Screen::Flame {
                self.flame.find(&self.search, false, scene);
            }
            return None;
        }
        let code = match key.code {
            KeyCode::Char('h') => KeyCode::Left,
            KeyCode::Char('j') => KeyCode::Down,
            KeyCode::Char('k') => KeyCode::Up,
            KeyCode::Char('l') => KeyCode::Right,
            KeyCode::Backspace => KeyCode::Esc,
            code => code,
        };
        if let Some(at) = self.help {
            self.help = self.step(code).map(|step| at.saturating_add_signed(step));
            return (code == KeyCode::Char('q')).then_some(Action::Quit);
        }
        match code {
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Char('s') => return Some(Action::Save),
            KeyCode::Char('r') if !self.ended => {
                self.paused = false;
                return Some(Action::Reset);
            }
            KeyCode::Char('?') | KeyCode::F(1) => self.help = Some(0),
            KeyCode::Char('p' | ' ') => self.paused = !self.paused,
            KeyCode::Char('f') | KeyCode::Tab => self.switch(scene),
            KeyCode::Char('/') => {
                (self.typing, self.search) = (true, Search::default());
                if self.screen == Screen::Calls {
                    self.screen = Screen::Table;
                }
            }
            KeyCode::Esc => self.back(),
            _ => match self.screen {
                Screen::Table => self.in_table(code, scene),
                Screen::Calls => self.in_calls(code, scene),
                Screen::Flame if code == KeyCode::Char('n') => {
                    self.flame.find(&self.search, true, scene)
                }
                Screen::Flame if code == KeyCode::Enter => self.flame.zoom_in(scene),
                Screen::Flame => self.flame.go(code, self.step(code), scene),
            },
        }
        None
    }

    fn type_in(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(typed) if self.search.text.len() < LONGEST_SEARCH => {
                self.search.text.push(typed)
            }
            KeyCode::Backspace => drop(self.search.text.pop()),
            KeyCode::Enter | KeyCode::Down | KeyCode::Up => self.typing = false,
            KeyCode::Esc => (self.typing, self.search) = (false, Search::default()),
            _ => {}
        }
    }

    /// How many rows down a key moves.
    fn step(&self, code: KeyCode) -> Option<isize> {
        let page = self.page.max(1) as isize;
        Some(match code {
            KeyCode::Up => -1,
            KeyCode::Down => 1,
            KeyCode::PageUp => -page,
            KeyCode::PageDown => page,
            KeyCode::Home => -isize::MAX,
            KeyCode::End => isize::MAX,
            _ => return None,
        })
    }

    /// Where a key moves a cursor to, if it moves it.
    fn moved(&self, code: KeyCode, cursor: usize, rows: usize) -> Option<usize> {
        Some(
            cursor
                .saturating_add_signed(self.step(code)?)
                .min(rows.checked_sub(1)?),
        )
    }

    /// The function that the table or the list of calls is on.
    pub fn subject(&self, scene: &Scene) -> Option<Mark> {
        if self.screen == Screen::Calls {
            return self.trail.last().cloned();
        }
        let Table { rows, cursor } = self.table(scene);
        rows.get(cursor).map(|sum| scene.mark(sum.frame))
    }

    fn switch(&mut self, scene: &Scene) {
        if self.screen == Screen::Flame {
            self.screen = Screen::Table;
        } else {
            self.flame.reveal(self.subject(scene), scene);
            self.screen = Screen::Flame;
        }
    }

    fn back(&mut self) {
        match self.screen {
            Screen::Calls => {
                self.trail.pop();
                self.call = None;
                if self.trail.is_empty() {
                    self.screen = Screen::Table;
                }
            }
            Screen::Flame if self.flame.zoom_out() => {}
            _ if !self.search.text.is_empty() => self.search.text.clear(),
            Screen::Flame => self.screen = Screen::Table,
            Screen::Table => self.selected = None,
        }
    }

    fn in_table(&mut self, code: KeyCode, scene: &Scene) {
        match code {
            KeyCode::Char('t') => (self.by_total, self.selected) = (!self.by_total, None),
            KeyCode::Char('g') => {
                let mut later = GROUPINGS
                    .into_iter()
                    .skip_while(|&group_by| group_by != self.group_by);
                (self.group_by, self.selected) = (later.nth(1).unwrap_or(GROUPINGS[0]), None);
            }
            KeyCode::Enter | KeyCode::Right if self.has_calls() => {
                if let Some(subject) = self.subject(scene) {
                    self.selected = Some(subject.clone());
                    (self.screen, self.trail, self.call) = (Screen::Calls, vec![subject], None);
                }
            }
            _ => {
                let Table { rows, cursor } = self.table(scene);
                if let Some(to) = self.moved(code, cursor, rows.len()) {
                    self.selected = Some(scene.mark(rows[to].frame));
                }
            }
        }
    }

    /// Processes and threads call nothing.
    pub fn has_calls(&self) -> bool {
        !matches!(self.group_by, GroupBy::Process | GroupBy::Thread)
    }

    fn in_calls(&mut self, code: KeyCode, scene: &Scene) {
        let calls = self
            .trail
            .last()
            .map(|mark| scene.calls(mark))
            .unwrap_or_default();
        let cursor = self.call_cursor(scene, &calls);
        match (code, calls.get(cursor)) {
            (KeyCode::Left, _) => self.back(),
            (KeyCode::Enter | KeyCode::Right, Some(call)) => {
                self.trail.truncate(LONGEST_TRAIL);
                self.trail.push(scene.mark(call.frame));
                self.call = None;
            }
            _ => {
                if let Some(to) = self.moved(code, cursor, calls.len()) {
                    self.call = Some(ChosenCall {
                        direction: calls[to].direction,
                        mark: scene.mark(calls[to].frame),
                    });
                }
            }
        }
    }
}
