//! Where one JVM keeps what the step reads. The loader fills this in from the JVM's own tables.

use bytemuck::{Pod, Zeroable};

use crate::jit::JitMemory;

pub const MAX_HEAPS: usize = 3;
pub const MAX_ZONES: usize = 128;

/// A number in an object.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Field {
    pub offset: u64,
    /// Covers its bytes. Zero if this version has no such field.
    pub mask: u64,
}

impl Field {
    /// Its value in the object that was loaded last.
    #[inline(always)]
    pub fn get(&self, memory: &impl JitMemory) -> u64 {
        memory.loaded(self.offset) & self.mask
    }

    /// Versions differ in whether they keep a whole address, or a narrower offset from `base`.
    #[inline(always)]
    pub fn address(&self, memory: &impl JitMemory, base: u64) -> u64 {
        let if_narrow = (self.mask >> 63).wrapping_sub(1);
        self.get(memory).wrapping_add(base & if_narrow)
    }
}

/// One part of the code cache.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Heap {
    pub start: u64,
    /// A byte for each segment, which says how far back to look for the start of its block.
    pub segment_map: u64,
}

impl Heap {
    pub const UNUSED: Self = Self {
        start: 1 << 62,
        segment_map: 0,
    };
}

/// How to leave a stretch of the interpreter, which lasts until the next zone's start.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Zone(u32);

impl Zone {
    /// The frame pointer may be any frame's, and nothing says where the caller is.
    pub const UNKNOWN: u8 = 0;
    /// The frame pointer is the method's own.
    pub const FRAMED: u8 = 1;
    /// The method is in a register, and has no frame yet.
    pub const ENTERING: u8 = 2;
    /// The frame is gone, or the method is an intrinsic that needs none.
    pub const FRAMELESS: u8 = 3;

    pub const ON_STACK: u8 = 31;
    pub const MAX_START: u64 = (1 << 20) - 1;
    pub const UNUSED: Self = Self(u32::MAX);

    /// `start` is from the interpreter's. The last two matter where there is no frame: they are the
    /// words of `Registers` that hold the return address, unless that is `ON_STACK`, and the caller's
    /// stack pointer. On arm64, `ON_STACK` is in the pair at the frame pointer.
    pub fn new(start: u32, kind: u8, return_address: u8, caller_sp: u8) -> Self {
        let [kind, return_address, caller_sp] = [kind, return_address, caller_sp].map(u32::from);
        Self(start << 12 | kind << 10 | return_address << 5 | caller_sp)
    }

    #[inline(always)]
    pub fn start(self) -> u64 {
        (self.0 >> 12).into()
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        (self.0 >> 10 & 3) as u8
    }

    #[inline(always)]
    pub fn return_address(self) -> u8 {
        (self.0 >> 5 & 31) as u8
    }

    #[inline(always)]
    pub fn caller_sp(self) -> u8 {
        (self.0 & 31) as u8
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    /// All that is reserved for the code cache.
    pub code_start: u64,
    pub code_size: u64,
    /// In address order. Those that are not used are `Heap::UNUSED`.
    pub heaps: [Heap; MAX_HEAPS],
    pub segment_bits: u64,
    /// The size of the header before each blob.
    pub block_header: u64,
    /// Where Java returns to the native code that called it.
    pub call_stub_return: u64,

    pub blob_name: Field,
    pub blob_size: Field,
    pub blob_code: Field,
    /// In words, the return address included.
    pub frame_size: Field,
    pub frame_complete: Field,
    pub compile_id: Field,
    pub verified_entry: Field,
    pub stubs: Field,
    pub deopt_handlers: [Field; 2],
    pub original_pc: Field,

    /// Offsets along the way from a `Method` to its class's name.
    pub const_method: u64,
    pub constants: Field,
    pub code_length: Field,
    pub name_index: Field,
    pub bytecodes: u64,
    pub pool_holder: u64,
    pub class_name: u64,
    /// The bits of a `Symbol`'s first word that never change: its hash, length and first letters.
    pub symbol_mask: u64,

    pub interpreter_start: u64,
    pub interpreter_size: u64,
    /// The register in which a method's entry is given its caller's stack pointer.
    pub caller_sp: u64,
    /// In order, from zero, and then `Zone::UNUSED`.
    pub zones: [Zone; MAX_ZONES],
}

impl Layout {
    #[inline(always)]
    pub fn covers(&self, address: u64) -> bool {
        address.wrapping_sub(self.code_start) < self.code_size
    }

    #[inline(always)]
    pub fn is_interpreter(&self, address: u64) -> bool {
        address.wrapping_sub(self.interpreter_start) < self.interpreter_size
    }

    /// Whether a caller here finds its frame by its frame pointer, and not by its stack pointer.
    #[inline(always)]
    pub fn keeps_frame_pointer(&self, caller: u64) -> bool {
        self.is_interpreter(caller) || caller == self.call_stub_return
    }

    /// The last that starts by `address`. Each branch here would double the verifier's work.
    #[inline(always)]
    pub fn heap(&self, address: u64) -> Heap {
        let mut found = self.heaps[0];
        for later in &self.heaps[1..] {
            let if_started = (address.wrapping_sub(later.start) >> 63).wrapping_sub(1);
            found.start ^= (found.start ^ later.start) & if_started;
            found.segment_map ^= (found.segment_map ^ later.segment_map) & if_started;
        }
        found
    }

    /// A binary search, with no branches either.
    #[inline(always)]
    pub fn zone(&self, address: u64) -> Zone {
        let offset = address.wrapping_sub(self.interpreter_start);
        // This is zero. If the compiler knew, it would drop the bounds that older verifiers need.
        let mut index = self.zones[0].start() as usize;
        for bit in (0..MAX_ZONES.ilog2()).rev() {
            let start = self.zones[(index + (1 << bit)) % MAX_ZONES].start();
            index += ((!offset.wrapping_sub(start) >> 63) as usize) << bit;
        }
        self.zones[index % MAX_ZONES]
    }
}
