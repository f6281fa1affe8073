//! Names for frames in files, from Go's table, symbol tables and PLT stubs.

use std::{path::PathBuf, sync::Arc, time::Duration};

use profiler_common::address::ElfAddress;

use super::{
    CodeAddress, NamedLine, Options, Symbolized, UnresolvedReason,
    cache::{Frames, Memo, PerBinary, Strings},
    debuginfod::{Debuginfod, Download},
    dwarf::{self, Dwarf, DwarfFiles},
    plt,
    requests::Ticket,
    starts::Starts,
    table::Table,
    worker_thread::{Worker, WorkerThread, catch},
};
use crate::{
    stacks::binary::{Binary, Shortage},
    sys::files::is_out_of_descriptors,
};

/// In bytes, for the indexes of all symbol tables.
const BUDGET: usize = 64 << 20;
/// How many frames are named before the pages that they touched are released.
const FRAMES_PER_RELEASE: usize = 256;

pub struct Job {
    pub binary: Arc<Binary>,
    pub address: ElfAddress,
    pub ticket: Ticket,
}

/// A frame's name before DWARF is read.
struct FirstAnswer {
    symbolized: Symbolized,
    /// Go's table gives lines and inlined calls itself, so DWARF would add nothing.
    is_final: bool,
}

pub struct Files {
    debug_dirs: Vec<PathBuf>,
    debuginfod: Option<Debuginfod>,
    dwarf: WorkerThread<dwarf::Job>,
    starts: WorkerThread<Job>,
    sources: PerBinary<Sources>,
    go_frames: Frames,
    strings: Strings,
}

/// Where one binary's names come from.
#[derive(Default)]
struct Sources {
    table: Table,
    debug_file: Option<Arc<Binary>>,
    supplement: Option<Arc<Binary>>,
    has_dwarf: bool,
    /// The search for a debug file lacked descriptors, so it may have missed one.
    is_in_doubt: bool,
    /// The download of a better debug file, while it is under way.
    download: Option<Arc<Download>>,
}

impl Files {
    pub fn new(options: Options) -> Self {
        Self {
            debuginfod: Debuginfod::new(options.debuginfod),
            debug_dirs: options.debug_dirs,
            dwarf: WorkerThread::start("dwarf", Dwarf::default),
            starts: WorkerThread::start("starts", Starts::default),
            sources: PerBinary::default(),
            go_frames: Frames::default(),
            strings: Strings::default(),
        }
    }

    fn name_all(&mut self, binary: &Arc<Binary>, frames: Vec<Job>) {
        let load = || Sources::find(binary, &self.debug_dirs, self.debuginfod.as_ref());
        let sources = self
            .sources
            .get_or(binary, || catch(load).unwrap_or_default());
        if sources.is_in_doubt && !is_out_of_descriptors() {
            *sources = catch(load).unwrap_or_default();
        }
        sources.take_download(binary, &self.debug_dirs);

        let mut names = Vec::with_capacity(frames.len());
        for chunk in frames.chunks(FRAMES_PER_RELEASE) {
            names.extend(chunk.iter().map(|&Job { address, .. }| {
                let go = binary.go().and_then(|_| {
                    let name = || go_lines(binary, address, &mut self.strings);
                    self.go_frames
                        .get_or(binary, Memo::default)
                        .get_or(address, name)
                });
                FirstAnswer {
                    is_final: go.is_some(),
                    symbolized: go.unwrap_or_else(|| sources.name(binary, address)),
                }
            }));
            sources.release_pages(binary);
            if self.strings.is_full() {
                self.strings = Strings::default();
            }
        }

        let is_intact =
            binary.is_intact() && sources.debug_file.iter().all(|file| file.is_intact());
        let mut to_refine = Vec::new();
        for (
            Job {
                address, ticket, ..
            },
            answer,
        ) in frames.into_iter().zip(names)
        {
            let FirstAnswer {
                symbolized,
                is_final,
            } = answer;
            if !is_intact {
                ticket.answer(UnresolvedReason::Changed.into());
                continue;
            }
            let function = symbolized
                .lines
                .first()
                .map(|line| Arc::clone(&line.function));
            if function.is_none() {
                self.starts.push(Job {
                    binary: Arc::clone(binary),
                    address,
                    ticket: ticket.share(),
                });
            }
            let lacks_debug_info = !is_final && sources.download.is_none() && sources.has_dwarf;
            ticket.answer(Symbolized {
                lacks_debug_info,
                ..symbolized
            });
            if is_final {
                continue;
            }
            if let Some(download) = &sources.download {
                let binary = Arc::clone(binary);
                ticket.retry(
                    CodeAddress::File { binary, address },
                    Some(Arc::clone(download)),
                );
            } else if lacks_debug_info {
                to_refine.push(dwarf::Frame {
                    address,
                    function,
                    ticket,
                });
            }
        }
        if !to_refine.is_empty() {
            self.dwarf.push(dwarf::Job {
                files: DwarfFiles {
                    main: Arc::clone(sources.debug_file.as_ref().unwrap_or(binary)),
                    supplement: sources.supplement.clone(),
                    program: Arc::clone(binary),
                    debug_dirs: self.debug_dirs.clone(),
                },
                frames: to_refine,
            });
        }
    }
}

impl Worker for Files {
    type Job = Job;
    /// Each round costs page faults here, and in the DWARF child.
    const BATCH_DELAY: Duration = Duration::from_millis(120);

    fn run(&mut self, mut jobs: Vec<Job>, progress: &dyn Fn()) {
        jobs.sort_unstable_by_key(|job| (job.binary.id(), job.address));
        let mut jobs = jobs.into_iter().peekable();
        while let Some(first) = jobs.next() {
            progress();
            let binary = Arc::clone(&first.binary);
            let rest = std::iter::from_fn(|| jobs.next_if(|job| job.binary.id() == binary.id()));
            let frames: Vec<Job> = std::iter::once(first).chain(rest).collect();
            if binary.data().is_some() {
                catch(|| self.name_all(&binary, frames));
            } else {
                let reason = match binary.shortage() {
                    Some(Shortage::Descriptors) => UnresolvedReason::OutOfDescriptors,
                    Some(Shortage::Mappings) => UnresolvedReason::OutOfMappings,
                    None => UnresolvedReason::Unreadable,
                };
                for job in frames {
                    job.ticket.answer(reason.into());
                }
            }
        }
        self.go_frames.forget_old();
        self.sources
            .trim(BUDGET, |sources| sources.table.size() + 4096);
    }

    fn idle_period(&self) -> Duration {
        self.sources.idle_period()
    }
}

impl Sources {
    fn find(binary: &Arc<Binary>, debug_dirs: &[PathBuf], servers: Option<&Debuginfod>) -> Self {
        let find = || binary.find_debug_file(debug_dirs);
        let debug_file = if has_dwarf(binary) { None } else { find() };
        let is_in_doubt = debug_file.is_none() && !has_dwarf(binary) && is_out_of_descriptors();
        let mut sources = Self::with(binary, debug_file.map(Arc::new), debug_dirs);
        sources.is_in_doubt = is_in_doubt;
        if !sources.has_dwarf && binary.go().is_none() {
            sources.download = servers.and_then(|servers| servers.fetch(binary.build_id()));
        }
        sources
    }

    fn with(binary: &Binary, debug_file: Option<Arc<Binary>>, debug_dirs: &[PathBuf]) -> Self {
        let dwarf_file = debug_file.as_deref().unwrap_or(binary);
        if let Some(file) = &debug_file {
            log::debug!("debug file of {binary:?}: {file:?}");
        }
        Self {
            table: Table::new(binary, debug_file.as_ref()),
            supplement: dwarf_file.find_supplement(debug_dirs).map(Arc::new),
            has_dwarf: has_dwarf(dwarf_file),
            debug_file,
            is_in_doubt: false,
            download: None,
        }
    }

    fn take_download(&mut self, binary: &Binary, debug_dirs: &[PathBuf]) {
        let Some(outcome) = self
            .download
            .as_ref()
            .and_then(|download| download.outcome())
        else {
            return;
        };
        self.download = None;
        if let Some(fetched) = outcome {
            *self = Self::with(binary, Some(fetched.debug_file), debug_dirs);
            self.supplement = self.supplement.take().or(fetched.supplement);
        }
    }

    fn name(&mut self, binary: &Binary, address: ElfAddress) -> Symbolized {
        let name = self.table.name_at(binary, address);
        match name.or_else(|| plt::name_at(binary, address, &mut self.table)) {
            Some(name) => Symbolized::function(name),
            None if self.download.is_some() => UnresolvedReason::Slow.into(),
            None if self.is_in_doubt => UnresolvedReason::OutOfDescriptors.into(),
            None if self.table.has_symtab() => UnresolvedReason::NoSymbol.into(),
            None => UnresolvedReason::Stripped.into(),
        }
    }

    fn release_pages(&self, binary: &Binary) {
        binary.release_pages();
        self.debug_file.iter().for_each(|file| file.release_pages());
    }
}

fn has_dwarf(binary: &Binary) -> bool {
    binary.raw_section(".debug_info").is_some()
}

fn go_lines(binary: &Binary, address: ElfAddress, strings: &mut Strings) -> Option<Symbolized> {
    let lines = binary.go()?.lines_at(address)?;
    let lines = lines.into_iter().map(|line| NamedLine {
        function: strings.get(line.function),
        file: line.file.map(|file| strings.get(file)),
        line: line.line,
    });
    Some(Symbolized::lines(lines.collect()))
}
