//! What identifies a frame of V8's, and how that is packed into a sample.

use crate::script::mix;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub frame: Frame,
    pub was_interrupted: bool,
    /// Tells two compilations of one function apart, should they share an address.
    pub code_check: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The code is at one of its ends, where no frame holds its function.
    Unbuilt,
    /// A built-in's, a regular expression's or WebAssembly's.
    Internal,
    Function {
        /// The tagged address of its `SharedFunctionInfo`, or zero if that could not be read.
        shared: u64,
        cookie: u32,
        /// In a handover the frame's function may have given its place to another. Its bytecode
        /// lives longer, and shows that.
        bytecode_check: u16,
        /// If the frame looks interpreted, the offset in its bytecode plus two. Otherwise zero.
        position: u32,
    },
}

/// An object is aligned, and lies below 2⁴⁸.
const SHARED_BITS: u32 = 45;
const CODE_BITS: u32 = 14;
const COOKIE_BITS: u32 = 30;
const BYTECODE_BITS: u32 = 10;
const POSITION_BITS: u32 = 22;

/// A function's script and its number there, which stay the same when a collection moves it. V8
/// never uses a script's id twice. Both are the words as they lie in memory.
#[inline(always)]
pub fn cookie(script_id: u64, number: u64) -> u32 {
    (mix(mix(1, script_id), u64::from(number as u32)) >> (64 - COOKIE_BITS)) as u32
}

/// Of the eight bytes at a frame's instruction pointer.
#[inline(always)]
pub fn code_check(code: u64) -> u16 {
    (mix(0, code) >> (64 - CODE_BITS)) as u16
}

/// Of a bytecode array's tagged address.
#[inline(always)]
pub fn bytecode_check(array: u64) -> u16 {
    (mix(0, array) >> (64 - BYTECODE_BITS)) as u16
}

#[inline(always)]
fn low(word: u64, bits: u32) -> u64 {
    word % (1 << bits)
}

impl Identity {
    #[inline(always)]
    pub fn pack(self) -> [u64; 2] {
        let (kind, shared, second) = match self.frame {
            Frame::Unbuilt => (0, 0, 0),
            Frame::Internal => (1, 0, 0),
            Frame::Function {
                shared,
                cookie,
                bytecode_check,
                position,
            } => {
                let checks = u64::from(cookie) << BYTECODE_BITS | u64::from(bytecode_check);
                let second = checks << POSITION_BITS | low(position.into(), POSITION_BITS);
                (2, low(shared >> 3, SHARED_BITS), second)
            }
        };
        let head = (kind << 1 | u64::from(self.was_interrupted)) << CODE_BITS;
        [
            (head | u64::from(self.code_check)) << SHARED_BITS | shared,
            second,
        ]
    }

    pub fn unpack([first, second]: [u64; 2]) -> Self {
        let (head, shared) = (first >> SHARED_BITS, low(first, SHARED_BITS));
        let frame = match head >> (CODE_BITS + 1) {
            0 => Frame::Unbuilt,
            1 => Frame::Internal,
            _ => Frame::Function {
                shared: shared << 3 | u64::from(shared != 0),
                cookie: (second >> (POSITION_BITS + BYTECODE_BITS)) as u32,
                bytecode_check: low(second >> POSITION_BITS, BYTECODE_BITS) as u16,
                position: low(second, POSITION_BITS) as u32,
            },
        };
        Self {
            frame,
            was_interrupted: head >> CODE_BITS & 1 != 0,
            code_check: low(head, CODE_BITS) as u16,
        }
    }
}
