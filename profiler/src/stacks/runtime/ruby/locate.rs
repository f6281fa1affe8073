//! Finding three things in CRuby's file, none of which every release exports: the thread-local
//! context, the names of symbols, and the evaluator.

use std::{ops::Range, sync::Arc};

use object::{LittleEndian as LE, elf};

use crate::stacks::{
    binary::Binary,
    runtime::references::{Function, Reference},
};

/// How a thread finds its execution context. Addresses are the file's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// The loader puts a module and an offset in the two words here.
    Index(u64),
    /// The loader puts the offset from the thread pointer in the word here.
    OffsetAt(u64),
    Offset(i64),
}

fn exported_function(binary: &Arc<Binary>, name: &str) -> Option<Function> {
    Function::at(binary, binary.exported(name)?.address)
}

/// Asks a question of an exported function, and then of the first one that it calls, which may or
/// may not have been inlined.
fn within<T>(binary: &Arc<Binary>, name: &str, find: impl Fn(&Function) -> Option<T>) -> Option<T> {
    let function = exported_function(binary, name)?;
    find(&function).or_else(|| find(&Function::at(binary, function.callees().next()?)?))
}

/// `rb_thread_current` starts by loading the context.
pub fn context(binary: &Arc<Binary>) -> Option<Context> {
    let relocated = |address: u64| {
        let mut relocations = binary.relocations();
        let relocation = relocations.find(|relocation| relocation.r_offset.get(LE) == address)?;
        match relocation.r_type(LE, false) {
            elf::R_X86_64_DTPMOD64 => Some(Context::Index(address)),
            elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => Some(Context::OffsetAt(address)),
            // A descriptor is a function and its argument. For a library that was loaded with the
            // program, the argument is the offset.
            elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => {
                Some(Context::OffsetAt(address.wrapping_add(8)))
            }
            _ => None,
        }
    };
    within(binary, "rb_thread_current", |function| {
        let mut first_few = function.references.iter().take(8);
        first_few.find_map(|reference| match *reference {
            Reference::Address(address) | Reference::Load { address, .. } => relocated(address),
            Reference::ThreadOffset(offset) => Some(Context::Offset(offset)),
            _ => None,
        })
    })
}

/// The table of symbols has a count of four bytes, and two words later the array of names.
/// `rb_id2str` reads both.
pub fn symbol_names(binary: &Arc<Binary>) -> Option<u64> {
    within(binary, "rb_id2str", |function| {
        let first_few = &function.references[..function.references.len().min(256)];
        let mut candidates = first_few.iter().filter_map(|reference| match *reference {
            Reference::Load { address, size: 4 } => address.checked_add(16),
            _ => None,
        });
        candidates.find(|&address| first_few.contains(&Reference::Load { address, size: 8 }))
    })
}

/// The addresses of `rb_vm_exec`. Where that has no symbol, `rb_iseq_eval` ends by jumping to it.
pub fn evaluator(binary: &Arc<Binary>) -> Option<Vec<Range<u64>>> {
    let by_jump = || {
        let caller = exported_function(binary, "rb_iseq_eval")?;
        let mut callees = caller.callees();
        callees.find(|callee| caller.references.contains(&Reference::Jump(*callee)))
    };
    let symbol = binary.defined("rb_vm_exec");
    let start = symbol.map(|symbol| symbol.address).or_else(by_jump)?;
    let function = Function::at(binary, start)?;
    (function.extent.start == start).then(|| function.parts(binary))
}
