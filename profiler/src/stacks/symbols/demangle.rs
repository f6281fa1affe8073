//! Symbols as programmers write them: no mangling, hashes, parameter lists or clone suffixes.

use std::fmt::{self, Write};

use cpp_demangle::{BorrowedSymbol, DemangleOptions};

/// A short symbol can stand for a name of any length.
const LONGEST: usize = 4096;

/// What compilers add to a function's name for a copy or a piece of it.
const CLONE_SUFFIXES: [&str; 11] = [
    "cold",
    "constprop",
    "isra",
    "part",
    "lto_priv",
    "localalias",
    "llvm",
    "__uniq",
    "__part",
    "specialized",
    "warm",
];

/// In libstdc++ and in libc++.
const STD_STRING: [&str; 2] = [
    "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
    "std::__1::basic_string<char, std::__1::char_traits<char>, std::__1::allocator<char> >",
];

pub fn demangle(symbol: &[u8]) -> String {
    // mold gives its stubs symbols.
    if let Some(target) = symbol
        .strip_suffix(b"$plt")
        .or(symbol.strip_suffix(b"$pltgot"))
    {
        return function(target) + "@plt";
    }
    function(symbol)
}

fn function(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(without_version(symbol));
    let symbol = without_clone_suffixes(&symbol);
    let mut name = Bounded(String::new());
    let is_done = [rust, cpp].iter().any(|language| {
        name.0.clear();
        language(symbol, &mut name).is_some() || name.is_full()
    });
    if !is_done {
        name.0.clear();
        // glibc's internal names for its own functions.
        let _ = name.write_str(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    }
    name.0
}

/// `memcpy@@GLIBC_2.14` is `memcpy`.
pub fn without_version(symbol: &[u8]) -> &[u8] {
    match memchr::memchr(b'@', symbol) {
        Some(at) if at > 0 && &symbol[at..] != b"@plt" => &symbol[..at],
        _ => symbol,
    }
}

fn without_clone_suffixes(mut symbol: &str) -> &str {
    loop {
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let unnumbered = symbol
            .rsplit_once('.')
            .filter(|(_, suffix)| is_number(suffix));
        match unnumbered.map_or(symbol, |(name, _)| name).rsplit_once('.') {
            Some((rest, word)) if !rest.is_empty() && CLONE_SUFFIXES.contains(&word) => {
                symbol = rest
            }
            _ => return symbol,
        }
    }
}

fn rust(symbol: &str, name: &mut Bounded) -> Option<()> {
    // The legacy scheme is C++'s with a hash at the end, and only the hash tells them apart.
    let has_hash = symbol.rsplit_once("17h").is_some_and(|(_, rest)| {
        rest.bytes()
            .take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            .count()
            == 16
    });
    (symbol.starts_with("_R") || symbol.starts_with("_ZN") && has_hash).then_some(())?;
    write!(name, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()
}

fn cpp(symbol: &str, name: &mut Bounded) -> Option<()> {
    // Otherwise a C function named `f` would be the type `float`.
    symbol.starts_with("_Z").then_some(())?;
    let (mangled, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let options = DemangleOptions::new().no_params().no_return_type();
    // Some types defeat the parser. Those of the result and the parameters come last, and the
    // name before them is a symbol in itself.
    let ends = mangled.match_indices('E').map(|(at, _)| at + 1).take(128);
    let mut ends = std::iter::once(mangled.len()).chain(ends);
    let parsed = ends.find_map(|end| BorrowedSymbol::new(&mangled.as_bytes()[..end]).ok())?;
    parsed.structured_demangle(name, &options).ok()?;
    name.0 = without_outer_parameters(&name.0);
    for spelled_out in STD_STRING {
        name.0 = name.0.replace(spelled_out, "std::string");
    }
    name.write_str(suffix).ok()
}

/// A lambda's name holds the signature of the function around it: `run(int) const::$_0`.
fn without_outer_parameters(name: &str) -> String {
    let (mut result, mut opened) = (String::new(), Vec::new());
    let mut rest = name.strip_suffix(" const").unwrap_or(name);
    while let Some(at) = rest.find(['(', ')']) {
        let is_opening = rest[at..].starts_with('(');
        result.push_str(&rest[..=at]);
        rest = &rest[at + 1..];
        if is_opening {
            opened.push(result.len() - 1);
        } else if let Some(start) = opened.pop() {
            let after = rest.strip_prefix(" const").unwrap_or(rest);
            let (before, list) = result.split_at(start);
            if after.starts_with("::")
                && list != "(anonymous namespace)"
                && !before.ends_with("operator")
            {
                result.truncate(start);
                rest = after;
            }
        }
    }
    result + rest
}

/// Text that ends in an ellipsis, and fails, once it is too long.
struct Bounded(String);

impl Bounded {
    fn is_full(&self) -> bool {
        self.0.len() > LONGEST
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.is_full() {
            return Err(fmt::Error);
        }
        let fits = text.floor_char_boundary(LONGEST - self.0.len());
        self.0.push_str(&text[..fits]);
        if fits < text.len() {
            self.0.push_str("....");
            return Err(fmt::Error);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_programmers_write_them() {
        let cases = [
            ("f", "f"),
            (
                "_ZZNK12_GLOBAL__N_14Pass3runEiPFviEENK3$_0clEi",
                "(anonymous namespace)::Pass::run::$_0::operator()",
            ),
            ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
            (
                "_Z4fillIiEN9__gnu_cxx11__enable_ifIXntsrSt11__is_scalarIT_E7__valueEvE6__typeES3_",
                "fill<int>",
            ),
            ("_Z4fillIiE?", "fill<int>"),
            ("_Z3foov$plt", "foo@plt"),
            (
                "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE6appendEPKc",
                "std::string::append",
            ),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("__GI___libc_free", "__libc_free"),
            ("parse.constprop.0.isra.0.cold", "parse"),
            ("parse.llvm.1234567", "parse"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("_Z4workv._omp_fn.1", "work._omp_fn.1"),
            (
                "_ZN3geo4GridIiLi3EEclEii.cold",
                "geo::Grid<int, 3>::operator()",
            ),
            ("_Z3addIdET_S0_S0_", "add<double>"),
            ("_ZN3app4mainE", "app::main"),
            (
                "_ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.77",
                "core::ptr::drop_in_place",
            ),
            ("_RINvCs1234_3app3sumAhj2_EB2_", "app::sum::<[u8; 2]>"),
            ("_Znot mangled", "_Znot mangled"),
        ];
        for (symbol, name) in cases {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn a_name_that_doubles_with_each_word_is_cut() {
        let mut symbol = "_Z1fI1AIiiE".to_owned();
        for level in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars() {
            symbol += &format!("S0_IS{level}_S{level}_E");
        }
        let name = demangle(format!("{symbol}Evv").as_bytes());
        assert!(
            name.starts_with("f<A<int, int>") && name.ends_with("...."),
            "{name}"
        );
    }
}
