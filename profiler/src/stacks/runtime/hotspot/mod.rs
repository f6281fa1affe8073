//! HotSpot, the usual Java virtual machine. It describes its own structures, so no version has a
//! table here. The step through its frames is in `profiler_common::hotspot`.

mod blobs;
mod jvm;
mod layout;
mod methods;
mod numbers;
mod tables;
#[cfg(test)]
mod tests;
mod zones;

use std::{cell::Cell, sync::Arc};

use profiler_common::{hotspot::PROGRAM, script::Attachment};

use self::{
    jvm::Jvm,
    layout::Unusable,
    tables::{Missing, Tables},
};
use super::{Attached, Known, Process, Refusal, Runtime, jit::Jit};
use crate::{profile::Language, stacks::binary::Binary, sys::memory::RemoteMemory};

pub const KNOWN: Known = Known {
    language: Language::Java,
    program: PROGRAM,
    versions: || "HotSpot 11, 17, 21 and 25".into(),
    detect,
};

fn detect(binary: &Arc<Binary>) -> Option<Box<dyn Runtime>> {
    binary.exported("gHotSpotVMStructs")?;
    Some(Box::new(HotSpot::default()))
}

/// `java` and the JDK's tools load the JVM from this library, once they have read their arguments.
pub fn is_launcher(binary: &Binary) -> bool {
    binary.exported("JLI_Launch").is_some()
}

fn refusal(reason: &'static str, fault: &str) -> Refusal {
    Refusal {
        reason,
        remedy: format!("this JVM {fault}, so its names can only come from a perf map."),
    }
}

#[derive(Default)]
struct HotSpot {
    /// Where the file keeps its pointer to the interpreter. A JVM that is starting is asked often,
    /// and this spares reading its tables each time.
    interpreter: Cell<Option<u64>>,
}

impl HotSpot {
    fn read(&self, process: &Process) -> Result<Jvm<RemoteMemory>, Unusable> {
        let memory = RemoteMemory::of(process.pid).ok_or(Unusable::Unreadable)?;
        let word = |address: u64| memory.value::<u64>(address.wrapping_add(process.bias));
        if self.interpreter.get().and_then(word) == Some(0) {
            return Err(Unusable::Starting);
        }
        let exported = |name: &str| Some(process.binary.exported(name)?.address);
        // The loader maps the library's data after its code, and then a constructor sets this.
        let stride = exported("gHotSpotVMTypeEntryArrayStride");
        if stride.is_some_and(|stride| word(stride).unwrap_or(0) == 0) {
            return Err(Unusable::Starting);
        }
        let address = |name: &str| Some(exported(name)?.wrapping_add(process.bias));
        let tables = Tables::read(&memory, address).ok_or(Missing::from("the usual tables"))?;
        let interpreter = tables.place("AbstractInterpreter::_code")?;
        (self.interpreter).set(Some(interpreter.wrapping_sub(process.bias)));
        let offsets = layout::offsets(&memory, &tables)?;
        let layout = layout::layout(&memory, &tables)?;
        Ok(Jvm::new(memory, layout, offsets))
    }
}

impl Runtime for HotSpot {
    fn attach(&self, process: &Process) -> Result<Box<dyn Attached>, Refusal> {
        match self.read(process) {
            Ok(jvm) => Ok(Box::new(AttachedJvm {
                attachment: Attachment::new(PROGRAM, &jvm.layout),
                jvm,
            })),
            Err(Unusable::Starting) => Err(Refusal::starting()),
            Err(Unusable::Unreadable) => Err(refusal(
                "unreadable",
                "ended too soon, or we may not read its memory",
            )),
            Err(Unusable::Version(version)) => Err(refusal(
                "unknown_version",
                &format!("is version {version}, which we do not know"),
            )),
            Err(Unusable::Layout(Missing(what))) => {
                Err(refusal("unknown_layout", &format!("lacks {what}")))
            }
        }
    }
}

struct AttachedJvm {
    attachment: Attachment,
    jvm: Jvm<RemoteMemory>,
}

impl Attached for AttachedJvm {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    fn jit(&mut self) -> Option<&mut dyn Jit> {
        Some(&mut self.jvm)
    }
}
