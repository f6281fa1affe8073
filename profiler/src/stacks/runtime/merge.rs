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
    /// Whether the runtime makes a group before it calls the evaluator that will run it.
    pub groups_come_first: bool,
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
        // In any other runtime, a group too many means that an evaluator was not recognised.
        let evaluators = self.with_role(NativeRole::Evaluator).count();
        if self.groups_come_first && self.is_whole && count == evaluators + 1 {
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
            let is_spare = hosts.len() + 1 == groups.len() && group[0].function == 0;
            let is_lost = is_spare || !self.is_whole || (anchor == 0 && end == ScriptEnd::TOO_DEEP);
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A frame for each letter, 100 bytes apart: `E`valuator, `B`oundary, `T`rampoline or other.
    fn frames(roles: &str) -> Vec<NativeFrame> {
        let frame = |(letter, index): (char, u32)| NativeFrame {
            sp: 100 * (index + 1),
            role: match letter {
                'E' => NativeRole::Evaluator,
                'B' => NativeRole::Boundary,
                'T' => NativeRole::Trampoline,
                _ => NativeRole::Other,
            },
            is_generated: false,
        };
        roles.chars().zip(0..).map(frame).collect()
    }

    /// Script frames are numbered from 1, and a gap is `?`. Roles that end in `-` are cut off there.
    fn merged(roles: &str, anchors: &[u64], end: ScriptEnd) -> String {
        let frames = &frames(roles.trim_end_matches('-'));
        let script = anchors
            .iter()
            .zip(1..)
            .map(|(&anchor, function)| ScriptFrame {
                function,
                position: 0,
                anchor,
            });
        let native = NativeStack {
            frames,
            is_whole: !roles.ends_with('-'),
            groups_come_first: false,
        };
        let letter = |frame: Merged| match frame {
            Merged::Native(index) => roles[index..=index].to_owned(),
            Merged::Script(frame) => frame.function.to_string(),
            Merged::Gap(_) => "?".into(),
        };
        merge(native, &script.collect::<Vec<_>>(), end)
            .into_iter()
            .map(letter)
            .collect()
    }

    #[test]
    fn a_group_too_many_is_dropped_only_where_groups_come_first() {
        let anchors = [ScriptFrame::NEXT_EVALUATOR; 2];
        assert_eq!(merged("aEb", &anchors, ScriptEnd::ROOT), "a?Eb");

        let [inner, outer] = [1, 2].map(|function| ScriptFrame {
            function,
            position: 0,
            anchor: anchors[0],
        });
        let native = NativeStack {
            frames: &frames("aE"),
            is_whole: true,
            groups_come_first: true,
        };
        assert_eq!(
            merge(native, &[inner, outer], ScriptEnd::ROOT),
            [Merged::Native(0), Merged::Script(outer), Merged::Native(1)]
        );
    }

    #[test]
    fn groups_go_to_their_hosts_or_leave_a_gap() {
        for (roles, anchors, expected) in [
            ("aEbEc", &[0, 250, 450][..], "a12Eb3Ec"),
            ("ETEc", &[150, 350], "1E2Ec"),
            ("aEb-", &[250, 900, 950], "a1Eb23"),
            ("aEbEc", &[250, 900], "a?EbEc"),
            ("aEbEc", &[450, 250], "a?EbEc"),
            ("aEbEc", &[1, 1], "a1Eb2Ec"),
            ("EaEbEc", &[1, 1], "Ea1Eb2Ec"),
            ("EaBEc", &[1], "1EaBEc"),
            ("BEc", &[1], "B1Ec"),
            ("aEc", &[1, 1, 1], "a?Ec"),
            ("aEc", &[], "a?Ec"),
            ("abc", &[], "abc"),
        ] {
            assert_eq!(merged(roles, anchors, ScriptEnd::ROOT), expected);
        }
        assert_eq!(merged("aEbEc", &[250, 0], ScriptEnd::TOO_DEEP), "a1Eb2?Ec");
        assert_eq!(merged("aEbEc", &[250], ScriptEnd::TORN), "a?EbEc");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn both_lists_keep_their_order_and_a_script_is_whole_or_absent(
            roles in "[aEB]{0,8}-?",
            anchors in prop::collection::vec(prop_oneof![Just(0), 2..1000u64, 2..u64::MAX], 0..6),
        ) {
            let merged = merged(&roles, &anchors, ScriptEnd::ROOT);
            let only = |test: fn(&char) -> bool| merged.chars().filter(test).collect::<String>();
            prop_assert_eq!(only(char::is_ascii_alphabetic), roles.trim_end_matches('-'));
            let script = only(char::is_ascii_digit);
            prop_assert!(script.is_empty() || script == "12345"[..anchors.len()]);
            prop_assert!(!script.is_empty() || !roles.contains('E') || merged.contains('?'));
        }
    }
}
