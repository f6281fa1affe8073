//! An interpreter's own frames on the way to a script's, which views leave out.
//!
//! A script frame's module is its interpreter. Whatever the innermost script frame calls is work,
//! and so is any frame of another module.

use std::ops::Range;

use super::{Kind, Language, Location, ModuleId, Profile, StackId};

/// Follows one stack from its root.
#[derive(Default)]
pub struct Plumbing {
    /// The interpreter, and the depths before the innermost script frame. A waker has the second.
    ways: [Option<(ModuleId, Range<usize>)>; 2],
    /// That of the next frame.
    depth: usize,
}

fn interpreter_of(location: &Location) -> Option<ModuleId> {
    match location.language {
        Language::Native => None,
        _ => location.module,
    }
}

impl Plumbing {
    pub fn is_in(profile: &Profile) -> bool {
        profile
            .locations()
            .any(|location| interpreter_of(location).is_some())
    }

    pub fn of(profile: &Profile, stack: StackId) -> Self {
        let mut plumbing = Self::default();
        let (mut thread, mut start) = (0, 0);
        for (depth, id) in profile.frames_of(stack).enumerate() {
            let location = profile.location_of(id);
            if profile.is_cause(location) {
                (thread, start) = (1, depth);
            } else if let Some(interpreter) = interpreter_of(location) {
                plumbing.ways[thread] = Some((interpreter, start..depth));
            }
        }
        plumbing
    }

    /// Whether the stack's next frame, which is this one, is plumbing.
    pub fn has_next(&mut self, location: &Location) -> bool {
        self.depth += 1;
        let is_on = |(interpreter, depths): &(ModuleId, Range<usize>)| {
            depths.contains(&(self.depth - 1)) && location.module == Some(*interpreter)
        };
        location.kind == Kind::User && self.ways.iter().flatten().any(is_on)
    }
}
