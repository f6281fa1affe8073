//! What to say when the command line is one that perf would take, or nearly ours.

use clap::{
    CommandFactory,
    error::{ContextKind, ContextValue, ErrorKind},
};

use super::Cli;
use crate::capture::counters::nearest;

pub fn add_to(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && error.kind() == ErrorKind::UnknownArgument
    {
        let first = std::env::args_os().nth(1).unwrap_or_default();
        let tip = tip(&first.to_string_lossy(), word);
        // Clap's own would have the flag launched as a command.
        error.remove(ContextKind::Suggested);
        if let Some(tip) = tip {
            error.remove(ContextKind::SuggestedArg);
            error.insert(
                ContextKind::Suggested,
                ContextValue::StyledStrs(vec![tip.into()]),
            );
        }
    }
    error
}

/// `first` is the first argument, and `word` the one that was refused.
fn tip(first: &str, word: &str) -> Option<String> {
    let cli = Cli::command();
    let names = cli.get_subcommands().map(|job| job.get_name().to_owned());
    let names: Vec<String> = names.collect();
    let job = cli.find_subcommand(first);
    let launches = job.is_none_or(|job| job.get_arguments().any(|arg| arg.is_last_set()));
    Some(match (word, job) {
        ("-g" | "--call-graph", _) => "whole stacks are always kept, so leave it out".into(),
        ("-t" | "--tid", _) => "use -p PID, and --split thread to tell threads apart".into(),
        ("-i" | "--input", Some(_)) if !launches => "give the file with no flag".into(),
        _ if word.starts_with('-') || !launches => return None,
        (_, Some(_)) => format!("a command to launch goes after `--`: profiler {first} -- {word}"),
        ("record", _) => "recording needs no subcommand: profiler [FLAGS] -- COMMAND".into(),
        _ => {
            let launch = format!("command to launch goes after `--`: profiler -- {word}");
            match nearest(word, &names) {
                Some(name) if name == word => {
                    format!("flags go after the subcommand: profiler {word} [FLAGS]")
                }
                Some(name) if word == first => format!("did you mean `{name}`? A {launch}"),
                _ => format!("a {launch}"),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tip_keeps_to_what_was_asked_for() {
        for (first, word, expected) in [
            ("ls", "ls", "profiler -- ls"),
            ("stat", "ls", "profiler stat -- ls"),
            ("reprot", "reprot", "did you mean `report`?"),
            ("-v", "report", "profiler report [FLAGS]"),
            ("record", "record", "no subcommand"),
            ("-g", "-g", "always kept"),
            ("report", "-i", "with no flag"),
        ] {
            let tip = tip(first, word).unwrap();
            assert!(tip.contains(expected), "{tip}");
        }
        assert_eq!([tip("doctor", "ls"), tip("-Z", "-Z")], [None, None]);
    }
}
