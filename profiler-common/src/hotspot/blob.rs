//! Frames of compiled methods and stubs. Each lies in a blob, whose header gives its frame's size.

use super::{Identity, Layout, Processor, Step, Walker, processor::Shape};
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
        // An aligned word, since the map may end with its page.
        let entry = heap.segment_map.wrapping_add(segment);
        match memory.peek(entry & !7)? >> (8 * (entry % 8)) & 0xff {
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

impl<P: Processor, M: JitMemory> Walker<'_, P, M> {
    #[inline(always)]
    pub(super) fn step_blob(&mut self) -> Result<(), WalkEnd> {
        let layout = self.layout;
        if self.cursor.pc == layout.call_stub_return {
            self.identify(Identity::Glue);
            return self.leave(self.by_frame_pointer(), false);
        }
        if !P::is_sp_known(self.cursor) {
            return Err(WalkEnd::NO_FRAME_POINTER);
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
            BlobKind::Adapter if self.is_leaf() => return P::step_adapter(self, blob),
            BlobKind::Adapter => return Err(WalkEnd::NO_RULE),
            BlobKind::Dispatch if step.was_interrupted => return self.leave(P::BARE, true),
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
                    if !(blob..=stubs).contains(&self.caller(P::BARE)?) {
                        return Err(WalkEnd::NO_RULE);
                    }
                    self.identify(Identity::Glue);
                    return self.leave(P::BARE, true);
                }
                let start = layout.blob_code.address(self.memory, blob);
                let entry = layout.verified_entry.address(self.memory, start);
                match self.cursor.pc <= entry || size == 0 {
                    true => Some(P::BARE),
                    false => P::interrupted_method(self, start, entry, size)?,
                }
            }
            BlobKind::Deoptimiser => {
                if step.was_interrupted || layout.is_interpreter(self.caller(Shape::sized(size))?) {
                    return Err(WalkEnd::NO_RULE);
                }
                return self.leave(Shape::sized(size), true);
            }
            // Until it has stored the poll's address, a stale one stands in its place.
            BlobKind::Safepoint if step.was_interrupted && P::HAS_LINK => {
                return Err(WalkEnd::NO_RULE);
            }
            _ if step.was_interrupted => P::interrupted_stub(self, blob)?,
            _ if size != 0 => Some(Shape::sized(size + P::pushed_for_call(self)?)),
            _ if P::is_return_barrier(self.memory.peek(self.cursor.pc)?) => {
                self.identify(Identity::Frozen);
                return self.leave(Shape::sized(CONTINUATION_ENTRY), true);
            }
            _ => P::calling_stub(self),
        };

        let shape = match likely {
            Some(shape) if self.returns_to_java(shape) => shape,
            _ => {
                let rule = self.infer(blob, if compile_id == 0 { 0 } else { size })?;
                self.shape_by(rule)?
            }
        };
        self.leave(shape, compile_id != 0)?;
        step.words = (shape.bytes / 8) as u16;
        step.by_frame_pointer = shape.by_frame_pointer;
        step.by_link = P::HAS_LINK && shape.saved_pc == 0;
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
    pub(super) fn by_frame_pointer(&self) -> Shape {
        let bytes = self.cursor.fp.wrapping_add(16).wrapping_sub(self.cursor.sp);
        Shape {
            by_frame_pointer: true,
            ..Shape::sized(bytes)
        }
    }

    #[inline(always)]
    pub(super) fn infer(&mut self, blob: u64, size: u64) -> Result<Rule, WalkEnd> {
        let end = blob.wrapping_add(self.layout.blob_size.get(self.memory));
        self.memory.infer(self.cursor.pc, blob..end, size)
    }

    #[inline(always)]
    pub(super) fn shape_by(&self, rule: Rule) -> Result<Shape, WalkEnd> {
        let by_frame_pointer = rule.kind == Kind::FP;
        let base = match rule.kind {
            Kind::FP => self.cursor.fp.wrapping_sub(self.cursor.sp),
            Kind::SP => 0,
            _ => return Err(WalkEnd::NO_RULE),
        };
        Ok(Shape {
            bytes: base.wrapping_add_signed(rule.cfa.into()),
            saved_fp: rule.fp.unsigned_abs().into(),
            saved_pc: rule.ra.unsigned_abs().into(),
            by_frame_pointer,
        })
    }

    #[inline(always)]
    fn caller(&mut self, shape: Shape) -> Result<u64, WalkEnd> {
        let sp = self.cursor.sp.wrapping_add(shape.bytes);
        Ok(P::code_address(match shape.saved_pc {
            _ if !P::HAS_LINK => self.memory.stack(sp.wrapping_sub(8))?,
            0 if self.cursor.is_interrupted() => self.cursor.lr,
            0 => return Err(WalkEnd::BAD_FRAME),
            below => self.memory.stack(sp.wrapping_sub(below))?,
        }))
    }

    #[inline(always)]
    fn returns_to_java(&mut self, shape: Shape) -> bool {
        self.caller(shape)
            .is_ok_and(|caller| self.layout.covers(caller))
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, shape: Shape, to_java: bool) -> Result<(), WalkEnd> {
        let sp = self.cursor.sp.wrapping_add(shape.bytes);
        let fp = match shape.saved_fp {
            0 => self.cursor.fp,
            below => self.memory.stack(sp.wrapping_sub(below))?,
        };
        let caller = self.caller(shape)?;
        if shape.bytes / 8 > LARGEST_FRAME_WORDS || (to_java && !self.layout.covers(caller)) {
            return Err(WalkEnd::BAD_FRAME);
        }
        self.cursor.return_to(caller, sp, fp, Rule::BASE_LOST)
    }
}
