//! The true stacks of the workloads that several test programs use, read from their sources.

pub use crate::runtimes::VDSO_CLOCK;
use crate::{Folded, Truth};

/// A case of `stacks.c` that leads from `main` to `work` through these calls.
pub fn stacks(calls: &str) -> Truth {
    stacks_on(Truth::c(), calls)
}

/// The same, with another C library.
pub fn stacks_on(runtime: Truth, calls: &str) -> Truth {
    runtime
        .work(&format!("main;{calls};work;leaf"))
        .timed_in("work")
}

/// The case of `stacks.c` that spends its time in `getrandom`.
pub fn system_calls() -> Truth {
    Truth::c()
        .work("main;system_calls;syscall")
        .timed_in("system_calls")
}

/// A case of `shapes.c` that leads from `main` to `middle` through these calls.
pub fn shapes(calls: &str) -> Truth {
    Truth::c()
        .work(&format!("main;{calls};middle;leaf"))
        .timed_in("middle")
}

/// `shapes thread`, once it is ready.
pub fn shapes_thread() -> Truth {
    Truth::c()
        .thread("worker;middle;leaf")
        .timed_in("middle")
        .aside("worker;...")
        .aside("main;thread;...")
}

pub fn shares() -> Truth {
    let parts = "half|three_tenths|fifth";
    Truth::c().work(&format!("main;{parts}")).timed_in(parts)
}

pub fn threads() -> Truth {
    let workers = "first|second|third";
    Truth::c()
        .thread(workers)
        .timed_in(workers)
        .aside(&format!("{workers};*pthread_s*|_dl_runtime_resolve*;..."))
}

pub fn pulses() -> Truth {
    Truth::c()
        .work("main;pulse;hot|warm")
        .timed_in("pulse")
        .library_work("main;usleep;...")
}

/// Adds `twin.c`, built with `-DNAME=name`, whose `run` is called at the end of `callers`.
pub fn twin(truth: Truth, callers: &str, name: &str) -> Truth {
    truth
        .work(&format!("{callers};run;{name}_outer;{name}_inner"))
        .timed_in(&format!("{name}_inner"))
}

/// `named.c`, with these frames below `outer`.
pub fn named(calls: &str) -> Truth {
    Truth::c()
        .work(&format!("main;outer;{calls}"))
        .timed_in("outer")
}

/// `toy_jit.c`, whose generated code has this frame.
pub fn toy_jit(frame: &str) -> Truth {
    Truth::c()
        .work(&format!("main;run_generated;{frame}"))
        .timed_in("run_generated")
        // The child that `system` makes, until it becomes a shell.
        .aside("clone3;__spawni_child;...")
}

/// Both threads of `waiting asleep` were blocked in their calls for this long, within 5%.
#[track_caller]
pub fn assert_asleep_throughout(folded: &Folded, microseconds: f64) {
    let truth = Truth::c()
        .work("main;asleep;read;*_[i]?")
        .thread("dozes;pause");
    folded.assert_true_stacks(&truth);
    folded.assert_all(|stack| stack.leaf() == "[blocked]" && stack.has_kernel_half());
    for call in ["read", "pause"] {
        let found = folded.count(|stack| stack.has(call)) as f64;
        let error = found / microseconds - 1.0;
        assert!(error.abs() <= 0.05, "{call}: {found}, not {microseconds}");
    }
}

/// A case of `switching.c`.
pub fn switching(case: &str) -> Truth {
    let calls = match case {
        "parked" => "parked",
        "long" => "long_parked",
        "calling" => "parked_caller;leaf",
        "register" => "by_register;leaf",
        _ => "by_word;fiber;by_pointer;inner_fiber;by_word;leaf",
    };
    Truth::c()
        .work(&format!("main;run;{calls}"))
        .timed_in("run")
        .work_at_least(85.0)
}
