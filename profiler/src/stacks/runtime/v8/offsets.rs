//! Where a version of V8 keeps things. It exports much of that, for debuggers, and a table here has
//! the rest. Offsets are from an object's untagged address.

use profiler_common::{address::ElfAddress, v8::Layout};

use super::{refusal, translations::Opcodes};
use crate::stacks::{binary::Binary, runtime::Refusal};

/// What no symbol gives.
pub struct Version {
    number: [u64; 2],
    /// In a `SharedFunctionInfo`: its name or its `ScopeInfo`. Its script is two words on.
    pub name: u64,
    /// Where a `ScopeInfo` has its 32 bits of flags.
    pub scope_flags: u64,
    /// In a `Code`. Its table of positions is the next word.
    pub code_data: u64,
    /// In a `Code`. The size of its instructions is `size_after_flags` bytes on.
    pub code_flags: u64,
    pub size_after_flags: u64,
    /// In a `BytecodeArray`.
    pub bytecode_positions: u64,
    /// Where a table of safepoints has its count. Its fields' widths follow.
    pub safepoint_count: usize,
    pub opcodes: Opcodes,
}

pub const VERSIONS: [Version; 3] = [
    Version {
        number: [11, 3],
        name: 16,
        scope_flags: 12,
        code_data: 16,
        code_flags: 48,
        size_after_flags: 8,
        bytecode_positions: 32,
        safepoint_count: 0,
        opcodes: Opcodes {
            operands: b"103311313111112111111115333401111121",
            begin: 2,
            function: 23,
        },
    },
    Version {
        number: [12, 4],
        name: 16,
        scope_flags: 12,
        code_data: 8,
        code_flags: 48,
        size_after_flags: 4,
        bytecode_positions: 24,
        safepoint_count: 0,
        opcodes: Opcodes {
            operands: b"5333213432103311111111111111111101111121",
            begin: 12,
            function: 0,
        },
    },
    Version {
        number: [13, 6],
        name: 24,
        scope_flags: 8,
        code_data: 8,
        code_flags: 52,
        size_after_flags: 4,
        bytecode_positions: 24,
        safepoint_count: 4,
        opcodes: Opcodes {
            operands: b"643321343331003311101111111111111111101111121",
            begin: 14,
            function: 0,
        },
    },
];

/// The numbers that maps give to the kinds of object.
pub struct Types {
    pub shared: u16,
    pub scope: u16,
    pub script: u16,
    pub code: u16,
    pub interpreter_data: u16,
    /// Later versions have two kinds.
    pub bytes: [u16; 2],
}

/// Which elements of optimised code's data these are.
pub struct Slots {
    pub literals: u64,
    /// The function is the element before.
    pub inlinings: u64,
}

pub struct Offsets {
    pub version: &'static Version,
    pub layout: Layout,
    pub types: Types,
    pub slots: Slots,
    /// From an `InstructionStream` to its instructions.
    pub code_header: u64,
    /// Maglev's kind of code is the next, and then TurboFan's.
    pub baseline_kind: u32,
    /// The word of a `ScopeInfo`, after its map, at which its variable part starts.
    pub scope_variables: u64,
    /// The size of each bytecode, for each of three widths. A stripped file may not say.
    pub bytecode_sizes: Vec<u8>,
}

/// An exported `int`. One that is zero may lie beyond the file's bytes.
fn exported(binary: &Binary, name: &str) -> Option<u64> {
    let bytes = binary.bytes_at(ElfAddress(binary.exported(name)?.address));
    let bytes = bytes.and_then(<[u8]>::first_chunk);
    Some(bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes).into()))
}

fn bytecode_sizes(binary: &Binary) -> Option<Vec<u8>> {
    let symbol = binary.defined("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE")?;
    let bytes = binary.bytes_at(ElfAddress(symbol.address))?;
    Some(bytes.get(..symbol.size.min(3 * 256) as usize)?.to_vec())
}

impl Offsets {
    pub fn of(binary: &Binary) -> Result<Self, Refusal> {
        let lacks = |name: &str| refusal("unknown_layout", &format!("lacks {name}"));
        let part = |part: &str| {
            let name = format!("_ZN2v88internal7Version6{part}_E");
            exported(binary, &name).ok_or_else(|| lacks("a version number"))
        };
        let number @ [major, minor] = [part("major")?, part("minor")?];
        let version = VERSIONS.iter().find(|version| version.number == number);
        let version = version.ok_or_else(|| {
            let fault = format!("is version {major}.{minor}, which we do not know");
            refusal("unknown_version", &fault)
        })?;
        let get = |name: &str| {
            let name = format!("v8dbg_{name}");
            exported(binary, &name).ok_or_else(|| lacks(&name))
        };
        if get("TaggedSize")? != 8 {
            return Err(refusal("unknown_layout", "compresses its pointers"));
        }
        let kind = |name: &str| get(&format!("type_{name}_TYPE")).map(|kind| kind as u16);
        let function = get("type_JSFunction__JS_FUNCTION_TYPE")?;
        let bytes = kind("ByteArray__BYTE_ARRAY")?;
        let trusted_bytes = kind("TrustedByteArray__TRUSTED_BYTE_ARRAY");
        Ok(Self {
            version,
            layout: Layout {
                first_function_type: function,
                // The others are those of classes and of built-in constructors.
                last_function_type: get("LastJSFunctionType").unwrap_or(function + 15),
                bytecode_type: get("type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
                shared: get("class_JSFunction__shared__SharedFunctionInfo")?,
                script: version.name + 16,
                number: get("class_SharedFunctionInfo__flags__int")? + 4,
                bytecodes: get("class_BytecodeArray__data__uintptr_t")?,
            },
            types: Types {
                shared: kind("SharedFunctionInfo__SHARED_FUNCTION_INFO")?,
                scope: kind("ScopeInfo__SCOPE_INFO")?,
                script: kind("Script__SCRIPT")?,
                code: kind("Code__CODE")?,
                interpreter_data: kind("InterpreterData__INTERPRETER_DATA")?,
                bytes: [bytes, trusted_bytes.unwrap_or(bytes)],
            },
            slots: Slots {
                literals: get("DeoptimizationDataLiteralArrayIndex")?,
                inlinings: get("DeoptimizationDataInliningPositionsIndex")?,
            },
            code_header: get("class_InstructionStream__instruction_start__uintptr_t")?,
            baseline_kind: get("CodeKindBaseline")? as u32,
            scope_variables: get("scopeinfo_idx_first_vars")?,
            bytecode_sizes: bytecode_sizes(binary).unwrap_or_default(),
        })
    }
}
