//! PHP's frames: a list that starts in the executor's globals.

use bytemuck::{Pod, Zeroable};

use super::{Description, Fields, Heap, Part, ScriptEnd, ScriptFrame, Thread, Walker, mix};
use crate::arch::native::Registers;

/// Where one release keeps what we read, in bytes, and the values of its constants.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Offsets {
    pub globals_frame: u32,
    pub frame_opline: u32,
    /// In a generator's frame, this is the generator.
    pub frame_return_value: u32,
    pub frame_function: u32,
    pub frame_this: u32,
    pub frame_flags: u32,
    pub frame_previous: u32,
    pub function_name: u32,
    pub function_class: u32,
    pub function_handler: u32,
    pub function_opcodes: u32,
    pub function_opcode_count: u32,
    pub function_file: u32,
    pub function_first_line: u32,
    pub class_name: u32,
    pub string_type: u32,
    pub string_hash: u32,
    pub string_len: u32,
    pub string_text: u32,
    pub opline_size: u32,
    pub opline_line: u32,
    pub generator_frame: u32,
    pub generator_children: u32,
    pub generator_child: u32,
    pub type_string: u32,
    pub type_object: u32,
    pub internal_function: u32,
    pub user_function: u32,
    pub eval_code: u32,
    /// The flag of a frame that was called from C.
    pub call_top: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub globals: u64,
    /// 1 if the interpreter keeps its frame and its instruction in registers. Without that, the
    /// innermost frame's line cannot be known.
    pub uses_registers: u64,
    pub offsets: Offsets,
}

/// The order of a description's parts. Each one's fact is its string's hash.
pub mod part {
    pub const NAME: usize = 0;
    pub const FILE: usize = 1;
    pub const CLASS: usize = 2;
}

/// The words of `Registers` in which the interpreter keeps its frame and its instruction: `r14`
/// and `r15`, or `x27` and `x28`.
const FRAME_REGISTER: usize = Registers::BY_DWARF_NUMBER[FRAME_DWARF_NUMBER];
const OPLINE_REGISTER: usize = Registers::BY_DWARF_NUMBER[FRAME_DWARF_NUMBER + 1];
const FRAME_DWARF_NUMBER: usize = if Registers::BY_DWARF_NUMBER.len() > 28 {
    27
} else {
    14
};

const MAX_TEXT: u64 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Php {
    next: u64,
    leaf: u64,
    /// The leaf's instruction, if the registers have it.
    leaf_opline: u64,
    /// 1 if the list may end here: the last frame was called from C.
    may_end: u64,
    /// The generator of the last frame, if it has one.
    generator: u64,
    /// A frame that was passed lately, and the steps so far. Meeting it again is a cycle.
    landmark: u64,
    steps: u64,
    /// Of the frame that was found last.
    texts: [Part; 3],
    hashes: [u64; 3],
    frame: Fields,
    function: Fields,
    fields: Fields,
}

impl Walker for Php {
    const PROGRAM: u32 = 3;
    type Layout = Layout;

    #[inline(always)]
    fn begin(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        heap: &mut impl Heap,
    ) -> Result<(), ScriptEnd> {
        let current = layout.offsets.globals_frame.into();
        self.leaf = heap.word(layout.globals.wrapping_add(current))?;
        (self.next, self.may_end, self.generator) = (self.leaf, 1, 0);
        (self.landmark, self.steps, self.leaf_opline) = (0, 0, 0);
        if thread.registers.0[FRAME_REGISTER] == self.leaf {
            self.leaf_opline = thread.registers.0[OPLINE_REGISTER];
        }
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, layout: &Layout, heap: &mut impl Heap) -> Result<ScriptFrame, ScriptEnd> {
        let at = &layout.offsets;
        let address = self.next;
        match address {
            0 if self.may_end != 0 => return Err(ScriptEnd::ROOT),
            0 => return Err(ScriptEnd::TORN),
            _ if address == self.landmark => return Err(ScriptEnd::TORN),
            _ => {}
        }
        self.read_frame(at, address, heap)?;
        let flags = self.frame.int(at.frame_flags) as u32;
        let mut is_top = flags & at.call_top != 0;
        let is_placeholder = self.frame.word(at.frame_function) == 0;
        let outermost = self.frame.word(at.frame_this);
        if is_placeholder && flags & 0xff == at.type_object && self.generator != outermost {
            // One frame stands for all the generators that wait in `yield from`.
            self.read_delegator(at, heap)?;
            is_top = false;
        } else {
            self.next = self.frame.word(at.frame_previous);
            self.steps = self.steps.wrapping_add(1);
            if self.steps & self.steps.wrapping_sub(1) == 0 {
                self.landmark = address;
            }
            self.may_end = (is_top || is_placeholder).into();
            if is_placeholder {
                return Ok(ScriptFrame::default());
            }
        }
        self.generator = self.frame.word(at.frame_return_value);

        let function = self.frame.word(at.frame_function);
        // A built-in function's record is shorter, and may be the last thing in its page.
        heap.read(
            function,
            u64::from(at.function_handler) + 8,
            &mut self.function,
        )?;
        let kind = u32::from(self.function.byte(0));
        let mut frame = ScriptFrame::default();
        let (origin, file) = if kind == at.internal_function {
            let handler = self.function.word(at.function_handler);
            if self.function.word(at.function_name) == 0 {
                // With no handler, this is the bottom of a fiber. The list goes on into the code
                // that resumed it, but the native stack ends here.
                return (handler != 0).then_some(frame).ok_or(ScriptEnd::ROOT);
            }
            (handler, 0)
        } else if kind == at.user_function || kind == at.eval_code {
            let size = u64::from(at.function_first_line) + 4;
            heap.read(function, size, &mut self.function)?;
            frame.position = self.line(layout, address == self.leaf, heap);
            if is_top {
                frame.anchor = ScriptFrame::NEXT_EVALUATOR;
            }
            let first_line = self.function.int(at.function_first_line);
            (first_line as u64, self.function.word(at.function_file))
        } else {
            return Err(ScriptEnd::TORN);
        };

        // Without opcache each request compiles its code afresh, and addresses mean nothing. So
        // a function is known by what its names say.
        let class = match self.function.word(at.function_class) {
            0 => 0,
            class => heap.word(class.wrapping_add(at.class_name.into()))?,
        };
        let name = self.function.word(at.function_name);
        let mut hash = mix(1, origin);
        hash = mix(hash, self.read_string(at, part::NAME, name, heap)?);
        hash = mix(hash, self.read_string(at, part::FILE, file, heap)?);
        hash = mix(hash, self.read_string(at, part::CLASS, class, heap)?);
        frame.function = hash | 1;
        Ok(frame)
    }

    #[inline(always)]
    fn describe(&mut self, _: &Layout, _: &mut impl Heap, into: &mut Description) {
        into.parts = self.texts;
        into.facts = [self.hashes[0], self.hashes[1], self.hashes[2], 0];
    }
}

impl Php {
    #[inline(always)]
    fn read_frame(
        &mut self,
        at: &Offsets,
        address: u64,
        heap: &mut impl Heap,
    ) -> Result<(), ScriptEnd> {
        heap.read(address, u64::from(at.frame_previous) + 8, &mut self.frame)
    }

    /// Reads the frame of the generator that delegates to the last one. If several do, nothing
    /// here says which of them was resumed.
    #[inline(always)]
    fn read_delegator(&mut self, at: &Offsets, heap: &mut impl Heap) -> Result<(), ScriptEnd> {
        let size = u64::from(at.generator_child) + 8;
        heap.read(self.generator, size, &mut self.fields)?;
        if self.fields.int(at.generator_children) != 1 {
            return Err(ScriptEnd::TORN);
        }
        let delegator = self.fields.word(at.generator_child);
        let frame = heap.word(delegator.wrapping_add(at.generator_frame.into()))?;
        self.read_frame(at, frame, heap)?;
        let is_its_own = self.frame.word(at.frame_return_value) == delegator;
        is_its_own.then_some(()).ok_or(ScriptEnd::TORN)
    }

    /// Zero if it is not known.
    #[inline(always)]
    fn line(&self, layout: &Layout, is_leaf: bool, heap: &mut impl Heap) -> u64 {
        let at = &layout.offsets;
        // The frame has its instruction only while that calls out of the interpreter's own code.
        let opline = match self.leaf_opline {
            _ if !is_leaf => self.frame.word(at.frame_opline),
            _ if layout.uses_registers == 0 => return 0,
            0 => self.frame.word(at.frame_opline),
            opline => opline,
        };
        let count = u64::from(self.function.int(at.function_opcode_count) as u32);
        let offset = opline.wrapping_sub(self.function.word(at.function_opcodes));
        let size = u64::from(at.opline_size);
        if offset >= count * size || offset.checked_rem(size) != Some(0) {
            return 0;
        }
        let line = heap.word(opline.wrapping_add(at.opline_line.into()));
        u64::from(line.unwrap_or(0) as u32)
    }

    /// Notes where a string's text is, and returns a hash of it. It may be null.
    #[inline(always)]
    fn read_string(
        &mut self,
        at: &Offsets,
        part: usize,
        string: u64,
        heap: &mut impl Heap,
    ) -> Result<u64, ScriptEnd> {
        (self.texts[part], self.hashes[part]) = (Part::default(), 0);
        if string == 0 {
            return Ok(0);
        }
        heap.read(string, u64::from(at.string_text) + 8, &mut self.fields)?;
        let len = self.fields.word(at.string_len);
        if u32::from(self.fields.byte(at.string_type)) & 0xf != at.type_string || len > MAX_TEXT {
            return Err(ScriptEnd::TORN);
        }
        let address = string.wrapping_add(at.string_text.into());
        self.texts[part] = Part { address, len };
        self.hashes[part] = self.fields.word(at.string_hash);
        // PHP's hash is weak, and a name that was made at run time may have none. The text's first
        // and last bytes make up for that.
        let unused_bits = 8 * 8u64.saturating_sub(len) as u32;
        let head = self.fields.word(at.string_text).wrapping_shl(unused_bits);
        let tail = match len {
            0..=8 => 0,
            _ => heap.word(address.wrapping_add(len - 8)).unwrap_or(0),
        };
        Ok(mix(mix(mix(len, self.hashes[part]), head), tail))
    }
}
