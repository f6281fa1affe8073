//! Reading a pprof file's tables: its strings, mappings, functions and locations.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use super::{about, messages as pb};
use crate::{
    formats::input::limits::Budget,
    profile::{
        Kind, Language, LineIds, Location, LocationId, Module, ModuleId, Placement, Profile, Role,
        TextId, UNKNOWN, file_name,
    },
};

pub struct File<'a> {
    pub tables: &'a pb::Profile,
    /// Only those that are not UTF-8 are copies.
    strings: Vec<Cow<'a, str>>,
}

#[derive(Clone, Copy)]
struct Function {
    name: TextId,
    file: TextId,
    /// None if the function does not say.
    kind: Option<Kind>,
    language: Language,
}

pub fn damaged(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the file is damaged or cut short: {error}")
}

pub fn find<T: Copy>(table: &FxHashMap<u64, T>, what: &str, id: u64) -> Result<T> {
    let found = table.get(&id).copied();
    found.ok_or_else(|| damaged(format_args!("it has no {what} {id}")))
}

/// Our system names are the name, any suffix for its kind, and then any `_[LANGUAGE]`.
fn split_language<'a>(name: &str, system_name: &'a str) -> (&'a str, Language) {
    let split = || {
        let (_, word) = system_name
            .strip_prefix(name)?
            .strip_suffix(']')?
            .rsplit_once("_[")?;
        Some((
            &system_name[..system_name.len() - word.len() - 3],
            Language::named(word)?,
        ))
    };
    split().unwrap_or((system_name, Language::Native))
}

impl<'a> File<'a> {
    pub fn new(tables: &'a pb::Profile) -> Self {
        let strings = tables
            .strings
            .iter()
            .map(|bytes| String::from_utf8_lossy(bytes));
        Self {
            tables,
            strings: strings.collect(),
        }
    }

    pub fn string(&self, id: u64) -> Result<&str> {
        let found = self.strings.get(id as usize).map(|text| &**text);
        found.ok_or_else(|| damaged(format_args!("it has no string {id}")))
    }

    pub fn comments(&self) -> Vec<&str> {
        let ids = self.tables.comments.iter().take(100);
        ids.filter_map(|&id| self.string(id).ok()).collect()
    }

    /// Only our own files have one.
    pub fn saved_measure(&self) -> Option<&str> {
        about::starting(&self.comments(), about::MEASURE).next()
    }

    fn modules(
        &self,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FxHashMap<u64, ModuleId>> {
        let module = |mapping: &pb::Mapping| {
            let (path, build_id) = (self.string(mapping.path)?, self.string(mapping.build_id)?);
            budget.entry(path.len() + build_id.len())?;
            let module = profile.insert_module(Module {
                path: path.to_owned(),
                build_id: build_id.to_owned(),
                placement: (mapping.start != 0 || mapping.file_offset != 0).then_some(Placement {
                    start: mapping.start,
                    end: mapping.end,
                    file_offset: mapping.file_offset,
                }),
            });
            Ok((mapping.id, module))
        };
        self.tables.mappings.iter().map(module).collect()
    }

    fn functions(
        &self,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FxHashMap<u64, Function>> {
        let function = |function: &pb::Function| {
            let (name, system_name) = (
                self.string(function.name)?,
                self.string(function.system_name)?,
            );
            let file = self.string(function.file)?;
            budget.entry(name.len() + file.len())?;
            let (system_name, language) = split_language(name, system_name);
            let is_its = |kind: &Kind| {
                system_name.strip_prefix(name) == Some(Role::of(*kind, false).suffix())
            };
            let kind = [Kind::Kernel, Kind::Jit].into_iter().find(is_its);
            let name = [name, system_name]
                .into_iter()
                .find(|name| !name.is_empty());
            Ok((
                function.id,
                Function {
                    name: profile.text(name.unwrap_or(UNKNOWN)),
                    file: profile.text(file),
                    kind,
                    language,
                },
            ))
        };
        self.tables.functions.iter().map(function).collect()
    }

    pub fn locations(
        &self,
        profile: &mut Profile,
        budget: &mut Budget,
    ) -> Result<FxHashMap<u64, LocationId>> {
        let (modules, functions) = (
            self.modules(profile, budget)?,
            self.functions(profile, budget)?,
        );
        let is_ours = self.saved_measure().is_some();
        let location = |location: &pb::Location| {
            let module = (location.mapping != 0)
                .then(|| find(&modules, "mapping", location.mapping))
                .transpose()?;
            let path = module.map_or("", |module| &profile.module_of(module).path);
            let is_kernel = !is_ours && (path.starts_with("[kernel") || path.ends_with("/vmlinux"));
            let mut kind = if is_kernel { Kind::Kernel } else { Kind::User };
            let (mut lines, mut language) = (Vec::new(), Language::Native);
            for line in location.lines.iter().rev() {
                let function = find(&functions, "function", line.function)?;
                let line = line.line.try_into().unwrap_or(0);
                lines.push(LineIds {
                    function: function.name,
                    file: function.file,
                    line,
                });
                kind = function.kind.unwrap_or(kind);
                language = function.language;
            }
            if lines.is_empty() && !path.is_empty() {
                let name = format!("[{}]", file_name(path).trim_matches(['[', ']']));
                budget.entry(name.len())?;
                lines.push(profile.line(&crate::profile::Line::named(&name)));
            }
            let (address, lines) = (location.address, lines.into());
            Ok((
                location.id,
                profile.insert_location(Location {
                    kind,
                    language,
                    module,
                    address,
                    lines,
                }),
            ))
        };
        self.tables.locations.iter().map(location).collect()
    }
}
