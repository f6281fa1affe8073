//! Opening a file that someone brings: telling its format, and handing it to that format's reader.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail};

use super::{
    folded,
    input::{
        Lines, Loaded, READABLE, Reading,
        bytes::{self, GZIP_MAGIC},
    },
    perf_script, pprof,
};

/// `-` is stdin. Errors and remarks start with the file's name.
pub fn read(path: &Path, reading: Reading) -> Result<Loaded> {
    let is_stdin = path.as_os_str() == "-";
    let name = if is_stdin {
        "stdin".into()
    } else {
        path.display().to_string()
    };
    let loaded = match is_stdin {
        true => read_from(io::stdin().lock(), &name, reading),
        false => File::open(path)
            .map_err(Into::into)
            .and_then(|file| read_from(file, &name, reading)),
    };
    let plain = |error: anyhow::Error| {
        anyhow!(super::printable(&crate::sys::text::cause(&error)).into_owned())
    };
    let mut loaded = loaded.map_err(plain).context(name.clone())?;
    for remark in &mut loaded.remarks {
        *remark = format!("{name}: {remark}");
    }
    Ok(loaded)
}

pub fn read_from(source: impl Read, name: &str, reading: Reading) -> Result<Loaded> {
    let file = bytes::unpacked(source)?;
    if file.head.is_empty() {
        // Also what we write for a recording with no samples, but more often a command that failed.
        bail!("the file is empty: it has no samples. Check the command that made it");
    }
    if pprof::is_start(&file.head) {
        return pprof::read(file.source, reading);
    }
    let text = bytes::as_utf8(file.source)?;
    refuse_other_formats(text.head.trim_ascii_start(), name)?;
    let mut lines = Lines::new(text.source);
    let mut loaded = match is_perf_script(&String::from_utf8_lossy(&text.head)) {
        true => perf_script::read(&mut lines, reading)?,
        false => folded::read(&mut lines, reading)?,
    };
    loaded.remarks.extend(lines.remark());
    Ok(loaded)
}

/// Whether the first lines are more like the text of `perf script` than like folded stacks.
fn is_perf_script(head: &str) -> bool {
    let first_lines = head
        .split(['\n', '\r'])
        .filter(|line| !line.starts_with('#'));
    let (mut stacks, mut of_perf) = (0, 0);
    for line in first_lines.filter(|line| !line.trim().is_empty()).take(200) {
        match folded::is_stack(line) {
            true => stacks += 1,
            false => of_perf += usize::from(perf_script::is_line(line)),
        }
    }
    of_perf > 0 && of_perf >= stacks
}

/// Names a well-known kind of file that is given by mistake, and says what to do with it.
fn refuse_other_formats(head: &[u8], name: &str) -> Result<()> {
    let starts = |magics: &[&[u8]]| magics.iter().any(|magic| head.starts_with(magic));
    let drawn = |what| {
        format!("this is {what}, which cannot be read back. Record with `-o profile.pb.gz` as well")
    };
    let packed = |tool| format!("the file is packed with {tool}, and only gzip is read. Unpack it");
    let json_key = head.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    bail!(if starts(&[b"PERFILE2", b"2ELIFREP"]) {
        format!("this is perf's own format. Convert it: perf script -i {name} | profiler report -")
    } else if starts(&[b"<?xml", b"<svg", b"<!DOCTYPE svg"]) {
        drawn("an SVG picture")
    } else if starts(&[b"<!DOCTYPE html", b"<!doctype html", b"<html"]) {
        format!("this is a web page. {READABLE}")
    } else if json_key.is_some_and(|key| key.starts_with(b"\"")) {
        drawn("JSON")
    } else if starts(&[b"# callgrind format"]) {
        drawn("a callgrind file")
    } else if starts(&[b"\x7fELF"]) {
        format!(
            "this is a program, not a profile. Record it: sudo profiler -o profile.pb.gz -- {name}"
        )
    } else if starts(&[GZIP_MAGIC]) {
        "the file is gzipped twice. Unpack it once, with gunzip".to_owned()
    } else if starts(&[b"\x28\xb5\x2f\xfd"]) {
        packed("zstd")
    } else if starts(&[b"\xfd7zXZ"]) {
        packed("xz")
    } else if starts(&[b"BZh"]) && head.get(4..10) == Some(b"1AY&SY") {
        packed("bzip2")
    } else if starts(&[b"PK\x03\x04"]) {
        packed("zip")
    } else {
        return Ok(());
    })
}
