//! From a JVM's tables to what the step and the naming need of it.

use profiler_common::{
    hotspot::{Field, Heap, Layout, MAX_HEAPS, MAX_ZONES, Zone},
    jit::OBJECT_BYTES,
};

use super::{
    tables::{Missing, Tables},
    zones::Zones,
};
use crate::stacks::runtime::jit::Source;

/// A JVM's interpreter has about 280.
const MAX_CODELETS: usize = 1024;
/// The interpreter is whole once it has this one.
const LAST_CODELET: &str = "deoptimization entry points";

pub enum Unusable {
    /// It has not generated its interpreter yet.
    Starting,
    Unreadable,
    Version(u64),
    Layout(Missing),
}

impl From<Missing> for Unusable {
    fn from(missing: Missing) -> Self {
        Self::Layout(missing)
    }
}

/// What only naming needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    /// From version 20, compressed numbers have no zero bytes.
    pub excluded_bytes: u8,
    /// In a block's header.
    pub block_is_used: u64,

    /// The address of the count of garbage collections.
    pub collections: u64,

    pub blob_method: Field,
    /// From version 25, these two areas lie outside the blob. Before, the fields are absent.
    pub immutable_data: Field,
    pub mutable_data: Field,
    pub pcs_start: Field,
    pub pcs_end: Field,
    pub scopes: Field,
    pub metadata: Field,

    /// In words.
    pub const_method_size: Field,
    pub method_flags: Field,
    pub pool_header: u64,
    pub source_file_index: u64,
    /// If not, it is in the class.
    pub is_source_file_in_pool: bool,
    pub symbol_length: u64,
    pub symbol_body: u64,
}

/// A field of an object that is loaded whole.
fn near(tables: &Tables, names: &str) -> Result<Field, Missing> {
    let field = tables.field(names)?;
    let is_near = field.offset <= OBJECT_BYTES as u64 - 8;
    is_near.then_some(field).ok_or_else(|| names.into())
}

pub fn offsets(memory: &impl Source, tables: &Tables) -> Result<Offsets, Unusable> {
    let version = match tables.value(memory, 0, "Abstract_VM_Version::_vm_major_version")? {
        0 => return Err(Unusable::Starting),
        version @ (11..=22 | 25) => version,
        version => return Err(Unusable::Version(version)),
    };
    let desc = [
        tables.size("PcDesc")?,
        tables.place("PcDesc::_pc_offset")?,
        tables.place("PcDesc::_scope_decode_offset")?,
    ];
    if desc != [16, 0, 4] {
        return Err(Missing::from("the usual PcDesc").into());
    }
    let field = |names: &str| near(tables, names);
    let in_pool = tables.place("ConstantPool::_source_file_name_index");
    let mut offsets = Offsets {
        excluded_bytes: (version >= 20).into(),
        block_is_used: tables.place("HeapBlock::Header::_used")?,
        collections: match tables.value(memory, 0, "Universe::_collectedHeap")? {
            0 => return Err(Unusable::Starting),
            heap => heap.wrapping_add(tables.place("CollectedHeap::_total_collections")?),
        },
        blob_method: field("nmethod::_method|CompiledMethod::_method")?,
        pcs_start: field("nmethod::_scopes_pcs_offset")?,
        const_method_size: field("ConstMethod::_constMethod_size")?,
        method_flags: field("ConstMethod::_flags._flags|ConstMethod::_flags")?,
        pool_header: tables.size("ConstantPool")?,
        is_source_file_in_pool: in_pool.is_ok(),
        source_file_index: in_pool
            .or_else(|_| tables.place("InstanceKlass::_source_file_name_index"))?,
        symbol_length: tables.place("Symbol::_length")?,
        symbol_body: tables.place("Symbol::_body")?,
        ..Offsets::default()
    };
    if version >= 25 {
        offsets.immutable_data = field("nmethod::_immutable_data")?;
        offsets.mutable_data = field("CodeBlob::_mutable_data")?;
        offsets.scopes = field("nmethod::_scopes_data_offset")?;
        offsets.pcs_end = offsets.scopes;
        offsets.metadata = field("CodeBlob::_relocation_size")?;
    } else {
        offsets.scopes = field("CompiledMethod::_scopes_data_begin")?;
        offsets.pcs_end = field("nmethod::_dependencies_offset")?;
        offsets.metadata = field("nmethod::_metadata_offset")?;
    }
    Ok(offsets)
}

pub fn layout(memory: &impl Source, tables: &Tables) -> Result<Layout, Unusable> {
    let field = |names: &str| near(tables, names);
    let global = |names: &str| tables.value(memory, 0, names);
    let interpreter = interpreter(memory, tables)?;
    let (heaps, segment_bits) = heaps(memory, tables)?;
    let code_start = global("CodeCache::_low_bound")?;
    // The count of references is the half of the first four bytes that is not the length or the hash.
    let count_shift = match tables.place("Symbol::_length")? {
        0 => 16,
        _ => 0,
    };
    Ok(Layout {
        code_start,
        code_size: global("CodeCache::_high_bound")?.saturating_sub(code_start),
        heaps,
        segment_bits,
        block_header: tables.size("HeapBlock")?,
        call_stub_return: global("StubRoutines::_call_stub_return_address")?,

        blob_name: field("CodeBlob::_name")?,
        blob_size: field("CodeBlob::_size")?,
        blob_code: field("CodeBlob::_code_begin|CodeBlob::_code_offset")?,
        frame_size: field("CodeBlob::_frame_size")?,
        frame_complete: field("CodeBlob::_frame_complete_offset")?,
        compile_id: field("nmethod::_compile_id")?,
        verified_entry: field("nmethod::_verified_entry_point|nmethod::_verified_entry_offset")?,
        stubs: field("nmethod::_stub_offset")?,
        deopt_handlers: [
            field("nmethod::_deopt_handler_offset|CompiledMethod::_deopt_handler_begin")?,
            field("nmethod::_deopt_mh_handler_offset|CompiledMethod::_deopt_mh_handler_begin")?,
        ],
        original_pc: field("nmethod::_orig_pc_offset")?,

        const_method: tables.place("Method::_constMethod")?,
        constants: field("ConstMethod::_constants")?,
        code_length: field("ConstMethod::_code_size")?,
        name_index: field("ConstMethod::_name_index")?,
        bytecodes: tables.size("ConstMethod")?,
        pool_holder: tables.place("ConstantPool::_pool_holder")?,
        class_name: tables.place("Klass::_name")?,
        symbol_mask: !(0xffff << count_shift),

        interpreter_start: interpreter.start,
        interpreter_size: interpreter.size,
        caller_sp: interpreter.caller_sp.into(),
        zones: interpreter.zones,
    })
}

/// The code cache's heaps, and the size of their segments as a power of two.
fn heaps(memory: &impl Source, tables: &Tables) -> Result<([Heap; MAX_HEAPS], u64), Missing> {
    let value = |object: u64, names: &str| tables.value(memory, object, names);
    let list = value(0, "CodeCache::_heaps")?;
    let count = value(list, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
    let items = value(list, "GrowableArray<int>::_data")?;
    let mut heaps = [Heap::UNUSED; MAX_HEAPS];
    let used = heaps.get_mut(..count as usize);
    let mut segment_bits = 0;
    for (index, slot) in (0..).zip(used.ok_or("at most three code heaps")?) {
        let heap: Option<u64> = memory.get(items.wrapping_add(8 * index));
        let heap = heap.ok_or("a readable code heap")?;
        let start_of = |space: &str| {
            let space = heap.wrapping_add(tables.place(space)?);
            value(space, "VirtualSpace::_low_boundary")
        };
        slot.start = start_of("CodeHeap::_memory")?;
        slot.segment_map = start_of("CodeHeap::_segmap")?;
        segment_bits = value(heap, "CodeHeap::_log2_segment_size")?;
    }
    heaps.sort_unstable_by_key(|heap| heap.start);
    Ok((heaps, segment_bits))
}

struct Interpreter {
    start: u64,
    size: u64,
    caller_sp: u8,
    zones: [Zone; MAX_ZONES],
}

/// The interpreter is a queue of codelets, each a header and then its code.
fn interpreter(memory: &impl Source, tables: &Tables) -> Result<Interpreter, Unusable> {
    let value = |object: u64, names: &str| tables.value(memory, object, names);
    let queue = value(0, "AbstractInterpreter::_code")?;
    if queue == 0 {
        return Err(Unusable::Starting);
    }
    let start = value(queue, "StubQueue::_stub_buffer")?;
    let size = value(queue, "StubQueue::_queue_end")?;
    let code = (size < Zone::MAX_START).then(|| memory.bytes(start, size as usize));
    let code = code.flatten().ok_or(Missing::from("a usual interpreter"))?;

    let (mut zones, mut offset) = (Zones::default(), 0);
    for _ in 0..MAX_CODELETS {
        let codelet = start.wrapping_add(offset as u64);
        let length = value(codelet, "InterpreterCodelet::_size")? as usize;
        let description = memory.c_string(value(codelet, "InterpreterCodelet::_description")?);
        let (Some(code), Some(description)) = (code.get(offset..offset + length), description)
        else {
            break;
        };
        zones.add(offset, &description, code);
        offset += length;
        if description == LAST_CODELET {
            let (zones, caller_sp) = zones.finish().ok_or(Missing::from("a usual interpreter"))?;
            return Ok(Interpreter {
                start,
                size,
                caller_sp,
                zones,
            });
        }
    }
    Err(Unusable::Starting)
}
