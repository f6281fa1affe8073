//! Finding and reading a source file that debug information names.

use std::{
    fs::Metadata,
    io::Read,
    path::{Component, Path, PathBuf},
};

use crate::stacks::binary::open_regular;

const MAX_BYTES: u64 = 64 << 20;

pub struct Source {
    /// Where it was found.
    pub path: PathBuf,
    pub metadata: Metadata,
    pub text: String,
}

impl Source {
    /// Under each of `folders`, with ever less of the recorded path; or else at that path.
    pub fn find(path: &str, folders: &[PathBuf]) -> Option<Self> {
        let parts: Vec<Component> = Path::new(path).components().collect();
        let named = parts
            .iter()
            .rev()
            .take_while(|part| matches!(part, Component::Normal(_)))
            .count();
        let tails: Vec<PathBuf> = (1..=named)
            .rev()
            .map(|length| parts[parts.len() - length..].iter().collect())
            .collect();
        let moved = folders
            .iter()
            .flat_map(|folder| tails.iter().map(|tail| folder.join(tail)));
        let (file, path) = moved
            .chain([path.into()])
            .find_map(|path| Some((open_regular(&path)?, path)))?;
        let mut bytes = Vec::new();
        (&file).take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(Self {
            path,
            metadata: file.metadata().ok()?,
            text: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }
}
