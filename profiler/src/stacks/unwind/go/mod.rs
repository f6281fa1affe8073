//! Rules for Go, from the frame sizes in its own function table.

mod switches;
#[cfg(test)]
mod tests;

use std::ops::Range;

use profiler_common::{
    address::ElfAddress,
    rule::{Kind, Rule},
};

use self::switches::Switches;
use super::arch;
use crate::stacks::binary::{Binary, GoFunction};

/// Gives the rules of the functions that reach into `range`. Later spans win.
pub fn rules(binary: &Binary, range: &Range<u64>, emit: &mut dyn FnMut(Range<u64>, Rule)) {
    let Some(table) = binary.go() else {
        return;
    };
    // Far more rows than real code has in a chunk.
    let mut budget: usize = 1 << 20;
    let code = table.code();
    let mut at = range.start.max(code.start);
    while at < range.end.min(code.end) {
        let Some(function) = table.function_at(ElfAddress(at)) else {
            at += 1;
            continue;
        };
        let whole = function.start.0..function.end.0;
        at = whole.end.max(at + 1);
        if function.name.starts_with("runtime.sigreturn") {
            emit(whole.start.saturating_sub(1)..whole.end, Rule::SIGNAL);
            continue;
        }
        // Its frame is laid out as C's are, which the table does not tell.
        if function.name == "crosscall2" && arch::LINK.is_some() {
            emit(whole.clone(), Rule::MISSING);
            arch::infer(code_of(binary, &whole), whole.start, None, emit);
            continue;
        }
        let sizes: Vec<(Range<u64>, i32)> = table.frame_sizes(&function).take(budget).collect();
        budget -= sizes.len();
        // With none it is C, which Go's linker lists too.
        if let Some(largest) = sizes.iter().map(|&(_, size)| size).max() {
            emit(whole, Rule::MISSING);
            let switches = Switches::of(binary, &function);
            for (span, size) in sizes {
                if let Some(switches) = &switches {
                    switches.rules(span, size, emit);
                    continue;
                }
                let rule = rule(&function, size, largest > 0);
                emit(span.clone(), rule);
                if rule == Rule::STACK_SWITCH || rule == Rule::FRAME_POINTER {
                    unlinked(binary, span).for_each(|range| emit(range, arch::go_rule(size)));
                }
            }
        }
    }
}

/// Empty if the file lacks it, or it is far longer than any assembly of the runtime.
fn code_of<'a>(binary: &'a Binary, span: &Range<u64>) -> &'a [u8] {
    let code = binary.bytes_at(ElfAddress(span.start)).unwrap_or_default();
    let code = &code[..code.len().min(4096)];
    code.get(..span.end.saturating_sub(span.start) as usize)
        .unwrap_or_default()
}

/// The ends of a frame's span at which the frame pointer is still, or again, the caller's.
fn unlinked(binary: &Binary, span: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let code = binary.bytes_at(ElfAddress(span.start)).unwrap_or_default();
    let code = code.get(..span.end.saturating_sub(span.start) as usize);
    let [head, tail] = arch::go_unlinked(code.unwrap_or_default()).map(|length| length as u64);
    [span.start..span.start + head, span.end - tail..span.end].into_iter()
}

fn rule(function: &GoFunction, size: i32, has_frame: bool) -> Rule {
    match function
        .name
        .strip_prefix("runtime.")
        .unwrap_or(function.name)
    {
        // A signal pushes these calls with a frame of its own, which the table does not have.
        "asyncPreempt" | "sigpanic" if arch::LINK.is_some() => Rule::MISSING,
        // Go's own tracebacks end here.
        "sigtramp" => arch::go_rule(size),
        // These leave a goroutine for good, and it may be running elsewhere by now.
        "goexit" | "mstart" | "rt0_go" | "mcall" | "clone" | "gogo" => Rule::ROOT,
        name if name.starts_with("_rt0_") && !name.contains("_lib") => Rule::ROOT,
        "execute" if size > 0 => Rule {
            kind: Kind::GO_SCHEDULER,
            ..arch::go_rule(size)
        },
        // It says that it sets the stack pointer, only so that the runtime does not preempt it.
        "morestack_noctxt" => arch::go_rule(size),
        // These call on the system stack and come back, and keep a frame pointer meanwhile.
        "nanotime1" | "walltime" | "callCgoMmap" | "callCgoMunmap" | "callCgoSigaction"
        | "vgetrandom1" | "time.now" => match (has_frame, size) {
            (false, _) => Rule::MISSING,
            (true, 0) => arch::go_rule(0),
            (true, _) => Rule::STACK_SWITCH,
        },
        _ if function.is_top_frame => Rule::ROOT,
        _ if function.writes_sp && size > 0 => Rule::FRAME_POINTER,
        _ if function.writes_sp && !has_frame => Rule::MISSING,
        _ => arch::go_rule(size),
    }
}
