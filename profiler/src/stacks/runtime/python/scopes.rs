//! The classes and functions around each definition in a source file, for the versions whose code
//! has no qualified name. A definition counts only if its name and line are those of the code.

use rustc_hash::FxHashMap;

/// Python itself allows no more levels of indentation.
const DEEPEST: usize = 100;
const LONGEST_NAME: usize = 256;

/// Each definition's qualified name, by its first line, which is that of its first decorator.
#[derive(Default)]
pub struct Scopes(FxHashMap<u32, String>);

struct Scope {
    indent: usize,
    /// What the names within it start with.
    prefix: String,
}

impl Scopes {
    pub fn of(source: &str) -> Self {
        let (mut names, mut scopes) = (FxHashMap::default(), Vec::<Scope>::new());
        let (mut lexer, mut decorated) = (Lexer::default(), None);
        let source = source.trim_start_matches('\u{feff}');
        for (line, number) in source.lines().zip(1..) {
            let is_statement = lexer.is_between_statements();
            lexer.read(line);
            let text = line.trim_start();
            if !is_statement || text.is_empty() || text.starts_with('#') {
                continue;
            }
            let indent = line.len() - text.len();
            scopes.retain(|scope| scope.indent < indent);
            let first_line = decorated.take().unwrap_or(number);
            let mut words = text.split_whitespace().skip_while(|&word| word == "async");
            match (words.next(), words.next()) {
                _ if text.starts_with('@') => decorated = Some(first_line),
                (Some(keyword @ ("def" | "class")), Some(rest)) if scopes.len() < DEEPEST => {
                    let name = rest.split(['(', ':', '\\']).next().unwrap_or_default();
                    let outer = scopes.last().map_or("", |scope| &scope.prefix);
                    if outer.len() + name.len() > LONGEST_NAME {
                        return Self::default();
                    }
                    let name = format!("{outer}{name}");
                    let locals = if keyword == "def" { ".<locals>" } else { "" };
                    let prefix = format!("{name}{locals}.");
                    scopes.push(Scope { indent, prefix });
                    names.insert(first_line, name);
                }
                _ => {}
            }
        }
        Self(names)
    }

    pub fn qualify<'a>(&'a self, name: &'a str, first_line: u32) -> &'a str {
        let found = self.0.get(&first_line).map(String::as_str);
        let found = found.filter(|qualified| qualified.rsplit('.').next() == Some(name));
        found.unwrap_or(name)
    }
}

/// Knows whether a line goes on with the statement of the line before.
#[derive(Default)]
struct Lexer {
    /// What ends the string that is open.
    quote: Option<&'static [u8]>,
    brackets: u32,
    is_continued: bool,
}

impl Lexer {
    fn is_between_statements(&self) -> bool {
        self.quote.is_none() && self.brackets == 0 && !self.is_continued
    }

    fn read(&mut self, line: &str) {
        const QUOTES: [&[u8]; 4] = [b"'''", b"\"\"\"", b"'", b"\""];
        let mut rest = line.as_bytes();
        self.is_continued = false;
        while let [byte, ..] = rest {
            let mut len = 1;
            match (self.quote, byte) {
                (_, b'\\') => (len, self.is_continued) = (2, rest.len() == 1),
                (Some(quote), _) if rest.starts_with(quote) => {
                    (len, self.quote) = (quote.len(), None)
                }
                (Some(_), _) => {}
                (None, b'#') => break,
                (None, b'(' | b'[' | b'{') => self.brackets += 1,
                (None, b')' | b']' | b'}') => self.brackets = self.brackets.saturating_sub(1),
                (None, _) => {
                    self.quote = QUOTES.into_iter().find(|quote| rest.starts_with(quote));
                    len = self.quote.map_or(1, <[u8]>::len);
                }
            }
            rest = rest.get(len..).unwrap_or_default();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SOURCE: &str = r#"class A:
    """Not a class:
class B:
    """
    @one(
'#)',
    )
# class C:
    @two
    async def __init__(self):
        def inner(): pass
class D (A):
    text = 'a\'' \
"b"
    def __init__(self): ...
def free(): ...
"#;

    #[test]
    fn a_name_is_qualified_only_if_the_source_has_it_on_that_line() {
        for source in [
            SOURCE.to_owned(),
            format!("\u{feff}{}", SOURCE.replace('\n', "\r\n")),
        ] {
            let scopes = Scopes::of(&source);
            assert_eq!(scopes.qualify("__init__", 5), "A.__init__");
            assert_eq!(scopes.qualify("inner", 11), "A.__init__.<locals>.inner");
            assert_eq!(scopes.qualify("__init__", 15), "D.__init__");
            assert_eq!(scopes.qualify("free", 16), "free");
            assert_eq!(scopes.qualify("edited", 15), "edited");
            assert_eq!(scopes.qualify("__init__", 14), "__init__");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn damage_never_changes_the_name_itself(damage in crate::testing::damage(), line in 0..20u32) {
            let source = crate::testing::damaged(SOURCE.into(), &damage);
            let scopes = Scopes::of(&String::from_utf8_lossy(&source));
            prop_assert_eq!(scopes.qualify("inner", line).rsplit('.').next(), Some("inner"));
        }
    }
}
