//! What a frame is: its module, its address, and its place in the source.

use super::{ModuleId, TextId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    User,
    Kernel,
    Jit,
    /// Not code, but a remark on the stack, such as `[truncated]`.
    Marker,
}

/// The language of a frame that a runtime interprets or compiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Language {
    /// Machine code from a file, or code whose language is unknown.
    #[default]
    Native,
    Python,
    Ruby,
    Php,
    Java,
    JavaScript,
}

impl Language {
    /// Saved profiles hold these names, so none may change.
    const NAMES: [(Self, &str); 5] = [
        (Self::Python, "python"),
        (Self::Ruby, "ruby"),
        (Self::Php, "php"),
        (Self::Java, "java"),
        (Self::JavaScript, "javascript"),
    ];

    pub fn name(self) -> Option<&'static str> {
        let found = Self::NAMES.iter().find(|(language, _)| *language == self);
        found.map(|&(_, name)| name)
    }

    pub fn named(name: &str) -> Option<Self> {
        let found = Self::NAMES.iter().find(|(_, known)| *known == name);
        found.map(|&(language, _)| language)
    }
}

/// A place in a function's source. "" and 0 mean unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl<'a> Line<'a> {
    /// A function whose source is unknown.
    pub fn named(function: &'a str) -> Self {
        Self {
            function,
            ..Self::default()
        }
    }
}

/// A [`Line`], interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineIds {
    pub function: TextId,
    pub file: TextId,
    pub line: u32,
}

/// A file of code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    /// In hexadecimal; empty if unknown.
    pub build_id: String,
    /// Other tools keep run-time addresses, and this says where the file was mapped. Without it,
    /// addresses are the file's own.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
}

/// One machine frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub kind: Kind,
    pub language: Language,
    pub module: Option<ModuleId>,
    pub address: u64,
    /// Never empty. Outermost first: every line after the first is inlined.
    pub lines: Box<[LineIds]>,
}
