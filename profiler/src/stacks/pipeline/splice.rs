//! Adding a sample's script frames to its stack, once the native ones are in it.

use std::sync::Arc;

use profiler_common::{
    jit::JitFrame,
    script::{ScriptEnd, ScriptFrame},
};

use super::{
    ProcessState, RawSample, ScriptHalf,
    aggregator::{Aggregator, FrameIndex, FrameKey},
    runtimes::Runtimes,
};
use crate::{
    profile::{Kind, Language, Location, LocationId, Profile},
    stacks::{
        process::{AddressSpace, Backing},
        runtime::{Attached, Merged, NativeFrame, NativeStack, merge},
        symbols::{CodeAddress, NamedFrame},
    },
};

/// A sample's user frames, leaf first.
pub struct UserFrames<'a> {
    /// Where they start in the stack.
    pub start: usize,
    /// One for each of them, and perhaps more.
    pub addresses: &'a [u64],
    /// The stack pointers of those that user space found, if the sample was handed over.
    pub finished_at: &'a [u32],
    pub is_whole: bool,
}

pub struct Splicer<'a> {
    pub aggregator: &'a mut Aggregator,
    pub runtimes: &'a mut Runtimes,
    pub raw: RawSample<'a>,
    /// Leaf first.
    pub stack: &'a mut Vec<FrameIndex>,
}

impl Splicer<'_> {
    pub fn splice(&mut self, space: &mut AddressSpace<ProcessState>, user: &UserFrames) {
        let (sample, pid) = (self.raw.sample, self.raw.sample.space.pid);
        self.runtimes.refresh(pid, space, sample.tag.time);
        let Some(mut found) = space.extra.runtime.found.take() else {
            return;
        };
        let mut has_frames = false;
        // Such a runtime's frames are in the stack already.
        let was_jit_walked = found.jit(sample).map(|namer| {
            let frames = self.raw.user_frames;
            let was_missed = |index: usize| {
                namer.jit.covers(frames[index]) && JitFrame::read(&frames[index..]).is_none()
            };
            self.raw.handed_over.is_none() && !(0..frames.len()).any(was_missed)
        });
        match &mut found.attached {
            Err(refusal) if refusal.is_starting() => {}
            Ok(_) if was_jit_walked.is_some() => has_frames = was_jit_walked == Some(true),
            Err(refusal) => {
                let entry = self.aggregator.refusals.entry(pid);
                entry.or_insert_with(|| refusal.clone());
            }
            Ok(attached) => {
                self.aggregator.refusals.remove(&pid);
                let id = attached.attachment().id;
                let script = self.raw.script.filter(|half| half.list.attachment == id);
                has_frames = script.is_some();
                let indices = self.stack.split_off(user.start);
                let mut frames = self.native_frames(space, &**attached, user, script);
                frames.truncate(indices.len());
                let native = NativeStack {
                    frames: &frames,
                    is_whole: user.is_whole,
                    groups_come_first: attached.groups_come_first(),
                };
                let merged = match script {
                    Some(half) => merge(native, &half.list.frames, half.list.end),
                    None => merge(native, &[], ScriptEnd::NOT_WALKED),
                };
                for frame in merged {
                    let index = match frame {
                        Merged::Native(index) => indices[index],
                        Merged::Script(frame) => self.intern(&frame, found.language, attached),
                        Merged::Gap(end) => {
                            let gap = || CodeAddress::ScriptGap(end);
                            self.aggregator.intern(FrameKey::ScriptGap(end), gap)
                        }
                    };
                    self.stack.push(index);
                }
            }
        }
        let state = &mut space.extra.runtime;
        state.found = Some(found);
        self.runtimes.sampled(sample, state, has_frames);
    }

    fn native_frames(
        &self,
        space: &AddressSpace<ProcessState>,
        attached: &dyn Attached,
        user: &UserFrames,
        script: Option<&ScriptHalf>,
    ) -> Vec<NativeFrame> {
        let finished_at = self.raw.handed_over.map(|_| user.finished_at);
        let pointers = script.map(|half| &half.stack_pointers[..]);
        let mut pointers = pointers.into_iter().chain(finished_at).flatten();
        let frame = |&address: &u64| {
            let mapping = space.find(address, self.raw.sample.tag.time);
            let role = mapping.map(|mapping| attached.role(mapping, address));
            NativeFrame {
                sp: pointers.next().copied().unwrap_or(0),
                role: role.unwrap_or_default(),
                is_generated: mapping.is_some_and(|mapping| mapping.backing == Backing::Jit),
            }
        };
        user.addresses.iter().map(frame).collect()
    }

    fn intern(
        &mut self,
        frame: &ScriptFrame,
        language: Language,
        attached: &mut Box<dyn Attached>,
    ) -> FrameIndex {
        let key = FrameKey::Script {
            function: frame.function,
            position: frame.position,
        };
        self.aggregator.intern(key, || {
            let lines = attached.name(frame, self.runtimes.descriptions.get(frame.function));
            if lines.is_empty() {
                return CodeAddress::ScriptGap(ScriptEnd::UNNAMED);
            }
            CodeAddress::Named(Arc::new(NamedFrame {
                language,
                plumbing: attached.plumbing().map(|binary| binary.without_contents()),
                lines,
            }))
        })
    }
}

/// What is inlined in an evaluator is called on behalf of the script that it runs. So once names
/// are known, such a frame becomes two, on either side of its script frames. `stack` is root first.
pub fn put_inlined_calls_after_scripts(profile: &mut Profile, stack: &mut Vec<LocationId>) {
    // Only an interpreted frame has no address.
    let is_script =
        |location: &Location| location.language != Language::Native && location.address == 0;
    for index in (0..stack.len()).rev() {
        let host = profile.location_of(stack[index]);
        if host.kind != Kind::User || host.lines.len() < 2 {
            continue;
        }
        let callees = stack[index + 1..].iter();
        let scripts = callees
            .take_while(|&&id| is_script(profile.location_of(id)))
            .count();
        if scripts > 0 {
            let [outer, inlined] = [&host.lines[..1], &host.lines[1..]].map(|lines| Location {
                lines: lines.into(),
                ..host.clone()
            });
            stack[index] = profile.insert_location(outer);
            stack.insert(index + 1 + scripts, profile.insert_location(inlined));
        }
    }
}
