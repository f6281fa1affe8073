//! A profile as rows of named frames: what pictures and tables are made from.

use std::{borrow::Cow, ops::Range};

use regex::Regex;
use rustc_hash::FxHashMap;

use super::{
    Amount, Kind, Language, Location, ModuleId, Profile, Set, Task, TextId, UNKNOWN, ViewOptions,
    intern, plumbing::Plumbing, waiting,
};

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupBy {
    /// As in a flame graph: under the process, by name, with inlined calls apart from real ones.
    Picture,
    /// By name alone, so that builds can be compared.
    Name,
    /// By name and module.
    #[default]
    Function,
    Line,
    Module,
    Process,
    Title,
    Thread,
    Cgroup,
}

impl GroupBy {
    /// Whether a row is one frame that names its task, and has no code.
    pub fn is_by_task(self) -> bool {
        matches!(
            self,
            Self::Process | Self::Title | Self::Thread | Self::Cgroup
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    /// The name of a process or a thread.
    Task,
    User,
    Inlined,
    Kernel,
    Jit,
    Marker,
}

impl Role {
    pub fn of(kind: Kind, inlined: bool) -> Self {
        match kind {
            Kind::Kernel => Self::Kernel,
            Kind::Marker => Self::Marker,
            _ if inlined => Self::Inlined,
            Kind::User => Self::User,
            Kind::Jit => Self::Jit,
        }
    }

    /// What follows a name in folded stacks.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Inlined => "_[i]",
            Self::Kernel => "_[k]",
            Self::Jit => "_[j]",
            Self::Task | Self::User | Self::Marker => "",
        }
    }

    /// A pattern may be written for the name with its suffix or without.
    pub fn matches(self, pattern: &Regex, name: &str) -> bool {
        let suffix = self.suffix();
        pattern.is_match(name) || !suffix.is_empty() && pattern.is_match(&[name, suffix].concat())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DisplayFrame<'a> {
    /// Raw: each format makes it safe.
    pub name: Cow<'a, str>,
    pub role: Role,
    /// The module's file name, if the grouping tells modules apart.
    pub module: &'a str,
}

impl<'a> DisplayFrame<'a> {
    pub fn new(name: impl Into<Cow<'a, str>>, role: Role) -> Self {
        Self {
            name: name.into(),
            role,
            module: "",
        }
    }

    /// The label, and the module if there is one.
    pub fn place(&self) -> String {
        match self.module {
            "" => self.label(),
            module => format!("{} in {module}", self.label()),
        }
    }

    /// The name, with its role's suffix.
    pub fn label(&self) -> String {
        [&self.name, self.role.suffix()].concat()
    }
}

/// An index into [`View::frames`].
pub type FrameId = u32;

#[derive(Clone, Debug)]
pub struct Row {
    pub(super) span: Range<usize>,
    pub amount: Amount,
}

/// Row N is the profile's sample N, so two rows may have the same frames. No row is empty.
#[derive(Clone, Debug, Default)]
pub struct View<'a> {
    pub frames: Set<DisplayFrame<'a>>,
    pub rows: Vec<Row>,
    /// Every row's frames, end to end.
    pub(super) cells: Vec<FrameId>,
}

impl<'a> View<'a> {
    /// Filters are not applied here: see [`Profile::filtered`].
    pub fn new(profile: &'a Profile, options: &ViewOptions, group_by: GroupBy) -> Self {
        let mut view = Self::default();
        view.append(profile, options, group_by);
        view
    }

    /// Adds a profile's rows after those already here.
    pub fn append(&mut self, profile: &'a Profile, options: &ViewOptions, group_by: GroupBy) {
        let mut namer = Namer {
            profile,
            options,
            group_by,
            known: FxHashMap::default(),
            homes: homes(profile),
        };
        // Each location and task is named once, into `parts`; a row is then a few copies.
        let mut parts = Vec::new();
        let mut locations = vec![None; profile.locations.len()];
        let mut tasks = vec![None; profile.tasks.len()];
        let hides_plumbing = !options.runtime_frames && Plumbing::is_in(profile);
        self.rows.reserve(profile.samples().len());
        for sample in profile.samples() {
            let start = self.cells.len();
            let (from, to) = *tasks[sample.task.index()].get_or_insert_with(|| {
                let from = parts.len() as u32;
                let frames = namer.task(profile.task_of(sample.task)).into_iter();
                parts.extend(frames.map(|frame| intern(&mut self.frames, frame)));
                (from, parts.len() as u32)
            });
            self.cells.extend(&parts[from as usize..to as usize]);
            if !group_by.is_by_task() {
                let plumbing = hides_plumbing.then(|| Plumbing::of(profile, sample.stack));
                let mut plumbing = plumbing.unwrap_or_default();
                profile.frames_of(sample.stack).for_each(|id| {
                    if plumbing.has_next(profile.location_of(id)) {
                        return;
                    }
                    let (from, to) = *locations[id.index()].get_or_insert_with(|| {
                        let from = parts.len() as u32;
                        namer.location(profile.location_of(id), &mut self.frames, &mut parts);
                        (from, parts.len() as u32)
                    });
                    match &parts[from as usize..to as usize] {
                        // A call within a module is no step from one to another.
                        [frame]
                            if group_by == GroupBy::Module
                                && self.cells[start..].last() == Some(frame) => {}
                        [frame] => self.cells.push(*frame),
                        frames => self.cells.extend(frames),
                    }
                });
            }
            if self.cells.len() == start {
                let nothing = DisplayFrame::new("[no frames]", Role::Marker);
                self.cells.push(intern(&mut self.frames, nothing));
            }
            let (span, amount) = (start..self.cells.len(), sample.amount);
            self.rows.push(Row { span, amount });
        }
    }

    pub fn frame(&self, id: FrameId) -> &DisplayFrame<'a> {
        &self.frames[id as usize]
    }

    /// Root first, unless reversed.
    pub fn frames_of(&self, row: &Row) -> &[FrameId] {
        &self.cells[row.span.clone()]
    }

    /// The frame that all these rows start with, if there is one.
    pub(super) fn only_root(&self, rows: Range<usize>) -> Option<FrameId> {
        let mut roots = self.rows[rows].iter().map(|row| self.frames_of(row)[0]);
        roots
            .next()
            .filter(|&first| roots.all(|root| root == first))
    }

    /// Makes leaves the roots, if `reverse`.
    pub fn reversed(mut self, reverse: bool) -> Self {
        for row in self.rows.iter().filter(|_| reverse) {
            self.cells[row.span.clone()].reverse();
        }
        self
    }
}

/// Turns one profile's locations and tasks into frames.
struct Namer<'a, 'b> {
    profile: &'a Profile,
    options: &'b ViewOptions,
    group_by: GroupBy,
    /// Spares hashing a long name again for each address in its function.
    known: FxHashMap<Identity, FrameId>,
    homes: FxHashMap<TextId, Option<ModuleId>>,
}

/// The module of each function, if it has just one. A folded file that was merged in names none,
/// and its functions must not get rows of their own.
fn homes(profile: &Profile) -> FxHashMap<TextId, Option<ModuleId>> {
    let mut homes = FxHashMap::default();
    if profile
        .locations()
        .any(|location| location.kind == Kind::User && location.module.is_none())
    {
        for location in profile
            .locations()
            .filter(|location| location.module.is_some())
        {
            for line in &location.lines {
                let home = homes.entry(line.function).or_insert(location.module);
                *home = home.filter(|_| *home == location.module);
            }
        }
    }
    homes
}

/// All that decides which frame a line becomes.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    function: TextId,
    role: Role,
    module: Option<ModuleId>,
    /// The file and line, if lines are told apart.
    place: Option<(TextId, u32)>,
}

impl<'a> Namer<'a, '_> {
    fn task(&self, task: Task<'a>) -> Vec<DisplayFrame<'a>> {
        let name = match self.group_by {
            GroupBy::Picture => return task.roots(self.options),
            GroupBy::Process => numbered(task.process, task.pid),
            GroupBy::Title => or_unknown(task.title_or_name()).into(),
            GroupBy::Thread => {
                let (process, thread) = (or_unknown(task.process), numbered(task.thread, task.tid));
                format!("{process}: {thread}").into()
            }
            GroupBy::Cgroup => or_unknown(task.cgroup).into(),
            _ => return Vec::new(),
        };
        vec![DisplayFrame::new(name, Role::Task)]
    }

    fn location(
        &mut self,
        location: &Location,
        frames: &mut Set<DisplayFrame<'a>>,
        to: &mut Vec<FrameId>,
    ) {
        let (profile, group_by) = (self.profile, self.group_by);
        let module = file_name(profile.path_of(location));
        if group_by == GroupBy::Module {
            let name = match (module, location.kind) {
                (_, Kind::Marker) => profile.name_of(location),
                ("", Kind::Kernel) => "[kernel]",
                ("", Kind::Jit) => "[jit]",
                _ => or_unknown(module),
            };
            return to.push(intern(frames, DisplayFrame::new(name, Role::User)));
        }
        let with_module = matches!(group_by, GroupBy::Function | GroupBy::Line);
        let with_line = self.options.lines || group_by == GroupBy::Line;
        for (depth, &ids) in self.options.shown_lines(location).iter().enumerate() {
            let role = Role::of(location.kind, depth > 0 && group_by == GroupBy::Picture);
            let place = (with_line && ids.line != 0).then_some((ids.file, ids.line));
            let identity = Identity {
                function: ids.function,
                role,
                module: location.module,
                place,
            };
            to.push(*self.known.entry(identity).or_insert_with(|| {
                let line = profile.line_of(ids);
                let mut frame = DisplayFrame::new(line.function, role);
                if place.is_some() {
                    // A script function's name ends in its file already.
                    let is_script = location.language != Language::Native;
                    frame.name = match line.function.strip_suffix(')').filter(|_| is_script) {
                        Some(name) => format!("{name}:{})", line.line),
                        None => {
                            format!("{} ({}:{})", line.function, file_name(line.file), line.line)
                        }
                    }
                    .into();
                }
                if with_module {
                    let home = self
                        .homes
                        .get(&ids.function)
                        .copied()
                        .flatten()
                        .filter(|_| module.is_empty());
                    frame.module =
                        home.map_or(module, |home| file_name(&profile.module_of(home).path));
                } else if role == Role::Marker && !is_remark(line.function) {
                    frame.role = Role::User;
                } else if role == Role::User && is_remark(line.function) {
                    frame.role = Role::Marker;
                }
                intern(frames, frame)
            }));
        }
    }
}

/// Tells `[truncated]` from `[libc.so.6]`, by the name alone, so that frames that read the same in
/// a picture are the same.
fn is_remark(name: &str) -> bool {
    let word = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    word.is_some_and(|word| {
        word.bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b' ')
    }) || waiting::is_cause(name)
        || waiting::lock_of(name).is_some()
}

impl<'a> Task<'a> {
    /// The frames under this task's stacks in a picture.
    pub fn roots(&self, options: &ViewOptions) -> Vec<DisplayFrame<'a>> {
        let mut roots = Vec::new();
        if self.is_known() {
            let pid = if options.split_pid { self.pid } else { 0 };
            let name = match options.split_title {
                true => self.title_or_name(),
                false => self.process,
            };
            roots.push(DisplayFrame::new(numbered(name, pid), Role::Task));
        }
        if options.split_thread && (self.tid != 0 || !self.thread.is_empty()) {
            roots.push(DisplayFrame::new(or_unknown(self.thread), Role::Task));
        }
        roots
    }
}

fn or_unknown(name: &str) -> &str {
    if name.is_empty() { UNKNOWN } else { name }
}

fn numbered(name: &str, number: u32) -> Cow<'_, str> {
    match number {
        0 => or_unknown(name).into(),
        _ => format!("{} ({number})", or_unknown(name)).into(),
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
