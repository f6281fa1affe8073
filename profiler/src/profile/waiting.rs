//! Reading the stack of a wait: the markers of its cause, and where the program's own code is.
//!
//! With every part, such a stack is a lock's marker, the waiter's frames, a marker of the waker or
//! holder, and that thread's frames. Saved profiles hold these markers, so none may change.

use rustc_hash::FxHashMap;

use super::{
    Kind, Language, Location, LocationId, Profile, StackId, ThreadState, ViewOptions, file_name,
    plumbing::Plumbing,
};

pub const NO_WAKER: &str = "[no waker seen]";
pub const NO_HOLDER: &str = "[holder unknown]";
const WOKEN_BY: &str = "[woken by ";
const HELD_BY: &str = "[held by ";
pub const LOCK_KINDS: [&str; 3] = ["mutex", "rwlock", "libc lock"];

pub fn woken_by(name: &str) -> String {
    format!("{WOKEN_BY}{name}]")
}

pub fn held_by(name: &str) -> String {
    format!("{HELD_BY}{name}]")
}

pub fn lock_frame(kind: &str, name: &str) -> String {
    format!("[{kind} {name}]")
}

/// The kind and the name in a lock's frame.
pub fn lock_of(frame: &str) -> Option<(&'static str, &str)> {
    let inner = frame.strip_prefix('[')?.strip_suffix(']')?;
    (LOCK_KINDS.iter()).find_map(|&kind| Some((kind, inner.strip_prefix(kind)?.strip_prefix(' ')?)))
}

/// The thread's name in a holder's marker.
pub fn holder_of(frame: &str) -> Option<&str> {
    frame.strip_prefix(HELD_BY)?.strip_suffix(']')
}

/// Whether a frame of this name ends the waiter's own frames.
pub fn is_cause(name: &str) -> bool {
    name.starts_with(WOKEN_BY) || name.starts_with(HELD_BY) || [NO_WAKER, NO_HOLDER].contains(&name)
}

/// How surely a frame is the program's own code, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ownership {
    /// The C library, or a language's standard library.
    Standard,
    InstalledLibrary,
    Native,
    ScriptLibrary,
    Script,
}

const STANDARD_FILES: &str = "libc.so libc- libc.musl libpthread librt. ld-linux ld-musl ld-2. \
    libstdc++ libc++ libgcc_s libstd- [vdso]";
const STANDARD_SOURCES: &str = "/usr/include/ /rustc/ /rustlib/ /include/c++/";
const STANDARD_PREFIXES: &str = "__ _IO_ _dl_ _start pthread_ futex_ lll_ std:: core:: alloc:: \
    runtime. syscall. sync. time. os. net. internal/";
/// What a static C library waits in, since no file name tells it from the program.
const STANDARD_NAMES: &str = "read write readv writev pread pread64 pwrite pwrite64 open open64 \
    close fsync fdatasync poll ppoll select pselect epoll_wait epoll_pwait accept accept4 connect \
    recv recvfrom recvmsg send sendto sendmsg sleep usleep nanosleep clock_nanosleep pause \
    sigsuspend sigwait sigtimedwait wait wait4 waitpid waitid syscall sched_yield sem_wait \
    sem_timedwait do_futex_wait fgets fread fwrite fflush getchar getline getdelim start_thread \
    clone clone3";
const SCRIPT_LIBRARY_SOURCES: &str =
    "/lib/python /lib64/python /lib/ruby/ /gems/ /vendor/ /node_modules/ node: <frozen <internal:";
const JAVA_LIBRARY_PREFIXES: &str = "java. javax. jdk. sun.";

fn ownership(profile: &Profile, location: &Location, line: usize) -> Ownership {
    let line = profile.line_of(location.lines[line]);
    let (name, path) = (
        line.function.trim_start_matches('<'),
        profile.path_of(location),
    );
    let starts = |text: &str, list: &str| list.split(' ').any(|start| text.starts_with(start));
    let has_source = |list: &str| list.split(' ').any(|part| line.file.contains(part));
    match location.language {
        Language::Native => {}
        Language::Java if starts(name, JAVA_LIBRARY_PREFIXES) => return Ownership::ScriptLibrary,
        // A method that the interpreter implements has no file.
        Language::Ruby | Language::Php if line.file.is_empty() => return Ownership::ScriptLibrary,
        _ if has_source(SCRIPT_LIBRARY_SOURCES) => return Ownership::ScriptLibrary,
        _ => return Ownership::Script,
    }
    // A stripped library's frames start with its name, in a file that names no modules too.
    let is_standard = starts(file_name(path), STANDARD_FILES)
        || starts(name, STANDARD_FILES)
        || starts(name, STANDARD_PREFIXES)
        || has_source(STANDARD_SOURCES)
        || STANDARD_NAMES.split(' ').any(|known| known == name);
    match is_standard {
        true => Ownership::Standard,
        false if starts(path, "/usr/lib /lib") && path.contains(".so") => {
            Ownership::InstalledLibrary
        }
        false => Ownership::Native,
    }
}

/// For the page, which finds own code in whatever frames it shows. The greatest rank is the most
/// surely the program's own, and 0 is no user code.
pub fn rank(profile: &Profile, location: &Location, line: usize) -> u64 {
    match location.kind {
        Kind::User | Kind::Jit => 1 + ownership(profile, location, line) as u64,
        Kind::Kernel | Kind::Marker => 0,
    }
}

/// One line of one of a stack's locations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Indices into the locations, and into that one's lines.
    pub depth: usize,
    pub line: usize,
}

/// Finds the innermost frame of the program's own code.
pub struct OwnCode<'a> {
    profile: &'a Profile,
    options: &'a ViewOptions,
    /// Each location's best line.
    known: FxHashMap<LocationId, Option<(Ownership, usize)>>,
}

impl<'a> OwnCode<'a> {
    pub fn new(profile: &'a Profile, options: &'a ViewOptions) -> Self {
        Self {
            profile,
            options,
            known: FxHashMap::default(),
        }
    }

    /// With no such frame, the innermost that comes nearest. `locations` are one thread's.
    pub fn find(&mut self, locations: &[LocationId]) -> Option<Site> {
        let (profile, options) = (self.profile, self.options);
        let ranked = locations.iter().enumerate().filter_map(|(depth, &id)| {
            let (ownership, line) = (*self.known.entry(id).or_insert_with(|| {
                let location = profile.location_of(id);
                let lines = 0..options.shown_lines(location).len();
                let best = lines.map(|line| (ownership(profile, location, line), line));
                matches!(location.kind, Kind::User | Kind::Jit).then(|| best.max())?
            }))?;
            Some((ownership, depth, line))
        });
        ranked.max().map(|(_, depth, line)| Site { depth, line })
    }

    /// Where a waiter's own code is in its row of a view by function or by line.
    pub fn place_in_row(&mut self, id: StackId) -> Option<usize> {
        let (profile, stack) = (self.profile, self.profile.stack_of(id));
        let (waiter, _) = profile.split_at_cause(stack.locations);
        // A folded file's first frame may be its process, so it is only the last resort.
        let first = usize::from(profile.location_of(*waiter.first()?).module.is_none());
        let (first, site) = match self.find(&waiter[first..]) {
            Some(site) => (first, site),
            None => (0, self.find(waiter)?),
        };
        let mut plumbing = match self.options.runtime_frames {
            true => Plumbing::default(),
            false => Plumbing::of(profile, id),
        };
        let before = profile.frames_of(id);
        let before = before.take(usize::from(stack.truncated) + first + site.depth);
        let shown = (before.map(|id| profile.location_of(id)))
            .filter(|location| !plumbing.has_next(location));
        let lines = shown.map(|location| self.options.shown_lines(location).len());
        Some(lines.sum::<usize>() + site.line)
    }
}

/// The threads that slept through a recording.
#[derive(Default)]
pub struct Idle {
    pub threads: usize,
    /// For each sample, whether it is of one.
    pub samples: Vec<bool>,
}

impl Profile {
    pub fn is_cause(&self, location: &Location) -> bool {
        location.kind == Kind::Marker && is_cause(self.name_of(location))
    }

    /// The waiter's frames, and those from the marker of its cause on.
    pub fn split_at_cause<'a>(
        &self,
        all: &'a [LocationId],
    ) -> (&'a [LocationId], &'a [LocationId]) {
        let cause = all
            .iter()
            .position(|&id| self.is_cause(self.location_of(id)));
        all.split_at(cause.unwrap_or(all.len()))
    }

    /// A thread that is woken waits for a CPU, however briefly. So one that was only ever blocked,
    /// in one place and for nearly all of the time, never ran.
    pub fn idle_threads(&self) -> Idle {
        struct Thread {
            stack: StackId,
            weight: u64,
            is_still: bool,
        }
        let id = |task| {
            let task = self.task_of(task);
            (task.pid, task.tid)
        };
        let mut threads = FxHashMap::default();
        for sample in self.samples() {
            let thread = threads.entry(id(sample.task)).or_insert(Thread {
                stack: sample.stack,
                weight: 0,
                is_still: self.stack_of(sample.stack).state == ThreadState::Blocked,
            });
            thread.weight = thread.weight.saturating_add(sample.amount.weight);
            thread.is_still &= thread.stack == sample.stack;
        }
        // Threads that are asleep already are listed a little after the start.
        let longest = threads.values().map(|thread| thread.weight).max();
        let duration = self.meta.duration.as_micros() as u64;
        let least = (longest.unwrap_or(0).min(duration) / 10 * 9).max(duration / 2);
        // A filter, a range and a profile of locks all leave out what else a thread did.
        let can_tell = self.total.samples == self.summary.samples
            && !self.meta.duration.is_zero()
            && self.meta.measure != super::Measure::Locks;
        threads.retain(|&(_, tid), thread| {
            can_tell && tid != 0 && thread.is_still && thread.weight >= least
        });
        let is_idle = |sample: super::Sample| threads.contains_key(&id(sample.task));
        Idle {
            threads: threads.len(),
            samples: self.samples().map(is_idle).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Line;

    /// Each frame is `name`, `name@module`, or `name@file.py`.
    fn own_code(frames: &str) -> &str {
        let mut profile = Profile::default();
        let frames: Vec<_> = (frames.split(';'))
            .map(|frame| frame.split_once('@').unwrap_or((frame, "/opt/app")))
            .collect();
        let locations = frames.iter().map(|&(function, file)| {
            let is_script = file.ends_with(".py");
            let location = Location {
                kind: if is_script { Kind::Jit } else { Kind::User },
                language: if is_script {
                    Language::Python
                } else {
                    Language::Native
                },
                module: Some(profile.module(file, "")),
                address: 0,
                lines: [profile.line(&Line {
                    function,
                    file,
                    line: 1,
                })]
                .into(),
            };
            profile.insert_location(location)
        });
        let locations: Vec<_> = locations.collect();
        let options = ViewOptions::default();
        let site = OwnCode::new(&profile, &options).find(&locations);
        frames[site.unwrap().depth].0
    }

    #[test]
    fn own_code_is_the_innermost_frame_outside_libraries() {
        for (frames, expected) in [
            ("main;load;fgetc@/lib/libc.so.6", "load"),
            (
                "main;query;PQexec@/usr/lib/libpq.so.5;poll@/lib/libc.so.6",
                "query",
            ),
            ("main;plugin@/opt/libplugin.so;read", "plugin"),
            (
                "main;app::run;<std::sync::Mutex<T>>::lock;syscall",
                "app::run",
            ),
            (
                "main;serve@app.py;wait@/usr/lib/python3/threading.py;acquire_timed",
                "serve",
            ),
            (
                "start_thread;pool@/usr/lib/libpool.so;pthread_cond_wait",
                "pool",
            ),
            ("_start;read", "read"),
        ] {
            assert_eq!(own_code(frames), expected);
        }
    }
}
