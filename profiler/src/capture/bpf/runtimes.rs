//! Telling the kernel programs of a process's language runtime, and loading that runtime's programs.

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData, ProgramArray};
use profiler_common::script::{Attachment, AttachmentKey, PROGRAMS};

use super::{Plain, Programs};
use crate::stacks::pipeline::Publication;

/// A plain program that is in use, and the programs that it can pass a sample to.
struct Dispatch {
    name: &'static str,
    programs: ProgramArray<MapData>,
}

pub struct Attachments {
    attachments: HashMap<MapData, Plain<AttachmentKey>, Plain<Attachment>>,
    any_attached: Array<MapData, u32>,
    dispatches: Vec<Dispatch>,
    /// For each of `PROGRAMS` that has been tried, whether it loaded.
    loaded: [Option<bool>; PROGRAMS.len()],
}

impl Attachments {
    /// `in_use` are the names of the plain programs.
    pub(super) fn take_from(programs: &mut Programs, in_use: &[&'static str]) -> Result<Self> {
        let dispatch = |&name: &&'static str| {
            let map = format!("{}_PROGRAMS", name.trim_start_matches("on_").to_uppercase());
            let programs = programs.take_map(&map)?;
            Ok(Dispatch { name, programs })
        };
        let mut attachments = Self {
            dispatches: in_use.iter().map(dispatch).collect::<Result<_>>()?,
            attachments: programs.take_map("ATTACHMENTS")?,
            any_attached: programs.take_map("ANY_ATTACHED")?,
            loaded: Default::default(),
        };
        // A test can have a runtime's programs verified where that runtime cannot run.
        let forced = std::env::var("PROFILER_LOAD_RUNTIME").ok();
        if let Some(program) = PROGRAMS
            .iter()
            .position(|name| Some(*name) == forced.as_deref())
        {
            attachments.load(programs, program)?;
        }
        Ok(attachments)
    }

    /// Stacks stay right if this fails: they are marked as lacking their script frames.
    pub(super) fn publish(&mut self, programs: &mut Programs, publication: &Publication) {
        let Publication { key, attachment } = *publication;
        if self.prepare(programs, attachment.program as u32)
            && let Err(error) = self.attachments.insert(Plain(key), Plain(attachment), 0)
        {
            log::debug!("cannot publish the runtime of {}: {error}", key.pid);
        }
    }

    /// Loads a runtime's programs, if that has not been tried. Returns whether they are loaded.
    pub(super) fn prepare(&mut self, programs: &mut Programs, program: u32) -> bool {
        let program = program as usize;
        let is_loaded = self.loaded[program].unwrap_or_else(|| {
            let failure = self.load(programs, program).err();
            if let Some(error) = &failure {
                log::warn!("cannot record {} frames: {error:#}", PROGRAMS[program]);
            }
            failure.is_none()
        });
        *self.loaded[program].insert(is_loaded)
    }

    fn load(&mut self, programs: &mut Programs, program: usize) -> Result<()> {
        if let Some(linked) = &programs.linked {
            linked.add_runtime(program)?;
            return Ok(self.any_attached.set(0, 1, 0)?);
        }
        for dispatch in &mut self.dispatches {
            // The way back comes first, or a sample could be lost.
            let plain = programs.program(dispatch.name)?;
            dispatch.programs.set(0, plain.fd()?, 0)?;
            let own = programs.program(&format!("{}_{}", dispatch.name, PROGRAMS[program]))?;
            dispatch.programs.set(program as u32, own.fd()?, 0)?;
        }
        Ok(self.any_attached.set(0, 1, 0)?)
    }
}
