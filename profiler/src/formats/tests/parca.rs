//! What Parca's `ValidatePprofProfile` requires. It refuses the whole of a file that breaks a rule.

use std::io::Read;

use prost::Message;

use super::*;
use crate::{formats::pprof::messages as pb, profile::Label};

fn assert_parca_accepts(profile: &Profile) {
    let packed = written(profile, Format::Pprof, &ViewOptions::default());
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut bytes)
        .unwrap();
    let file = pb::Profile::decode(&bytes[..]).unwrap();
    let are_strings = |ids: &[u64]| ids.iter().all(|&id| id < file.strings.len() as u64);

    assert!(file.strings[0].is_empty());
    for (mapping, id) in file.mappings.iter().zip(1..) {
        assert_eq!(mapping.id, id);
        assert!(are_strings(&[mapping.path, mapping.build_id]));
    }
    for (function, id) in file.functions.iter().zip(1..) {
        assert_eq!(function.id, id);
        assert!(are_strings(&[
            function.name,
            function.system_name,
            function.file
        ]));
    }
    for (location, id) in file.locations.iter().zip(1..) {
        assert_eq!(location.id, id);
        assert!(location.mapping <= file.mappings.len() as u64);
        let functions = 1..=file.functions.len() as u64;
        assert!(
            location
                .lines
                .iter()
                .all(|line| functions.contains(&line.function))
        );
    }
    assert!(!file.sample_types.is_empty());
    for sample in &file.samples {
        assert_eq!(sample.values.len(), file.sample_types.len());
        let locations = 1..=file.locations.len() as u64;
        assert!(sample.locations.iter().all(|id| locations.contains(id)));
        for label in &sample.labels {
            assert!(label.key != 0 && are_strings(&[label.key, label.text]));
        }
    }
}

#[test]
fn any_profile_keeps_every_rule() {
    check(128, (profile(), name()), |(mut profile, key)| {
        // The program is met last, and is written first.
        let program = Some(profile.module("/bin/app", ""));
        let main = profile.location(Kind::User, program, 1, &[Line::named("main")]);
        let [key, text] = [&key, ""].map(|text| profile.text(text));
        let labels = &[Label {
            key,
            text,
            number: 1,
            unit: text,
        }];
        let (task, stack) = (
            profile.task(Task {
                labels,
                ..Task::default()
            }),
            profile.stack(&[main]),
        );
        profile.add(task, stack, 1, 1);
        assert_parca_accepts(&profile);
        assert_parca_accepts(&profile.coarsened(2).pruned(4));
    });
    assert_parca_accepts(&Profile::default());
}
