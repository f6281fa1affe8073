//! Patterns as a shell has them: `*` is any text, and `?` any one character.

use anyhow::Result;
use regex::Regex;

use crate::sys::failure::Failure;

pub struct Wildcard(Regex);

impl Wildcard {
    pub fn new(pattern: &str) -> Result<Self> {
        let part = |character: char| match character {
            '*' => ".*".to_owned(),
            '?' => ".".to_owned(),
            _ => regex::escape(character.encode_utf8(&mut [0; 4])),
        };
        let regex = format!("(?s)^{}$", pattern.chars().map(part).collect::<String>());
        let regex = Regex::new(&regex).map_err(|_| Failure::usage("the pattern is too long"));
        regex.map(Self)
    }

    /// The whole name must match.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_two_characters_are_special() {
        let matches = |pattern, name| Wildcard::new(pattern).unwrap().matches(name);
        assert!(matches("str*", "strlen") && matches("f?o", "foo"));
        assert!(!matches("alloc", "malloc") && !matches("a.c", "abc"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn a_name_matches_itself(name in "[ -~é\n]{0,20}") {
            prop_assert!(Wildcard::new(&name).unwrap().matches(&name));
        }
    }
}
