//! Asks the kernel for the name at one address, with a BPF program that formats it with `%ps`.
//!
//! Reading `/proc/kallsyms` takes longer than all else in a short recording. The list also has no
//! sizes, so it would give a seccomp filter the name of the BPF program before it, and it goes out
//! of date as modules and programs are loaded.
#![expect(unsafe_code, reason = "the bpf system call")]

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use crate::sys::text::until_nul;

const FORMAT: [u8; 8] = *b"%ps\0\0\0\0\0";
/// Room for the longest symbol, and its module.
const NAME_SIZE: usize = 640;

#[derive(Clone, Copy)]
enum Command {
    CreateMap = 0,
    ReadMap = 1,
    WriteMap = 2,
    LoadProgram = 5,
    RunProgram = 10,
    FreezeMap = 22,
}

/// The program is attached to nothing: it runs only when we call it.
pub struct Lookup {
    program: OwnedFd,
    name: OwnedFd,
}

impl Lookup {
    pub fn load() -> io::Result<Self> {
        const READ_ONLY_FOR_PROGRAMS: u32 = 1 << 7;
        const RAW_TRACEPOINT: u32 = 17;
        let name = one_value_map(NAME_SIZE, 0)?;
        let format = one_value_map(FORMAT.len(), READ_ONLY_FOR_PROGRAMS)?;
        let code = code(&name, &format);
        let (key, license) = (0u32, c"Dual MIT/GPL");
        // SAFETY: each address is that of a live value of the size that the map or the count
        // gives, and loading a program returns a new descriptor.
        unsafe {
            bpf(
                Command::WriteMap,
                &[fd(&format), address(&key), address(&FORMAT)],
            )?;
            bpf(Command::FreezeMap, &[fd(&format)])?;
            let kind_and_count = pair(RAW_TRACEPOINT, code.len() as u32);
            let attributes = [kind_and_count, address(&code), address(license)];
            let program = OwnedFd::from_raw_fd(bpf(Command::LoadProgram, &attributes)?);
            Ok(Self { program, name })
        }
    }

    pub fn symbol_at(&self, at: u64) -> Option<String> {
        let (key, mut text) = (0u32, [0u8; NAME_SIZE]);
        let output = text.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the program's context is the eight bytes of `at`, and `text` is as large as
        // the map's value.
        unsafe {
            bpf(
                Command::RunProgram,
                &[fd(&self.program), 0, 0, 0, 0, 8, address(&at)],
            )
            .ok()?;
            bpf(Command::ReadMap, &[fd(&self.name), address(&key), output]).ok()?;
        }
        // `name`, `name [module]`, or the address itself.
        let symbol = str::from_utf8(until_nul(&text)?).ok()?.split(' ').next()?;
        (!symbol.is_empty() && !symbol.starts_with("0x")).then(|| symbol.to_owned())
    }
}

/// `bpf_snprintf(name, NAME_SIZE, format, &context[0], 8)`
fn code(name: &OwnedFd, format: &OwnedFd) -> [u64; 13] {
    const MAP_VALUE: u8 = 2;
    const SNPRINTF: i32 = 165;
    let instruction = |operation: u8, to: u8, from: u8, offset: i16, immediate: i32| {
        let [low, high] = offset.to_le_bytes();
        pair(
            u32::from_le_bytes([operation, from << 4 | to, low, high]),
            immediate as u32,
        )
    };
    [
        instruction(0x79, 0, 1, 0, 0),                        // r0 = *(u64 *)r1
        instruction(0x7b, 10, 0, -8, 0),                      // *(u64 *)(r10 - 8) = r0
        instruction(0x18, 1, MAP_VALUE, 0, name.as_raw_fd()), // r1 = name, in two words
        0,
        instruction(0xb7, 2, 0, 0, NAME_SIZE as i32), // r2 = NAME_SIZE
        instruction(0x18, 3, MAP_VALUE, 0, format.as_raw_fd()), // r3 = format, in two words
        0,
        instruction(0xbf, 4, 10, 0, 0),       // r4 = r10
        instruction(0x07, 4, 0, 0, -8),       // r4 -= 8
        instruction(0xb7, 5, 0, 0, 8),        // r5 = 8
        instruction(0x85, 0, 0, 0, SNPRINTF), // call
        instruction(0xb7, 0, 0, 0, 0),        // r0 = 0
        instruction(0x95, 0, 0, 0, 0),        // exit
    ]
}

fn one_value_map(size: usize, flags: u32) -> io::Result<OwnedFd> {
    const ARRAY: u32 = 2;
    let attributes = [pair(ARRAY, 4), pair(size as u32, 1), flags.into()];
    // SAFETY: the attributes hold no address, and the command returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(Command::CreateMap, &attributes)?)) }
}

/// `attributes` are the first words of `union bpf_attr`.
///
/// # Safety
/// The addresses among them must be valid for what the command does there.
unsafe fn bpf(command: Command, attributes: &[u64]) -> io::Result<i32> {
    // The kernel writes some results back, further on.
    let mut all = [0u64; 32];
    all[..attributes.len()].copy_from_slice(attributes);
    // SAFETY: `all` is as large as we say, and the caller vouches for its contents.
    match unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as i32,
            &raw mut all,
            size_of_val(&all),
        )
    } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Two 32-bit fields, on a little-endian machine.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn fd(descriptor: &OwnedFd) -> u64 {
    descriptor.as_raw_fd() as u64
}

fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}
