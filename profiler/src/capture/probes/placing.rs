//! Placing the probes of the chosen functions and lines, file by file.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use profiler_common::calls::cookie;

use super::{
    Calls,
    files::Files,
    uprobes::{self, Probe},
};
use crate::{formats::printable, stacks::binary::Binary};

const REFUSED: &str = "the kernel cannot probe one of its instructions";

/// Probes that are placed together or not at all.
struct Group {
    owner: Owner,
    probes: Vec<Probe>,
}

#[derive(Clone, Copy)]
enum Owner {
    Function(usize),
    Lines(usize),
}

impl Calls {
    pub(super) fn attach_to_files(&mut self, files: &Files, may_confine: bool) -> Result<()> {
        let by_file = self.groups();
        if let Some(uprobes) = &self.uprobes {
            let probes = by_file.values().flatten().map(|group| group.probes.len());
            self.warnings.extend(uprobes.check_room(probes.sum())?);
        }
        let indices: Vec<usize> = by_file.keys().copied().collect();
        for ((&index, groups), others) in by_file.iter().zip(files.bystanders(&indices)) {
            let file = &files.all[index];
            let name = printable(file.binary.name());
            let confine = may_confine && others > 0 && file.can_be_probed_by_pid();
            if confine {
                self.warnings.push(format!(
                    "Other processes use {name} too. So as not to slow them, it is probed only in \
                     the processes given, and not in their children. --children probes it everywhere."
                ));
            } else if others > 0 {
                self.warnings.push(format!(
                    "Other processes use {name} too. Their calls are not counted, but the probes slow them as well."
                ));
            }
            let placed = self.place(&file.binary, groups, if confine { &file.pids } else { &[] });
            placed.with_context(|| format!("cannot place probes in {name}"))?;
        }
        Ok(())
    }

    /// By the index of their file.
    fn groups(&self) -> BTreeMap<usize, Vec<Group>> {
        let mut sharers: BTreeMap<(usize, u64), usize> = BTreeMap::new();
        for function in &self.functions {
            for &address in function.returns() {
                *sharers.entry((function.file, address)).or_default() += 1;
            }
        }
        let mut by_file: BTreeMap<usize, Vec<Group>> = BTreeMap::new();
        for (index, function) in self.functions.iter().enumerate() {
            let mut probes = function.probes(self.first_function + index as u32);
            if function
                .returns()
                .iter()
                .any(|&address| sharers[&(function.file, address)] > 1)
            {
                probes
                    .iter_mut()
                    .for_each(|probe| probe.cookie |= cookie::SHARES_FRAME);
            }
            let owner = Owner::Function(index);
            by_file
                .entry(function.file)
                .or_default()
                .push(Group { owner, probes });
        }
        for (index, lined) in self.lines.iter().enumerate() {
            let (owner, probes) = (Owner::Lines(index), lined.probes());
            by_file
                .entry(lined.function.file)
                .or_default()
                .push(Group { owner, probes });
        }
        by_file
    }

    /// If the kernel refuses an instruction, halving finds its group.
    fn place(&mut self, binary: &Binary, groups: &[Group], pids: &[u32]) -> Result<()> {
        let probes = groups.iter().flat_map(|group| &group.probes);
        let probes: Vec<Probe> = probes
            .map(|&Probe { offset, cookie }| Probe { offset, cookie })
            .collect();
        let Some(uprobes) = self.uprobes.as_mut().filter(|_| !probes.is_empty()) else {
            return Ok(());
        };
        match (
            uprobes.place(&mut self.programs, binary, &probes, pids),
            groups,
        ) {
            (Ok(()), _) => {}
            (Err(error), _) if !uprobes::is_refused_instruction(&error) => return Err(error),
            (Err(_), [only]) => match only.owner {
                Owner::Function(index) => self.functions[index].plan = Err(REFUSED),
                Owner::Lines(index) => self.lines[index].blocks = Err(REFUSED.into()),
            },
            (Err(_), _) => {
                let (first, second) = groups.split_at(groups.len() / 2);
                self.place(binary, first, pids)?;
                self.place(binary, second, pids)?;
            }
        }
        Ok(())
    }
}
