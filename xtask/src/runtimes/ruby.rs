//! CRuby's versions, and their offsets. Releases after 3.2 ship no internal headers, so these come
//! from the crate `rbspy-ruby-structs`, which bindgen makes from each release's sources.

use std::{fmt::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Language, conda, debian, fields_in, write_source};
use crate::{
    arch::Arch,
    shell::{Run, command, entries, work_dir, write},
};

pub const LANGUAGE: Language = Language {
    name: "ruby",
    install,
    offsets,
};

/// To add a version, list it here, name a release of the crate that has it, and run
/// `cargo xtask offsets ruby`.
const VERSIONS: [&str; 5] = ["3.1", "3.2", "3.3", "3.4", "4.0"];
const STRUCTS: &str = "0.55.0";

const TABLE: &str = "profiler/src/stacks/runtime/ruby/offsets.rs";

/// Each field of `Offsets`, and where it is: a structure, a dot and the path to a member.
const MEMBERS: [(&str, &str); 27] = [
    ("context_stack", "rb_execution_context_struct.vm_stack"),
    (
        "context_stack_words",
        "rb_execution_context_struct.vm_stack_size",
    ),
    ("context_frame", "rb_execution_context_struct.cfp"),
    ("context_tag", "rb_execution_context_struct.tag"),
    ("frame_pc", "rb_control_frame_struct.pc"),
    ("frame_iseq", "rb_control_frame_struct.iseq"),
    ("frame_env", "rb_control_frame_struct.ep"),
    ("frame_jit_return", "rb_control_frame_struct.jit_return"),
    ("iseq_body", "rb_iseq_struct.body"),
    ("body_words", "rb_iseq_constant_body.iseq_size"),
    ("body_code", "rb_iseq_constant_body.iseq_encoded"),
    ("body_path", "rb_iseq_constant_body.location.pathobj"),
    ("body_label", "rb_iseq_constant_body.location.label"),
    ("body_lines", "rb_iseq_constant_body.insns_info.body"),
    ("body_line_count", "rb_iseq_constant_body.insns_info.size"),
    (
        "body_ranks",
        "rb_iseq_constant_body.insns_info.succ_index_table",
    ),
    ("string_pointer", "RString.as_.heap.ptr"),
    ("string_embedded", "RString.as_.embed.ary"),
    ("array_len", "RArray.as_.heap.len"),
    ("array_pointer", "RArray.as_.heap.ptr"),
    ("array_embedded", "RArray.as_.ary"),
    ("method_definition", "rb_method_entry_struct.def"),
    ("method_owner", "rb_method_entry_struct.owner"),
    (
        "definition_iseq",
        "rb_method_definition_struct.body.iseq.iseqptr",
    ),
    ("definition_id", "rb_method_definition_struct.original_id"),
    (
        "definition_serial",
        "rb_method_definition_struct.method_serial",
    ),
    ("svar_method", "vm_svar.cref_or_me"),
];

const UP_TO_3_2: [(&str, &str); 1] = [("string_len", "RString.as_.heap.len")];
const FROM_3_3: [(&str, &str); 3] = [
    ("string_len", "RString.len"),
    ("class_path", "RClass_and_rb_classext_t.classext.classpath"),
    (
        "class_attached",
        "RClass_and_rb_classext_t.classext.as_.singleton_class.attached_object",
    ),
];

/// The fields that only some versions have.
const OPTIONAL: [&str; 5] = [
    "class_path",
    "class_attached",
    "class_extension",
    "extension_variables",
    "table_entries",
];

const CONSTANTS: [(&str, &str); 7] = [
    ("frame_size", "size_of::<rb_control_frame_struct>()"),
    ("line_size", "size_of::<iseq_insn_info_entry>()"),
    ("singleton_flag", "ruby_fl_type_RUBY_FL_SINGLETON"),
    ("last_operator", "ruby_method_ids_tLAST_OP_ID"),
    ("imemo_iseq", "imemo_type_imemo_iseq"),
    ("imemo_method", "imemo_type_imemo_ment"),
    ("imemo_svar", "imemo_type_imemo_svar"),
];

/// conda-forge has each version that our Debian lacks. A later Debian adds a stripped build.
fn install() -> Result<Vec<PathBuf>> {
    let from_conda = |version: &&str| {
        let prefix = conda(&format!("ruby-{version}"), &[&format!("ruby={version}")])?;
        Ok(prefix.join("bin/ruby"))
    };
    let root = debian::unpacked("trixie", "ruby-3.3", "ruby3.3 libruby3.3 libc6")?;
    let library = format!("usr/lib/{}-linux-gnu/ruby/3.3.0", Arch::host()?.name());
    let flags = format!("-I '{}'", root.join(library).display());
    let stripped = debian::launcher(&root, "ruby3.3", &flags);
    let others = VERSIONS[1..].iter().map(from_conda);
    others.chain([stripped]).collect()
}

fn offsets() -> Result<()> {
    let mut source = String::from(
        "//! Made by `cargo xtask offsets ruby`, from each release's own structures. Do not edit.\n\n\
         use profiler_common::script::ruby::Offsets;\n\n\
         #[rustfmt::skip]\npub const VERSIONS: &[(&str, Offsets)] = &[\n",
    );
    let measured = measure()?;
    for version in VERSIONS {
        let mut releases = measured
            .lines()
            .filter_map(|line| line.strip_prefix(version)?.strip_prefix(' '));
        let first = releases.next();
        let first = first.with_context(|| format!("the crate has no Ruby {version}"))?;
        ensure!(
            releases.all(|release| release == first),
            "the releases of Ruby {version} differ, and the table has one entry for them all"
        );
        let mut fields: Vec<String> = first.split_terminator(',').map(str::to_owned).collect();
        if version == "3.1" {
            fields.extend(class_variables()?);
        }
        for field in OPTIONAL {
            if !fields.iter().any(|known| known.starts_with(field)) {
                fields.push(format!("{field}: 0"));
            }
        }
        writeln!(source, "    (\"{version}\", Offsets {{")?;
        for row in fields.chunks(4) {
            writeln!(source, "        {},", row.join(", "))?;
        }
        writeln!(source, "    }}),")?;
    }
    write_source(TABLE, &(source + "];\n"))
}

fn class_variables() -> Result<Vec<String>> {
    let root = debian::unpacked(debian::OURS, "ruby3.1-dev", "ruby3.1-dev")?;
    let folder = format!("usr/include/{}-linux-gnu/ruby-3.1.0", Arch::host()?.name());
    let header = entries(&root.join(folder))?
        .into_iter()
        .find(|path| path.is_file());
    let header = header.context("ruby3.1-dev has no internal header")?;
    fields_in("ruby.c", &[format!("-include{}", header.display())])
}

/// Compiles and runs a program that prints a line for each release: its version, and its fields.
fn measure() -> Result<String> {
    let project = work_dir("ruby-offsets")?;
    let manifest = format!(
        "[workspace]\n[package]\nname = 'offsets'\nedition = '2021'\n\
         [dependencies]\nrbspy-ruby-structs = '={STRUCTS}'\n"
    );
    write(&project.join("Cargo.toml"), manifest)?;
    write(&project.join("src/lib.rs"), "")?;
    // Only the crate's source is wanted: building all its releases, from 1.9 on, takes minutes.
    let mut vendor = command("cargo");
    vendor.args(["vendor", "--quiet", "--respect-source-config"]);
    vendor.current_dir(&project).read()?;

    let (mut modules, mut calls, mut seen) = (String::new(), String::new(), Vec::new());
    for path in entries(&project.join("vendor/rbspy-ruby-structs/src"))? {
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        let has =
            |version: &&str| module.starts_with(&format!("ruby_{}_", version.replace('.', "_")));
        let Some(version) = VERSIONS.into_iter().find(has) else {
            continue;
        };
        let definitions = std::fs::read(&path)?;
        if !seen.contains(&definitions) {
            seen.push(definitions);
            writeln!(modules, "#[path = {path:?}] mod {module};")?;
            writeln!(calls, "{{ use {module}::*; {} }}", printer(version)?)?;
        }
    }
    let program = format!("{modules}\nfn main() {{\n{calls}}}\n");
    write(&project.join("main.rs"), program)?;
    let mut rustc = command("rustc");
    rustc.args(["--edition=2021", "--cap-lints=allow", "main.rs"]);
    rustc.current_dir(&project).run()?;
    command(project.join("main")).read()
}

/// Statements that print one release's line.
fn printer(version: &str) -> Result<String> {
    let varying: &[_] = if version < "3.3" {
        &UP_TO_3_2
    } else {
        &FROM_3_3
    };
    let mut code = format!("print!(\"{version} \");");
    for (field, member) in MEMBERS.iter().chain(varying) {
        let member = member.replacen('.', ", ", 1);
        write!(
            code,
            "print!(\"{field}: {{}},\", std::mem::offset_of!({member}));"
        )?;
    }
    for (field, value) in CONSTANTS {
        write!(code, "print!(\"{field}: {{}},\", {value});")?;
    }
    Ok(code + "println!();")
}
