//! pprof within what Pyroscope accepts by default.

use std::io;

use crate::{
    formats::Format,
    profile::{Measure, Profile, ViewOptions},
};

const MAX_SAMPLES: usize = 16_000;
/// Unpacked.
const MAX_BYTES: u32 = 2_000_000;
/// Pyroscope makes a series of each set of labels.
const MAX_LABEL_SETS: usize = 100;

pub fn pprof(profile: &Profile) -> io::Result<Vec<u8>> {
    let mut coarse = profile.coarsened(MAX_LABEL_SETS - 1);
    // It refuses a `-` in a type, and joins types with `:`.
    if let Measure::Events { name, .. } | Measure::Other { name, .. } = &mut coarse.meta.measure {
        *name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    }
    let mut most = coarse.samples().len().min(MAX_SAMPLES);
    loop {
        let pruned = (most < coarse.samples().len()).then(|| coarse.pruned(most));
        let mut packed = Vec::new();
        let fitted = pruned.as_ref().unwrap_or(&coarse);
        Format::Pprof.write(fitted, &ViewOptions::default(), &mut packed)?;
        // A gzip file ends with its unpacked size.
        let size = packed.last_chunk().copied().map_or(0, u32::from_le_bytes);
        if size <= MAX_BYTES || most == 0 {
            return Ok(packed);
        }
        let in_proportion = most as u64 * u64::from(MAX_BYTES) / u64::from(size);
        most = in_proportion as usize * 9 / 10;
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, io::Read};

    use super::*;
    use crate::{
        formats::{Reading, read},
        profile::{Kind, Line, Meta, Task},
    };

    /// Stacks of `main`, one of ten callers, and a leaf of its own with a name of this length.
    fn served(stacks: u32, processes: u32, name_length: usize) -> Profile {
        let name = "page-faults".to_owned();
        let mut profile = Profile::new(Meta {
            measure: Measure::Events { name, period: 1 },
            ..Meta::default()
        });
        for number in 0..stacks {
            let task = profile.task(Task {
                pid: number + 1,
                process: &format!("process {}", number % processes),
                ..Task::default()
            });
            let names = [
                "main".into(),
                format!("caller {}", number % 10),
                format!("{number:name_length$}"),
            ];
            let frames =
                names.map(|name| profile.location(Kind::User, None, 1, &[Line::named(&name)]));
            let stack = profile.stack(&frames);
            profile.add(task, stack, 1, u64::from(number) + 1);
        }
        let (packed, mut unpacked) = (pprof(&profile).unwrap(), Vec::new());
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_end(&mut unpacked)
            .unwrap();
        assert!(unpacked.len() <= 2_000_000, "{}", unpacked.len());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, packed).unwrap();
        let served = read(file.path(), Reading::default(), &|_| unreachable!())
            .unwrap()
            .profile;

        assert_eq!(served.total(), profile.total());
        assert_eq!(served.meta.measure.name(), "page_faults");
        assert!(served.samples().len() <= 16_000);
        let tasks: BTreeSet<_> = served.samples().map(|sample| sample.task).collect();
        assert_eq!(tasks.len(), processes.min(100) as usize);
        served
    }

    fn depths_and_leaves(profile: &Profile) -> Vec<(usize, &str)> {
        let stacks = profile.samples().map(|sample| {
            let locations = profile.stack_of(sample.stack).locations;
            let leaf = profile.location_of(locations[locations.len() - 1]);
            (locations.len(), profile.name_of(leaf).trim())
        });
        stacks.collect()
    }

    #[test]
    fn a_small_profile_keeps_every_stack() {
        assert_eq!(served(500, 3, 8).samples().len(), 500);
    }

    #[test]
    fn too_many_stacks_or_bytes_cost_the_lightest_their_leaves() {
        for (stacks, name_length) in [(17_000, 8), (3000, 1000)] {
            let profile = served(stacks, 150, name_length);
            let found = depths_and_leaves(&profile);
            assert!(found.contains(&(3, &(stacks - 1).to_string())));
            assert!(found.contains(&(3, "[pruned]")) && !found.contains(&(3, "0")));
        }
    }
}
