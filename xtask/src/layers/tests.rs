//! The lint, on a small crate with one fault planted at a time.

use std::collections::BTreeMap;

const CLEAN: [(&str, &str); 15] = [
    (
        "main.rs",
        "mod commands; mod capture; mod stacks; mod formats; mod sys;",
    ),
    (
        "commands/mod.rs",
        "mod flags; mod top; mod stat; pub use stat::Args;",
    ),
    ("commands/flags.rs", "use clap::Args;"),
    (
        "commands/top.rs",
        "use super::flags::View; use crate::{capture::bpf, sys};",
    ),
    ("commands/stat.rs", ""),
    ("capture/mod.rs", "mod bpf; mod probes; mod targets;"),
    (
        "capture/bpf/mod.rs",
        "use aya::Ebpf; use super::targets::Target;",
    ),
    ("capture/probes/mod.rs", "use super::bpf::Programs;"),
    ("capture/targets/mod.rs", ""),
    ("stacks/mod.rs", "mod unwind; mod binary;"),
    ("stacks/unwind/mod.rs", "use super::binary::Elf;"),
    ("stacks/binary/mod.rs", "mod elf;"),
    ("stacks/binary/elf.rs", ""),
    ("formats/mod.rs", "use crate::sys::{self, text};"),
    ("sys/mod.rs", ""),
];

/// The faults that are found once `code` is the second line of `file`.
fn faults_with(file: &str, code: &str) -> Vec<String> {
    let mut files = BTreeMap::from(CLEAN.map(|(name, text)| (name, text.to_owned())));
    *files.get_mut(file).unwrap() += &format!("\n{code}");
    let faults = super::faults(&|name| files.get(name).cloned());
    faults.unwrap().into_iter().collect()
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for code in [
        "use crate::stacks::unwind::Rule;",
        "use super::super::unwind::*;",
        "use crate::{sys::{self, text}, stacks::{binary::Elf, unwind::{self as rules}}};",
        "fn f() { println!(\"{}\", super::super::unwind::name::<u8>()); }",
        "use crate::stacks as all; type T = Vec<all::unwind::Rule>;",
        "mod inner { pub(super) use super::super::super::unwind::Rule; }",
        "#[cfg(test)] mod tests; struct S { rule: crate::stacks::unwind::Rule }",
    ] {
        let expected = "stacks/binary/elf.rs:2: binary imports unwind, which is above it";
        assert_eq!(
            faults_with("stacks/binary/elf.rs", code),
            [expected],
            "{code}"
        );
    }
}

#[test]
fn comments_strings_and_tests_import_nothing() {
    for code in [
        "/// See [`crate::commands::top`].\nconst A: &str = \"crate::commands::top\";",
        "#[cfg(test)] mod tests { use crate::commands::top; }",
        "use log::log; fn f() -> impl Sized + use<> {}",
    ] {
        assert_eq!(faults_with("sys/mod.rs", code), [""; 0], "{code}");
    }
}

#[test]
fn each_rule_names_its_fault() {
    for (file, code, fault) in [
        (
            "formats/mod.rs",
            "use crate::stacks::binary;",
            "formats imports stacks",
        ),
        (
            "commands/top.rs",
            "use super::stat::Args;",
            "top imports the subcommand stat",
        ),
        (
            "commands/top.rs",
            "use super::Args;",
            "top imports the subcommand stat",
        ),
        (
            "formats/mod.rs",
            "#[derive(clap::ValueEnum)] enum E {}",
            "clap is not for use",
        ),
        (
            "stacks/mod.rs",
            "use ::aya_obj::btf;",
            "aya_obj is not for use",
        ),
        (
            "stacks/mod.rs",
            "fn f() { tokio::spawn(g()); }",
            "tokio is not for use",
        ),
        ("main.rs", "mod helpers {}", "helpers: it is in no layer"),
    ] {
        let faults = faults_with(file, code);
        assert!(
            faults.len() == 1 && faults[0].contains(fault),
            "{code}: {faults:?}"
        );
    }
}

#[test]
fn every_step_of_a_cycle_between_folders_is_shown() {
    assert_eq!(
        faults_with("capture/targets/mod.rs", "use super::probes::Calls;"),
        [
            "capture/bpf/mod.rs:1: bpf imports targets, which leads back to it",
            "capture/probes/mod.rs:1: probes imports bpf, which leads back to it",
            "capture/targets/mod.rs:2: targets imports probes, which leads back to it",
        ]
    );
}
