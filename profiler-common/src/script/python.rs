//! Walking CPython's frames, from 3.9 on.
//!
//! Each call of the evaluator runs a group of frames, and how a group ends depends on the version:
//!
//! | Version | A group ends | Its anchor |
//! |---|---|---|
//! | 3.9 | At every frame | None, so evaluators are counted |
//! | 3.10 | At every frame | The evaluator's cframe |
//! | 3.11 | At a frame with `is_entry` | The evaluator's cframe |
//! | 3.12 on | At an entry frame, which has no code | That frame, which is on the native stack |
//!
//! A generator that passes a thrown exception on to the one that it waits for is *delegating*. Its
//! frame is in the list, but no evaluator runs it, so it ends no group. 3.9 cuts the list there.

use bytemuck::{Pod, Zeroable};

use super::{Description, Fields, Heap, Part, ScriptEnd, ScriptFrame, Thread, Walker, mix};
use crate::records::PAGE;

/// Where one version keeps things, in bytes. A field that it lacks is at zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Offsets {
    pub minor: u32,
    /// The pthread key of each thread's state, after a flag that says whether it exists yet.
    pub runtime_key: u32,
    pub runtime_interpreter: u32,
    pub interpreter_threads: u32,
    pub state_next: u32,
    pub state_interpreter: u32,
    pub state_frame: u32,
    pub state_cframe: u32,
    pub state_thread_id: u32,
    /// The first free byte of the stack of frames. The end of that stack follows.
    pub state_stack_top: u32,
    pub cframe_frame: u32,
    pub cframe_previous: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// Whether an evaluator was called for it: `f_executing`, `f_stackdepth` or `is_entry`.
    pub frame_is_entry: u32,
    /// In 3.10, its generator.
    pub frame_owner: u32,
    /// In a free-threaded build, which of `code_copies` the thread runs.
    pub frame_copy: u32,
    pub frame_size: u32,
    pub code_first_line: u32,
    pub code_file: u32,
    pub code_name: u32,
    pub code_lines: u32,
    pub code_first_traceable: u32,
    pub code_copies: u32,
    pub code_bytecode: u32,
    pub code_size: u32,
    pub object_type: u32,
    /// The length of a string, of bytes, or of code in two-byte units.
    pub object_length: u32,
    pub bytes_text: u32,
    pub string_state: u32,
    /// These three are numbers of bits, in the state.
    pub string_width_bit: u32,
    pub string_compact_bit: u32,
    pub string_ascii_bit: u32,
    pub ascii_text: u32,
    pub other_text: u32,
}

/// How a C library keeps the values of pthread keys: in blocks, which a thread lists.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct KeyTable {
    /// From the thread pointer to the list.
    pub blocks: i32,
    pub keys_per_block: u32,
    pub entry_size: u32,
    /// Where the value is in its entry.
    pub value: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    pub runtime: u64,
    pub code_type: u64,
    /// A static program does not say which C library it has, so two are tried.
    pub key_tables: [KeyTable; 2],
    pub offsets: Offsets,
}

/// The parts of a [`Description`] are whole objects. Its facts are the code's address and its
/// first line.
pub const NAME: usize = 0;
pub const FILE: usize = 1;
pub const LINES: usize = 2;

const OWNED_BY_GENERATOR: u8 = 1;
const FIRST_ENTRY_OWNER: u8 = 3;
/// An entry frame and its cframe are locals of one function.
const ENTRY_TO_CFRAME: u64 = 400;
/// A thread's id is the address of its descriptor, at the thread pointer or just below.
const LARGEST_DESCRIPTOR: u64 = 4096;
/// This much of each end of a text goes into a function's identity.
const HASHED: u64 = 96;

/// Where an object's text is, and what it is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text {
    pub offset: u32,
    /// The size of a character.
    pub width: u64,
    /// In bytes.
    pub len: u64,
}

impl Offsets {
    /// Of a string or of bytes, given its header.
    #[inline(always)]
    pub fn text(&self, object: &Fields, is_string: bool) -> Text {
        let state = object.int(self.string_state) as u32;
        let (offset, width) = match is_string {
            false => (self.bytes_text, 1),
            true if state >> (self.string_ascii_bit % 32) & 1 != 0 => (self.ascii_text, 1),
            true => (self.other_text, state >> (self.string_width_bit % 32) & 7),
        };
        Text {
            offset,
            width: width.into(),
            len: object.word(self.object_length).wrapping_mul(width.into()),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Python {
    next: u64,
    /// That of the group being walked, until 3.12.
    cframe: u64,
    /// Anchors must rise, from the stack pointer on.
    floor: u64,
    /// A frame that starts in this range has been popped.
    free_start: u64,
    free_len: u64,
    /// The last code and file that were met, and their identities. Neighbours often share them.
    code_address: u64,
    function: u64,
    file_address: u64,
    file: u64,
    frame: Fields,
    code: Fields,
    object: Fields,
}

#[inline(always)]
fn at(address: u64, offset: u32) -> u64 {
    address.wrapping_add(offset.into())
}

#[inline(always)]
fn check(is_sound: bool) -> Result<(), ScriptEnd> {
    if is_sound {
        Ok(())
    } else {
        Err(ScriptEnd::TORN)
    }
}

impl Walker for Python {
    const PROGRAM: u32 = 1;
    type Layout = Layout;

    #[inline(always)]
    fn begin(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        heap: &mut impl Heap,
    ) -> Result<(), ScriptEnd> {
        let offsets = &layout.offsets;
        let state = self.thread_state(layout, thread.pointer, heap);
        let state = state.ok_or(ScriptEnd::ROOT)?;
        self.floor = thread.registers.cursor().sp;
        self.code_address = 0;
        self.file_address = 0;
        self.free_len = 0;
        self.cframe = self.object.word(offsets.state_cframe);
        self.next = match offsets.state_frame {
            0 => heap.word(at(self.cframe, offsets.cframe_frame))?,
            offset => self.object.word(offset),
        };
        // Only 3.11 pops a frame while it is still the current one.
        if offsets.minor == 11 {
            heap.read(at(state, offsets.state_stack_top), 16, &mut self.object)?;
            self.free_start = self.object.word(0);
            self.free_len = self.object.word(8).wrapping_sub(self.free_start);
        }
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, layout: &Layout, heap: &mut impl Heap) -> Result<ScriptFrame, ScriptEnd> {
        let (offsets, address) = (&layout.offsets, self.next);
        if address == 0 {
            return self.spare_cframe(offsets, heap);
        }
        heap.read(address, offsets.frame_size.into(), &mut self.frame)?;
        self.next = self.frame.word(offsets.frame_previous);
        let mut frame = ScriptFrame {
            anchor: self.anchor(offsets, address, heap)?,
            ..ScriptFrame::default()
        };
        if frame.anchor == address {
            return Ok(frame);
        }
        if address.wrapping_sub(self.free_start) < self.free_len {
            return check(frame.anchor == 0).map(|()| frame);
        }
        // From 3.14 the low bits are flags.
        self.read_code(layout, self.frame.word(offsets.frame_code) & !3, heap)?;
        if let Some(position) = self.position(offsets, heap)? {
            (frame.function, frame.position) = (self.function, position);
        }
        Ok(frame)
    }

    #[inline(always)]
    fn describe(&mut self, layout: &Layout, heap: &mut impl Heap, into: &mut Description) {
        let offsets = &layout.offsets;
        into.facts[0] = self.code_address;
        into.facts[1] = self.code.int(offsets.code_first_line) as u64;
        into.parts[NAME] = self.part(offsets, offsets.code_name, true, heap);
        into.parts[FILE] = self.part(offsets, offsets.code_file, true, heap);
        into.parts[LINES] = self.part(offsets, offsets.code_lines, false, heap);
    }
}

impl Python {
    /// Finds the thread's state, and leaves its start in `object`. The pthread key has it even
    /// while the thread does without the GIL.
    #[inline(always)]
    fn thread_state(&mut self, layout: &Layout, pointer: u64, heap: &mut impl Heap) -> Option<u64> {
        if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) && pointer == 0 {
            return self.only_thread_state(layout, heap);
        }
        let key = heap.word(at(layout.runtime, layout.offsets.runtime_key));
        let key = key.ok().filter(|&key| key as u32 != 0)? >> 32;
        let [first, second] = &layout.key_tables;
        self.state_by_key(layout, first, key, pointer, heap)
            .or_else(|| self.state_by_key(layout, second, key, pointer, heap))
    }

    #[inline(always)]
    fn state_by_key(
        &mut self,
        layout: &Layout,
        table: &KeyTable,
        key: u64,
        pointer: u64,
        heap: &mut impl Heap,
    ) -> Option<u64> {
        let block = key.checked_div(table.keys_per_block.into())?;
        let entry = key.checked_rem(table.keys_per_block.into())? * u64::from(table.entry_size);
        let blocks = pointer.wrapping_add_signed(table.blocks.into());
        let block = heap.word(blocks.wrapping_add(8 * block)).ok()?;
        let state = heap.word(at(block.wrapping_add(entry), table.value)).ok()?;
        self.read_state(&layout.offsets, state, heap)?;
        let id = self.object.word(layout.offsets.state_thread_id);
        (pointer.wrapping_sub(id) <= LARGEST_DESCRIPTOR).then_some(state)
    }

    /// On arm64 the kernel learns a new program's thread pointer only when it first leaves the CPU.
    #[inline(always)]
    fn only_thread_state(&mut self, layout: &Layout, heap: &mut impl Heap) -> Option<u64> {
        let offsets = &layout.offsets;
        let main = heap.word(at(layout.runtime, offsets.runtime_interpreter));
        let main = main.ok()?;
        let state = heap.word(at(main, offsets.interpreter_threads)).ok()?;
        self.read_state(offsets, state, heap)?;
        let is_alone = self.object.word(offsets.state_next) == 0;
        (is_alone && self.object.word(offsets.state_interpreter) == main).then_some(state)
    }

    #[inline(always)]
    fn read_state(&mut self, offsets: &Offsets, state: u64, heap: &mut impl Heap) -> Option<()> {
        // A failed read is a page fault, which costs far more than this test.
        (state != 0).then_some(())?;
        let len = u64::from(offsets.state_thread_id) + 8;
        heap.read(state, len, &mut self.object).ok()
    }

    /// Zero unless the frame that was just read ends its group.
    ///
    /// The evaluator publishes its cframe before it fills it in, so until 3.12 the first frame may
    /// be any stale pointer. Each group must therefore lead to the frame that the next cframe has.
    #[inline(always)]
    fn anchor(
        &mut self,
        offsets: &Offsets,
        address: u64,
        heap: &mut impl Heap,
    ) -> Result<u64, ScriptEnd> {
        let is_entry = self.frame.byte(offsets.frame_is_entry) != 0;
        let has_caller = self.next != 0;
        let anchor = match offsets.minor {
            9 => return check(is_entry || has_caller).map(|()| ScriptFrame::NEXT_EVALUATOR),
            10 if self.is_delegating_in_3_10(offsets) => return check(has_caller).map(|()| 0),
            10 => self.cframe,
            11 if is_entry => self.cframe,
            12.. if self.frame.byte(offsets.frame_owner) >= FIRST_ENTRY_OWNER => address,
            _ => return Ok(0),
        };
        check(anchor >= self.floor)?;
        if offsets.state_cframe != 0 {
            check(anchor.abs_diff(self.cframe) <= ENTRY_TO_CFRAME)?;
            let outer = heap.word(at(self.cframe, offsets.cframe_previous))?;
            if offsets.state_frame == 0 && heap.word(at(outer, offsets.cframe_frame))? != self.next
            {
                // A delegating frame still has `is_entry` from when it last ran.
                let is_generator = self.frame.byte(offsets.frame_owner) == OWNED_BY_GENERATOR;
                return check(is_generator && has_caller).map(|()| 0);
            }
            self.cframe = outer;
        }
        self.floor = anchor.saturating_add(1);
        Ok(anchor)
    }

    /// A frame that runs has a depth of -1. The exceptions are a moment at its start, when it is the
    /// first, and while it calls a tracer, when it has a line number after its instruction.
    #[inline(always)]
    fn is_delegating_in_3_10(&self, offsets: &Offsets) -> bool {
        self.code_address != 0
            && self.frame.word(offsets.frame_owner) != 0
            && self.frame.int(offsets.frame_is_entry) >= 0
            && self.frame.int(offsets.frame_instruction + 4) == 0
    }

    /// 3.10 links a cframe a moment before its frame, and every frame then gets the wrong one. What
    /// is left over is given as an empty group, so that the merge can tell that from a greenlet's.
    #[inline(always)]
    fn spare_cframe(
        &mut self,
        offsets: &Offsets,
        heap: &mut impl Heap,
    ) -> Result<ScriptFrame, ScriptEnd> {
        let anchor = core::mem::take(&mut self.cframe);
        if offsets.minor != 10 || anchor == 0 {
            return Err(ScriptEnd::ROOT);
        }
        match heap.word(at(anchor, offsets.cframe_previous))? {
            0 => Err(ScriptEnd::ROOT),
            _ => Ok(ScriptFrame {
                anchor,
                ..ScriptFrame::default()
            }),
        }
    }

    /// Code is freed, and its address and those of its strings are soon used again. So a function
    /// is known by what its strings say.
    #[inline(always)]
    fn read_code(
        &mut self,
        layout: &Layout,
        address: u64,
        heap: &mut impl Heap,
    ) -> Result<(), ScriptEnd> {
        let offsets = &layout.offsets;
        check(address != 0)?;
        if address == self.code_address {
            return Ok(());
        }
        heap.read(address, offsets.code_size.into(), &mut self.code)?;
        check(self.code.word(offsets.object_type) == layout.code_type)?;
        // Until 3.11 the current frame's code may be freed. Its count is then zero, or a pointer.
        check(offsets.minor > 11 || self.code.word(0).wrapping_sub(1) >> 32 == 0)?;
        let file = self.code.word(offsets.code_file);
        if file != self.file_address {
            self.file = self.fingerprint(offsets, file, true, heap);
            self.file_address = file;
        }
        let line = self.code.int(offsets.code_first_line) as u64;
        self.function = mix(mix(self.file, address), line);
        let name = self.fingerprint(offsets, self.code.word(offsets.code_name), true, heap);
        self.function = mix(self.function, name);
        let lines = self.fingerprint(offsets, self.code.word(offsets.code_lines), false, heap);
        self.function = mix(self.function, lines).max(1);
        self.code_address = address;
        Ok(())
    }

    /// A hash of an object's address, its length and both ends of its text. One in a page that was
    /// never touched is part of the interpreter's file, and never changes.
    #[inline(always)]
    fn fingerprint(
        &mut self,
        offsets: &Offsets,
        address: u64,
        is_string: bool,
        heap: &mut impl Heap,
    ) -> u64 {
        let wanted = u64::from(offsets.other_text) + HASHED;
        let in_page = wanted.min(PAGE as u64 - address % PAGE as u64);
        if heap.read(address, wanted, &mut self.object).is_err()
            && heap.read(address, in_page, &mut self.object).is_err()
        {
            return address;
        }
        let text = offsets.text(&self.object, is_string);
        let mut hash = mix(address, text.len);
        // The last word may hold bytes past the text. They are the object's own, and stay as they are.
        for start in (0..HASHED).step_by(8) {
            if start >= text.len {
                return hash;
            }
            hash = mix(hash, self.object.word(text.offset + start as u32));
        }
        let tail = at(address, text.offset).wrapping_add(text.len.wrapping_sub(HASHED));
        if text.len > HASHED && heap.read(tail, HASHED, &mut self.object).is_ok() {
            for index in 0..HASHED as usize / 8 {
                hash = mix(hash, self.object.0[index]);
            }
        }
        hash
    }

    /// `f_lasti` until 3.10, and then an offset in bytes. None for a frame that Python would not
    /// show: one that has not begun, or the shim under a constructor.
    #[inline(always)]
    fn position(&self, offsets: &Offsets, heap: &mut impl Heap) -> Result<Option<u64>, ScriptEnd> {
        if offsets.minor <= 10 {
            return Ok(Some(self.frame.int(offsets.frame_instruction) as u64));
        }
        let mut start = at(self.code_address, offsets.code_bytecode);
        let copy = u64::from(self.frame.int(offsets.frame_copy) as u32);
        if offsets.frame_copy != 0 && copy != 0 {
            let copies = self.code.word(offsets.code_copies);
            start = heap.word(copies.wrapping_add(8 + 8 * copy))?;
        }
        let offset = self.frame.word(offsets.frame_instruction);
        let offset = offset.wrapping_sub(start);
        let first = 2 * i64::from(self.code.int(offsets.code_first_traceable));
        if (-2..first).contains(&(offset as i64))
            && self.frame.byte(offsets.frame_owner) != OWNED_BY_GENERATOR
        {
            return Ok(None);
        }
        check(offset / 2 <= self.code.word(offsets.object_length))?;
        Ok(Some(offset))
    }

    /// The whole of an object that the code refers to. It is empty if its header cannot be read.
    #[inline(always)]
    fn part(
        &mut self,
        offsets: &Offsets,
        field: u32,
        is_string: bool,
        heap: &mut impl Heap,
    ) -> Part {
        let address = self.code.word(field);
        let header = match is_string {
            true => offsets.ascii_text,
            false => offsets.bytes_text,
        };
        let read = heap.read(address, header.into(), &mut self.object);
        let text = offsets.text(&self.object, is_string);
        Part {
            address,
            len: read.map_or(0, |()| at(text.len, text.offset)),
        }
    }
}
