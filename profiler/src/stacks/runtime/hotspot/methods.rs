//! A method's name, file and lines, from the JVM's metadata.

use std::sync::Arc;

use profiler_common::hotspot::{self, Identity, read_method};

use super::{
    jvm::Jvm,
    numbers::{LineTable, Numbers},
};
use crate::stacks::{
    runtime::jit::{LiveMemory, Source},
    symbols::NamedLine,
};

/// A class file allows longer names, which no compiler makes.
const MAX_NAME: usize = 2048;
const MAX_LINE_TABLE: u64 = 128 << 10;
const HAS_LINE_TABLE: u64 = 1;

pub struct Method {
    name: Arc<str>,
    file: Option<Arc<str>>,
    lines: LineTable,
}

impl Method {
    pub fn at(&self, bytecode_index: u16) -> NamedLine {
        NamedLine {
            function: Arc::clone(&self.name),
            file: self.file.clone(),
            line: match bytecode_index {
                Identity::NO_BYTECODE => 0,
                index => self.lines.line(index),
            },
        }
    }

    /// About how much memory it takes.
    fn bytes(&self) -> usize {
        128 + 2 * self.name.len() + size_of_val(&self.lines.0[..])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MethodKey {
    address: u64,
    cookie: u64,
}

/// A class's name as Java writes it, less what differs from run to run: the address of a hidden
/// class, and the number of a lambda's.
pub fn class_name(internal: &str) -> String {
    let name = internal
        .split_once("+0x")
        .map_or(internal, |(name, _)| name);
    let name = match name.rsplit_once('$') {
        Some((head, _)) if head.ends_with("$$Lambda") => head,
        _ => name,
    };
    name.replace('/', ".")
}

impl<S: Source> Jvm<S> {
    /// With a `cookie`, only if the method at `address` is still that one.
    pub(super) fn method(&mut self, address: u64, cookie: Option<u64>) -> Option<Arc<Method>> {
        let known = |cookie: u64| self.cache.methods.get(&MethodKey { address, cookie });
        if let Some(method) = cookie.and_then(known) {
            return Some(Arc::clone(method));
        }
        let mut memory = LiveMemory::new(&self.memory, None);
        let found = read_method(&self.layout, address, &mut memory).ok()?;
        if cookie.is_some_and(|cookie| cookie != found.cookie) {
            return None;
        }
        if let Some(method) = known(found.cookie) {
            return Some(Arc::clone(method));
        }
        let method = Arc::new(self.describe(&found, &memory)?);
        if read_method(&self.layout, address, &mut memory) != Ok(found) {
            return None;
        }
        let cookie = found.cookie;
        self.cache.bytes += method.bytes();
        let key = MethodKey { address, cookie };
        self.cache.methods.insert(key, Arc::clone(&method));
        Some(method)
    }

    /// `loaded` holds its `ConstMethod`.
    fn describe(&self, found: &hotspot::Method, loaded: &LiveMemory<S>) -> Option<Method> {
        let (layout, offsets) = (&self.layout, &self.offsets);
        let pool = layout.constants.get(loaded);
        let constant = |index: u64| {
            let entry = pool
                .wrapping_add(offsets.pool_header)
                .wrapping_add(8 * index);
            self.symbol(self.memory.get::<u64>(entry)? & !1)
        };
        let class = self.symbol(found.class_name)?;
        let name = constant(layout.name_index.get(loaded) & 0xffff)?;

        let owner = match offsets.is_source_file_in_pool {
            true => pool,
            false => found.class,
        };
        let file_index: u16 = (self.memory).get(owner.wrapping_add(offsets.source_file_index))?;
        let file = (file_index != 0).then(|| constant(file_index.into()));
        // Sources lie in their package's folder.
        let package = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];

        let mut lines = LineTable::default();
        if offsets.method_flags.get(loaded) & HAS_LINE_TABLE != 0 {
            let start = layout
                .bytecodes
                .checked_add(layout.code_length.get(loaded))?;
            let size = offsets.const_method_size.get(loaded).checked_mul(8)?;
            let len = size.checked_sub(start)?.min(MAX_LINE_TABLE) as usize;
            let bytes = (self.memory).bytes(found.const_method.wrapping_add(start), len)?;
            lines = LineTable::read(self.numbers(&bytes)).unwrap_or_default();
        }
        Some(Method {
            name: format!("{}.{name}", class_name(&class)).into(),
            file: file.flatten().map(|file| format!("{package}{file}").into()),
            lines,
        })
    }

    pub(super) fn numbers<'a>(&self, bytes: &'a [u8]) -> Numbers<'a> {
        Numbers {
            bytes,
            excluded: self.offsets.excluded_bytes,
        }
    }

    /// What is not plausible as a name may be any memory, and must reach no profile.
    fn symbol(&self, address: u64) -> Option<String> {
        let length: u16 = (self.memory).get(address.wrapping_add(self.offsets.symbol_length))?;
        let length = Some(usize::from(length)).filter(|length| (1..=MAX_NAME).contains(length))?;
        let bytes = (self.memory).bytes(address.wrapping_add(self.offsets.symbol_body), length)?;
        let text = cesu8::from_java_cesu8(&bytes).ok()?;
        (!text.contains(char::is_control)).then(|| text.into_owned())
    }
}
