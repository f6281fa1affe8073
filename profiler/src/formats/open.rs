//! Opening a file that someone brings: telling its format, and handing it to that format's reader.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use anyhow::{Context, Result, anyhow, bail};

use super::{
    folded, foreign,
    input::{Lines, Loaded, NotUnderstood, READABLE, Reading, bytes},
    perf_data::{self, PerfData},
    perf_script, pprof,
    tracers::{bcc, bpftrace},
};

/// Makes a profile of perf's own file. That takes an unwinder, so it is the caller's to give.
pub type Replay<'a> = &'a dyn Fn(PerfData) -> Result<Loaded>;

/// `-` is stdin. Errors and remarks start with the file's name.
pub fn read(path: &Path, reading: Reading, replay: Replay) -> Result<Loaded> {
    let is_stdin = path.as_os_str() == "-";
    let name = if is_stdin {
        "stdin".into()
    } else {
        path.display().to_string()
    };
    let load = || {
        let file = match is_stdin {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false if path.join("data").is_file() => bail!(perf_data::FOLDER),
            false => File::open(path)?,
        };
        let peeked = bytes::unpacked(&file)?;
        if !perf_data::is_start(&peeked.head) {
            return read_unpacked(peeked, &name, reading);
        }
        let regular = file.metadata()?.is_file().then(|| file.try_clone());
        replay(PerfData::open(peeked, regular.transpose()?)?)
    };
    let loaded = load();
    let plain = |error: anyhow::Error| {
        anyhow!(super::printable(&crate::sys::text::cause(&error)).into_owned())
    };
    let mut loaded = loaded.map_err(plain).context(name.clone())?;
    for remark in &mut loaded.remarks {
        *remark = format!("{name}: {remark}");
    }
    Ok(loaded)
}

#[cfg(test)]
pub fn read_from(source: impl io::Read, name: &str, reading: Reading) -> Result<Loaded> {
    read_unpacked(bytes::unpacked(source)?, name, reading)
}

fn read_unpacked(file: bytes::Peeked, name: &str, reading: Reading) -> Result<Loaded> {
    if file.head.is_empty() {
        // Also what we write for a recording with no samples, but more often a command that failed.
        bail!("the file is empty: it has no samples. Check the command that made it");
    }
    if pprof::is_start(&file.head) {
        return pprof::read(file.source, reading);
    }
    let text = bytes::as_utf8(file.source)?;
    if let Some(refusal) = foreign::refusal(text.head.trim_ascii_start(), name) {
        bail!(refusal);
    }
    let (mut lines, head) = (Lines::new(text.source), String::from_utf8_lossy(&text.head));
    let read = if bpftrace::is_start(&head) {
        bpftrace::read
    } else if bcc::is_start(&head) {
        bcc::read
    } else if is_perf_script(&head) {
        perf_script::read
    } else {
        folded::read
    };
    let mut loaded = read(&mut lines, reading).map_err(|error| with_likely_format(error, &head))?;
    loaded.remarks.extend(lines.remark());
    Ok(loaded)
}

/// Whether the first lines are more like the text of `perf script` than like folded stacks.
fn is_perf_script(head: &str) -> bool {
    let first_lines = head
        .split(['\n', '\r'])
        .filter(|line| !line.starts_with('#'));
    let (mut stacks, mut of_perf) = (0, 0);
    let is_line = match foreign::likely_format(head) {
        Some(_) => perf_script::is_unmistakable,
        None => perf_script::is_line,
    };
    for line in first_lines.filter(|line| !line.trim().is_empty()).take(200) {
        // Some of perf's fields are numbers that end the line.
        let is_stack = folded::is_stack(line);
        if !(is_stack && line.contains(';')) && is_line(line) {
            of_perf += 1;
        } else if is_stack && (line.contains(';') || !line.starts_with(' ')) {
            stacks += 1;
        }
    }
    of_perf > 0 && of_perf >= stacks
}

fn with_likely_format(error: anyhow::Error, head: &str) -> anyhow::Error {
    if !error.is::<NotUnderstood>() {
        return error;
    }
    match foreign::likely_format(head) {
        Some(format) => anyhow!("{error}. It looks like {format}"),
        None => anyhow!("{error}. {READABLE}"),
    }
}
