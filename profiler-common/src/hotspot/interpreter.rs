//! Frames of the interpreter, which keeps a frame pointer except on its way into or out of a method.

use super::{Identity, Layout, Processor, Walker, Zone, identity::COOKIE_BITS};
use crate::{jit::JitMemory, script::mix, walk::WalkEnd};

/// How far below the frame pointer these are. The JVM's tables do not say, and no version differs.
pub const CALLER_SP: u64 = 8;
const METHOD: u64 = 24;

/// The largest frame has 65,535 operands, and some monitors.
const LARGEST_FRAME: u64 = 1 << 20;

/// What a `Method` points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// Tells it from a later method at the same address. Its `ConstMethod` is often reused with it,
    /// so this is a hash of its class's name, the number of its own name, and its length.
    pub cookie: u64,
    pub const_method: u64,
    pub class: u64,
    pub class_name: u64,
}

/// Leaves the `ConstMethod` loaded.
#[inline(always)]
pub fn read_method(
    layout: &Layout,
    method: u64,
    memory: &mut impl JitMemory,
) -> Result<Method, WalkEnd> {
    let const_method = memory.peek(method.wrapping_add(layout.const_method))?;
    memory.load(const_method)?;
    let pool = layout.constants.get(memory);
    let class = memory.peek(pool.wrapping_add(layout.pool_holder))?;
    let name = memory.peek(class.wrapping_add(layout.class_name))?;
    let letters = memory.peek(name)? & layout.symbol_mask;
    let own = layout.name_index.get(memory) << 16 | layout.code_length.get(memory);
    let cookie = mix(mix(mix(0, name), letters), own) >> (64 - COOKIE_BITS);
    Ok(Method {
        cookie,
        const_method,
        class,
        class_name: name,
    })
}

impl<P: Processor, M: JitMemory> Walker<'_, P, M> {
    #[inline(always)]
    pub(super) fn step_interpreter(&mut self) -> Result<(), WalkEnd> {
        let zone = self.layout.zone(self.cursor.instruction());
        // The place in the interpreter says nothing of the program, and would multiply the frames.
        self.frame.address = self.layout.interpreter_start;
        let (sp, fp) = (self.cursor.sp, self.cursor.fp);
        let is_framed = zone.kind() == Zone::FRAMED;
        let is_built = is_framed && fp.wrapping_sub(sp) > P::BYTECODE_SLOT;
        // With a link register a frame is made all at once, so a smaller one is a barrier's.
        let may_be_building = self.is_leaf() && !(is_framed && P::HAS_LINK);
        if zone.kind() == Zone::UNKNOWN || !(is_built || may_be_building) {
            return Err(WalkEnd::NO_RULE);
        }
        if is_framed && fp.wrapping_sub(sp) > LARGEST_FRAME {
            return Err(WalkEnd::BAD_FRAME);
        }

        if zone.kind() == Zone::FRAMELESS {
            self.identify(Identity::Glue);
        } else {
            self.identify_method(is_built)?;
        }
        P::leave_interpreter(self, zone)
    }

    /// Until its frame is built, the method is in a register and at its first bytecode.
    #[inline(always)]
    fn identify_method(&mut self, is_built: bool) -> Result<(), WalkEnd> {
        let fp = self.cursor.fp;
        let method = match is_built {
            true => self.memory.stack(fp.wrapping_sub(METHOD))?,
            false => self.leaf.word(P::METHOD),
        };
        let found = read_method(self.layout, method, self.memory)?;
        let bytecodes = found.const_method.wrapping_add(self.layout.bytecodes);
        let length = self.layout.code_length.get(self.memory);
        let mut index = 0;
        if length == 0 {
            index = Identity::NO_BYTECODE.into();
        } else if is_built {
            let saved = self.memory.stack(fp.wrapping_sub(P::BYTECODE_SLOT))?;
            index = saved.wrapping_sub(bytecodes);
            // A frame that points into another method's bytecodes is not this method's.
            if index >= length {
                return Err(WalkEnd::BAD_FRAME);
            }
            // The slot is only written before a call.
            let live = self.leaf.word(P::BYTECODE_POINTER).wrapping_sub(bytecodes);
            if live < length && self.is_leaf() {
                index = live;
            }
        }
        self.identify(Identity::Interpreted {
            method,
            bytecode_index: index as u16,
            cookie: found.cookie,
        });
        Ok(())
    }
}
