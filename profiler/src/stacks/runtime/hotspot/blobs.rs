//! Naming a frame in a compiled method or a stub, and checking the step that left it.

use std::sync::Arc;

use profiler_common::{
    hotspot::{BlobKind, Identity, Step, find_blob},
    jit::JitMemory,
    rule::Kind,
};

use super::{jvm::Jvm, methods::Method, numbers::Numbers};
use crate::stacks::{
    runtime::jit::{JitCode, JitName, LiveMemory, Source},
    symbols::NamedLine,
};

const MAX_PC_DESCS: u64 = 1 << 16;
/// The compilers inline 15 calls deep, and more through method handles.
const MAX_SCOPES: usize = 256;

/// What a blob's header says.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Blob {
    address: u64,
    end: u64,
    name: u64,
    frame_bytes: u64,
    compiled: Option<Compiled>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Compiled {
    id: u32,
    method: u64,
    code: u64,
    /// Where its prologue ends, and its stubs begin.
    body_start: u64,
    body_end: u64,
    pcs_start: u64,
    pcs_end: u64,
    scopes: u64,
    metadata: u64,
}

/// A method that a compilation refers to. Index 0 is the one that was compiled.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MetadataKey {
    compile_id: u32,
    index: u32,
}

/// Says which scope the code up to an offset belongs to.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct PcDesc {
    offset: i32,
    /// Zero is none.
    scope: u32,
    rest: [u32; 2],
}

impl<S: Source> Jvm<S> {
    /// Returns `None` if the blob at `address` is no longer the one that was sampled.
    pub(super) fn name_blob(&mut self, address: u64, id: u32, step: Step) -> Option<JitName> {
        let blob = self.blob(address)?;
        if blob.compiled.map_or(0, |compiled| compiled.id) != id {
            return None;
        }
        let pc = address.wrapping_add(u64::from(!step.was_interrupted));
        let mut is_call_site = false;
        let code = match blob.compiled {
            Some(compiled) => {
                let desc = self.desc(&compiled, pc)?;
                is_call_site = !step.was_interrupted && desc.is_some_and(|desc| desc.is_exact);
                // In a prologue or an epilogue, the next description is of unrelated code.
                let is_in_body = (compiled.body_start..=compiled.body_end).contains(&pc)
                    && (!step.has_shape() || 8 * u64::from(step.words) >= blob.frame_bytes)
                    && !step.by_link;
                let scope = desc.filter(|_| is_in_body).map_or(0, |desc| desc.scope);
                let mut lines = self.scopes(&compiled, scope)?;
                if pc < compiled.body_start {
                    lines = vec![self.metadata(&compiled, 0)?.at(0)];
                }
                JitCode::Function(lines)
            }
            None => JitCode::Stub(stub_name(&self.memory.c_string(blob.name)?).into()),
        };
        // The JVM itself walks through call sites, by their frames' sizes.
        let is_step_right = is_call_site || self.is_step_right(&blob, pc, step);
        if self.blob(address) != Some(blob) {
            self.cache.metadata.retain(|key, _| key.compile_id != id);
            return None;
        }
        Some(JitName {
            code,
            is_step_right,
        })
    }

    fn blob(&self, address: u64) -> Option<Blob> {
        let (layout, offsets) = (&self.layout, &self.offsets);
        let memory = &mut LiveMemory::new(&self.memory, None);
        let blob = find_blob(layout, address, memory).ok()?;
        // A freed blob keeps its header, while the methods that it points to are freed too.
        let block = blob.wrapping_sub(layout.block_header);
        if self
            .memory
            .get::<u8>(block.wrapping_add(offsets.block_is_used))?
            == 0
        {
            return None;
        }
        let name = layout.blob_name.get(memory);
        let is_method = BlobKind::of(memory.peek(name).ok()?) == BlobKind::Method;
        let [immutable, mutable] = [offsets.immutable_data, offsets.mutable_data].map(|area| {
            if area.mask == 0 {
                blob
            } else {
                area.get(memory)
            }
        });
        let code = layout.blob_code.address(memory, blob);
        let compiled = Compiled {
            id: layout.compile_id.get(memory) as u32,
            method: offsets.blob_method.get(memory),
            code,
            body_start: code.wrapping_add(layout.frame_complete.get(memory)),
            body_end: layout.stubs.address(memory, blob),
            pcs_start: offsets.pcs_start.address(memory, immutable),
            pcs_end: offsets.pcs_end.address(memory, immutable),
            scopes: offsets.scopes.address(memory, immutable),
            metadata: offsets.metadata.address(memory, mutable),
        };
        // A method that has been unloaded has a null one.
        (!is_method || compiled.method != 0).then_some(Blob {
            address: blob,
            end: blob.wrapping_add(layout.blob_size.get(memory)),
            name,
            frame_bytes: layout.frame_size.get(memory).wrapping_mul(8),
            compiled: is_method.then_some(compiled),
        })
    }

    /// The description at `pc`, or else the next. The outer `None` is a failure to read.
    fn desc(&self, compiled: &Compiled, pc: u64) -> Option<Option<Found>> {
        let count = compiled.pcs_end.checked_sub(compiled.pcs_start)? / size_of::<PcDesc>() as u64;
        let mut descs: Vec<PcDesc> =
            vec![bytemuck::Zeroable::zeroed(); count.min(MAX_PC_DESCS) as usize];
        let bytes = bytemuck::cast_slice_mut(&mut descs);
        if count != 0 && !self.memory.fill(compiled.pcs_start, bytes) {
            return None;
        }
        let offset = pc.wrapping_sub(compiled.code) as i32;
        let next = descs.get(descs.partition_point(|desc| desc.offset < offset));
        Some(next.map(|desc| Found {
            scope: desc.scope,
            is_exact: desc.offset == offset,
        }))
    }

    /// A scope is its caller's scope, a method's index and a bytecode index plus one.
    fn scopes(&mut self, compiled: &Compiled, mut scope: u32) -> Option<Vec<NamedLine>> {
        let outer = self.metadata(compiled, 0)?;
        let mut lines = Vec::new();
        while scope != 0 && lines.len() < MAX_SCOPES {
            let at = compiled.scopes.wrapping_add(scope.into());
            let bytes: [u8; 3 * Numbers::LONGEST] = self.memory.get(at)?;
            let mut numbers = self.numbers(&bytes);
            scope = numbers.unsigned()?;
            let method = self.metadata(compiled, numbers.unsigned()?)?;
            lines.push(method.at(numbers.unsigned()?.saturating_sub(1) as u16));
        }
        lines.reverse();
        let outer = outer.at(Identity::NO_BYTECODE);
        match lines.first() {
            None => Some(vec![outer]),
            Some(first) => (scope == 0 && first.function == outer.function).then_some(lines),
        }
    }

    fn metadata(&mut self, compiled: &Compiled, index: u32) -> Option<Arc<Method>> {
        let key = MetadataKey {
            compile_id: compiled.id,
            index,
        };
        if let Some(method) = self.cache.metadata.get(&key) {
            return Some(Arc::clone(method));
        }
        let address = match u64::from(index).checked_sub(1) {
            Some(slot) => self.memory.get(compiled.metadata.wrapping_add(8 * slot))?,
            None => compiled.method,
        };
        let method = self.method(address, None)?;
        self.cache.bytes += 2 * size_of::<(MetadataKey, Arc<Method>)>();
        self.cache.metadata.insert(key, Arc::clone(&method));
        Some(method)
    }

    fn is_step_right(&self, blob: &Blob, pc: u64, step: Step) -> bool {
        let (bytes, is_method) = (8 * u64::from(step.words), blob.compiled.is_some());
        if !step.has_shape() {
            return true;
        }
        let memory = LiveMemory::new(&self.memory, None);
        let ahead = memory.look_ahead(pc, blob.address..blob.end, is_method);
        let has_usual_size = bytes == blob.frame_bytes;
        match (ahead.rule, ahead.pushed) {
            (Some(rule), _) if step.by_link != (rule.ra == 0) => false,
            (Some(rule), _) if rule.kind == Kind::SP => bytes == rule.cfa as u64,
            (Some(_), Some(pushed @ 1..)) if is_method => {
                step.by_frame_pointer || bytes == blob.frame_bytes.wrapping_add(pushed)
            }
            (Some(_), _) => step.by_frame_pointer || has_usual_size || bytes <= 16,
            (None, Some(0)) if is_method => bytes <= blob.frame_bytes.max(8),
            (None, Some(pushed)) if is_method => bytes == blob.frame_bytes.wrapping_add(pushed),
            // While a stub is in a call, the JVM walks it by its size too.
            (None, _) => !is_method && has_usual_size && !step.was_interrupted,
        }
    }
}

#[derive(Clone, Copy)]
struct Found {
    scope: u32,
    is_exact: bool,
}

/// Versions divide their stubs among blobs in different ways, and number them.
fn stub_name(name: &str) -> &str {
    name.split_once(" (").map_or(name, |(name, _)| name)
}
