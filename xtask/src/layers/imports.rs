//! Finds what each module of a crate names, in `use` trees and in paths anywhere in its code.
//! Test code is left out.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path. A module's path starts below the crate's root.
pub type Segments = Vec<String>;

/// Gives the text of a file by its path from `src`, or None if there is no such file.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The longest chain of re-exports that is followed. It also ends `use log::log`.
const MAX_HOPS: usize = 8;

pub enum Target {
    Module(Segments),
    /// The first word of a path that leads to none of our modules: a crate, or a local type.
    Other(String),
}

pub struct Import {
    pub from: Segments,
    pub to: Target,
    /// `FILE:LINE`
    pub place: String,
}

struct WrittenPath {
    segments: Segments,
    line: usize,
}

#[derive(Default)]
struct Module {
    file: String,
    paths: Vec<WrittenPath>,
    /// The path behind each name that a `use` brings in.
    aliases: BTreeMap<String, Segments>,
}

#[derive(Default)]
pub struct Crate {
    modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Reads `main.rs` and the modules that it declares.
    pub fn read(read_file: ReadFile) -> Result<Self> {
        let mut all = Self::default();
        all.add_file(&[], read_file)?;
        Ok(all)
    }

    pub fn modules(&self) -> impl Iterator<Item = &Segments> {
        self.modules.keys()
    }

    pub fn is_folder(&self, module: &[String]) -> bool {
        self.modules[module].file.ends_with("/mod.rs")
    }

    /// A path that goes through a re-export imports both the module that it names and the source.
    pub fn imports(&self) -> Vec<Import> {
        let mut imports = Vec::new();
        for (from, module) in &self.modules {
            for path in &module.paths {
                let targets = self.resolve(from, &path.segments, MAX_HOPS);
                imports.extend(targets.into_iter().map(|to| Import {
                    from: from.clone(),
                    to,
                    place: format!("{}:{}", module.file, path.line),
                }));
            }
        }
        imports
    }

    fn resolve(&self, from: &[String], path: &[String], hops: usize) -> Vec<Target> {
        let mut at = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.modules.contains_key(&child) => at = child,
                _ => {
                    let mut targets = match self.modules[&at].aliases.get(segment) {
                        Some(alias) if hops > 0 => {
                            self.resolve(&at, &[alias, &path[index + 1..]].concat(), hops - 1)
                        }
                        _ => Vec::new(),
                    };
                    targets.push(match index {
                        0 => Target::Other(segment.clone()),
                        _ => Target::Module(at),
                    });
                    return targets;
                }
            }
        }
        vec![Target::Module(at)]
    }

    fn add_file(&mut self, module: &[String], read_file: ReadFile) -> Result<()> {
        let stem = if module.is_empty() {
            "main".into()
        } else {
            module.join("/")
        };
        let (text, file) = [format!("{stem}.rs"), format!("{stem}/mod.rs")]
            .into_iter()
            .find_map(|file| Some((read_file(&file)?, file)))
            .with_context(|| format!("the module {stem} has no file"))?;
        let tokens = text.parse().map_err(|error| anyhow!("{file}: {error}"))?;
        self.module(module).file = file;
        self.scan(tokens, module, read_file)
    }

    fn module(&mut self, module: &[String]) -> &mut Module {
        self.modules.entry(module.to_vec()).or_default()
    }

    fn scan(&mut self, tokens: TokenStream, module: &[String], read_file: ReadFile) -> Result<()> {
        use TokenTree::{Group, Ident};

        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let taken = match rest {
                [hash, Group(attribute), ..] if is(hash, '#') && is_cfg_test(attribute) => {
                    let end = rest
                        .iter()
                        .position(|token| is(token, ';') || braced(token).is_some());
                    end.map_or(rest.len(), |end| end + 1)
                }
                [Ident(keyword), Ident(name), body, ..] if keyword == "mod" => {
                    let child = [module, &[name.to_string()]].concat();
                    match braced(body) {
                        Some(body) => {
                            self.module(&child).file = self.module(module).file.clone();
                            self.scan(body, &child, read_file)?;
                        }
                        None => self.add_file(&child, read_file)?,
                    }
                    3
                }
                [Ident(keyword), tree @ ..] if keyword == "use" => {
                    1 + self.module(module).add_tree(tree, Vec::new(), true)
                }
                [Ident(_), first, second, ..] if is(first, ':') && is(second, ':') => {
                    self.module(module).add_tree(rest, Vec::new(), false)
                }
                [Group(group), ..] => {
                    self.scan(group.stream(), module, read_file)?;
                    1
                }
                _ => 1,
            };
            rest = &rest[taken..];
        }
        Ok(())
    }
}

impl Module {
    /// Adds the path or the `use` tree that the tokens start with. Returns how many it took.
    fn add_tree(&mut self, tokens: &[TokenTree], mut segments: Segments, is_use: bool) -> usize {
        let Some(first) = tokens.first() else {
            return 0;
        };
        let mut rest = tokens;
        loop {
            if let [TokenTree::Ident(name), after @ ..] = rest {
                if name != "self" || segments.is_empty() {
                    segments.push(name.to_string());
                }
                rest = after;
            }
            match rest {
                [first, second, after @ ..] if is(first, ':') && is(second, ':') => rest = after,
                _ => break,
            }
        }
        if is_use && let Some(branches) = rest.first().and_then(braced) {
            let branches: Vec<TokenTree> = branches.into_iter().collect();
            for branch in branches.split(|token| is(token, ',')) {
                self.add_tree(branch, segments.clone(), true);
            }
            return tokens.len() - rest.len() + 1;
        }
        let name = match rest {
            [TokenTree::Ident(keyword), name, ..] if keyword == "as" => Some(name.to_string()),
            [star, ..] if is(star, '*') => None,
            _ => segments.last().cloned(),
        };
        if is_use && let Some(name) = name {
            self.aliases.insert(name, segments.clone());
        }
        let line = first.span().start().line;
        self.paths.push(WrittenPath { segments, line });
        tokens.len() - rest.len()
    }
}

fn is(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

fn braced(token: &TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}

fn is_cfg_test(attribute: &proc_macro2::Group) -> bool {
    let text = attribute.stream().to_string().replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}
