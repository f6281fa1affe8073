//! Reading the kernel's `task_struct`, at offsets that the loader found.

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::helpers::{
    bpf_get_current_task, bpf_get_current_task_btf, generated::bpf_probe_read_kernel,
};
use profiler_common::{config::FIRST_PID_NAMESPACE, tables::SpaceKey};

/// A field of a global that the loader sets. The verifier sees it as a constant.
#[macro_export]
macro_rules! setting {
    ($global:path, $($field:tt)+) => {{
        let field = &$global.$($field)+;
        // SAFETY: a reference. Volatile, since the loader changes what the compiler saw.
        unsafe { core::ptr::read_volatile(field) }
    }};
}

macro_rules! offset {
    ($field:ident) => {
        u64::from(setting!(crate::filter::FILTER, offsets.$field))
    };
}

/// Fills `into` from kernel memory, or with zeros if that cannot be read.
#[inline(always)]
pub fn read_into<T: bytemuck::Pod>(into: &mut T, address: u64) {
    // SAFETY: a reference has room for a `T`.
    unsafe { fill(into, address) };
}

/// # Safety
/// `into` has room for a `T`.
#[inline(always)]
unsafe fn fill<T: bytemuck::Pod>(into: *mut T, address: u64) {
    // SAFETY: the helper checks the source, and any bytes are a valid `T`.
    unsafe { bpf_probe_read_kernel(into.cast(), size_of::<T>() as u32, address as *const c_void) };
}

#[inline(always)]
pub fn read<T: bytemuck::Pod>(address: u64) -> T {
    // Zeroing it first would call `memset`, which is a loop over bytes here.
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper writes every byte, even when it fails.
    unsafe {
        fill(value.as_mut_ptr(), address);
        value.assume_init()
    }
}

/// The address of a `task_struct`.
///
/// If the verifier knows that it is one, it is `TYPED`, and its fields are plain loads. That counts:
/// where returns are made safe from speculation, each helper call costs as much as a frame's walk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AnyTask<const TYPED: bool>(pub u64);

pub type Task = AnyTask<false>;

#[expect(non_snake_case, reason = "the constructor that an alias lacks")]
#[inline(always)]
pub const fn Task(address: u64) -> Task {
    AnyTask(address)
}

impl AnyTask<true> {
    #[inline(always)]
    pub fn running() -> Self {
        // SAFETY: no arguments.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }
}

impl<const TYPED: bool> AnyTask<TYPED> {
    #[inline(always)]
    fn field<T: bytemuck::Pod>(self, offset: u64) -> T {
        if TYPED {
            // SAFETY: the verifier checks the load against the structure.
            unsafe { ((self.0 + offset) as *const T).read_volatile() }
        } else {
            read(self.0 + offset)
        }
    }

    #[inline(always)]
    pub fn untyped(self) -> Task {
        Task(self.0)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.field(offset!(task_leader)))
    }

    /// The thread's id in the outermost namespace. Zero is the idle task.
    #[inline(always)]
    pub fn global_id(self) -> u32 {
        self.field(offset!(task_tid))
    }

    /// The thread's id in the profiler's PID namespace, or zero if it has none there.
    #[inline(always)]
    pub fn id(self) -> u32 {
        if setting!(crate::filter::FILTER, namespace) == FIRST_PID_NAMESPACE {
            self.global_id()
        } else {
            id_in_namespace(read(self.0 + offset!(task_pid_struct)))
        }
    }

    #[inline(always)]
    pub fn name(self) -> [u64; 2] {
        [
            self.field(offset!(task_name)),
            self.field(offset!(task_name) + 8),
        ]
    }

    /// Zero if it has no memory.
    #[inline(always)]
    pub fn code_pages(self) -> u64 {
        match self.field(offset!(task_mm)) {
            0 => 0,
            memory => Self(memory).field(offset!(mm_exec_vm)),
        }
    }

    /// The stack pointer that its program began with, or zero if it has no memory.
    #[inline(always)]
    pub fn lineage(self) -> u64 {
        match self.field(offset!(task_mm)) {
            0 => 0,
            memory => Self(memory).field(offset!(mm_start_stack)),
        }
    }

    /// Of a leader whose id is `pid`.
    #[inline(always)]
    pub fn space_key(self, pid: u32, thread: Self) -> SpaceKey {
        SpaceKey {
            pid,
            execs: thread.field(offset!(task_exec_id)),
            started: self.field(offset!(task_start_time)),
        }
    }
}

impl Task {
    /// In `state`, at its last switch. A state of zero is runnable.
    pub const DEAD: u32 = 0x80;

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: no arguments.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        read(self.0 + offset!(task_state))
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        match offset!(task_on_cpu) {
            0 => self == Self::current(),
            offset => read::<u8>(self.0 + offset) != 0,
        }
    }

    /// How long it has had the CPU this time. For a real-time task the answer may be too long.
    #[inline(always)]
    pub fn time_on_cpu(self) -> u64 {
        let earlier = read::<u64>(self.0 + offset!(task_earlier_runtime));
        read::<u64>(self.0 + offset!(task_runtime)).wrapping_sub(earlier)
    }

    /// Whether the saved user registers belong to the memory that the task has now.
    #[inline(always)]
    pub fn has_user_half(self) -> bool {
        const IO_WORKER: u32 = 0x10;
        const KERNEL_THREAD: u32 = 0x20_0000;
        let in_execve = offset!(task_in_execve);
        read::<u32>(self.0 + offset!(task_flags)) & (IO_WORKER | KERNEL_THREAD) == 0
            && self.memory() != 0
            && (read::<u8>(self.0 + in_execve / 8) >> (in_execve % 8)) & 1 == 0
    }

    /// Two addresses that may lie just above the thread's stack: the stack pointer that the
    /// process began with, and the thread pointer, which C libraries put there.
    #[inline(always)]
    pub fn stack_tops(self) -> [u64; 2] {
        [
            read(self.memory() + offset!(mm_start_stack)),
            self.thread_pointer(),
        ]
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        read(self.0 + offset!(task_thread_pointer))
    }

    #[inline(always)]
    fn memory(self) -> u64 {
        read(self.0 + offset!(task_mm))
    }
}

/// `pid` is a `struct pid`: a number and a namespace for each level, outermost first.
#[inline(never)]
fn id_in_namespace(pid: u64) -> u32 {
    const DEEPEST_LEVEL: u64 = 32;
    let deepest = u64::from(read::<u32>(pid + offset!(pid_level)));
    for level in 1..=DEEPEST_LEVEL {
        if crate::verifier::opaque(level) > deepest {
            break;
        }
        let [number, namespace]: [u64; 2] = read(pid + offset!(pid_numbers) + 16 * level);
        let inode: u32 = read(namespace + offset!(namespace_inode));
        if inode == setting!(crate::filter::FILTER, namespace) {
            return number as u32;
        }
    }
    0
}
