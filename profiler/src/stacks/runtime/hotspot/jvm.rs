//! One running JVM: stepping through its frames, and naming them.

use std::sync::Arc;

use profiler_common::{
    arch::native::Registers,
    hotspot::{self, Identity, Layout},
    jit::JitFrame,
    script::ScriptEnd,
    walk::{Cursor, Memory, WalkEnd},
};
use rustc_hash::FxHashMap;

use super::{
    blobs::MetadataKey,
    layout::Offsets,
    methods::{Method, MethodKey},
};
use crate::stacks::{
    runtime::jit::{Jit, JitCode, JitName, LiveMemory, Source},
    unwind::JitStep,
};
use crate::sys::clock;

/// What is kept of one JVM's methods. Beyond it, they are read again.
const MAX_CACHE_BYTES: usize = 8 << 20;
/// In nanoseconds. No JVM collects, unloads a class and loads another in less.
const QUICKEST_REUSE: u64 = 1_000_000;
const GONE: JitCode = JitCode::Gap(ScriptEnd::UNNAMED);

pub struct Jvm<S> {
    pub memory: S,
    pub layout: Layout,
    pub offsets: Offsets,
    pub cache: Cache,
    /// The count of collections, and when it was first seen to be that.
    collections: Option<u32>,
    collected_by: u64,
}

#[derive(Default)]
pub struct Cache {
    pub methods: FxHashMap<MethodKey, Arc<Method>>,
    pub metadata: FxHashMap<MetadataKey, Arc<Method>>,
    pub bytes: usize,
}

impl<S: Source> Jvm<S> {
    pub fn new(memory: S, layout: Layout, offsets: Offsets) -> Self {
        Self {
            collections: memory.get(offsets.collections),
            collected_by: clock::now(),
            memory,
            layout,
            offsets,
            cache: Cache::default(),
        }
    }
}

impl<S: Source> JitStep for Jvm<S> {
    fn covers(&self, address: u64) -> bool {
        self.layout.covers(address)
    }

    fn step(
        &self,
        leaf: &Registers,
        cursor: &mut Cursor,
        stack: &mut dyn Memory,
        frame: &mut JitFrame,
    ) -> Result<(), WalkEnd> {
        let memory = &mut LiveMemory::new(&self.memory, Some(stack));
        hotspot::step(&self.layout, leaf, cursor, memory, frame)
    }
}

impl<S: Source> Jit for Jvm<S> {
    /// Only a collection unloads classes.
    fn may_have_reused_since(&mut self, time: u64) -> bool {
        let (count, now) = (self.memory.get(self.offsets.collections), clock::now());
        if count != self.collections {
            (self.collections, self.collected_by) = (count, now);
        }
        // A count of zero has always been that.
        count != Some(0) && time < self.collected_by && now.saturating_sub(time) > QUICKEST_REUSE
    }

    fn name(&mut self, frame: &JitFrame) -> JitName {
        if self.cache.bytes > MAX_CACHE_BYTES {
            self.cache = Cache::default();
        }
        let code = match Identity::unpack(frame.identity) {
            Identity::Unknown if self.layout.is_interpreter(frame.address) => {
                JitCode::Stub("Interpreter".into())
            }
            Identity::Unknown => GONE,
            Identity::Glue => JitCode::Glue,
            Identity::Frozen => JitCode::Gap(ScriptEnd::FROZEN),
            Identity::Interpreted {
                method,
                bytecode_index,
                cookie,
            } => match self.method(method, Some(cookie)) {
                Some(method) => JitCode::Function(vec![method.at(bytecode_index)]),
                None => GONE,
            },
            Identity::Blob { compile_id, step } => {
                // With its code gone, only the step from a method's call needs no check.
                let gone = JitName {
                    code: GONE,
                    is_step_right: compile_id != 0 && !step.was_interrupted,
                };
                return (self.name_blob(frame.address, compile_id, step)).unwrap_or(gone);
            }
        };
        JitName {
            code,
            is_step_right: true,
        }
    }
}
