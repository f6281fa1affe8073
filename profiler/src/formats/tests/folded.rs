//! Folded files as people bring them.

use super::*;

const CLEAN: &str = "app;main;café;lex 120\napp;main;parse 30\nworker 1;run;vfs_read_[k] 7\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn other_spellings_give_the_clean_result() {
    let with_mark = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let spellings = [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "\n\n  \t\n").into(),
        CLEAN.replace('\n', " \t\n").into(),
        CLEAN.replace('\n', ";\n").into(),
        CLEAN.replace('\n', ".00\n").into(),
        CLEAN.replace(';', " ; ").into(),
        CLEAN
            .replace(" 120", "\t120")
            .replace(" 30", "; 30")
            .replace(" 7", "\u{a0}+7")
            .into(),
        CLEAN
            .replace("lex 120", "lex 100\napp;idle 0\napp;main;café;lex 2e1")
            .into(),
        CLEAN.trim_end().into(),
        format!("# made; by hand 5\n// so 1\n{CLEAN}#end").into(),
        format!("Stacks of app, 01.02.2024\n\n{CLEAN}\u{1a}").into(),
        format!("Profile of run 3\n=====\n{CLEAN}").into(),
        utf16(&with_mark, u16::to_le_bytes),
        utf16(&with_mark, u16::to_be_bytes),
        with_mark.into(),
    ];
    for bytes in spellings {
        assert_eq!(
            refolded(&bytes),
            CLEAN,
            "{:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn text_that_cannot_be_decoded_is_refused_with_the_cause() {
    let latin1 = CLEAN.chars().map(|character| character as u8).collect();
    let ascii = CLEAN.replace('é', "e");
    let joined = format!("\u{feff}{CLEAN}").repeat(2).into_bytes();
    for (bytes, cause) in [
        (latin1, "line 1: the line is not UTF-8"),
        (
            utf16(&ascii, u16::to_le_bytes),
            "UTF-16 with a byte order mark",
        ),
        (
            utf16(ascii.trim_end(), u16::to_be_bytes),
            "UTF-16 with a byte order mark",
        ),
        (joined, "line 4: a byte order mark is inside the file"),
    ] {
        assert!(refusal(&bytes).contains(cause), "{}", refusal(&bytes));
    }
}

#[test]
fn a_process_name_that_was_cut_inside_a_character_is_read_with_a_remark() {
    let loaded = load(b"a;f 1\ncaf\xc3;f 2\n").unwrap();
    assert_eq!(
        text(&loaded.profile, Format::Folded),
        "a;f 1\ncaf\u{fffd};f 2\n"
    );
    assert!(loaded.remarks[0].ends_with("the first are in line 2"));
}

#[test]
fn utf16_is_whole_across_its_blocks() {
    for padding in ["", "x"] {
        let line = format!("a{padding};{} 1\n", "𝄞".repeat(200_000));
        assert_eq!(
            refolded(utf16(&format!("\u{feff}{line}"), u16::to_le_bytes)),
            line
        );
    }
}

#[test]
fn skipped_lines_are_counted_with_the_first() {
    let remarks = load("# note\r\nMy title\r\na;b 1\r\njunk\r\na;c")
        .unwrap()
        .remarks;
    let expected = "the file seems cut short; skipped 3 lines that are not a stack and a count; the first is line 2: My title";
    assert_eq!(remarks, [expected]);
}

#[test]
fn a_first_line_that_may_be_a_title_is_never_taken_in_silence() {
    let titled = load("Results for 2024\na;b 1\na;c 2\n").unwrap();
    assert_eq!(titled.profile.total().weight, 3);
    assert!(titled.remarks[0].contains("line 1: Results for 2024"));
    for (text, total) in [
        ("Web Content 5\nWeb Content;f 2\n", 7),
        ("idle 5\na;b 2\n", 7),
        ("step 1 5\na;b 2\n", 7),
        ("a b 5\nc d 2\n", 7),
    ] {
        assert_eq!(load(text).unwrap().profile.total().weight, total, "{text}");
    }
}

#[test]
fn counts_keep_their_proportions() {
    for text in [
        "a 0.25\nb 1.5\n",
        "a 0.000000000001\nb 0.000000000003\n",
        "a 18446744073709551614\nb 1\n",
    ] {
        assert_eq!(refolded(text), text);
    }
    assert_eq!(
        refolded("a 0.30000000000000004\nb 1000.1\n"),
        "a 0.3\nb 1000.1\n"
    );
    assert_eq!(refolded("a 0.1\n".repeat(100_001)), "a 10000.1\n");
    assert_eq!(refolded("a 9007199254740993.0\n"), "a 9007199254740993\n");
    assert_eq!(refolded("a 1e-05\nb .5\n"), "a 0.00001\nb 0.5\n");
}

#[test]
fn a_count_that_cannot_be_right_names_its_line() {
    for (count, cause) in [
        ("-5", "negative"),
        ("18446744073709551616", "64 bits"),
        ("18446744073709551615", "64 bits"),
        ("1e300", "64 bits"),
        ("1,234", "two ways"),
    ] {
        let message = refusal(format!("a;b 1\n\na;c {count}\n"));
        assert!(
            message.starts_with("line 3: ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn names_keep_their_spaces_numbers_and_arrays() {
    assert_eq!(
        refolded("pool 1;<[u8; 32] as T>::f;go 5\n"),
        "pool 1;<[u8: 32] as T>::f;go 5\n"
    );
    let profile = load("main;step 2 10\n").unwrap().profile;
    assert!(text(&profile, Format::Svg).contains("<title>step 2 (10 samples"));
    assert_eq!(text(&profile, Format::Folded), "main;step_2 10\n");
}

/// The reader takes a short cut when a line starts as the last one did.
#[test]
fn the_order_of_lines_changes_nothing() {
    let frame = "(alpha|alphabet|<\\[u8|2\\]| 2\\]|\\[truncated\\])(_\\[[kij]\\])?";
    check(
        300,
        (vec(frame, 0..8), vec(vec(frame, 1..5), 1..8)),
        |(start, tails)| {
            let lines = tails
                .iter()
                .map(|tail| format!("{} 1\n", [&start[..], tail].concat().join(";")));
            let lines: Vec<String> = lines.collect();
            assert_eq!(refolded(lines.concat()), refolded(lines.join("x 0\n")));
        },
    );
}
