//! Frames of compiled methods and stubs. Each lies in a blob, whose header gives its frame's size.

use super::{
    Identity, Layout, Step, Walker,
    register::{R13, RAX},
};
use crate::{
    jit::JitMemory,
    rule::{Kind, Rule},
    walk::WalkEnd,
};

/// Each goes back up to 254 segments. A block that was joined from freed ones takes more of them.
const MAX_HOPS: usize = 16;
const FREE_SEGMENT: u64 = 0xff;
/// A larger size is -1, which stubs with no fixed frame have.
const LARGEST_FRAME_WORDS: u64 = u16::MAX as u64;
/// A frame pointer further than this from a stub's stack pointer is an outer frame's.
const LARGEST_STUB_FRAME: u64 = 1024;
/// 255 arguments, and the return address.
const LARGEST_ADAPTER_FRAME: u64 = 2064;
/// A `ContinuationEntry`, and the carrier's frame pointer and return address above it.
const CONTINUATION_ENTRY: u64 = 80;

/// What the first eight letters of a blob's name say of its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlobKind {
    Method,
    /// It leaves the stack alone.
    Dispatch,
    /// It moves the arguments, and the return address with them.
    Adapter,
    /// It stands in for a poll, whose own address it returns to.
    Safepoint,
    /// It replaces its caller with frames for the interpreter, which are filled in later.
    Deoptimiser,
    Stub,
}

impl BlobKind {
    #[inline(always)]
    pub fn of(name: u64) -> Self {
        let is = |letters: &[u8; 8]| name == u64::from_le_bytes(*letters);
        if is(b"nmethod\0") || is(b"native n") {
            Self::Method
        } else if is(b"vtable c") || is(b"InlineCa") || is(b"native s") {
            Self::Dispatch
        } else if is(b"I2C/C2I ") || is(b"MethodHa") {
            Self::Adapter
        } else if is(b"Safepoin") {
            Self::Safepoint
        } else if is(b"Deoptimi") || is(b"Uncommon") {
            Self::Deoptimiser
        } else {
            Self::Stub
        }
    }
}

/// Returns the blob that holds `address`, and leaves it loaded.
#[inline(always)]
pub fn find_blob(
    layout: &Layout,
    address: u64,
    memory: &mut impl JitMemory,
) -> Result<u64, WalkEnd> {
    let heap = layout.heap(address);
    let bits = layout.segment_bits % 64;
    let mut segment = address.wrapping_sub(heap.start) >> bits;
    for _ in 0..MAX_HOPS {
        match memory.peek(heap.segment_map.wrapping_add(segment))? & 0xff {
            0 => {
                let block = heap.start.wrapping_add(segment << bits);
                let blob = block.wrapping_add(layout.block_header);
                memory.load(blob)?;
                let is_inside = address.wrapping_sub(blob) < layout.blob_size.get(memory);
                return is_inside.then_some(blob).ok_or(WalkEnd::NO_RULE);
            }
            FREE_SEGMENT => break,
            hop => segment = segment.wrapping_sub(hop),
        }
    }
    Err(WalkEnd::NO_RULE)
}

/// Where a frame ends.
#[derive(Clone, Copy)]
struct Shape {
    /// From the stack pointer to the caller's. The return address is the last word.
    bytes: u64,
    /// How far below the caller's stack pointer its `rbp` is. Zero: still in the register.
    saved_fp: u64,
    by_frame_pointer: bool,
}

impl Shape {
    /// Nothing but the return address.
    const BARE: Self = Self {
        saved_fp: 0,
        ..Self::sized(8)
    };

    const fn sized(bytes: u64) -> Self {
        Self {
            bytes,
            saved_fp: 16,
            by_frame_pointer: false,
        }
    }
}

/// Whether the little-endian `code` starts with these bytes.
#[inline(always)]
fn starts<const N: usize>(code: u64, bytes: &[u8; N]) -> bool {
    let mut padded = [0; 8];
    padded[..N].copy_from_slice(bytes);
    code << (64 - 8 * N) == u64::from_le_bytes(padded) << (64 - 8 * N)
}

const STACK_PROBE: &[u8; 3] = b"\x89\x84\x24";
const SET_FRAME_POINTER: &[u8; 3] = b"\x48\x8b\xec";

/// `sub rsp, N`, with one byte or four.
#[inline(always)]
fn grows_stack(code: u64) -> bool {
    starts(code & !0x200, b"\x48\x81\xec")
}

/// The shape at an instruction of a prologue or an epilogue, given the eight bytes on each side.
#[inline(always)]
fn shape_at_edge(before: u64, code: u64) -> Option<Shape> {
    let last = before >> 56;
    // push rbp, a probe below the stack pointer, ret, and what comes just before a ret: a branch, or
    // either version's poll.
    let is_bare = starts(code, b"\x55")
        || starts(code, STACK_PROBE) && starts(code >> 48, b"\xff")
        || starts(code, b"\xc3")
        || starts(code & !0xf00, b"\x0f\x80") && starts(code >> 48, b"\xc3")
        || starts(code, b"\x41\x85\x02\xc3")
        || starts(code, b"\x49\x3b\xa7")
        || starts(code, b"\x49\x3b\x67")
        // After add rsp, N; pop rbp.
        || last == 0x5d && (starts(before >> 24, b"\x48\x83\xc4") || starts(before, b"\x48\x81\xc4"))
        // After leave, a native method's wrapper looks for an exception.
        || last == 0xc9 && starts(code & !0x200, b"\x49\x81\x7f\x08");
    // pop rbp, or what follows push rbp.
    let has_only_fp = starts(code, b"\x5d")
        || last == 0x55 && (starts(code, SET_FRAME_POINTER) || grows_stack(code));
    if is_bare {
        Some(Shape::BARE)
    } else {
        has_only_fp.then_some(Shape::sized(16))
    }
}

impl<M: JitMemory> Walker<'_, M> {
    #[inline(always)]
    pub(super) fn step_blob(&mut self) -> Result<(), WalkEnd> {
        let layout = self.layout;
        if self.cursor.pc == layout.call_stub_return {
            self.identify(Identity::Glue);
            return self.leave(self.by_frame_pointer(), false);
        }
        let blob = find_blob(layout, self.cursor.instruction(), self.memory)?;
        let kind = BlobKind::of(self.memory.peek(layout.blob_name.get(self.memory))?);
        let size = match layout.frame_size.get(self.memory) {
            words @ ..=LARGEST_FRAME_WORDS => 8 * words,
            _ => 0,
        };
        let mut compile_id = 0;
        if kind == BlobKind::Method {
            compile_id = layout.compile_id.get(self.memory) as u32;
        }
        let mut step = Step {
            was_interrupted: self.cursor.is_interrupted(),
            ..Step::default()
        };
        self.identify(Identity::Blob { compile_id, step });

        let likely = match kind {
            BlobKind::Adapter => return self.step_adapter(),
            BlobKind::Dispatch if step.was_interrupted => return self.leave(Shape::BARE, true),
            BlobKind::Method if self.is_deoptimised(blob) => {
                let slot = layout.original_pc.get(self.memory);
                let original = self.memory.stack(self.cursor.sp.wrapping_add(slot))?;
                if original.wrapping_sub(blob) >= layout.blob_size.get(self.memory) {
                    return Err(WalkEnd::BAD_FRAME);
                }
                self.frame.address = original.wrapping_sub(self.cursor.returning);
                return self.leave(Shape::sized(size), true);
            }
            BlobKind::Method if step.was_interrupted => {
                // The stubs after a method's body lead to its callees.
                let stubs = layout.stubs.address(self.memory, blob);
                if self.cursor.pc >= stubs {
                    if !(blob..=stubs).contains(&self.memory.stack(self.cursor.sp)?) {
                        return Err(WalkEnd::NO_RULE);
                    }
                    self.identify(Identity::Glue);
                    return self.leave(Shape::BARE, true);
                }
                self.interrupted_method(blob, size)?
            }
            BlobKind::Deoptimiser => {
                let slot = self.cursor.sp.wrapping_add(size).wrapping_sub(8);
                if step.was_interrupted || layout.is_interpreter(self.memory.stack(slot)?) {
                    return Err(WalkEnd::NO_RULE);
                }
                return self.leave(Shape::sized(size), true);
            }
            _ if step.was_interrupted => self.interrupted_stub()?,
            _ if size != 0 => Some(Shape::sized(size)),
            // mov rsp, [r15 + N]: the last thawed frame of a virtual thread returns here.
            _ if starts(self.memory.peek(self.cursor.pc)?, b"\x49\x8b\xa7") => {
                self.identify(Identity::Frozen);
                return self.leave(Shape::sized(CONTINUATION_ENTRY), true);
            }
            _ => None,
        };

        let shape = match likely {
            Some(shape) if self.returns_to_java(shape) => shape,
            _ => self.inferred(blob, if compile_id == 0 { 0 } else { size })?,
        };
        self.leave(shape, compile_id != 0)?;
        step.words = (shape.bytes / 8) as u16;
        step.by_frame_pointer = shape.by_frame_pointer;
        if kind == BlobKind::Safepoint && !step.was_interrupted {
            self.cursor.returning = 0;
        }
        self.identify(Identity::Blob { compile_id, step });
        Ok(())
    }

    /// The JVM points such a frame's return address at a handler, and keeps the real one in it.
    #[inline(always)]
    fn is_deoptimised(&self, blob: u64) -> bool {
        let [plain, for_method_handles] = &self.layout.deopt_handlers;
        self.cursor.pc == plain.address(self.memory, blob)
            || self.cursor.pc == for_method_handles.address(self.memory, blob)
    }

    #[inline(always)]
    fn interrupted_method(&mut self, blob: u64, size: u64) -> Result<Option<Shape>, WalkEnd> {
        let (layout, pc) = (self.layout, self.cursor.pc);
        let start = layout.blob_code.address(self.memory, blob);
        let entry = layout.verified_entry.address(self.memory, start);
        if pc <= entry || size == 0 {
            return Ok(Some(Shape::BARE));
        }
        let (before, code) = (self.memory.peek(pc.wrapping_sub(8))?, self.memory.peek(pc)?);
        if let Some(shape) = shape_at_edge(before, code) {
            return Ok(Some(shape));
        }
        if pc.wrapping_sub(start) >= layout.frame_complete.get(self.memory) {
            return Ok(Some(Shape::sized(size)));
        }
        // What is left of a prologue is mov [rsp + N], rbp, or a barrier once the frame is built.
        // Some methods do other things before they build it.
        let first = self.memory.peek(entry)?;
        let is_plain = starts(first, STACK_PROBE) || grows_stack(first);
        let saves_fp = starts(code, b"\x48\x89\x6c\x24") || starts(code, b"\x48\x89\xac\x24");
        Ok((is_plain && !grows_stack(code)).then_some(Shape {
            saved_fp: if saves_fp { 0 } else { 16 },
            ..Shape::sized(size)
        }))
    }

    /// The stubs that do long work, such as copying arrays, keep a frame pointer. Their size is zero,
    /// and that of those which only push a few registers is -1.
    #[inline(always)]
    fn interrupted_stub(&mut self) -> Result<Option<Shape>, WalkEnd> {
        let pc = self.cursor.pc;
        let (before, code) = (self.memory.peek(pc.wrapping_sub(8))?, self.memory.peek(pc)?);
        let framed = self.by_frame_pointer();
        let has_no_size = self.layout.frame_size.get(self.memory) == 0;
        let may_be_framed = has_no_size && (16..=LARGEST_STUB_FRAME).contains(&framed.bytes);
        Ok(shape_at_edge(before, code).or(may_be_framed.then_some(framed)))
    }

    /// The return address is on top of the stack, or in `rax` while it is being moved.
    #[inline(always)]
    fn step_adapter(&mut self) -> Result<(), WalkEnd> {
        if !self.is_leaf() {
            return Err(WalkEnd::NO_RULE);
        }
        let (layout, sp) = (self.layout, self.cursor.sp);
        let (top, rax) = (self.memory.stack(sp)?, self.register(RAX));
        let caller = match (layout.covers(top), layout.covers(rax)) {
            (true, true) if top != rax => return Err(WalkEnd::NO_RULE),
            (true, _) => top,
            _ => rax,
        };
        // Before it moves the stack pointer, an adapter puts its caller's in r13.
        let r13 = self.register(R13);
        let caller_sp = if layout.is_interpreter(caller) || caller == layout.call_stub_return {
            sp
        } else if r13.wrapping_sub(sp) > LARGEST_ADAPTER_FRAME && caller == top {
            sp.wrapping_add(8)
        } else if self.memory.stack(r13.wrapping_sub(8)) == Ok(caller) {
            r13
        } else {
            return Err(WalkEnd::NO_RULE);
        };
        self.return_to_java(caller, caller_sp, self.cursor.fp)
    }

    #[inline(always)]
    fn by_frame_pointer(&self) -> Shape {
        let bytes = self.cursor.fp.wrapping_add(16).wrapping_sub(self.cursor.sp);
        Shape {
            by_frame_pointer: true,
            ..Shape::sized(bytes)
        }
    }

    #[inline(always)]
    fn inferred(&mut self, blob: u64, size: u64) -> Result<Shape, WalkEnd> {
        let end = blob.wrapping_add(self.layout.blob_size.get(self.memory));
        let rule = self.memory.infer(self.cursor.pc, blob..end, size)?;
        let by_frame_pointer = rule.kind == Kind::FP;
        let base = match by_frame_pointer {
            true => self.cursor.fp.wrapping_sub(self.cursor.sp),
            false => 0,
        };
        Ok(Shape {
            bytes: base.wrapping_add_signed(rule.cfa.into()),
            saved_fp: rule.fp.unsigned_abs().into(),
            by_frame_pointer,
        })
    }

    #[inline(always)]
    fn returns_to_java(&mut self, shape: Shape) -> bool {
        let slot = self.cursor.sp.wrapping_add(shape.bytes).wrapping_sub(8);
        let caller = self.memory.stack(slot);
        caller.is_ok_and(|caller| self.layout.covers(caller))
    }

    #[inline(always)]
    fn leave(&mut self, shape: Shape, to_java: bool) -> Result<(), WalkEnd> {
        let sp = self.cursor.sp.wrapping_add(shape.bytes);
        let fp = match shape.saved_fp {
            0 => self.cursor.fp,
            below => self.memory.stack(sp.wrapping_sub(below))?,
        };
        let caller = self.memory.stack(sp.wrapping_sub(8))?;
        if shape.bytes / 8 > LARGEST_FRAME_WORDS || (to_java && !self.layout.covers(caller)) {
            return Err(WalkEnd::BAD_FRAME);
        }
        self.cursor.return_to(caller, sp, fp, Rule::BASE_LOST)
    }
}
