//! An interpreter's own frames on the way to a script's, which views leave out.
//!
//! A script frame's module is its interpreter. Whatever the innermost script frame calls is work,
//! and so is any frame of another module.

use super::{Kind, Language, Location, ModuleId, Profile, StackId};

/// Follows one stack from its root.
#[derive(Default)]
pub struct Plumbing {
    interpreter: Option<ModuleId>,
    /// How many frames are still to come before the innermost script frame.
    left: usize,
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
        let interpreters = profile.frames_of(stack);
        let interpreters = interpreters.map(|id| interpreter_of(profile.location_of(id)));
        let mut plumbing = Self::default();
        for (left, interpreter) in interpreters.enumerate() {
            if interpreter.is_some() {
                plumbing = Self { interpreter, left };
            }
        }
        plumbing
    }

    /// Whether the stack's next frame, which is this one, is plumbing.
    pub fn has_next(&mut self, location: &Location) -> bool {
        let leads_to_script = self.left > 0;
        self.left = self.left.saturating_sub(1);
        leads_to_script && location.kind == Kind::User && location.module == self.interpreter
    }
}
