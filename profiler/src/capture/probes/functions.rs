//! From patterns to functions, each with the places of its probes.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use profiler_common::calls::cookie;

use super::{
    code::{Plan, plan},
    files::Files,
    symbols::{Kind, Symbol, Symbols, file_offset},
    uprobes::Probe,
};
use crate::{
    capture::{
        counters::{Wildcard, nearest},
        targets::libraries::is_native,
    },
    formats::printable,
    profile::grouped,
    stacks::{
        binary::{Binary, GoVersion},
        symbols::DebugFiles,
    },
    sys::failure::Failure,
};

const MAX_FUNCTIONS: usize = 20_000;

/// `[FILE:]PATTERN`
pub struct Pattern {
    file: Option<String>,
    text: String,
    wildcard: Wildcard,
}

impl Pattern {
    pub fn parse(whole: &str) -> Result<Self> {
        // C++ and Rust names have colons, but only in pairs.
        let is_single =
            |&at: &usize| !whole[..at].ends_with(':') && !whole[at + 1..].starts_with(':');
        let (file, text) = match whole.match_indices(':').map(|(at, _)| at).find(is_single) {
            Some(at) => (
                Some(&whole[..at]).filter(|file| !file.is_empty()),
                &whole[at + 1..],
            ),
            None => (None, whole),
        };
        if text.is_empty() {
            return Err(Failure::usage(
                "a pattern needs a name, such as parse, 'parse_*' or libc:malloc",
            ));
        }
        Ok(Self {
            file: file.map(String::from),
            text: text.to_owned(),
            wildcard: Wildcard::new(text)?,
        })
    }

    pub fn is_for_kernel(&self) -> bool {
        self.file.as_deref() == Some("kernel")
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn matches(&self, symbol: &Symbol) -> bool {
        !symbol.is_fragment()
            && (self.wildcard.matches(&symbol.raw) || self.wildcard.matches(&symbol.name()))
    }
}

pub struct Function {
    pub name: String,
    pub symbol: String,
    pub address: u64,
    pub binary: Arc<Binary>,
    /// The index of the function's file in `Files`.
    pub file: usize,
    pub is_go: bool,
    /// Where the probes go, or why the function cannot be counted.
    pub plan: Result<Plan, &'static str>,
}

impl Function {
    pub fn new(symbols: &Symbols, file: usize, symbol: &Symbol) -> Self {
        let (binary, address) = (&symbols.binary, symbol.addresses.start);
        let is_go = symbol.kind == Kind::Go;
        let mut plan = match symbol.kind {
            Kind::Resolver => Err(
                "the loader replaces it with a version for this processor. With the file's debug \
                 symbols installed, match those: `__strlen_*` for `strlen`",
            ),
            _ => plan(symbols, address, is_go),
        };
        let is_old_go = is_go
            && binary
                .go()
                .is_some_and(|table| table.version() < GoVersion::V1_18);
        if is_old_go && cfg!(target_arch = "x86_64") {
            const WHY: &str = "before Go 1.18, no register says which goroutine is running";
            plan = plan.and_then(|plan| {
                if plan.loops {
                    Err(WHY)
                } else {
                    Ok(Plan {
                        returns: Err(WHY),
                        ..plan
                    })
                }
            });
        }
        Self {
            name: symbol.name(),
            symbol: symbol.raw.clone(),
            address,
            binary: Arc::clone(binary),
            file,
            is_go,
            plan,
        }
    }

    /// The addresses of its probed returns, in order.
    pub fn returns(&self) -> &[u64] {
        match &self.plan {
            Ok(Plan {
                returns: Ok(returns),
                ..
            }) => returns,
            _ => &[],
        }
    }

    /// The function's probes, which count its calls in `slot`.
    pub fn probes(&self, slot: u32) -> Vec<Probe> {
        let Ok(plan) = &self.plan else {
            return Vec::new();
        };
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        let returns = plan.returns.iter().flatten();
        let mut probes: BTreeMap<u64, u64> =
            returns.map(|&address| (address, cookie::RETURNS)).collect();
        *probes.entry(plan.entry).or_default() |= cookie::ENTERS
            | flag(plan.returns.is_ok(), cookie::TIMED)
            | flag(plan.loops, cookie::LOOPS);
        let common = u64::from(slot) | flag(self.is_go, cookie::GO);
        let probe = |(address, flags)| {
            Some(Probe {
                offset: file_offset(&self.binary, address)?,
                cookie: common | flags,
            })
        };
        probes.into_iter().filter_map(probe).collect()
    }
}

/// The functions that match, in the order of their files. Every pattern must match.
pub fn select(
    patterns: &[Pattern],
    files: &mut Files,
    debug_files: &DebugFiles,
) -> Result<Vec<Function>> {
    let mut read: BTreeMap<usize, Symbols> = BTreeMap::new();
    // By file and address, the symbols that match.
    let mut chosen: BTreeMap<(usize, u64), Vec<usize>> = BTreeMap::new();
    for pattern in patterns {
        let rounds = match &pattern.file {
            Some(name) => vec![files.named(name)?],
            None => {
                let (programs, libraries) =
                    (0..files.all.len()).partition(|&file| files.all[file].is_program);
                vec![programs, libraries]
            }
        };
        let mut search = |round: &Vec<usize>| {
            let mut found = false;
            for &file in round
                .iter()
                .filter(|&&file| is_native(&files.all[file].binary))
            {
                let symbols = read
                    .entry(file)
                    .or_insert_with(|| Symbols::of(&files.all[file].binary, debug_files));
                for (index, symbol) in symbols
                    .all
                    .iter()
                    .enumerate()
                    .filter(|(_, symbol)| pattern.matches(symbol))
                {
                    chosen
                        .entry((file, symbol.addresses.start))
                        .or_default()
                        .push(index);
                    found = true;
                }
            }
            found
        };
        if !rounds.iter().any(&mut search) {
            return Err(no_match(pattern, &rounds, files, &read));
        }
    }
    ensure!(
        chosen.len() <= MAX_FUNCTIONS,
        "{} functions match, and the most is {}. Narrow the pattern",
        grouped(chosen.len() as u64),
        grouped(MAX_FUNCTIONS as u64)
    );
    let function = |(&(file, _), aliases): (&(usize, u64), &Vec<usize>)| {
        let symbols = &read[&file];
        // The name that programmers know: `malloc`, not `__libc_malloc`.
        let plainness =
            |symbol: &&Symbol| (symbol.kind, symbol.raw.starts_with('_'), symbol.raw.len());
        let best = aliases
            .iter()
            .map(|&alias| &symbols.all[alias])
            .min_by_key(plainness)?;
        Some(Function::new(symbols, file, best))
    };
    Ok(chosen.iter().filter_map(function).collect())
}

fn no_match(
    pattern: &Pattern,
    rounds: &[Vec<usize>],
    files: &Files,
    read: &BTreeMap<usize, Symbols>,
) -> anyhow::Error {
    let text = &pattern.text;
    let Some(first) = rounds[0].first() else {
        return anyhow!(
            "no target is running, so its program is not known. Name the file: --function PATH:{text}"
        );
    };
    let file = printable(files.all[*first].binary.name());
    let Some(symbols) = read.get(first) else {
        return anyhow!(
            "{file} is not a 64-bit program or library for this machine. If it is a script, name \
             the file that has the function: --function PATH:{text}"
        );
    };
    let names: Vec<String> = symbols.all.iter().map(Symbol::name).collect();
    let is_qualified = |name: &&String| {
        name.strip_suffix(text)
            .is_some_and(|scope| scope.ends_with([':', '.']))
    };
    let guess = names
        .iter()
        .find(is_qualified)
        .map(|name| &**name)
        .or_else(|| nearest(text, &names));
    let remedy = match guess {
        Some(name) => format!("Did you mean `{}`?", printable(name)),
        None if !symbols.is_full => format!("{file} is stripped: install its debug symbols, or use --debug-dir or an unstripped build. If it only starts the program that you mean, name that: --function PATH:{text}"),
        None => "A pattern must match a whole name, with `*` for any text. A function that is always inlined cannot be probed".to_owned(),
    };
    let place = match (rounds[0].len(), rounds.len()) {
        (1, 1) => file.to_string(),
        (1, _) => format!("{file} or its libraries"),
        _ => "the targets".to_owned(),
    };
    anyhow!("no function in {place} matches `{text}`. {remedy}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_single_colon_ends_the_file() {
        let parts = |text| {
            Pattern::parse(text)
                .map(|pattern| (pattern.file.unwrap_or_default(), pattern.text))
                .ok()
        };
        let both = |file: &str, text: &str| Some((file.to_owned(), text.to_owned()));
        assert_eq!(parts("libc:malloc"), both("libc", "malloc"));
        assert_eq!(parts("std::*::push"), both("", "std::*::push"));
        assert_eq!(parts("./app:a::b"), both("./app", "a::b"));
        assert_eq!(parts(":type:.eq.T"), both("", "type:.eq.T"));
        assert_eq!(parts("libc:"), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn the_pattern_is_the_end_of_any_text(text in "[:*aé/]{0,8}") {
            prop_assert!(Pattern::parse(&text).ok().is_none_or(|pattern| text.ends_with(&pattern.text)));
        }
    }
}
