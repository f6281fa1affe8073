//! The checks that only look: at our privileges, the kernel, and its events.

use std::path::Path;

use perf_event_open_sys::bindings as sys;
use profiler_common::config::FIRST_PID_NAMESPACE;
use rustix::thread::{CapabilitySet, capabilities};

use super::checks::{
    Finding,
    Verdict::{Fails, Limited, Works},
};
use crate::capture::bpf::{Event, PerfEvent, host};

/// The rate that recording uses when it is given none.
pub const USUAL_RATE: u32 = 999;

pub fn privileges() -> Finding {
    const TOPIC: &str = "privileges";
    if let Err(error) = host::check_privileges() {
        return Fails.on(TOPIC, error);
    }
    let may_see_all =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE));
    if may_see_all {
        Works.on(TOPIC, "enough for any process")
    } else {
        Limited.on(
            TOPIC,
            "enough for your own processes. For other users' processes, run as root with CAP_SYS_PTRACE",
        )
    }
}

pub fn kernel() -> Finding {
    let name = rustix::system::uname();
    let [release, machine] = [name.release(), name.machine()].map(|text| text.to_string_lossy());
    match host::check_kernel() {
        Ok(()) => Works.on("kernel", format!("Linux {release} on {machine}, with BTF")),
        Err(error) => Fails.on("kernel", error),
    }
}

pub fn namespace() -> Finding {
    const TOPIC: &str = "namespace";
    match host::pid_namespace() {
        Ok(FIRST_PID_NAMESPACE) => Works.on(
            TOPIC,
            "the host's: all processes are in sight, in containers too",
        ),
        Ok(_) => Limited.on(
            TOPIC,
            "this is a PID namespace, so only its processes are in sight. For the rest, run on \
             the host, or start the container with --pid=host",
        ),
        Err(error) => Fails.on(TOPIC, error),
    }
}

pub fn stack_walk() -> Finding {
    const TOPIC: &str = "stack walk";
    if host::user_read_hangs() {
        Limited.on(
            TOPIC,
            "this kernel can hang if a user stack is read during a system call, so those stacks \
             are cut short. Update to Linux 6.1.36, 6.3.10 or later",
        )
    } else if host::has_bpf_loop() {
        Works.on(TOPIC, "in the kernel")
    } else {
        Limited.on(
            TOPIC,
            "this kernel has no bpf_loop, so each stack is copied out, which costs more. \
             Linux 5.17 and later walk them in the kernel",
        )
    }
}

pub fn rate() -> Finding {
    match host::highest_rate() {
        Some(highest) if highest < USUAL_RATE => Limited.on(
            "rate",
            format!(
                "at most {highest} Hz, below the usual {USUAL_RATE}. To raise it: \
                 `sudo sysctl kernel.perf_event_max_sample_rate=10000`"
            ),
        ),
        Some(highest) => Works.on("rate", format!("up to {highest} Hz")),
        None => Works.on("rate", "no limit is shown"),
    }
}

pub fn counters() -> Finding {
    let cycles = Event {
        name: "cycles".to_owned(),
        kind: sys::PERF_TYPE_HARDWARE,
        config: sys::PERF_COUNT_HW_CPU_CYCLES.into(),
        ..Event::default()
    };
    let mut attributes = cycles.attributes();
    attributes.set_disabled(1);
    attributes.__bindgen_anon_1.sample_period = 1 << 30;
    match PerfEvent::open(attributes, Some(0), None) {
        Ok(_) => Works.on(
            "counters",
            "hardware events can be sampled; `profiler list` shows them",
        ),
        Err(_) => Limited.on(
            "counters",
            "no hardware events, such as cycles. Sampling by time needs none. In a virtual \
             machine, turn on its virtual PMU",
        ),
    }
}

pub fn probes() -> Finding {
    let has = |source| {
        Path::new("/sys/bus/event_source/devices")
            .join(source)
            .exists()
    };
    match (has("tracepoint"), has("uprobe")) {
        (true, true) => Works.on("probes", "tracepoints and uprobes"),
        (true, false) => Limited.on(
            "probes",
            "`calls --function` needs a kernel with CONFIG_UPROBE_EVENTS",
        ),
        (false, _) => Limited.on(
            "probes",
            "tracepoints need a kernel with CONFIG_EVENT_TRACING",
        ),
    }
}
