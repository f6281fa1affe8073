//! Names from debug files alone, for a saved profile whose programs are elsewhere or gone.

use std::sync::Arc;

use profiler_common::address::ElfAddress;
use rustc_hash::FxHashMap;

use super::{
    CodeAddress, Options, Symbolized, Symbols,
    debuginfod::{Debuginfod, cache_folder},
};
use crate::{
    profile::{Kind, Line, Location, ModuleId, Profile, file_name},
    stacks::binary::Binary,
    sys::text::from_hex,
};

/// Finds debug files, and waits for their downloads. By default it looks on this machine only.
#[derive(Default)]
pub struct DebugFiles {
    options: Options,
    servers: Option<Debuginfod>,
}

/// A saved profile with more names.
pub struct Named {
    pub profile: Profile,
    /// What could not be done, for the user.
    pub remarks: Vec<String>,
}

impl DebugFiles {
    pub fn new(mut options: Options) -> Self {
        let servers = Debuginfod::new(std::mem::take(&mut options.debuginfod));
        if servers.is_some() {
            // A download's `dwz` supplement is found there.
            options.debug_dirs.extend(cache_folder());
        }
        Self { options, servers }
    }

    pub(super) fn folders(&self) -> &[std::path::PathBuf] {
        &self.options.debug_dirs
    }

    /// The debug file of each binary. Downloads run side by side.
    pub fn find(&self, binaries: &[&Binary]) -> Vec<Option<Arc<Binary>>> {
        let start = |binary: &&Binary| {
            let local = binary.find_debug_file(&self.options.debug_dirs);
            let is_whole = |file: &Binary| file.raw_section(".debug_info").is_some();
            let download = match &self.servers {
                Some(servers) if !local.as_ref().is_some_and(is_whole) => {
                    servers.fetch(binary.build_id())
                }
                _ => None,
            };
            (local.map(Arc::new), download)
        };
        let started: Vec<_> = binaries.iter().map(start).collect();
        let finished = started.into_iter().map(|(local, download)| {
            let fetched = download.and_then(|download| download.wait_to_end());
            fetched.map(|fetched| fetched.debug_file).or(local)
        });
        finished.collect()
    }

    /// Gives names, lines and inlined calls to the frames that were saved with no line.
    pub fn name(&self, saved: &Profile) -> Named {
        let files = self.files_of(saved);
        let mut requests = Symbols::start(self.options.clone()).batch();
        let request = |location: &Location| {
            let binary = Arc::clone(files.get(&module_to_name(saved, location)?)?);
            let address = ElfAddress(location.address);
            Some(requests.push(CodeAddress::File { binary, address }) as usize)
        };
        let indices: Vec<Option<usize>> = saved.locations().map(request).collect();
        let names = requests.finish();
        let answer = |index: usize| {
            let named = indices[index].map(|index| &names[index]);
            named.filter(|named| !named.lines.is_empty())
        };
        let mut profile = saved.with_lines(|id, location| {
            let mut lines = lines_of(answer(id.index())?);
            // Only the program itself says which of a function's aliases it exports.
            if !is_unnamed(saved, location) {
                lines[0].function = saved.name_of(location);
            }
            Some(lines)
        });

        let mut missing: Vec<&str> = Vec::new();
        for (index, (location, uses)) in saved.locations().zip(uses(saved)).enumerate() {
            let place = file_name(saved.path_of(location));
            match answer(index) {
                _ if !is_unnamed(saved, location) => {}
                Some(_) => count_as_named(&mut profile, place, uses),
                None if location.module.is_some_and(|id| files.contains_key(&id)) => {}
                None => missing.push(place),
            }
        }
        let summary = &mut profile.summary;
        summary
            .unnamed
            .retain(|gap| gap.count.saturating_mul(200) >= summary.frames);
        // They told why the recording lacked names, and this attempt has its own.
        summary.server_failures.clear();
        missing.sort_unstable();
        missing.dedup();
        let mut remarks = Vec::new();
        if !missing.is_empty() {
            let more = if missing.len() > 5 { ", and more" } else { "" };
            missing.truncate(5);
            let missing = missing.join(", ");
            remarks.push(format!(
                "no debug file with the same build id was found for {missing}{more}"
            ));
        }
        if names.iter().any(|named| named.lacks_debug_info) {
            remarks.push(
                "some debug information was too slow to read. Save the profile, and name that again"
                    .into(),
            );
        }
        Named { profile, remarks }
    }

    fn files_of(&self, saved: &Profile) -> FxHashMap<ModuleId, Arc<Binary>> {
        let mut wanted: FxHashMap<ModuleId, Binary> = FxHashMap::default();
        for id in saved
            .locations()
            .filter_map(|location| module_to_name(saved, location))
        {
            let module = saved.module_of(id);
            let absent =
                || Binary::absent(&module.path, from_hex(&module.build_id).unwrap_or_default());
            wanted.entry(id).or_insert_with(absent);
        }
        // Nothing else shows that a file is of the same build.
        wanted.retain(|_, binary| (1..=64).contains(&binary.build_id().len()));
        let found = self.find(&wanted.values().collect::<Vec<_>>());
        let found = wanted.keys().zip(found);
        found.filter_map(|(&id, file)| Some((id, file?))).collect()
    }
}

/// The module of a frame that a debug file could tell more of. Other tools' addresses are those of
/// a running process, which a debug file cannot place.
fn module_to_name(profile: &Profile, location: &Location) -> Option<ModuleId> {
    let id = location.module?;
    let is_bare = matches!(&*location.lines, [only] if only.line == 0);
    let is_placed = profile.module_of(id).placement.is_some();
    (location.kind == Kind::User && is_bare && !is_placed && location.address != 0).then_some(id)
}

/// Whether it goes by `FILE+0xSTART`.
fn is_unnamed(profile: &Profile, location: &Location) -> bool {
    let rest = (profile.name_of(location)).strip_prefix(file_name(profile.path_of(location)));
    rest.is_some_and(|rest| rest.starts_with("+0x"))
}

fn lines_of(named: &Symbolized) -> Vec<Line<'_>> {
    let lines = named.lines.iter().map(|line| Line {
        function: &line.function,
        file: line.file.as_deref().unwrap_or_default(),
        line: line.line,
    });
    lines.collect()
}

/// How often each location occurs in the samples.
fn uses(profile: &Profile) -> Vec<u64> {
    let mut uses = vec![0_u64; profile.locations().len()];
    for sample in profile.samples() {
        for id in profile.stack_of(sample.stack).locations {
            uses[id.index()] = uses[id.index()].saturating_add(sample.amount.samples);
        }
    }
    uses
}

fn count_as_named(profile: &mut Profile, place: &str, frames: u64) {
    let summary = &mut profile.summary;
    summary.frames_named = summary
        .frames_named
        .saturating_add(frames)
        .min(summary.frames);
    if let Some(gap) = summary
        .unnamed
        .iter_mut()
        .find(|gap| gap.place == place && gap.count > 0)
    {
        gap.count = gap.count.saturating_sub(frames);
    }
}
