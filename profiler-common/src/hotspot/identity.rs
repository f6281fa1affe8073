//! What identifies a frame of HotSpot's, and how that is packed into a sample.

use crate::jit::IDENTITY_BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Its code or method could not be read.
    Unknown,
    /// Glue between a caller and its callee, which is no frame of the program's.
    Glue,
    /// The frames of a virtual thread that are still in the heap.
    Frozen,
    Interpreted {
        method: u64,
        /// `NO_BYTECODE` if it is not known.
        bytecode_index: u16,
        /// See `Method::cookie`.
        cookie: u64,
    },
    /// A compiled method, or with an id of zero a stub. The JVM never uses an id twice.
    Blob { compile_id: u32, step: Step },
}

/// How the step left a blob's frame. Code may push more than its frame's size says, which only a
/// decoder can see, so user space checks this once for each distinct frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub was_interrupted: bool,
    pub by_frame_pointer: bool,
    /// The return address was in the link register.
    pub by_link: bool,
    /// From its stack pointer to its caller's.
    pub words: u16,
}

impl Step {
    /// If not, there is nothing to check.
    pub fn has_shape(self) -> bool {
        self.words != 0 || self.by_link
    }
}

const KIND_SHIFT: u32 = IDENTITY_BITS - 2;
pub const COOKIE_BITS: u32 = IDENTITY_BITS - u16::BITS;

impl Identity {
    /// No method has this many bytecodes.
    pub const NO_BYTECODE: u16 = u16::MAX;

    #[inline(always)]
    pub fn pack(self) -> [u64; 2] {
        match self {
            Self::Unknown => [0, 0],
            Self::Glue => [1, 0],
            Self::Frozen => [2, 0],
            Self::Interpreted {
                method,
                bytecode_index,
                cookie,
            } => [
                1 << KIND_SHIFT | (method % (1 << KIND_SHIFT)),
                cookie << u16::BITS | u64::from(bytecode_index),
            ],
            Self::Blob { compile_id, step } => {
                let step = u64::from(step.words)
                    | u64::from(step.was_interrupted) << 16
                    | u64::from(step.by_frame_pointer) << 17
                    | u64::from(step.by_link) << 18;
                [2 << KIND_SHIFT | step << 32 | u64::from(compile_id), 0]
            }
        }
    }

    pub fn unpack([word, second]: [u64; 2]) -> Self {
        match (word >> KIND_SHIFT, word) {
            (0, 1) => Self::Glue,
            (0, 2) => Self::Frozen,
            (1, _) => Self::Interpreted {
                method: word % (1 << KIND_SHIFT),
                bytecode_index: second as u16,
                cookie: second >> u16::BITS,
            },
            (2, _) => Self::Blob {
                compile_id: word as u32,
                step: Step {
                    words: (word >> 32) as u16,
                    was_interrupted: word >> 48 & 1 != 0,
                    by_frame_pointer: word >> 49 & 1 != 0,
                    by_link: word >> 50 & 1 != 0,
                },
            },
            _ => Self::Unknown,
        }
    }
}
