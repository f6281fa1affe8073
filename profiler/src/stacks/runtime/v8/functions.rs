//! A function's name, its script's name, and that script's lines.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use profiler_common::v8::{cookie, offset};
use rustc_hash::FxHashMap;

use super::{heap::Heap, source::Outline};
use crate::stacks::{
    runtime::{jit::Source, projects::ScriptFunction},
    symbols::NamedLine,
};

const LONGEST_NAME: u64 = 1024;
/// What is kept of one process's functions and scripts. Beyond it, they are read again.
const MAX_CACHE_BYTES: usize = 16 << 20;

mod script {
    pub const SOURCE: u64 = 8;
    pub const NAME: u64 = 16;
    pub const FIRST_LINE: u64 = 24;
}

/// Bits of a `ScopeInfo`'s flags, each for a part that it may have.
mod scope {
    pub const CLASS_VARIABLE: u32 = 1 << 10;
    pub const NAME: u32 = 3 << 12;
    pub const INFERRED_NAME: u32 = 1 << 14;
    /// The names of this many variables are in a table, and not in the scope itself.
    pub const MANY_VARIABLES: u64 = 75;
}

/// The low bits of a `SharedFunctionInfo`'s flags, for the kinds whose scopes do not hold their names.
mod kind {
    pub const MASK: u32 = 31;
    pub const MODULE: u32 = 1;
    pub const MODULE_WITH_AWAIT: u32 = 2;
    pub const FIELDS: u32 = 24;
    pub const STATIC_FIELDS: u32 = 25;
}

struct Script {
    path: String,
    first_line: i32,
    /// Where each line ends, the last one too. None are known if the source could not be read.
    line_ends: Vec<u32>,
}

pub struct Function {
    title: NamedLine,
    script: Arc<Script>,
}

impl Function {
    /// `position` counts UTF-16 units from the start of the script.
    pub fn at(&self, position: Option<u32>) -> NamedLine {
        let line = position.and_then(|position| {
            let ends = &self.script.line_ends;
            let index = ends.partition_point(|&end| end < position);
            (index < ends.len()).then_some(())?;
            (index as u32 + 1).checked_add_signed(self.script.first_line)
        });
        NamedLine {
            line: line.unwrap_or(0),
            ..self.title.clone()
        }
    }
}

/// Makes the name that people see from a function's and its file's.
pub type Titler = Box<dyn FnMut(ScriptFunction) -> NamedLine + Send>;

/// An object's address, and what tells it from a later one at that address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    address: u64,
    cookie: u64,
}

pub struct Functions {
    title: Titler,
    functions: FxHashMap<Key, Arc<Function>>,
    scripts: FxHashMap<Key, Arc<Script>>,
    bytes: usize,
}

impl Functions {
    pub fn new(title: Titler) -> Self {
        Self {
            title,
            functions: FxHashMap::default(),
            scripts: FxHashMap::default(),
            bytes: 0,
        }
    }

    /// The function that had this `SharedFunctionInfo` and this cookie.
    pub fn get(
        &mut self,
        heap: &Heap<impl Source>,
        shared: u64,
        cookie: u32,
    ) -> Option<Arc<Function>> {
        let key = Key {
            address: shared,
            cookie: cookie.into(),
        };
        if let Some(function) = self.functions.get(&key) {
            return Some(Arc::clone(function));
        }
        if self.bytes > MAX_CACHE_BYTES {
            (self.functions, self.scripts, self.bytes) = Default::default();
        }
        let read_name = || (heap.cookie_of(shared)? == cookie).then(|| heap.name_of(shared))?;
        let name = read_name()?;
        let script = self.script(heap, heap.script_of(shared)?)?;
        // A collection may have moved any part of it while that was read.
        (read_name()? == name && heap.cookie_of(shared)? == cookie).then_some(())?;
        let title = (self.title)(ScriptFunction {
            name: if name.is_empty() {
                "<anonymous>".into()
            } else {
                name
            },
            file: script.path.clone(),
        });
        self.bytes += 128 + title.function.len() + script.path.len();
        let function = Arc::new(Function { title, script });
        self.functions.insert(key, Arc::clone(&function));
        Some(function)
    }

    fn script(&mut self, heap: &Heap<impl Source>, address: u64) -> Option<Arc<Script>> {
        let cookie = heap.word(address, offset::SCRIPT_ID)?;
        let key = Key { address, cookie };
        if let Some(script) = self.scripts.get(&key) {
            return Some(Arc::clone(script));
        }
        let fields = || heap.get::<[u64; 2]>(address, script::SOURCE);
        let before @ [source, _] = fields()?;
        let name = heap.word(address, script::NAME)?;
        let name = match heap.type_of(name).map(|_| heap.is_string(name))? {
            true => heap.text(name, LONGEST_NAME)?,
            false => String::new(),
        };
        // A source that has just been freed has no type. Its copy can be read a moment later.
        heap.type_of(source)?;
        let Outline { line_ends, url } = Outline::read(heap, source).unwrap_or_default();
        let script = Arc::new(Script {
            path: path_of(url.filter(|_| name.is_empty()).unwrap_or(name)),
            first_line: heap.integer(address, script::FIRST_LINE)?,
            line_ends,
        });
        (fields()? == before && heap.word(address, offset::SCRIPT_ID)? == cookie).then_some(())?;
        self.bytes += 128 + script.path.len() + 4 * script.line_ends.len();
        self.scripts.insert(key, Arc::clone(&script));
        Some(script)
    }
}

/// A module's name is a URL, and code from `eval` may have none.
fn path_of(name: String) -> String {
    match name.strip_prefix("file://") {
        Some(path) => percent_decode_str(path).decode_utf8_lossy().into_owned(),
        None if name.is_empty() => "<eval>".into(),
        None => name,
    }
}

/// The path of a library's file from its package on, and of a bundled one from its project on.
/// Node's own are named as they are.
pub fn short_path(path: &str) -> Option<&str> {
    match path.rsplit_once("/node_modules/") {
        Some((_, within)) => Some(within),
        None if path.starts_with("webpack") => Some(path.split_once("/./")?.1),
        None => path.starts_with("node:").then_some(path),
    }
}

impl<S: Source> Heap<S> {
    /// What the step finds for this `SharedFunctionInfo`.
    pub fn cookie_of(&self, shared: u64) -> Option<u32> {
        let layout = &self.offsets.layout;
        let script = self.word(
            self.typed(shared, self.offsets.types.shared)?,
            layout.script,
        )?;
        let id = self.word(script, offset::SCRIPT_ID)?;
        Some(cookie(id, self.get::<u32>(shared, layout.number)?.into()))
    }

    fn script_of(&self, shared: u64) -> Option<u64> {
        /// While a debugger or coverage is on, V8 11 puts a `DebugInfo` between the two.
        const IN_DEBUG_INFO: u64 = 24;
        let (script, kind) = (self.offsets.layout.script, self.offsets.types.script);
        let script = self.word(shared, script)?;
        (self.typed(script, kind)).or_else(|| self.typed(self.word(script, IN_DEBUG_INFO)?, kind))
    }

    /// The name that the function was given, or else that of what it was assigned to.
    fn name_of(&self, shared: u64) -> Option<String> {
        match self.get::<u32>(shared, self.offsets.layout.number - 4)? & kind::MASK {
            kind::MODULE | kind::MODULE_WITH_AWAIT => return Some(String::new()),
            kind::FIELDS => return Some("<instance_members_initializer>".into()),
            kind::STATIC_FIELDS => return Some("<static_initializer>".into()),
            _ => {}
        }
        let scope = self.word(shared, self.offsets.version.name)?;
        if self.type_of(scope)? != self.offsets.types.scope {
            return self.text(scope, LONGEST_NAME);
        }
        let flags: u32 = self.get(scope, self.offsets.version.scope_flags)?;
        let has = |part: u32| u64::from(flags & part != 0);
        let variables = u64::try_from(self.integer(scope, 24)?).ok()?;
        let names = if variables < scope::MANY_VARIABLES {
            variables
        } else {
            1
        };
        let own = self.offsets.scope_variables + names + variables + has(scope::CLASS_VARIABLE);
        let inferred = own + 2 * has(scope::NAME);
        for (part, index) in [(scope::NAME, own), (scope::INFERRED_NAME, inferred)] {
            // A name that is lacking may be zero, `undefined`, or empty.
            if has(part) != 0
                && let name @ 1.. = self.word(scope, 8 + 8 * index)?
                && self.type_of(name).map(|_| self.is_string(name))?
                && self.length(name)? > 0
            {
                return self.text(name, LONGEST_NAME);
            }
        }
        Some(String::new())
    }
}
