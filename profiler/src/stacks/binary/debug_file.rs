//! Finding a binary's separate debug file on disk, where gdb would, and checking that it matches.

use std::{
    cell::Cell,
    io::Read,
    path::{Path, PathBuf},
};

use super::{Binary, Origin, listing, path_from};
use crate::sys::{
    files::descriptor_path,
    text::{hex, until_nul},
};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";
/// With no build id, only a checksum of the whole file shows a match.
const MAX_CHECKSUMMED: usize = 2 << 30;
const MAX_MINI_DEBUG_INFO: u64 = 64 << 20;

/// The contents of `.gnu_debuglink`.
#[derive(Clone, Copy)]
struct DebugLink<'a> {
    name: &'a Path,
    checksum: u32,
}

/// The file into which `dwz` moved what several debug files share.
pub struct SupplementLink {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
}

impl Binary {
    /// By build id, then by debug link.
    pub fn find_debug_file(&self, debug_dirs: &[PathBuf]) -> Option<Binary> {
        let link = self.section(".gnu_debuglink");
        let link = link
            .as_ref()
            .and_then(|section| parse_debug_link(&section.data));
        let mut paths = by_build_id(self.build_id(), debug_dirs);
        let own_name = self.origin.path.file_name().unwrap_or_default();
        let mut names = vec![Path::new(own_name).with_added_extension("debug")];
        names.splice(..0, link.map(|link| link.name.to_owned()));
        names.dedup();
        let folder = self.origin.path.parent().unwrap_or(Path::new("/"));
        for name in &names {
            paths.extend([folder.join(name), folder.join(".debug").join(name)]);
            for dir in all_dirs(debug_dirs) {
                let below = folder.strip_prefix("/").unwrap_or(folder);
                paths.extend([dir.join(below).join(name), dir.join(name)]);
            }
        }
        // An unstripped copy of the program serves as well.
        paths.extend(debug_dirs.iter().map(|dir| dir.join(own_name)));
        let listed = debug_dirs
            .iter()
            .flat_map(|dir| listing::files_in(dir, self.build_id()));

        self.first_match(paths.into_iter().chain(listed), |candidate| {
            let tells_more = [".symtab", ".debug_info"].iter().any(|name| {
                candidate.raw_section(name).is_some() && self.raw_section(name).is_none()
            });
            tells_more
                && match self.build_id() {
                    [] => link.is_some_and(|link| candidate.has_checksum(link.checksum)),
                    id => candidate.build_id() == id,
                }
        })
    }

    pub fn supplement_link(&self) -> Option<SupplementLink> {
        let Some(link) = self.section(".gnu_debugaltlink") else {
            return self.debug_sup(false);
        };
        let path = until_nul(&link.data).filter(|path| path.len() < 4096)?;
        let id = Some(&link.data[path.len() + 1..]).filter(|id| (2..=64).contains(&id.len()))?;
        Some(SupplementLink {
            path: path_from(path).to_owned(),
            build_id: id.to_vec(),
        })
    }

    /// DWARF 5's form of the link. The supplement has the section too, with the same id.
    fn debug_sup(&self, is_supplement: bool) -> Option<SupplementLink> {
        let section = self.section(".debug_sup")?;
        let rest = section.data.strip_prefix(&[5, 0, is_supplement.into()])?;
        let path = until_nul(rest).filter(|path| path.len() < 4096)?;
        let (&length @ 2..=64, id) = rest[path.len() + 1..].split_first()? else {
            return None;
        };
        Some(SupplementLink {
            path: path_from(path).to_owned(),
            build_id: id.get(..length.into())?.to_vec(),
        })
    }

    pub fn find_supplement(&self, debug_dirs: &[PathBuf]) -> Option<Binary> {
        let SupplementLink { path, build_id: id } = self.supplement_link()?;
        let mut paths = by_build_id(&id, debug_dirs);
        // A relative link starts from the file itself, not from a symbolic link to it.
        let real = self.file().map(|file| descriptor_path(&file));
        let real = real.and_then(|link| link.read_link().ok());
        for file in real.iter().chain([&self.origin.path]) {
            paths.extend(file.parent().map(|folder| folder.join(&path)));
        }
        let below = path.strip_prefix(SYSTEM_DEBUG_DIR).ok();
        for name in below.into_iter().chain(path.file_name().map(Path::new)) {
            paths.extend(debug_dirs.iter().map(|dir| dir.join(name)));
        }
        self.first_match(paths, |candidate| {
            candidate.build_id() == id
                || candidate
                    .debug_sup(true)
                    .is_some_and(|own| own.build_id == id)
        })
    }

    /// The `.dwp` file: beside the program or the file that has the rest of its DWARF, or in a folder.
    pub fn find_package(&self, debug_file: &Self, debug_dirs: &[PathBuf]) -> Option<Binary> {
        let beside = self.origin.path.with_added_extension("dwp");
        let name = beside.file_name()?;
        let mut paths = vec![
            beside.clone(),
            debug_file.origin.path.with_added_extension("dwp"),
            debug_file.origin.path.with_file_name(name),
        ];
        for dir in all_dirs(debug_dirs) {
            paths.extend([
                dir.join(beside.strip_prefix("/").unwrap_or(&beside)),
                dir.join(name),
            ]);
        }
        self.first_match(paths, |candidate| {
            candidate.raw_section(".debug_cu_index").is_some()
        })
    }

    /// A `.dwo` file, after the first `rejected`: where it was compiled, beside the program, or in a
    /// folder. Only its DWARF tells whether it is of this build. The paths are the target's choice, so
    /// nothing but split DWARF is returned.
    pub fn find_split_unit(
        &self,
        compiled_in: &[u8],
        name: &[u8],
        rejected: usize,
        debug_dirs: &[PathBuf],
    ) -> Option<Binary> {
        let (name, folder) = (path_from(name), self.origin.path.parent()?);
        let mut paths = vec![folder.join(path_from(compiled_in)).join(name)];
        for dir in [folder]
            .into_iter()
            .chain(debug_dirs.iter().map(PathBuf::as_path))
        {
            paths.extend([dir.join(name), dir.join(name.file_name()?)]);
        }
        paths.dedup();
        let seen = Cell::new(0);
        self.first_match(paths, |candidate| {
            candidate.raw_section(".debug_info.dwo").is_some()
                && seen.replace(seen.get() + 1) == rejected
        })
    }

    /// The compressed symbol table that Fedora and its relatives leave in stripped files.
    pub fn mini_debug_info(&self) -> Option<Binary> {
        let section = self.section(".gnu_debugdata")?;
        let stream = xz2::stream::Stream::new_stream_decoder(2 * MAX_MINI_DEBUG_INFO, 0).ok()?;
        let decoder = xz2::bufread::XzDecoder::new_stream(&*section.data, stream);
        let mut bytes = Vec::new();
        let read = decoder.take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes);
        read.ok().map(|_| Binary::from_bytes(self.path(), bytes))
    }

    fn first_match(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        matches: impl Fn(&Self) -> bool,
    ) -> Option<Self> {
        paths.into_iter().find_map(|path| {
            let origin = Origin {
                path: path.clone(),
                ..self.origin.clone()
            };
            self.open_in_each_view(&path)
                .map(|file| Binary::from_file(origin.clone(), file))
                .find(&matches)
                .inspect(Binary::close_descriptor)
        })
    }

    fn has_checksum(&self, checksum: u32) -> bool {
        let Some(data) = self.data().filter(|data| data.len() <= MAX_CHECKSUMMED) else {
            return false;
        };
        let mut hasher = crc32fast::Hasher::new();
        for chunk in data.chunks(8 << 20) {
            hasher.update(chunk);
            self.release_pages();
        }
        hasher.finalize() == checksum
    }
}

fn all_dirs(debug_dirs: &[PathBuf]) -> impl Iterator<Item = &Path> {
    let given = debug_dirs.iter().map(PathBuf::as_path);
    given.chain([Path::new(SYSTEM_DEBUG_DIR)])
}

fn by_build_id(id: &[u8], debug_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else {
        return Vec::new();
    };
    // The second is how debuginfod clients lay out their caches, the third is how we do, and the
    // last two are perf's.
    let names = [
        format!(".build-id/{first:02x}/{}.debug", hex(rest)),
        format!("{}/debuginfo", hex(id)),
        format!("{}.debug", hex(id)),
        format!(".build-id/{first:02x}/{}/debug", hex(rest)),
        format!(".build-id/{first:02x}/{}/elf", hex(rest)),
    ];
    let paths = all_dirs(debug_dirs).flat_map(|dir| names.iter().map(|name| dir.join(name)));
    paths.collect()
}

fn parse_debug_link(data: &[u8]) -> Option<DebugLink<'_>> {
    let name = until_nul(data).filter(|name| name.len() < 256)?;
    let checksum = data.get((name.len() + 1).next_multiple_of(4)..)?;
    let name = Path::new(path_from(name).file_name()?);
    Some(DebugLink {
        name,
        checksum: u32::from_le_bytes(*checksum.first_chunk()?),
    })
}
