//! Samples by instruction.

use std::{collections::BTreeMap, io::Write, ops::Range, sync::Arc};

use anyhow::{Result, bail, ensure};
use profiler_common::address::{ElfAddress, FileOffset};

use super::{
    decode::{Instruction, decode},
    listing::{Entry, Heat, Subject},
};
use crate::{
    formats::printable,
    profile::{Module, ModuleId, Role, file_name},
    stacks::{
        binary::{Binary, perf_cache},
        symbols,
        symbols::{Symbolized, Symbols},
        unwind::Unwinder,
    },
    sys::text::{from_hex, hex},
};

/// No function is longer: a symbol that says so is malformed.
const MAX_BYTES: u64 = 4 << 20;

pub fn write(subject: &Subject, to: &mut dyn Write, remarks: &mut Vec<String>) -> Result<()> {
    let name = printable(&subject.frame.name);
    ensure!(
        !matches!(subject.frame.role, Role::Kernel | Role::Jit),
        "{name} is kernel or JIT code, and no file holds the instructions that ran"
    );
    let mut modules: BTreeMap<ModuleId, Vec<(u64, Heat)>> = BTreeMap::new();
    for ((module, address), heat) in
        subject.heat(true, |location, _| (location.module, location.address))
    {
        if address != 0
            && let Some(module) = module
        {
            modules.entry(module).or_default().push((address, heat));
        }
    }
    ensure!(
        !modules.is_empty(),
        "the profile has no addresses for {name}. Save the recording as .pb.gz"
    );
    for (module, heats) in modules {
        let module = subject.profile.module_of(module);
        let binary = Arc::new(open(module, subject, remarks)?);
        let in_file = |(address, heat)| Some((elf_address(&binary, module, address)?, heat));
        let mut heats: BTreeMap<u64, Heat> = heats.into_iter().filter_map(in_file).collect();
        ensure!(
            !heats.is_empty(),
            "{} has no code at the profile's addresses",
            binary.path()
        );
        let mut unwinder = Unwinder::default();
        // A function may be in pieces: its cold part, or a copy in each function it is inlined in.
        while let Some(range) = first_piece(&binary, &heats, &mut unwinder) {
            let rest = heats.split_off(&range.end);
            list(subject, &binary, range, &heats, to)?;
            heats = rest;
        }
    }
    Ok(())
}

/// Refuses any file but the one that was recorded.
fn open(module: &Module, subject: &Subject, remarks: &mut Vec<String>) -> Result<Binary> {
    let folders = subject.options.debug_dirs.iter().cloned();
    let folders: Vec<_> = folders.chain(perf_cache()).collect();
    if subject.options.binary.is_none()
        && let Some(id) = from_hex(&module.build_id)
        && let Some(binary) = Binary::of_build(module.path.as_bytes(), &id, &folders)
    {
        return Ok(binary);
    }
    let binary = Binary::from_path(
        subject
            .options
            .binary
            .as_deref()
            .unwrap_or(module.path.as_ref()),
    );
    let (path, recorded) = (printable(binary.path()), printable(&module.build_id));
    let remedy = "Give the file that was recorded, with --binary FILE";
    ensure!(
        binary.data().is_some(),
        "{path} is missing, or is no ELF file. {remedy}"
    );
    match hex(binary.build_id()).as_str() {
        // Go's runtime records its own kind of build id, which is not hexadecimal.
        _ if recorded.is_empty() || recorded.contains('/') => remarks.push(format!(
            "the profile has no build id for {path}, so nothing shows that it is the file that was recorded"
        )),
        found if found.eq_ignore_ascii_case(&recorded) => {}
        "" => bail!("{path} has no build id, but the profile's is {recorded}. {remedy}"),
        found => bail!("the build id of {path} is {found}, but the profile's is {recorded}. {remedy}"),
    }
    Ok(binary)
}

fn elf_address(binary: &Binary, module: &Module, address: u64) -> Option<u64> {
    let address = match module.placement {
        None => ElfAddress(address),
        Some(place) => {
            let offset = address
                .checked_sub(place.start)?
                .checked_add(place.file_offset)?;
            binary.address_of(FileOffset(offset))?
        }
    };
    binary
        .bytes_at(address)
        .and(Some(address.0))
        .filter(|&address| address < u64::MAX - MAX_BYTES)
}

/// The extent of the function that holds the lowest address: by its symbol, or its unwind data, or
/// else from the samples themselves.
fn first_piece(
    binary: &Arc<Binary>,
    heats: &BTreeMap<u64, Heat>,
    unwinder: &mut Unwinder,
) -> Option<Range<u64>> {
    let (&address, heat) = heats.first_key_value()?;
    let holds = |function: &Range<u64>| {
        function.contains(&address) && function.end - function.start <= MAX_BYTES
    };
    let by_symbol = [false, true].into_iter().find_map(|dynamic| {
        let table = binary.symbol_table(dynamic)?;
        let functions = table
            .iter()
            .filter(|(_, symbol)| symbol.kind == object::elf::STT_FUNC);
        functions.map(|(_, symbol)| symbol.extent()).find(holds)
    });
    let by_unwind_data = || {
        unwinder
            .function_extent(binary, ElfAddress(address))
            .filter(holds)
    };
    // A caller's address is the last byte of its call, so an instruction starts after it.
    let by_samples = || {
        let last = heats
            .range(..address + MAX_BYTES)
            .next_back()
            .map_or(address, |(last, _)| *last);
        address + u64::from(heat.own == 0)..last + 1
    };
    Some(by_symbol.or_else(by_unwind_data).unwrap_or_else(by_samples))
}

fn list(
    subject: &Subject,
    binary: &Arc<Binary>,
    range: Range<u64>,
    heats: &BTreeMap<u64, Heat>,
    to: &mut dyn Write,
) -> Result<()> {
    let instructions = decode(binary, range.clone())?;
    let leaves =
        |instruction: &Instruction| instruction.target.filter(|target| !range.contains(target));
    let addresses = instructions
        .iter()
        .map(|instruction| instruction.addresses.start);
    let names = names(
        subject,
        binary,
        addresses.chain(instructions.iter().filter_map(leaves)),
    );

    let (mut entries, mut next_heat, mut last_place) = (Vec::new(), 0, String::new());
    for instruction in &instructions {
        let mut heat = Heat::default();
        for (_, here) in heats.range(next_heat..instruction.addresses.end) {
            (heat.own, heat.total) = (heat.own + here.own, heat.total.saturating_add(here.total));
        }
        next_heat = instruction.addresses.end;
        let mut text = instruction.text.clone();
        if let Some(callee) =
            leaves(instruction).and_then(|target| names.get(&target)?.lines.first())
        {
            text += &format!(" <{}>", callee.function);
        }
        let place = names
            .get(&instruction.addresses.start)
            .map(place)
            .unwrap_or_default();
        if !place.is_empty() && (place != last_place || heat.total > 0) {
            text = format!("{text:<44}  # {place}");
        }
        last_place = place;
        let position = format!("{:x}", instruction.addresses.start);
        entries.push(Entry {
            heat,
            position,
            text,
        });
    }
    let holder = names
        .get(&range.start)
        .and_then(|named| named.lines.first());
    let holder = holder.filter(|line| *line.function != *subject.frame.name);
    let within = holder
        .map(|line| format!(", in {}", line.function))
        .unwrap_or_default();
    writeln!(to, "\n{}", printable(&format!("{}{within}", binary.path())))?;
    Ok(subject.list(["Address", "Instruction"], &entries, to)?)
}

fn names(
    subject: &Subject,
    binary: &Arc<Binary>,
    addresses: impl Iterator<Item = u64>,
) -> BTreeMap<u64, Symbolized> {
    let symbols = Symbols::start(symbols::Options {
        debug_dirs: subject.options.debug_dirs.clone(),
        ..symbols::Options::default()
    });
    let mut batch = symbols.batch();
    let push = |&address: &u64| {
        let (binary, address) = (Arc::clone(binary), ElfAddress(address));
        batch.push(symbols::CodeAddress::File { binary, address });
    };
    let addresses: Vec<u64> = addresses.inspect(push).collect();
    addresses.into_iter().zip(batch.finish()).collect()
}

/// `file.c:12`, and the function if it is inlined here.
fn place(named: &Symbolized) -> String {
    let Some(line) = named.lines.last().filter(|line| line.line != 0) else {
        return String::new();
    };
    let place = format!(
        "{}:{}",
        file_name(line.file.as_deref().unwrap_or("")),
        line.line
    );
    if named.lines.len() > 1 {
        format!("{place} {}", line.function)
    } else {
        place
    }
}
