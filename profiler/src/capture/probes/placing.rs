//! Placing the probes of the chosen functions, file by file.

use std::ops::Range;

use anyhow::{Context, Result};

use super::{Calls, files::Files, uprobes};
use crate::formats::printable;

impl Calls {
    pub(super) fn attach_to_functions(&mut self, files: &Files, may_confine: bool) -> Result<()> {
        if let Some(uprobes) = &self.uprobes {
            let probes = self
                .functions
                .iter()
                .map(|function| function.probes(0).len())
                .sum();
            self.warnings.extend(uprobes.check_room(probes)?);
        }
        let groups = self.functions.chunk_by(|a, b| a.file == b.file);
        let (indices, sizes): (Vec<usize>, Vec<usize>) =
            groups.map(|group| (group[0].file, group.len())).unzip();
        let mut first = 0;
        for ((&index, size), others) in indices.iter().zip(sizes).zip(files.bystanders(&indices)) {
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
            let placed = self.place(first..first + size, if confine { &file.pids } else { &[] });
            placed.with_context(|| format!("cannot place probes in {name}"))?;
            first += size;
        }
        Ok(())
    }

    /// Probes functions that are all in one file. If the kernel refuses an instruction, halving finds its
    /// function.
    fn place(&mut self, functions: Range<usize>, pids: &[u32]) -> Result<()> {
        let probes =
            |index: usize| self.functions[index].probes(self.first_function + index as u32);
        let probes: Vec<_> = functions.clone().flat_map(probes).collect();
        if probes.is_empty() {
            return Ok(());
        }
        let Some(uprobes) = &mut self.uprobes else {
            return Ok(());
        };
        let first = &mut self.functions[functions.start];
        match uprobes.place(&mut self.programs, &first.binary, &probes, pids) {
            Err(error) if !uprobes::is_refused_instruction(&error) => return Err(error),
            Err(_) if functions.len() == 1 => {
                first.plan = Err("the kernel cannot probe one of its instructions")
            }
            Err(_) => {
                let middle = functions.start.midpoint(functions.end);
                self.place(functions.start..middle, pids)?;
                self.place(middle..functions.end, pids)?;
            }
            Ok(()) => {}
        }
        Ok(())
    }
}
