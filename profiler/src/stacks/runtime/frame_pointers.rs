//! The runtimes whose generated code keeps frame pointers only when it is told to.

use std::fs;

use crate::{
    stacks::{
        binary::Binary,
        process::{Backing, Mapping},
    },
    sys::memory::RemoteMemory,
};

const JVM_FLAG: &str = "PreserveFramePointer";

/// The flag that the process would need for its frame pointers to be trusted, if it lacks one.
pub fn missing_frame_pointer_flag(pid: u32, mappings: &[Mapping]) -> Option<&'static str> {
    let (jvm, bias) = mappings.iter().find_map(|mapping| match &mapping.backing {
        Backing::File { binary, bias } if binary.name() == "libjvm.so" => Some((binary, *bias)),
        _ => None,
    })?;
    let is_set = flag_in_memory(pid, jvm, bias).unwrap_or_else(|| flag_was_given(pid));
    (!is_set).then_some("-XX:+PreserveFramePointer")
}

fn flag_in_memory(pid: u32, jvm: &Binary, bias: u64) -> Option<bool> {
    let flag = jvm.defined(JVM_FLAG).filter(|symbol| symbol.size == 1)?;
    let value: u8 = RemoteMemory::of(pid)?.value(flag.address.wrapping_add(bias))?;
    Some(value != 0)
}

fn flag_was_given(pid: u32) -> bool {
    let flag = format!("+{JVM_FLAG}");
    let mut texts = ["cmdline", "environ"]
        .into_iter()
        .flat_map(|file| fs::read(format!("/proc/{pid}/{file}")));
    texts.any(|text| memchr::memmem::find(&text, flag.as_bytes()).is_some())
}
