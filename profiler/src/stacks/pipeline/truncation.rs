//! Why stacks stop short, in words, with a remedy that fits the code and the recording.

use profiler_common::walk::WalkEnd;

use crate::{profile::Summary, stacks::symbols::CodeAddress};

/// The kind of code that a stack stops in, as far as it changes the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    Compiled,
    Go,
    /// With the flag that would make its runtime keep frame pointers, if that was not given.
    Generated(Option<&'static str>),
    /// The vDSO, or code that is in no mapping that we know of.
    Other,
}

impl Code {
    pub fn of(frame: Option<&CodeAddress>) -> Self {
        match frame {
            Some(CodeAddress::File { binary, .. }) if binary.is_vdso() => Self::Other,
            Some(CodeAddress::File { binary, address }) => {
                match binary.go().and_then(|table| table.lines_at(*address)) {
                    Some(_) => Self::Go,
                    None => Self::Compiled,
                }
            }
            Some(CodeAddress::Jit { map, .. }) => Self::Generated(map.missing_flag()),
            _ => Self::Other,
        }
    }
}

/// The word for programs. Saved profiles and `--summary` hold it, so none may change.
pub fn reason(end: WalkEnd) -> &'static str {
    match end {
        WalkEnd::NO_RULE => "no_unwind_data",
        WalkEnd::NO_FRAME_POINTER => "no_frame_pointer",
        WalkEnd::NOT_CODE | WalkEnd::BAD_FRAME | WalkEnd::UNREADABLE => "bad_frame",
        WalkEnd::NO_FILE => "no_file",
        WalkEnd::JIT_FRAME => "jit_frame",
        WalkEnd::TOO_DEEP => "too_deep",
        WalkEnd::THIRTY_TWO_BIT => "32_bit",
        WalkEnd::RING_FILLING => "ring_filling",
        WalkEnd::NOT_COPIED => "stack_not_copied",
        WalkEnd::CODE_REPLACED => "code_replaced",
        WalkEnd::MAPPINGS_LOST => "mappings_lost",
        WalkEnd::UNSAFE_KERNEL => "unsafe_kernel",
        _ => "unsupported_rule",
    }
}

/// Worded to follow "N% of stacks stop in FILE: ".
pub fn remedy(end: WalkEnd, code: Code, summary: &Summary) -> String {
    let sentence = match (end, code) {
        (WalkEnd::NO_FRAME_POINTER, Code::Generated(Some(flag))) => {
            return format!("it keeps no frame pointer. Pass {flag}.");
        }
        (WalkEnd::NO_RULE | WalkEnd::NO_FRAME_POINTER, Code::Generated(_)) => {
            "it has no unwind data and keeps no frame pointer. Only its runtime can change that."
        }
        (WalkEnd::NO_RULE, Code::Compiled) => {
            "it has no unwind data there, or switches stacks by hand. If it is your own code, \
             build it with -fasynchronous-unwind-tables."
        }
        (WalkEnd::NO_FRAME_POINTER, Code::Compiled) => {
            "it has no unwind data and keeps no frame pointer. If it is your own code, build it \
             with -fasynchronous-unwind-tables, and give assembly .cfi directives."
        }
        (WalkEnd::NO_RULE | WalkEnd::NO_FRAME_POINTER, Code::Go) => {
            "Go's runtime was switching stacks there, and had not recorded the caller."
        }
        (WalkEnd::NO_RULE | WalkEnd::NO_FRAME_POINTER, Code::Other) => {
            "it has no unwind data and keeps no frame pointer."
        }
        (WalkEnd::UNREADABLE, _) => {
            "the stack could not be read. It is swapped out, or ends there, as a coroutine's does."
        }
        (WalkEnd::NOT_CODE | WalkEnd::BAD_FRAME, Code::Generated(_)) => {
            "no valid caller follows. It keeps no frame pointer there, or runs on a stack of its own."
        }
        (WalkEnd::NOT_CODE | WalkEnd::BAD_FRAME, Code::Go) => {
            "no valid caller follows. Go's runtime was moving or switching the stack."
        }
        (WalkEnd::NOT_CODE | WalkEnd::BAD_FRAME, _) => {
            "no valid caller follows. The stack is a coroutine's, or is corrupt, or the unwind \
             data is wrong there."
        }
        (WalkEnd::JIT_FRAME, _) => {
            "the runtime was starting or between frames, as it is while an exception unwinds, or \
             the code was gone before it could be read."
        }
        (WalkEnd::NO_FILE, _) => "the file could not be read, so it gave no unwind data.",
        (WalkEnd::TOO_DEEP, _) => "they are deeper than 2,048 frames. The leaf side is kept.",
        (WalkEnd::THIRTY_TWO_BIT, _) => "32-bit stacks are not walked. Build for 64 bits.",
        (WalkEnd::RING_FILLING, _) => {
            return format!("the profiler fell behind. {}", summary.pace.how_to_slow());
        }
        (WalkEnd::NOT_COPIED, _) if !summary.kernel_walks => {
            "they go beyond the 256 KiB that is copied of a stack, or cross to another. Linux 5.17 \
             and later have no such limit."
        }
        (WalkEnd::NOT_COPIED, _) => {
            "the kernel lacked the rules to walk them, and they go beyond the 384 KiB that is then \
             copied of a stack, or cross to another. See \"Limits\" in docs/recording.md."
        }
        (WalkEnd::CODE_REPLACED, _) => {
            "it had just taken the place of other code. Each such change cuts stacks for a few \
             milliseconds."
        }
        (WalkEnd::MAPPINGS_LOST, _) => {
            "the profiler fell behind and missed what was mapped. Keep it from being paused, or \
             choose fewer processes."
        }
        (WalkEnd::UNSAFE_KERNEL, _) => {
            "this kernel can hang if a stack is read during a system call. Update to 6.1.36, \
             6.3.10 or later."
        }
        _ => "its unwind data there cannot be followed. Please report it.",
    };
    sentence.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Measure, Pace};

    const FLAG: &str = "-XX:+PreserveFramePointer";
    const CODES: [Code; 5] = [
        Code::Compiled,
        Code::Go,
        Code::Generated(None),
        Code::Generated(Some(FLAG)),
        Code::Other,
    ];

    #[test]
    fn each_remedy_is_offered_only_where_it_can_help() {
        let events = |period| Measure::Events {
            name: "page-faults".into(),
            period,
        };
        let recordings = [
            (Measure::CpuTime { frequency: 99 }, Some("lower -F")),
            (Measure::Wall, Some("lower -F")),
            (events(0), Some("lower -F")),
            (events(100), Some("higher -c")),
            (Measure::OffCpu, None),
        ];
        for (measure, slower) in recordings {
            for (number, code) in (2..64_u32).flat_map(|number| CODES.map(|code| (number, code))) {
                let end: WalkEnd = bytemuck::cast(number);
                let summary = Summary {
                    pace: Pace::of(&measure),
                    kernel_walks: true,
                    ..Summary::default()
                };
                let remedy = remedy(end, code, &summary);
                let lacks_rule = [WalkEnd::NO_RULE, WalkEnd::NO_FRAME_POINTER].contains(&end);
                let lacks_flag = (end, code) == (WalkEnd::NO_FRAME_POINTER, CODES[3]);
                let is_behind = end == WalkEnd::RING_FILLING;
                for (advice, helps) in [
                    (FLAG, lacks_flag),
                    ("-fasynchronous", lacks_rule && code == Code::Compiled),
                    ("lower -F", is_behind && slower == Some("lower -F")),
                    ("higher -c", is_behind && slower == Some("higher -c")),
                    ("longer", false),
                    ("5.17", false),
                ] {
                    assert_eq!(remedy.contains(advice), helps, "{end:?} {code:?}: {remedy}");
                }
            }
        }
    }

    #[test]
    fn a_kernel_that_cannot_walk_is_named_as_the_cause_of_short_copies() {
        let remedy = remedy(WalkEnd::NOT_COPIED, Code::Compiled, &Summary::default());
        assert!(remedy.contains("Linux 5.17"), "{remedy}");
    }
}
