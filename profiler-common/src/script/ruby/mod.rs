//! CRuby's frames: an array of control frames at the top of each fiber's VM stack.

mod lines;
mod objects;

use bytemuck::{Pod, Zeroable};

use self::objects::{Objects, Property, tail};
use super::{Description, Fields, Heap, Part, ScriptEnd, ScriptFrame, Thread, Walker, mix};

/// Where one release keeps what we read, in bytes, and the constants that vary between releases.
/// A field that the release lacks is zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Offsets {
    pub context_stack: u32,
    pub context_stack_words: u32,
    pub context_frame: u32,
    pub context_tag: u32,
    pub frame_size: u32,
    pub frame_pc: u32,
    pub frame_iseq: u32,
    pub frame_env: u32,
    pub frame_jit_return: u32,
    pub iseq_body: u32,
    pub body_words: u32,
    pub body_code: u32,
    pub body_path: u32,
    pub body_label: u32,
    pub body_lines: u32,
    pub body_line_count: u32,
    pub body_ranks: u32,
    pub line_size: u32,
    pub string_len: u32,
    pub string_pointer: u32,
    pub string_embedded: u32,
    pub array_len: u32,
    pub array_pointer: u32,
    pub array_embedded: u32,
    pub method_definition: u32,
    pub method_owner: u32,
    pub definition_iseq: u32,
    pub definition_id: u32,
    pub definition_serial: u32,
    pub svar_method: u32,
    /// From 3.3, a class has fields for its name, and for a singleton's object.
    pub class_path: u32,
    pub class_attached: u32,
    /// In 3.1 those are in a table of its variables.
    pub class_extension: u32,
    pub extension_variables: u32,
    pub table_entries: u32,
    pub singleton_flag: u32,
    pub last_operator: u32,
    pub imemo_iseq: u32,
    pub imemo_method: u32,
    pub imemo_svar: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    /// The first of these three that is not zero leads to the thread-local context. This is the
    /// address of the two words in which the loader puts its module and its offset in that.
    pub context_index: u64,
    /// The address of its offset from the thread pointer.
    pub context_offset_at: u64,
    pub context_offset: u64,
    /// The size of an entry in libc's vector of thread-local blocks.
    pub dtv_entry: u64,
    /// The word that holds the array of all symbols' names.
    pub symbol_names: u64,
    pub offsets: Offsets,
}

/// The order of a description's parts.
pub mod part {
    pub const LABEL: usize = 0;
    pub const PATH: usize = 1;
    pub const CLASS: usize = 2;
}

/// The order of a description's facts, each of which is 0 or 1.
pub mod fact {
    /// The label and the path were found.
    pub const IS_WHOLE: usize = 0;
    pub const IS_SINGLETON: usize = 1;
}

/// The flags of an environment, which every frame has.
pub mod env {
    pub const KIND: u64 = 0x7fff_0001;
    pub const METHOD: u64 = 0x1111_0001;
    pub const BLOCK: u64 = 0x2222_0001;
    pub const CLASS: u64 = 0x3333_0001;
    pub const TOP: u64 = 0x4444_0001;
    pub const C_METHOD: u64 = 0x5555_0001;
    pub const C_BLOCK: u64 = 0x6666_0001;
    pub const EVAL: u64 = 0x7777_0001;
    pub const RESCUE: u64 = 0x7888_0001;
    pub const DUMMY: u64 = 0x7999_0001;
    /// The evaluator returns when this frame does.
    pub const FINISH: u64 = 0x20;
    /// The outermost environment of a method, a class body or a file.
    pub const LOCAL: u64 = 0x2;
}

/// Blocks nested more deeply than this are named without their class.
const MAX_NESTING: usize = 8;
const MAX_STACK_WORDS: u64 = 1 << 28;
const MAX_NATIVE_STACK: u64 = 64 << 20;
const MAX_MODULES: u64 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ruby {
    leaf: u64,
    next: u64,
    end: u64,
    /// The rest is of the frame that was found last. A C method has an `id`, and no path.
    id: u64,
    label: u64,
    path: u64,
    owner: u64,
    function: u64,
    frame: Fields,
    body: Fields,
    fields: Fields,
}

impl Walker for Ruby {
    const PROGRAM: u32 = 2;
    type Layout = Layout;

    #[inline(always)]
    fn begin(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        heap: &mut impl Heap,
    ) -> Result<(), ScriptEnd> {
        let at = &layout.offsets;
        let context = present(context(layout, thread.pointer, heap)?)?;
        heap.read(context, u64::from(at.context_tag) + 8, &mut self.fields)?;
        let stack = present(self.fields.word(at.context_stack))?;
        let words = self.fields.word(at.context_stack_words);
        self.leaf = present(self.fields.word(at.context_frame))?;
        self.next = self.leaf;
        self.end = stack.wrapping_add(words.wrapping_mul(8));
        let used = self.end.wrapping_sub(self.leaf);
        let is_array = words <= MAX_STACK_WORDS
            && used <= words * 8
            && used.checked_rem(at.frame_size.into()) == Some(0);
        // The innermost catch tag is on the context's own native stack. While fibers are being
        // switched, the thread is still on another.
        let tag = self.fields.word(at.context_tag);
        let is_current =
            tag == 0 || tag.wrapping_sub(thread.registers.cursor().sp) < MAX_NATIVE_STACK;
        (is_array && is_current)
            .then_some(())
            .ok_or(ScriptEnd::TORN)
    }

    #[inline(always)]
    fn step(&mut self, layout: &Layout, heap: &mut impl Heap) -> Result<ScriptFrame, ScriptEnd> {
        let at = &layout.offsets;
        if self.next == self.end {
            return Err(ScriptEnd::ROOT);
        }
        let is_leaf = self.next == self.leaf;
        heap.read(self.next, at.frame_size.into(), &mut self.frame)?;
        self.next = self.next.wrapping_add(at.frame_size.into());
        let flags = self.read_env(self.frame.word(at.frame_env), heap)?;
        let is_compiled = self.frame.word(at.frame_jit_return) != 0;
        match flags & env::KIND {
            env::C_METHOD => {}
            env::C_BLOCK | env::DUMMY => return Ok(ScriptFrame::default()),
            // The frame under which a C extension is loaded has no code, and no evaluator.
            env::TOP if self.frame.word(at.frame_pc) == 0 && !is_compiled => {
                return Ok(ScriptFrame::default());
            }
            env::METHOD | env::BLOCK | env::CLASS | env::TOP | env::EVAL | env::RESCUE => {}
            _ => return Err(ScriptEnd::TORN),
        }
        self.find_method(at, heap)?;
        let mut frame = ScriptFrame::default();
        if flags & env::KIND == env::C_METHOD {
            if self.id == 0 {
                return Err(ScriptEnd::TORN);
            }
        } else {
            // YJIT in 3.1 makes a frame current before it fills it in.
            let is_stale = self.fields.word(at.definition_iseq) != self.frame.word(at.frame_iseq);
            if is_leaf && is_stale && flags & env::KIND == env::METHOD {
                return Ok(frame);
            }
            self.find_code(at, heap)?;
            // Compiled code stores its position only before a call.
            if !(is_leaf && is_compiled) {
                frame.position = lines::line(at, &self.body, self.frame.word(at.frame_pc), heap);
            }
            if flags & env::FINISH != 0 {
                frame.anchor = ScriptFrame::NEXT_EVALUATOR;
            }
        }
        frame.function = self.function | 1;
        Ok(frame)
    }

    #[inline(always)]
    fn describe(&mut self, layout: &Layout, heap: &mut impl Heap, into: &mut Description) {
        (into.facts, into.parts) = ([0; 4], [Part::default(); 3]);
        into.facts[fact::IS_WHOLE] = self.find_texts(layout, heap, into).is_ok().into();
    }
}

impl Ruby {
    /// Returns its flags, and leaves its method and its parent in `fields`.
    #[inline(always)]
    fn read_env(&mut self, env: u64, heap: &mut impl Heap) -> Result<u64, ScriptEnd> {
        heap.read(env.wrapping_sub(16), 24, &mut self.fields)?;
        Ok(self.fields.word(16))
    }

    /// Finds the method in whose text the environment that was just read lies, if there is one,
    /// and leaves its definition in `fields`.
    #[inline(always)]
    fn find_method(&mut self, at: &Offsets, heap: &mut impl Heap) -> Result<(), ScriptEnd> {
        (self.id, self.owner, self.path, self.function) = (0, 0, 0, 0);
        for _ in 0..MAX_NESTING {
            if self.fields.word(16) & env::LOCAL != 0 {
                break;
            }
            if self.read_env(self.fields.word(8) & !3, heap)? & 1 == 0 {
                return Err(ScriptEnd::TORN);
            }
        }
        let (entry, flags) = (self.fields.word(0), self.fields.word(16));
        if !matches!(flags & env::KIND, env::METHOD | env::C_METHOD) {
            return Ok(());
        }
        Objects::new(at, heap, &mut self.fields).read_method(entry)?;
        self.owner = self.fields.word(at.method_owner);
        let definition = self.fields.word(at.method_definition);
        let size = u64::from(at.definition_serial) + 8;
        heap.read(definition, size, &mut self.fields)?;
        self.id = self.fields.word(at.definition_id);
        // No two definitions have one serial number, so a class's address may be used again.
        let serial = self.fields.word(at.definition_serial);
        self.function = mix(mix(mix(1, self.owner), serial), self.id);
        Ok(())
    }

    /// Reads the body of the frame's instruction sequence.
    #[inline(always)]
    fn find_code(&mut self, at: &Offsets, heap: &mut impl Heap) -> Result<(), ScriptEnd> {
        let iseq = self.frame.word(at.frame_iseq);
        let mut objects = Objects::new(at, heap, &mut self.fields);
        let body = objects.body(iseq)?;
        heap.read(body, u64::from(at.body_ranks) + 8, &mut self.body)?;
        self.label = self.body.word(at.body_label);
        self.path = self.body.word(at.body_path);
        if self.path == 0 {
            return Err(ScriptEnd::TORN);
        }
        // Code from `eval` is freed, and all these addresses may come again. The text tells.
        let label = Objects::new(at, heap, &mut self.fields).string(self.label)?;
        let hash = mix(mix(mix(self.function, iseq), body), self.path);
        self.function = mix(mix(mix(hash, self.label), label.len), tail(label, heap));
        Ok(())
    }

    #[inline(always)]
    fn find_texts(
        &mut self,
        layout: &Layout,
        heap: &mut impl Heap,
        into: &mut Description,
    ) -> Result<(), ScriptEnd> {
        let mut objects = Objects::new(&layout.offsets, heap, &mut self.fields);
        if self.path == 0 {
            self.label = objects.name_of(self.id, layout.symbol_names)?;
        } else {
            into.parts[part::PATH] = objects.path(self.path)?;
        }
        into.parts[part::LABEL] = objects.string(self.label)?;
        if self.owner != 0 {
            let names = layout.symbol_names;
            if objects.is_singleton(self.owner)? {
                into.facts[fact::IS_SINGLETON] = 1;
                self.owner = objects.property(self.owner, Property::Attached, names)?;
            }
            let name = objects.property(self.owner, Property::Name, names)?;
            if name != 0 {
                into.parts[part::CLASS] = objects.string(name)?;
            }
        }
        Ok(())
    }
}

/// A null pointer on the way to the frames means that the thread runs no Ruby.
#[inline(always)]
fn present(pointer: u64) -> Result<u64, ScriptEnd> {
    (pointer != 0).then_some(pointer).ok_or(ScriptEnd::ROOT)
}

/// The thread's own execution context, whether or not it holds the global lock.
#[inline(always)]
fn context(layout: &Layout, thread: u64, heap: &mut impl Heap) -> Result<u64, ScriptEnd> {
    /// Where the thread pointer leads to the vector of thread-local blocks, on x86-64.
    const DTV: u64 = 8;
    present(thread)?;
    if layout.context_index == 0 {
        let offset = match layout.context_offset_at {
            0 => layout.context_offset,
            address => present(heap.word(address)?)?,
        };
        return heap.word(thread.wrapping_add(offset));
    }
    let module = present(heap.word(layout.context_index)?)?;
    let offset = heap.word(layout.context_index.wrapping_add(8))?;
    let vector = present(heap.word(thread.wrapping_add(DTV))?)?;
    // The vector's length is its first entry with musl, and comes before that with glibc. It is too
    // short, or has no block, in a thread that has not called a library that was loaded late.
    let before = layout.dtv_entry.wrapping_sub(8).wrapping_mul(2);
    if module > heap.word(vector.wrapping_sub(before))?.min(MAX_MODULES) {
        return Err(ScriptEnd::ROOT);
    }
    match heap.word(vector.wrapping_add(module.wrapping_mul(layout.dtv_entry)))? {
        0 | u64::MAX => Err(ScriptEnd::ROOT),
        block => heap.word(block.wrapping_add(offset)),
    }
}
