//! A function's name: `Class.method (package/module.py)`. It has no line, and nothing of where the
//! checkout or the environment is, so that it is the same after an edit or on another machine.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{objects::Code, scopes::Scopes};
use crate::stacks::{
    binary::{Binary, Root},
    runtime::Process,
};

/// How many files are remembered for one process.
const MAX_FILES: usize = 4096;
const DEEPEST_PACKAGE: usize = 16;
const LARGEST_SOURCE: u64 = 2 << 20;

pub struct Names {
    pid: u32,
    /// It knows the root of a container that the process may have left by now.
    interpreter: Arc<Binary>,
    files: FxHashMap<String, SourceFile>,
}

struct SourceFile {
    short_path: String,
    /// Before 3.11 code does not know its class, and the source must say.
    scopes: Scopes,
}

impl Names {
    pub fn new(process: &Process) -> Self {
        Self {
            pid: process.pid,
            interpreter: Arc::clone(process.binary),
            files: FxHashMap::default(),
        }
    }

    pub fn of(&mut self, code: &Code, minor: u32) -> String {
        if !self.files.contains_key(&code.file) {
            if self.files.len() >= MAX_FILES {
                self.files.clear();
            }
            let file = self.look_at(&code.file, minor < 11);
            self.files.insert(code.file.clone(), file);
        }
        let file = &self.files[&code.file];
        let name = file.scopes.qualify(&code.name, code.first_line);
        format!("{name} ({})", file.short_path)
    }

    fn look_at(&self, path: &str, needs_scopes: bool) -> SourceFile {
        let in_library = within_library(path).or(path.starts_with('<').then_some(path));
        if let Some(short_path) = in_library.filter(|_| !needs_scopes) {
            return SourceFile {
                short_path: short_path.into(),
                scopes: Scopes::default(),
            };
        }
        let root = Root::at(&format!("/proc/{}/root", self.pid));
        let ours = root.is_none().then(|| Root::at("/")).flatten();
        let root = root.as_ref().or(self.interpreter.root()).or(ours.as_ref());
        let whole = fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap_or_default();
        let whole = whole.join(path);
        let root = root.filter(|_| whole.is_absolute());
        let is_package =
            |folder: &Path| root.is_some_and(|root| root.has(&folder.join("__init__.py")));
        let source = || {
            let mut source = Vec::new();
            let mut file = root?.open(&whole)?.take(LARGEST_SOURCE);
            file.read_to_end(&mut source).ok()?;
            Some(Scopes::of(&String::from_utf8_lossy(&source)))
        };
        SourceFile {
            short_path: in_library.map_or_else(|| within_package(&whole, is_package), Into::into),
            scopes: needs_scopes.then(source).flatten().unwrap_or_default(),
        }
    }
}

/// What follows the folder of installed packages, or else that of the standard library.
fn within_library(path: &str) -> Option<&str> {
    let mut folders = ["/site-packages/", "/dist-packages/"].into_iter();
    let installed = folders.find_map(|folder| Some(path.rsplit_once(folder)?.1));
    installed.or_else(|| {
        let (before, rest) = path.rsplit_once("/python3.")?;
        let is_standard = before.ends_with("/lib") || before.ends_with("/lib64");
        is_standard.then(|| Some(rest.split_once('/')?.1))?
    })
}

/// The path from the outermost package that holds the file, which is how Python imports it.
fn within_package(path: &Path, is_package: impl Fn(&Path) -> bool) -> String {
    let path: PathBuf = path.components().collect();
    let folders = path.ancestors().skip(1).take(DEEPEST_PACKAGE);
    let packages = folders.take_while(|folder| is_package(folder)).count();
    // Even if it has been deleted, this file's folder was a package.
    let packages = packages.max(path.ends_with("__init__.py").into());
    let outside = path.ancestors().nth(packages + 1);
    let short = outside.and_then(|outside| path.strip_prefix(outside).ok());
    short.unwrap_or(&path).to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_path_says_nothing_of_where_the_code_is_installed() {
        for (path, short) in [
            ("/v/lib/python3.12/site-packages/a/b.py", Some("a/b.py")),
            ("/usr/lib/python3/dist-packages/six.py", Some("six.py")),
            ("/usr/lib64/python3.13t/json/tool.py", Some("json/tool.py")),
            ("/home/me/python3.12/app.py", None),
        ] {
            assert_eq!(within_library(path), short);
        }
        let is_package = |folder: &Path| folder.ends_with("shop") || folder.ends_with("shop/cart");
        for (path, short) in [
            ("/home/me/v2/shop/cart/views.py", "shop/cart/views.py"),
            ("/srv/./shop/views.py", "shop/views.py"),
            ("/home/me/v2/run.py", "run.py"),
            ("/gone/blog/__init__.py", "blog/__init__.py"),
            ("run.py", "run.py"),
        ] {
            assert_eq!(within_package(Path::new(path), is_package), short);
        }
    }
}
