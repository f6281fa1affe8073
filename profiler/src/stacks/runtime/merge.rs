//! Putting a sample's script frames among its native ones.
//!
//! Each group of script frames belongs to the native frame that runs it, its *host*, and goes
//! between that frame and the one that it calls. Where the two lists do not fit, no script frame is
//! kept: a gap says so.

use profiler_common::script::{ScriptEnd, ScriptFrame};

/// A caller's stack pointer that is further away than this is on another stack.
const LARGEST_FRAME: u32 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NativeRole {
    #[default]
    Other,
    /// It runs a group of script frames, unless it is just starting or ending.
    Evaluator,
    /// It may have switched to a coroutine, whose script frames end here.
    Boundary,
    /// If it calls an evaluator, it only repeats a script frame for other profilers.
    Trampoline,
    /// The rest of a runtime that has `Compiled` code.
    Interpreter,
    /// If the runtime called it, it is what a JIT made of the script frames, which take its place.
    Compiled,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NativeFrame {
    /// The low bits of its stack pointer.
    pub sp: u32,
    pub role: NativeRole,
    /// Generated code. If it is a host, its group takes its place.
    pub is_generated: bool,
}

#[derive(Clone, Copy)]
pub struct NativeStack<'a> {
    /// Leaf first.
    pub frames: &'a [NativeFrame],
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merged {
    /// An index into the native frames.
    Native(usize),
    Script(ScriptFrame),
    /// Script frames are missing here.
    Gap(ScriptEnd),
}

/// Both lists are leaf first, and so is the result.
pub fn merge(native: NativeStack, script: &[ScriptFrame], end: ScriptEnd) -> Vec<Merged> {
    if end != ScriptEnd::ROOT && end != ScriptEnd::TOO_DEEP {
        return native.with_gap(end);
    }
    let mut groups: Vec<_> = script.split_inclusive(|frame| frame.anchor != 0).collect();
    if end == ScriptEnd::ROOT && !native.regroup(script, &mut groups) {
        return (0..native.frames.len()).map(Merged::Native).collect();
    }
    let Some(hosts) = native.hosts(&groups, end).filter(|_| !groups.is_empty()) else {
        return native.with_gap(ScriptEnd::MISPLACED);
    };
    let mut merged = Vec::with_capacity(native.frames.len() + script.len() + 1);
    let mut groups = groups.iter().zip(hosts).peekable();
    let mut is_leaf = true;
    for index in 0..=native.frames.len() {
        let mut is_host = false;
        while let Some((group, _)) = groups.next_if(|&(_, host)| host == index) {
            for &(mut frame) in group.iter().filter(|frame| frame.function != 0) {
                // Compiled code stores its position only before it calls another frame.
                if std::mem::take(&mut is_leaf) && native.is_compiled_evaluator(index) {
                    frame.position = 0;
                }
                merged.push(Merged::Script(frame));
            }
            if groups.peek().is_none() && end == ScriptEnd::TOO_DEEP {
                merged.push(Merged::Gap(end));
            }
            is_host = true;
        }
        if let Some(frame) = native.frames.get(index)
            && !(is_host && frame.is_generated)
            && !native.is_redundant(index)
        {
            merged.push(Merged::Native(index));
        }
    }
    merged
}

impl NativeStack<'_> {
    fn with_role(&self, role: NativeRole) -> impl Iterator<Item = usize> {
        (0..self.frames.len()).filter(move |&index| self.frames[index].role == role)
    }

    fn is_redundant(&self, index: usize) -> bool {
        let role = |index: usize| self.frames.get(index).map(|frame| frame.role);
        match self.frames[index].role {
            NativeRole::Trampoline => role(index.wrapping_sub(1)) == Some(NativeRole::Evaluator),
            NativeRole::Compiled => {
                matches!(
                    role(index + 1),
                    Some(NativeRole::Evaluator | NativeRole::Interpreter)
                )
            }
            _ => false,
        }
    }

    fn is_compiled_evaluator(&self, index: usize) -> bool {
        let frame = self.frames.get(index);
        frame.is_some_and(|frame| frame.role == NativeRole::Evaluator && frame.is_generated)
    }

    /// Mends the two ends of a whole list whose groups are paired by count. Returns false if that
    /// leaves nothing, since no evaluator has started.
    fn regroup<'a>(&self, script: &'a [ScriptFrame], groups: &mut Vec<&'a [ScriptFrame]>) -> bool {
        let anchors = || {
            script
                .iter()
                .map(|frame| frame.anchor)
                .filter(|&anchor| anchor != 0)
        };
        if script.is_empty() || anchors().any(|anchor| anchor != ScriptFrame::NEXT_EVALUATOR) {
            return true;
        }
        // Built-in functions that C called, and that called the outermost group, go with that.
        let count = anchors().count();
        groups.truncate(count);
        if let [inner @ .., outermost] = &mut groups[..] {
            *outermost = &script[inner.iter().map(|group| group.len()).sum()..];
        }
        // The innermost group is made before its evaluator is called.
        let evaluators = self.with_role(NativeRole::Evaluator).count();
        if self.is_whole && count == evaluators + 1 {
            groups.remove(0);
        }
        !groups.is_empty() || evaluators > 0
    }

    /// The native frames alone, with a gap if there is reason to think that a script was running.
    fn with_gap(&self, end: ScriptEnd) -> Vec<Merged> {
        let mut merged: Vec<_> = (0..self.frames.len()).map(Merged::Native).collect();
        match self.with_role(NativeRole::Evaluator).next() {
            Some(innermost) => merged.insert(innermost, Merged::Gap(end)),
            None if end == ScriptEnd::TORN => merged.push(Merged::Gap(end)),
            None => {}
        }
        merged
    }

    fn holds(&self, index: usize, address: u64) -> bool {
        let sp = self.frames[index].sp;
        let size = self.frames.get(index + 1);
        let size = size.map_or(1, |caller| caller.sp.wrapping_sub(sp));
        size <= LARGEST_FRAME && (address as u32).wrapping_sub(sp) < size
    }

    /// Each group's host. One past the last frame stands for the part of the stack that was cut off.
    fn hosts(&self, groups: &[&[ScriptFrame]], end: ScriptEnd) -> Option<Vec<usize>> {
        let outermost = |group: &[ScriptFrame]| {
            let anchored = group.iter().rfind(|frame| frame.anchor != 0);
            anchored.copied().unwrap_or_default()
        };
        let is_counted =
            |group: &[ScriptFrame]| outermost(group).anchor == ScriptFrame::NEXT_EVALUATOR;
        let mut from = match end == ScriptEnd::ROOT && groups.iter().all(|group| is_counted(group))
        {
            true => self.first_to_count(groups.len())?,
            false => 0,
        };
        let (len, mut hosts) = (self.frames.len(), Vec::with_capacity(groups.len()));
        for group in groups {
            let anchor = outermost(group).anchor;
            let host = (from..len).find(|&index| match anchor {
                // A walk that is too deep may stop within a group.
                0 | ScriptFrame::NEXT_EVALUATOR => self.frames[index].role == NativeRole::Evaluator,
                _ => self.holds(index, anchor),
            });
            let is_lost = !self.is_whole || (anchor == 0 && end == ScriptEnd::TOO_DEEP);
            let host = host.or(is_lost.then_some(len))?;
            hosts.push(host);
            from = host + 1;
        }
        // An outermost evaluator always has frames. If it seems not to, they have all slipped.
        if let (Some([last]), Some(&host), true) = (groups.last(), hosts.last(), groups.len() > 1)
            && last.function == 0
            && (self.frames.get(host)).is_some_and(|host| host.role == NativeRole::Evaluator)
        {
            return None;
        }
        Some(hosts)
    }

    /// Where pairing starts, for groups that are paired with evaluators by count. The innermost
    /// evaluator may not have its frame yet, and then there is one too many.
    fn first_to_count(&self, groups: usize) -> Option<usize> {
        let evaluators: Vec<usize> = self.with_role(NativeRole::Evaluator).collect();
        let ends = self.with_role(NativeRole::Boundary);
        let ends = ends.chain(self.is_whole.then_some(self.frames.len()));
        let mut counts = ends.map(|end| evaluators.partition_point(|&index| index < end));
        match counts.find(|&count| count >= groups) {
            Some(count) if count == groups => Some(0),
            Some(count) if count == groups + 1 => Some(evaluators[0] + 1),
            Some(_) => None,
            None => (!self.is_whole && evaluators.len() <= groups).then_some(0),
        }
    }
}
