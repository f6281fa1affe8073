//! The programs that sample a heap, from uprobes. They take stacks with the sampler's own modules, in
//! an object of their own, so that other recordings do not load them.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]
#![expect(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the sampler's modules have parts for its other programs"
)]

mod allocator;
mod claim;
#[path = "../sampler/handover.rs"]
mod handover;
#[path = "../sampler/jit.rs"]
mod jit;
#[path = "../sampler/maps.rs"]
mod maps;
#[path = "../sampler/ring.rs"]
mod ring;
#[path = "../sampler/runtime.rs"]
mod runtime;
#[path = "../sampler/sample.rs"]
mod sample;
#[path = "../sampler/scratch.rs"]
mod scratch;
#[path = "../sampler/script.rs"]
mod script;
#[path = "../sampler/tables.rs"]
mod tables;
#[path = "../sampler/walk.rs"]
mod walk;
#[path = "../sampler/window.rs"]
mod window;

use core::ptr;

use aya_ebpf::{
    helpers::{bpf_get_current_task_btf, bpf_task_pt_regs},
    macros::{map, raw_tracepoint, uprobe},
    maps::{PerCpuArray, ProgramArray},
    programs::{ProbeContext, RawTracePointContext},
};
use profiler_common::{
    config::counter::RING_FULL,
    heap::{Block, counter},
    records::Tag,
    script::{PROGRAMS, Walker, php::Php, python::Python, ruby::Ruby},
};
use profiler_ebpf::{
    filter::{Target, follow_fork},
    task::read_into,
    verifier::atomic_add,
};

use crate::{
    allocator::Change,
    claim::Claim,
    jit::{HotSpot, Jit, V8},
    maps::{RUNNING, current},
    sample::{Interrupted, begin, complete, now},
};

#[map]
static PROBE_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(PROGRAMS.len() as u32, 0);

#[map]
static HEAP_COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::WORDS, 0);

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> i32 {
    follow_fork(&context);
    0
}

macro_rules! probes {
    ($($name:ident: $body:expr,)+) => {$(
        #[uprobe]
        fn $name(context: ProbeContext) -> u32 {
            $body(&context);
            0
        }
    )+};
}

probes! {
    on_probe: hit::<true>,
    on_probe_no_loop: hit::<false>,
    on_probe_python: walk_script::<Python>,
    on_probe_ruby: walk_script::<Ruby>,
    on_probe_php: walk_script::<Php>,
    on_probe_java: walk_jit::<HotSpot>,
    on_probe_node: walk_jit::<V8>,
}

#[inline(always)]
fn count(word: u32, amount: u64) {
    if let Some(count) = HEAP_COUNTERS.get_ptr_mut(word) {
        // SAFETY: the pointer is the map's.
        unsafe { atomic_add(count, amount) };
    }
}

#[inline(always)]
fn hit<const WALK: bool>(context: &ProbeContext) -> Option<()> {
    // A runtime's program calls back with the claim still held.
    if Claim::held().is_none() {
        first_visit(context)?;
    }
    take_sample::<WALK, ()>(context)
}

/// Returns `Some` if there is a stack to take, and a claim is held for it.
#[inline(always)]
fn first_visit(context: &ProbeContext) -> Option<()> {
    let target = Target::current().filter(|_| current(&RUNNING) != 0)?;
    count(counter::HITS, 1);
    let change = allocator::change(context)?;
    if change.what != Block::ALLOCATED {
        let tag = Tag {
            kind: Tag::BLOCK,
            source: 0,
            time: now(),
        };
        send_block(tag, target, &change);
        return None;
    }
    let claimed = Claim::take(&change);
    if claimed.is_none() {
        count(counter::CROWDED_OUT, 1);
    }
    claimed
}

#[inline(always)]
fn take_sample<const WALK: bool, J: Jit>(context: &ProbeContext) -> Option<()> {
    let claim = Claim::held()?;
    if let Some((target, scratch)) = Target::current().zip(runtime::enter(claim.slot)) {
        if WALK && J::IS_PLAIN {
            runtime::divert(context, &PROBE_PROGRAMS, scratch, target, Interrupted::User);
        }
        // SAFETY: the running task is a valid argument.
        let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
        read_into(&mut scratch.handover.registers, registers as u64);
        begin::<WALK, J>(claim.slot, scratch, target, Interrupted::User);
        if complete(context, claim.slot, scratch, Interrupted::User) {
            let tag = Tag {
                kind: Tag::BLOCK,
                ..scratch.sample.tag
            };
            send_block(tag, target, &claim.change);
        }
    }
    count(counter::NANOSECONDS, now() - claim.began);
    claim.release();
    Some(())
}

#[inline(always)]
fn walk_script<W: Walker>(context: &ProbeContext) -> Option<()> {
    let claim = Claim::held()?;
    script::walk::<W>(claim.slot);
    runtime::call_back(context, &PROBE_PROGRAMS, claim.slot);
    claim.release();
    Some(())
}

#[inline(always)]
fn walk_jit<J: Jit>(context: &ProbeContext) {
    take_sample::<true, J>(context);
    // From Linux 6.13 a program with no tail call keeps its stack in memory of the CPU's, where a
    // probe that preempts it would overwrite it. This call leads nowhere.
    // SAFETY: nothing is held that would need dropping.
    unsafe { PROBE_PROGRAMS.tail_call(context, u32::MAX) };
}

#[inline(always)]
fn send_block(tag: Tag, target: Target, change: &Change) {
    let block = Block {
        tag,
        space: target.leader.space_key(target.pid, target.task),
        address: change.address,
        size: change.size,
        change: change.what,
        tid: target.task.global_id(),
    };
    let (record, size) = (ptr::from_ref(&block).cast(), size_of::<Block>() as u64);
    // SAFETY: that is its size.
    if !unsafe { ring::send(record, size, false) } {
        maps::count(RING_FULL, 1);
    }
}
