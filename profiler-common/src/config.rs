//! What the loader tells the kernel programs before it loads them.

use bytemuck::{Pod, Zeroable};

/// One more than the highest PID that Linux gives out.
pub const PID_LIMIT: u32 = 1 << 22;

/// The inode number of the outermost PID namespace.
pub const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;

/// Offsets of fields in the running kernel's structures, from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_mm: u32,
    pub task_tid: u32,
    pub task_leader: u32,
    pub task_pid_struct: u32,
    pub task_name: u32,
    pub task_start_time: u32,
    pub task_exec_id: u32,
    pub task_thread_pointer: u32,
    pub task_state: u32,
    /// Its CPU time, and what that was when it last got the CPU.
    pub task_runtime: u32,
    pub task_earlier_runtime: u32,
    /// In bits.
    pub task_in_execve: u32,
    pub mm_start_stack: u32,
    pub mm_exec_vm: u32,
    /// Keeps the size a multiple of eight.
    pub padding: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
    /// Zero in a kernel for one CPU, which has no such field.
    pub task_on_cpu: u32,
}

/// Which tasks are targets.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Filter {
    pub offsets: Offsets,
    /// For `BY_NAME`, padded with zeros.
    pub name: [u64; 2],
    /// Its bytes and the zero after them. Older kernels leave anything beyond that.
    pub name_mask: [u64; 2],
    pub by: u32,
    /// The inode number of the profiler's PID namespace. Tasks outside it are never targets.
    pub namespace: u32,
    /// For `BY_PID`: a process whose children are targets, though it is none itself. Or zero.
    pub launcher: u32,
    pub include_idle: u32,
}

impl Filter {
    pub const EVERYTHING: u32 = 0;
    /// Those whose bit is set in the `TARGETS` map.
    pub const BY_PID: u32 = 1;
    pub const BY_NAME: u32 = 2;
    /// Those in or below the cgroup in the `CGROUP` map.
    pub const BY_CGROUP: u32 = 3;
}

/// Samples go to one of this many rings at most, by CPU.
pub const MAX_RINGS: u32 = 4;

/// How to take samples.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sampling {
    /// For tracepoints: keep one in this many.
    pub every: u64,
    /// The size of each ring.
    pub ring_bytes: u64,
    /// A power of two.
    pub rings: u32,
    pub user_stacks: u32,
    pub kernel_stacks: u32,
    /// This kernel can hang if user memory is read while it is interrupted.
    pub user_read_hangs: u32,
    pub timed: u32,
    /// Add a thread's very frequent waits together, which loses their own times.
    pub merge_waits: u32,
    /// Pass samples to the programs of language runtimes.
    pub runtimes: u64,
    /// One of `waking::wakers`.
    pub wakers: u64,
}

/// Words of the `COUNTERS` map.
pub mod counter {
    /// These two are samples that the programs saw and could not send.
    pub const RING_FULL: u32 = 0;
    pub const TOO_MANY_THREADS: u32 = 1;
    /// Spent taking samples of perf events, if `Sampling::timed`.
    pub const NANOSECONDS: u32 = 2;
    pub const WORDS: u32 = 3;
}
