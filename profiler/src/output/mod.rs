//! Where profiles go: choosing the files and their formats, and never losing a recording.

mod destination;
pub mod progress;
pub mod summary;
pub mod terminal;

use std::{
    env, fs,
    io::{self, IsTerminal, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, anyhow};
pub use destination::Destination;
use flate2::{Compression, write::GzEncoder};

use crate::{
    formats::Format,
    profile::{Profile, ViewOptions},
    sys::{failure::Failure, text::cause, users::as_user},
};

/// How many functions a recording shows on the terminal.
const HOTTEST: usize = 15;

#[derive(Clone, Debug)]
pub struct Output {
    pub destination: Destination,
    pub format: Format,
    gzip: bool,
}

impl Output {
    fn choose(path: &Path, format: Option<Format>, default: Format) -> Result<Self> {
        let destination = Destination::unchecked(path);
        let to_stdout = destination == Destination::Stdout;
        let named = match to_stdout {
            true => fs::read_link("/proc/self/fd/1").unwrap_or_default(),
            false => path.to_owned(),
        };
        let name = named.file_name().unwrap_or_default().to_string_lossy();
        let implied = Format::of_name(&name);
        let needs_no_name = to_stdout || path == Path::new("/dev/null");
        let Some(format) = format.or(implied).or(needs_no_name.then_some(default)) else {
            // That the path is a folder, say, is the more useful thing to hear.
            Destination::check(path)?;
            return Err(Failure::usage(format!(
                "the name {} implies no format. Add -f FORMAT, or end the name in one of: {}",
                path.display(),
                Format::endings()
            )));
        };
        if format == Format::Pprof && to_stdout && io::stdout().is_terminal() {
            let message = "pprof is binary, and stdout is a terminal. Add -o profile.pb.gz";
            return Err(Failure::usage(message));
        }
        Ok(Self {
            destination,
            format,
            // pprof compresses itself.
            gzip: format != Format::Pprof && name.to_ascii_lowercase().ends_with(".gz"),
        })
    }

    pub fn is_terminal(&self) -> bool {
        self.destination == Destination::Stdout && io::stdout().is_terminal()
    }

    fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.destination.write(|to| {
            if !self.gzip {
                return fill(to);
            }
            let mut packed = io::BufWriter::new(GzEncoder::new(to, Compression::new(3)));
            fill(&mut packed)?;
            packed.into_inner()?.finish().map(drop)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Outputs {
    list: Vec<Output>,
    /// A recording cannot be made again, so it is saved elsewhere if no output can be written.
    precious: bool,
    /// Nothing was asked for and stdout is a terminal: it gets the hottest functions.
    at_terminal: bool,
}

/// How writing went. Some files may be written though others failed.
pub struct Written {
    pub paths: Vec<PathBuf>,
    pub result: Result<()>,
}

impl Outputs {
    /// With no `paths`, stdout. `default` is its format if neither `format` nor its name says.
    pub fn new(paths: &[PathBuf], format: Option<Format>, default: Format) -> Result<Self> {
        if format.is_some() && paths.len() > 1 {
            let message = "-f is for one output. With several, each name picks its own format";
            return Err(Failure::usage(message));
        }
        let stdout = [PathBuf::from("-")];
        let mut list: Vec<Output> = Vec::new();
        for path in if paths.is_empty() { &stdout } else { paths } {
            let output = Output::choose(path, format, default)?;
            if list
                .iter()
                .any(|other| other.destination == output.destination)
            {
                return Err(Failure::usage(format!(
                    "-o {} is given twice",
                    path.display()
                )));
            }
            Destination::check(path)?;
            list.push(output);
        }
        Ok(Self {
            list,
            precious: false,
            at_terminal: false,
        })
    }

    pub fn for_recording(paths: &[PathBuf], format: Option<Format>) -> Result<Self> {
        let at_terminal = paths.is_empty() && format.is_none() && io::stdout().is_terminal();
        let chosen = match at_terminal {
            true => Self::new(&[unused_flame_name()], None, Format::Svg),
            false => Self::new(paths, format, Format::Svg),
        };
        Ok(Self {
            precious: true,
            at_terminal,
            ..chosen?
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Output> {
        self.list.iter()
    }

    /// Whether stdout carries a profile, and so must carry nothing else.
    pub fn uses_stdout(&self) -> bool {
        self.iter()
            .any(|output| output.destination == Destination::Stdout)
    }

    pub fn wants_timeline(&self) -> bool {
        self.iter()
            .any(|output| matches!(output.format, Format::Firefox | Format::Html))
    }

    /// Whether every output is a file with `%t` in its name.
    pub fn all_take_a_time(&self) -> bool {
        self.iter().all(|output| match &output.destination {
            Destination::Path(path) => with_time(path, "") != *path,
            _ => false,
        })
    }

    /// The same outputs, with `%t` as a UTC time such as `20250131T235900Z`.
    pub fn at(&self, time: SystemTime) -> Self {
        let time = humantime::format_rfc3339_seconds(time).to_string();
        let time = time.replace(['-', ':'], "");
        let mut outputs = self.clone();
        for output in &mut outputs.list {
            if let Destination::Path(path) = &mut output.destination {
                *path = with_time(path, &time);
            }
        }
        outputs
    }

    pub fn write(&self, profile: &Profile, options: &ViewOptions) -> Result<()> {
        self.write_and_list(profile, options).result
    }

    /// Filters the profile and writes it to each output, whatever becomes of the others.
    pub fn write_and_list(&self, profile: &Profile, options: &ViewOptions) -> Written {
        let kept = profile.filtered(options);
        if kept.total().weight == 0 && profile.total().weight > 0 {
            let _ = writeln!(
                io::stderr(),
                "profiler: no stack passes --focus and --ignore."
            );
        }
        let mut outputs = self.clone();
        if self.at_terminal {
            // Another recording may have taken the name since it was checked.
            outputs.list[0].destination = Destination::Path(unused_flame_name());
        }
        let (mut written, any) = outputs.each(|output, to| output.format.write(&kept, options, to));
        if self.at_terminal {
            show_hottest(&kept, options, &written.paths);
        }
        if self.precious && !any {
            written.result = written.result.map_err(|error| match rescue(profile) {
                Ok(path) => anyhow!(
                    "{error}.\nThe recording is saved: `profiler report {} -o FILE` converts it",
                    path.display()
                ),
                Err(other) => anyhow!(
                    "{error}.\nNor can the recording be saved: {}",
                    cause(&other)
                ),
            });
        }
        written
    }

    /// Gives the heaviest locks on stderr, unless stdout has had them.
    pub fn show_locks(&self, profile: &Profile, options: &ViewOptions) {
        const HEAVIEST: usize = 5;
        let is_table = |output: &Output| output.is_terminal() && output.format == Format::Text;
        if profile.has_locks() && !self.at_terminal && !self.iter().any(is_table) {
            let mut options = options.clone();
            options.query.limit = Some(HEAVIEST);
            // The terminal may have hung up, and the profile is written either way.
            let _ = crate::formats::write_locks(
                &profile.filtered(&options),
                &options,
                &mut io::stderr(),
            )
            .and_then(|()| writeln!(io::stderr()));
        }
    }

    /// Writes something other than a profile to each output.
    pub fn write_with(
        &self,
        fill: impl Fn(&Output, &mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        self.each(fill).0.result
    }

    /// Also says whether any output was written.
    fn each(&self, fill: impl Fn(&Output, &mut dyn Write) -> io::Result<()>) -> (Written, bool) {
        let (mut paths, mut failures) = (Vec::new(), Vec::new());
        for output in &self.list {
            match (output.write(|to| fill(output, to)), &output.destination) {
                (Err(error), _) => failures.push(error.to_string()),
                (Ok(()), Destination::Path(path)) => paths.push(path.clone()),
                (Ok(()), _) => {}
            }
        }
        let result = match failures.is_empty() {
            true => Ok(()),
            false => Err(anyhow!(failures.join(".\n"))),
        };
        (Written { paths, result }, failures.len() < self.list.len())
    }
}

fn with_time(path: &Path, time: &str) -> PathBuf {
    let (mut rest, mut filled) = (path.as_os_str().as_bytes(), Vec::new());
    while let Some(at) = memchr::memmem::find(rest, b"%t") {
        filled.extend([&rest[..at], time.as_bytes()].concat());
        rest = &rest[at + 2..];
    }
    filled.extend(rest);
    std::ffi::OsString::from_vec(filled).into()
}

fn unused_flame_name() -> PathBuf {
    let mut path = PathBuf::from("flame.svg");
    for number in 2_u64.. {
        if path.symlink_metadata().is_err() {
            break;
        }
        path = format!("flame-{number}.svg").into();
    }
    path
}

fn show_hottest(profile: &Profile, options: &ViewOptions, files: &[PathBuf]) {
    let mut options = options.clone();
    options.query.limit = Some(HOTTEST);
    // The terminal may have hung up, and the profile is in the file either way.
    let _ = Destination::Stdout.write(|to| {
        Format::Text.write(profile, &options, to)?;
        (files.iter()).try_for_each(|file| writeln!(to, "\nFlame graph: {}", file.display()))
    });
}

/// Saves the whole profile in the first temporary folder that has room.
fn rescue(profile: &Profile) -> io::Result<PathBuf> {
    let save_in = |folder: &Path| {
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix("profiler-")
            .suffix(".pb.gz")
            .tempfile_in(folder)?;
        let whole = ViewOptions::default();
        destination::buffered(file.as_file(), |to| {
            Format::Pprof.write(profile, &whole, to)
        })?;
        Ok(file.keep()?.1)
    };
    as_user(|| {
        let others = ["/tmp", "/var/tmp", "/dev/shm"].into_iter();
        others.fold(save_in(&env::temp_dir()), |saved, folder| {
            saved.or_else(|_: io::Error| save_in(Path::new(folder)))
        })
    })
}
