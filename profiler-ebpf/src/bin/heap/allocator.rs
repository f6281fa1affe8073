//! From a probe's registers to a change of the heap.
//!
//! The preloaded library reports only the blocks that it has sampled. In a running process the probes
//! are on the allocator itself: an entry gives the size, and a return the address. Where one of its
//! functions calls another, the inner call replaces the outer, so the block counts once.

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_pid_tgid, bpf_get_prandom_u32, generated::bpf_get_attach_cookie},
    macros::map,
    maps::LruHashMap,
    programs::ProbeContext,
};
use profiler_common::{
    arch::native::Registers,
    heap::{Block, cookie, counter, is_sampled},
    records::MAX_THREADS,
};
use profiler_ebpf::setting;

use crate::{count, maps::SAMPLING, window::read_user};

const IS_ARM: bool = cfg!(bpf_target_arch = "aarch64");
/// Registers, by DWARF number.
const ARGUMENTS: [usize; 3] = if IS_ARM { [0, 1, 2] } else { [5, 4, 1] };
const PROGRAM_COUNTER: usize = if IS_ARM { 32 } else { 16 };
const RESULT: usize = 0;
const STACK_POINTER: usize = if IS_ARM { 31 } else { 7 };

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Change {
    pub address: u64,
    pub size: u64,
    /// One of `Block`'s constants.
    pub what: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    /// It is the same at the entry and at a return. Zero once the call has returned.
    stack_pointer: u64,
    function: u64,
    /// The address of its first probe.
    entry: u64,
    first_argument: u64,
    /// The block that this call, or one around it, was given to reallocate.
    moving: u64,
    size: u64,
}

/// Each thread's latest call.
#[map]
static CALLS: LruHashMap<u32, Call> = LruHashMap::with_max_entries(MAX_THREADS, 0);

macro_rules! register {
    ($context:expr, $number:expr) => {{
        let word = const { Registers::BY_DWARF_NUMBER[$number] };
        // SAFETY: the context is the registers.
        unsafe { $context.as_ptr().cast::<u64>().add(word).read_volatile() }
    }};
}

/// An allocation is returned only if it is sampled.
#[inline(always)]
pub fn change(context: &ProbeContext) -> Option<Change> {
    // SAFETY: the context is this program's.
    let function = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let stack_pointer = register!(context, STACK_POINTER);
    let first = register!(context, ARGUMENTS[0]);
    let second = register!(context, ARGUMENTS[1]);
    let third = register!(context, ARGUMENTS[2]);
    let of_first = |what| {
        (first != 0).then_some(Change {
            address: first,
            size: 0,
            what,
        })
    };
    let size = match function {
        cookie::REPORT => {
            return Some(Change {
                address: second,
                size: third,
                what: first as u32,
            });
        }
        cookie::FREE => return of_first(Block::FREED),
        cookie::MALLOC => first,
        cookie::CALLOC => first.wrapping_mul(second),
        cookie::REALLOC | cookie::MEMALIGN => second,
        cookie::POSIX_MEMALIGN => third,
        cookie::RETURNS => return leave(stack_pointer, register!(context, RESULT)),
        cookie::CLEARS if second as u32 == 0 => return leave(stack_pointer, first),
        _ => return None,
    };
    let moving = if function == cookie::REALLOC {
        first
    } else {
        0
    };
    enter(Call {
        stack_pointer,
        function,
        entry: register!(context, PROGRAM_COUNTER),
        first_argument: first,
        moving,
        size,
    });
    (moving != 0).then(|| of_first(Block::MOVING))?
}

#[inline(always)]
fn latest_call() -> Option<&'static mut Call> {
    let call = CALLS.get_ptr_mut(bpf_get_current_pid_tgid() as u32)?;
    // SAFETY: only its own thread uses it.
    Some(unsafe { &mut *call })
}

#[inline(always)]
fn enter(mut call: Call) {
    match latest_call() {
        Some(latest) => {
            // An open call is an outer one only if this one is deeper, or is its tail call.
            let has_gone = latest.stack_pointer < call.stack_pointer
                || latest.stack_pointer == call.stack_pointer && latest.entry == call.entry;
            if latest.stack_pointer != 0 && has_gone {
                count(counter::UNRETURNED, 1);
            } else if latest.stack_pointer != 0 && call.moving == 0 {
                call.moving = latest.moving;
            }
            *latest = call;
        }
        // The map makes room by dropping the thread that has been quiet for longest.
        None => _ = CALLS.insert(bpf_get_current_pid_tgid() as u32, call, 0),
    }
}

#[inline(always)]
fn leave(stack_pointer: u64, result: u64) -> Option<Change> {
    let call = latest_call().filter(|call| call.stack_pointer == stack_pointer)?;
    call.stack_pointer = 0;
    let (address, what) = match call.function {
        cookie::POSIX_MEMALIGN if result as u32 != 0 => return None,
        cookie::POSIX_MEMALIGN => (read_user(call.first_argument)?, Block::ALLOCATED),
        _ if result == 0 && call.size != 0 => (call.moving, Block::KEPT),
        _ => (result, Block::ALLOCATED),
    };
    // SAFETY: no arguments.
    let random = unsafe { bpf_get_prandom_u32() };
    let is_wanted = what == Block::KEPT || is_sampled(random, call.size, setting!(SAMPLING, every));
    (address != 0 && is_wanted).then_some(Change {
        address,
        size: call.size,
        what,
    })
}
