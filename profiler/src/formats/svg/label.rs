//! Fitting a name into a frame, so that the function's own name is the last part to go.
//!
//! These labels are for viewers that run no scripts. In a browser, `html/viewer/names.js` does the
//! same for the window's width. `labels.json` holds both to the same results.

use std::sync::LazyLock;

use regex::Regex;

use crate::formats::shortened;

/// Brackets that are nested more deeply than this stay.
const MAX_NESTING: usize = 32;

struct Patterns {
    /// Go's `(*Type).`
    receiver: Regex,
    /// Template arguments or parameters, with no others inside them.
    brackets: Regex,
    /// Rust's `<Type as Trait>::`
    implementer: Regex,
    scope_end: Regex,
    /// What belongs to the name before it: `::{closure#0}`, `.cold`, `.0`.
    suffix: Regex,
    address: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |text| Regex::new(text).expect("a valid pattern");
    Patterns {
        receiver: pattern(r"\(\*?([[:word:]]+)\)\."),
        brackets: pattern(r"([[:word:]])(?:::)?<[^<>]*>| ?\([^()]*\)(?: const)?"),
        implementer: pattern(r"^<(?:&|mut |dyn )*([^ <>]+)[^<>]*>::"),
        scope_end: pattern(r"::|[/\\.]"),
        suffix: pattern(r"^(?:::\{|\.[0-9]|\.(?:cold|isra|part|constprop|llvm|so|func[0-9]+)\b)"),
        address: pattern(r"\+0x[0-9a-f]+$"),
    }
});

/// The name without its template arguments and parameters.
fn bare_name(name: &str) -> String {
    let plain = name.replace(" -> ", " ");
    let mut bare = PATTERNS.receiver.replace_all(&plain, "$1.").into_owned();
    for _ in 0..MAX_NESTING {
        let shorter = PATTERNS.brackets.replace_all(&bare, "$1");
        if shorter == bare {
            break;
        }
        bare = shorter.into_owned();
    }
    let bare = PATTERNS.implementer.replace(&bare, "$1::");
    match bare.strip_prefix("::").unwrap_or(&bare) {
        "" => name.to_owned(),
        bare => bare.to_owned(),
    }
}

/// At most `room` characters, of which there are at least 3.
pub fn fitted(name: &str, room: usize) -> String {
    let fits = |text: &str, room| text.chars().nth(room).is_none();
    if fits(name, room) {
        return name.to_owned();
    }
    let bare = bare_name(name);
    if fits(&bare, room) || bare.starts_with('[') {
        return shortened(&bare, room).into_owned();
    }
    let mut own = &*bare;
    for end in PATTERNS.scope_end.find_iter(&bare) {
        if end.end() < bare.len() && !PATTERNS.suffix.is_match(&bare[end.start()..]) {
            own = &bare[end.end()..];
            if fits(own, room - 2) {
                return format!("..{own}");
            }
        }
    }
    if fits(own, room) || !PATTERNS.address.is_match(own) {
        return shortened(own, room).into_owned();
    }
    let tail = own.chars().skip(own.chars().count() + 2 - room);
    "..".chars().chain(tail).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_functions_own_name_is_kept() {
        let cases: Vec<(String, usize, String)> =
            serde_json::from_str(include_str!("labels.json")).unwrap();
        for (name, room, label) in cases {
            assert_eq!(fitted(&name, room), label, "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn a_label_fits(name in r"([a-cé<>()\[/. ]|::|\+0x1f| as ){1,30}", room in 3_usize..30) {
            prop_assert!((1..=room).contains(&fitted(&name, room).chars().count()));
        }
    }
}
