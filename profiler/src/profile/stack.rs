//! A stack: its code, whether its root is missing, and what its thread was doing.
//!
//! Pictures and files show the last two as frames. Those are added by [`Profile::frames_of`], and
//! turned back into fields by [`Profile::stack`].

use indexmap::Equivalent;

use super::{Kind, Location, LocationId, Profile, StackId, intern};

const TRUNCATED: &str = "[truncated]";
const BLOCKED: &str = "[blocked]";
const RUNNABLE: &str = "[runnable]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ThreadState {
    #[default]
    Running,
    /// Ready to run, and waiting for a CPU.
    Runnable,
    Blocked,
}

impl ThreadState {
    /// The state that a leaf frame of this name stands for.
    pub fn of_marker(name: &str) -> Self {
        match name {
            BLOCKED => Self::Blocked,
            RUNNABLE => Self::Runnable,
            _ => Self::Running,
        }
    }
}

/// `L` is the list of locations, which is borrowed everywhere but in the profile's own table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack<L> {
    /// Root first, without the process.
    pub locations: L,
    pub truncated: bool,
    pub state: ThreadState,
}

pub(super) type OwnedStack = Stack<Box<[LocationId]>>;

impl OwnedStack {
    fn borrowed(&self) -> Stack<&[LocationId]> {
        Stack {
            locations: &self.locations,
            truncated: self.truncated,
            state: self.state,
        }
    }
}

impl Equivalent<OwnedStack> for Stack<&[LocationId]> {
    fn equivalent(&self, owned: &OwnedStack) -> bool {
        *self == owned.borrowed()
    }
}

/// The frames that stand for a stack's fields. Each is there once the profile needs it.
#[derive(Clone, Debug, Default)]
pub(super) struct Markers {
    truncated: Option<LocationId>,
    blocked: Option<LocationId>,
    runnable: Option<LocationId>,
}

impl Markers {
    pub fn slot(&mut self, name: &str) -> Option<&mut Option<LocationId>> {
        match name {
            TRUNCATED => Some(&mut self.truncated),
            BLOCKED => Some(&mut self.blocked),
            RUNNABLE => Some(&mut self.runnable),
            _ => None,
        }
    }
}

impl Profile {
    pub fn insert_stack(&mut self, stack: Stack<&[LocationId]>) -> StackId {
        if let Some(index) = self.stacks.get_index_of(&stack) {
            return StackId(index as u32);
        }
        if stack.truncated && self.markers.truncated.is_none() {
            self.marker(TRUNCATED);
        }
        match stack.state {
            ThreadState::Blocked if self.markers.blocked.is_none() => _ = self.marker(BLOCKED),
            ThreadState::Runnable if self.markers.runnable.is_none() => _ = self.marker(RUNNABLE),
            _ => {}
        }
        self.bytes += size_of_val(stack.locations);
        let owned = Stack {
            locations: stack.locations.into(),
            truncated: stack.truncated,
            state: stack.state,
        };
        StackId(intern(&mut self.stacks, owned))
    }

    /// Takes a stack as a file has it: root first, with any markers, without the process.
    pub fn stack(&mut self, frames: &[LocationId]) -> StackId {
        let markers = &self.markers;
        let (truncated, frames) = match frames {
            [root, rest @ ..] if Some(*root) == markers.truncated => (true, rest),
            _ => (false, frames),
        };
        let (state, locations) = match frames {
            [rest @ .., leaf] if Some(*leaf) == markers.blocked => (ThreadState::Blocked, rest),
            [rest @ .., leaf] if Some(*leaf) == markers.runnable => (ThreadState::Runnable, rest),
            _ => (ThreadState::Running, frames),
        };
        self.insert_stack(Stack {
            locations,
            truncated,
            state,
        })
    }

    pub fn stack_of(&self, id: StackId) -> Stack<&[LocationId]> {
        self.stacks[id.index()].borrowed()
    }

    /// The stack as it is drawn: root first, with its markers.
    pub fn frames_of(&self, id: StackId) -> impl DoubleEndedIterator<Item = LocationId> {
        let stack = self.stack_of(id);
        let root = if stack.truncated {
            self.markers.truncated
        } else {
            None
        };
        let leaf = match stack.state {
            ThreadState::Running => None,
            ThreadState::Runnable => self.markers.runnable,
            ThreadState::Blocked => self.markers.blocked,
        };
        root.into_iter()
            .chain(stack.locations.iter().copied())
            .chain(leaf)
    }

    /// Whether the location is one of those that stand for a stack's fields.
    pub(super) fn is_field_marker(&self, location: &Location) -> bool {
        location.kind == Kind::Marker
            && [TRUNCATED, BLOCKED, RUNNABLE].contains(&self.name_of(location))
    }

    /// Whether the stack is that of a thread off the CPU.
    pub fn is_waiting(&self, stack: StackId) -> bool {
        self.stack_of(stack).state != ThreadState::Running
    }
}
