//! Loading the heap's programs for links of many uprobes, which aya cannot do. Their loops need the
//! object's BTF, and a tail call reaches only a program that was loaded in the same way.
#![expect(unsafe_code, reason = "a system call")]

use std::{
    collections::HashSet,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use anyhow::{Context, Result};
use aya::maps::Map;
use aya_obj::{
    Object,
    generated::{bpf_cmd, bpf_prog_type},
};
use profiler_common::script::PROGRAMS;

use super::{
    programs::without_source_lines,
    syscall::{MANY_UPROBES, bpf},
};

#[cfg(target_arch = "x86_64")]
pub static HEAP_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/heap.x86_64.o");
#[cfg(target_arch = "aarch64")]
pub static HEAP_OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/heap.aarch64.o");

/// The program that the probes run.
const PLAIN: &str = "on_probe";

/// A map's descriptor, which stays open for as long as whoever takes the map keeps it.
pub struct OpenMap {
    name: String,
    descriptor: RawFd,
}

impl OpenMap {
    pub fn of((name, map): (&str, &Map)) -> Option<Self> {
        let (Map::Array(data)
        | Map::PerCpuArray(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::CgroupArray(data)
        | Map::ProgramArray(data)
        | Map::RingBuf(data)) = map
        else {
            return None;
        };
        Some(Self {
            name: name.into(),
            descriptor: data.fd().as_fd().as_raw_fd(),
        })
    }
}

pub struct Linked {
    object: Object,
    btf: OwnedFd,
    /// That of the array for tail calls.
    programs: RawFd,
    pub plain: OwnedFd,
}

impl Linked {
    /// Links the object again, to the maps that aya made.
    pub fn load(maps: &[OpenMap]) -> Result<Self> {
        let mut object = Object::parse(&without_source_lines(HEAP_OBJECT)?)?;
        let features = aya::features().btf().context("this kernel takes no BTF")?;
        let btf = object.fixup_and_sanitize_btf(features)?;
        let btf = btf.context("the object has no BTF")?.to_bytes();
        // SAFETY: the bytes come with their length, and a new descriptor is ours alone.
        let btf = unsafe {
            OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_BTF_LOAD, |request| {
                request.__bindgen_anon_7.btf = btf.as_ptr() as u64;
                request.__bindgen_anon_7.btf_size = btf.len() as u32;
            })?)
        };
        let definitions = std::mem::take(&mut object.maps);
        let defined = maps
            .iter()
            .filter_map(|map| Some((&*map.name, map.descriptor, definitions.get(&map.name)?)));
        let functions = object.functions.keys();
        let sections: HashSet<usize> = functions.map(|&(section, _)| section).collect();
        object.relocate_maps(defined, &sections)?;
        object.relocate_calls(&sections)?;
        let programs = maps.iter().find(|map| map.name == "PROBE_PROGRAMS");
        Ok(Self {
            programs: programs.context("no PROBE_PROGRAMS map")?.descriptor,
            plain: load_program(&object, btf.as_fd(), PLAIN)?,
            object,
            btf,
        })
    }

    /// Lets the plain program pass samples to that of one of `PROGRAMS`, and be called back.
    pub fn add_runtime(&self, index: usize) -> Result<()> {
        let name = format!("{PLAIN}_{}", PROGRAMS[index]);
        let own = load_program(&self.object, self.btf.as_fd(), &name)?;
        for (key, program) in [(0, self.plain.as_raw_fd()), (index as u32, own.as_raw_fd())] {
            // SAFETY: such an array's keys and values have four bytes.
            unsafe {
                bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |request| {
                    let request = &mut request.__bindgen_anon_2;
                    request.map_fd = self.programs as u32;
                    request.key = &raw const key as u64;
                    request.__bindgen_anon_1.value = &raw const program as u64;
                })?;
            }
        }
        Ok(())
    }
}

fn load_program(object: &Object, btf: BorrowedFd, name: &str) -> Result<OwnedFd> {
    let program = object.programs.get(name);
    let program = program.with_context(|| format!("no program {name}"))?;
    let function = &object.functions[&program.function_key()];
    let (code, functions) = (&function.instructions, &function.func_info.func_info);
    // SAFETY: each array comes with its length, and a new descriptor is ours alone.
    unsafe {
        let loaded = bpf(bpf_cmd::BPF_PROG_LOAD, |request| {
            let request = &mut request.__bindgen_anon_3;
            request.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            request.expected_attach_type = MANY_UPROBES;
            request.insns = code.as_ptr() as u64;
            request.insn_cnt = code.len() as u32;
            request.license = program.license.as_ptr() as u64;
            request.prog_btf_fd = btf.as_raw_fd() as u32;
            request.func_info = functions.as_ptr() as u64;
            request.func_info_cnt = functions.len() as u32;
            request.func_info_rec_size = function.func_info_rec_size as u32;
        });
        let loaded = loaded.with_context(|| format!("the kernel refused {name}"))?;
        Ok(OwnedFd::from_raw_fd(loaded))
    }
}
