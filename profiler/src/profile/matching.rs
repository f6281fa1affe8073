//! Matching functions across edits and checkouts, where a name holds a line, a path or a serial number.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Kind, Language, Line, Profile, file_name};

/// As perf maps give them: V8's `parse json.js:12`, and CPython's `py::parse:/app/json.py`.
static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:py::([^:]+):(.+)|((?:[gs]et )?[^ ]+) (.+):\d+)$").expect("a valid pattern")
});
/// The numbers that compilers give to copies of a function, and that a JVM gives to a lambda.
static SERIAL: LazyLock<Regex> = LazyLock::new(|| {
    let clone = r"\.(?:constprop|isra|part|lto_priv|llvm|__uniq|specialized)\.\d+";
    let lambda = r"(\$\$Lambda)(?:\$\d+)?[/.]0x[0-9a-f]+";
    Regex::new(&format!("{clone}|{lambda}")).expect("a valid pattern")
});

/// What is left of a name that no edit or checkout changes. `bare` has the names of script
/// functions, some of which come from a runtime's own tables and name no file.
fn stable_name(name: &str, is_script: bool, bare: &FxHashSet<&str>) -> String {
    if is_script && let Some(found) = SCRIPT.captures(name) {
        let (_, [function, file]) = found.extract();
        return match bare.contains(function) {
            true => function.to_owned(),
            false if name.starts_with("py::") => format!("py::{function}:{}", file_name(file)),
            false => format!("{function} {file}"),
        };
    }
    SERIAL.replace_all(name, "$1").into_owned()
}

/// Each function, and whether it is a script's.
fn functions(runs: &[Profile]) -> FxHashMap<&str, bool> {
    let mut functions = FxHashMap::default();
    for run in runs {
        for location in run.locations() {
            let is_script = location.kind == Kind::Jit || location.language != Language::Native;
            for line in &location.lines {
                *functions.entry(run.text_of(line.function)).or_default() |= is_script;
            }
        }
    }
    functions
}

/// Gives one name to the functions that the two sides spell differently. The others keep theirs.
pub fn share_names(sides: &mut [Vec<Profile>; 2]) {
    let functions = sides.each_ref().map(|runs| functions(runs));
    let scripts = functions.iter().flatten();
    let bare = scripts.filter_map(|(&name, &is_script)| is_script.then_some(name));
    let bare: FxHashSet<&str> = bare.collect();
    let mut spellings: FxHashMap<String, [BTreeSet<&str>; 2]> = FxHashMap::default();
    for (side, functions) in functions.iter().enumerate() {
        for (name, &is_script) in functions {
            let stable = stable_name(name, is_script, &bare);
            spellings.entry(stable).or_default()[side].insert(name);
        }
    }
    let mut renamed: FxHashMap<String, String> = FxHashMap::default();
    for (stable, [before, after]) in &spellings {
        if before != after && !before.is_empty() && !after.is_empty() {
            let names = before.union(after);
            renamed.extend(names.map(|&name| (name.to_owned(), stable.clone())));
        }
    }
    if renamed.is_empty() {
        return;
    }
    for run in sides.iter_mut().flatten() {
        *run = run.with_lines(|_, location| {
            let lines = location.lines.iter().map(|&ids| {
                let line = run.line_of(ids);
                let stable = renamed.get(line.function).map(String::as_str);
                let function = stable.unwrap_or(line.function);
                Line { function, ..line }
            });
            Some(lines.collect())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_folders_and_serial_numbers_are_dropped() {
        let bare = FxHashSet::from_iter(["known", "Tree.walk"]);
        for (name, stable) in [
            ("parse json.js:12", "parse json.js"),
            ("get size my set.js:4", "get size my set.js"),
            ("run node:internal/main:7", "run node:internal/main"),
            ("known a.js:3", "known"),
            ("py::main:/ci/7/a.py", "py::main:a.py"),
            ("py::Tree.walk:/ci/7/a.py", "Tree.walk"),
            ("sort.constprop.0.isra.1", "sort"),
            ("A$$Lambda$14/0x0000000800c03000.run", "A$$Lambda.run"),
            ("main.func1", "main.func1"),
        ] {
            assert_eq!(stable_name(name, true, &bare), stable);
        }
        assert_eq!(stable_name("native a:1", false, &bare), "native a:1");
    }
}
