//! Source lines and inlined calls, from DWARF.
//!
//! A malformed file can send its reader into endless recursion, allocation or looping. So DWARF is
//! read by a child process with no privileges and with limits, and this thread only asks it. When
//! the child dies, the file that it was reading loses its lines, and another child reads the rest.

mod client;
mod line_tables;
mod protocol;
mod reader;
mod sandbox;
mod scopes;
mod sections;
mod server;
mod statements;
#[cfg(test)]
mod tests;
mod units;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use line_tables::{LineRow, LineTables, SourceLine};
use profiler_common::address::ElfAddress;
#[cfg(test)]
pub use sections::dwarf_size;
pub use server::serve_if_dwarf_child;

use self::{
    client::Client,
    protocol::{Answer, Limits, Missing, Query},
};
use super::{
    NamedLine, Symbolized,
    cache::{Frames, Memo, PerBinary, Strings},
    requests::Ticket,
    worker_thread::Worker,
};
use crate::{
    stacks::binary::Binary,
    sys::{files::is_out_of_descriptors, helper},
};

/// In bytes of DWARF. What has been parsed of a file is freed only with the whole.
const BUDGET: usize = 512 << 20;
/// The child's limits apply to each request, and it releases the pages that it read after each.
const FRAMES_PER_REQUEST: usize = 32;

pub struct Job {
    pub files: DwarfFiles,
    pub frames: Vec<Frame>,
}

/// The files that hold one binary's DWARF.
pub struct DwarfFiles {
    pub main: Arc<Binary>,
    pub supplement: Option<Arc<Binary>>,
    /// The file that was mapped. Split DWARF is looked for around it, and in `debug_dirs`.
    pub program: Arc<Binary>,
    pub debug_dirs: Vec<PathBuf>,
}

pub struct Frame {
    pub address: ElfAddress,
    /// The name that the symbol table gave it.
    pub function: Option<Arc<str>>,
    pub ticket: Ticket,
}

#[derive(Default)]
pub struct Dwarf {
    client: Client,
    files: PerBinary<FileState>,
    frames: Frames,
    strings: Strings,
}

struct FileState {
    /// In bytes, decompressed.
    dwarf_size: u64,
    /// Why it gave no lines. The file is not tried again.
    fault: Option<Arc<str>>,
}

impl Worker for Dwarf {
    type Job = Job;
    const BATCH_DELAY: Duration = Duration::ZERO;

    fn run(&mut self, jobs: Vec<Job>, progress: &dyn Fn()) {
        if self.files.has_closed_files() {
            self.trim();
        }
        for job in jobs {
            self.refine(job, progress);
            helper::note_memory();
            self.trim();
        }
    }

    fn idle_period(&self) -> Duration {
        self.files.idle_period()
    }
}

impl Dwarf {
    fn refine(&mut self, Job { files, frames }: Job, progress: &dyn Fn()) {
        let known = self.frames.get_or(&files.main, Memo::default);
        let mut unknown = Vec::new();
        for frame in frames {
            match known.get(&frame.address) {
                Some(known) => frame.ticket.refine(known.clone()),
                None => unknown.push(frame),
            }
        }
        let state = self.files.get_or(&files.main, || FileState {
            dwarf_size: [&files.main]
                .into_iter()
                .chain(&files.supplement)
                .map(|file| sections::dwarf_size(file))
                .sum(),
            fault: None,
        });
        for chunk in unknown.chunks(FRAMES_PER_REQUEST) {
            progress();
            let answers = match state.resolve(&mut self.client, &files, chunk) {
                Ok(answers) => answers,
                Err(cause) => {
                    chunk
                        .iter()
                        .for_each(|frame| frame.ticket.note_fault(&cause));
                    continue;
                }
            };
            if self.strings.is_full() {
                self.strings = Strings::default();
            }
            for (frame, answer) in chunk.iter().zip(answers) {
                let symbolized = frame.with_lines(answer, &mut self.strings);
                frame.ticket.refine(symbolized.clone());
                known.get_or(frame.address, || symbolized);
            }
        }
    }

    fn trim(&mut self) {
        self.frames.forget_old();
        // Each file takes some of the child's mappings, however small it is.
        let least = BUDGET / 256;
        self.files.trim(BUDGET, |file| match file.fault.is_some() {
            true => 4096,
            false => (file.dwarf_size as usize).clamp(least, BUDGET / 4),
        });
        let in_use = self.files.iter().filter(|(_, file)| file.fault.is_none());
        self.client.keep_only(in_use.map(|(id, _)| id.0).collect());
    }
}

impl FileState {
    fn resolve(
        &mut self,
        client: &mut Client,
        files: &DwarfFiles,
        frames: &[Frame],
    ) -> Result<Vec<Answer>, Arc<str>> {
        if let Some(cause) = &self.fault {
            return Err(Arc::clone(cause));
        }
        let query = |frame: &Frame| Query {
            address: frame.address.0,
            has_name: frame.function.is_some(),
        };
        let queries: Vec<Query> = frames.iter().map(query).collect();
        let cause = match client.resolve(
            files,
            &queries,
            limits(self.dwarf_size),
            &mut self.dwarf_size,
        ) {
            Ok(answers) if files.main.is_intact() => return Ok(answers),
            _ if !files.main.is_intact() => {
                "the file was overwritten while its DWARF was read".into()
            }
            Err(failure) if !is_out_of_descriptors() => failure.to_string(),
            // Descriptors may be free again for the next frames.
            _ => return Err("the profiler ran out of descriptors. Raise `ulimit -n`".into()),
        };
        Err(Arc::clone(self.fault.insert(cause.into())))
    }
}

impl Frame {
    fn with_lines(
        &self,
        Answer { lines, missing }: Answer,
        strings: &mut Strings,
    ) -> Option<Symbolized> {
        let mut from_table = self.function.clone();
        let lines = lines.into_iter().map(|line| NamedLine {
            function: from_table
                .take()
                .unwrap_or_else(|| strings.get(&line.function)),
            file: line.file.map(|file| strings.get(&file)),
            line: line.line,
        });
        let mut found = Symbolized::lines(lines.collect());
        found.debug_info_fault = missing.map(|missing| strings.get(match missing {
            Missing::SplitUnit => "no .dwo or .dwp file of this build was found. Put it beside the program, or in a --debug-dir",
            Missing::Supplement => "the file into which dwz moved part of its DWARF was not found. Put it in a --debug-dir",
        }));
        Some(found).filter(|found| !found.lines.is_empty())
    }
}

/// Other files wait while the child works on one, so a small file gets little time.
fn limits(dwarf_size: u64) -> Limits {
    let machine = rustix::system::sysinfo();
    let memory = machine.totalram as usize * machine.mem_unit as usize;
    Limits {
        cpu_seconds: (3 + dwarf_size / (2 << 20)).min(120),
        address_space: (memory / 3).min(768 << 20) as u64,
    }
}
