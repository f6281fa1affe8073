//! Naming a function by its file's path within its project, which is the same wherever the
//! project is checked out.

use std::{path::Path, sync::Arc};

use profiler_common::script::ScriptFrame;
use rustc_hash::FxHashMap;

use super::Process;
use crate::stacks::{
    binary::{Binary, Root},
    symbols::NamedLine,
};

/// How many files are remembered for one process.
const MAX_FILES: usize = 4096;
const DEEPEST_FILE: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct ScriptFunction {
    pub name: String,
    /// Empty for a function that is written in C.
    pub file: String,
}

pub struct Projects {
    pid: u32,
    /// It knows the root of a container that the process may have left by now.
    interpreter: Arc<Binary>,
    /// The name of a file at the top of each project.
    manifest: &'static str,
    short_paths: FxHashMap<String, String>,
}

impl Projects {
    pub fn new(process: &Process, manifest: &'static str) -> Self {
        Self {
            pid: process.pid,
            interpreter: Arc::clone(process.binary),
            manifest,
            short_paths: FxHashMap::default(),
        }
    }

    /// The frame's position is its line. `known` shortens the paths that are in no project.
    pub fn line(
        &mut self,
        ScriptFunction { mut name, file }: ScriptFunction,
        frame: &ScriptFrame,
        known: fn(&str) -> Option<&str>,
    ) -> NamedLine {
        if !file.is_empty() {
            let short = known(&file).unwrap_or_else(|| self.short_path(&file));
            name = format!("{name} ({short})");
        }
        NamedLine {
            function: name.into(),
            file: (!file.is_empty()).then(|| file.into()),
            line: frame.position as u32,
        }
    }

    fn short_path(&mut self, path: &str) -> &str {
        if self.short_paths.len() >= MAX_FILES {
            self.short_paths.clear();
        }
        self.short_paths.entry(path.into()).or_insert_with(|| {
            let root = Root::at(&format!("/proc/{}/root", self.pid));
            let ours = root.is_none().then(|| Root::at("/")).flatten();
            let root = root.as_ref().or(self.interpreter.root()).or(ours.as_ref());
            within_project(Path::new(path), |folder| {
                root.is_some_and(|root| root.has(&folder.join(self.manifest)))
            })
        })
    }
}

/// Only the file's name, if it is in no project.
fn within_project(path: &Path, is_project: impl Fn(&Path) -> bool) -> String {
    let mut folders = path.ancestors().skip(1).take(DEEPEST_FILE);
    let project = folders.find(|folder| folder.is_absolute() && is_project(folder));
    let short = project
        .or(path.parent())
        .and_then(|top| path.strip_prefix(top).ok());
    short.unwrap_or(path).to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_starts_at_the_nearest_project() {
        let is_project = |folder: &Path| folder.ends_with("shop");
        for (path, short) in [
            ("/srv/shop/app/models/cart.rb", "app/models/cart.rb"),
            ("/shop/v2/shop/index.php", "index.php"),
            ("/home/me/tools/run.rb", "run.rb"),
            ("-e", "-e"),
        ] {
            assert_eq!(within_project(Path::new(path), is_project), short);
        }
    }
}
