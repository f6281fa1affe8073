//! One name for a function, whichever tier of its runtime compiled it.

use crate::stacks::symbols::NamedLine;

pub fn tidy(name: &str) -> NamedLine {
    v8(name).unwrap_or_else(|| NamedLine {
        function: jvm(name).unwrap_or(name).into(),
        file: None,
        line: 0,
    })
}

/// `JS:*parse /app/json.js:12:3` is `parse json.js:12`. Function names alone repeat too often.
fn v8(name: &str) -> Option<NamedLine> {
    const KINDS: [&str; 6] = [
        "JS",
        "LazyCompile",
        "Function",
        "InterpretedFunction",
        "Script",
        "Eval",
    ];
    let (_, rest) = name
        .split_once(':')
        .filter(|(kind, _)| KINDS.contains(kind))?;
    let rest = rest.strip_prefix(['*', '~', '^', '+']).unwrap_or(rest);
    let rest = rest.strip_prefix('\'').unwrap_or(rest);
    // Both parts may hold spaces, as in `get size /my app/set.js`.
    let starts = [" /", " file:", " node:"]
        .iter()
        .filter_map(|start| rest.find(start));
    let (function, place) = rest.split_at(starts.min().or_else(|| rest.rfind(' '))?);
    let (place, last) = place[1..].rsplit_once(':')?;
    let with_column = place
        .rsplit_once(':')
        .and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line): (_, u32) = with_column.or_else(|| Some((place, last.parse().ok()?)))?;
    let file = file.strip_prefix("file://").unwrap_or(file);
    let short = match file.starts_with('/') {
        true => file.rsplit('/').next()?,
        false => file,
    };
    let function = if function.is_empty() {
        "(anonymous)"
    } else {
        function
    };
    Some(NamedLine {
        function: format!("{function} {short}:{line}").into(),
        file: Some(file.into()),
        // The map gives where the function starts, not where a sample fell.
        line: 0,
    })
}

/// `int java.lang.String.indexOf(int, int)` is `java.lang.String.indexOf`.
fn jvm(name: &str) -> Option<&str> {
    let (head, _) = name.strip_suffix(')')?.split_once('(')?;
    let (result, method) = head.split_once(' ')?;
    let is_plain = !method.contains([' ', ':']) && !result.contains(':');
    (is_plain && method.contains('.')).then_some(method)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiers_and_signatures_are_dropped() {
        let cases = [
            ("JS:*parse /app/json.js:12:3", "parse json.js:12"),
            ("JS:+'parse /app/json.js:12:3", "parse json.js:12"),
            (
                "LazyCompile:~get size /my app/set.js:4",
                "get size set.js:4",
            ),
            ("JS:^ file:///app/a.mjs:1:1", "(anonymous) a.mjs:1"),
            ("JS:~run node:internal/main:7:9", "run node:internal/main:7"),
            (
                "int java.lang.String.indexOf(int, int)",
                "java.lang.String.indexOf",
            ),
            ("StubRoutines (1)", "StubRoutines (1)"),
            ("py::main:/app/a.py", "py::main:/app/a.py"),
            ("RegExp:a b.(c)", "RegExp:a b.(c)"),
        ];
        for (name, function) in cases {
            assert_eq!(&*tidy(name).function, function);
        }
        let line = tidy(cases[0].0);
        assert_eq!((line.file.as_deref(), line.line), (Some("/app/json.js"), 0));
    }
}
