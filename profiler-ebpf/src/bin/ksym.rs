//! Asks the kernel for the name at one address. The program is attached to nothing: the loader
//! runs it, with the address as its argument, and reads the name from `NAME`.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

use aya_ebpf::{
    helpers::generated::bpf_snprintf,
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};

/// Room for the longest symbol, and its module. The loader checks that it agrees.
const NAME_SIZE: usize = 640;

#[map]
static NAME: Array<[u8; NAME_SIZE]> = Array::with_max_entries(1, 0);

/// The verifier wants a format to be in a read-only map, which `.rodata` becomes.
#[unsafe(no_mangle)]
static FORMAT: [u8; 8] = *b"%ps\0\0\0\0\0";

#[raw_tracepoint]
fn name_address(context: RawTracePointContext) {
    let mut address: u64 = context.arg(0);
    let Some(name) = NAME.get_ptr_mut(0) else {
        return;
    };
    let format = FORMAT.as_ptr().cast();
    // SAFETY: `name` is the map's value, and the one argument is the eight bytes of `address`.
    unsafe { bpf_snprintf(name.cast(), NAME_SIZE as u32, format, &mut address, 8) };
}

// The library has these two as well, but linking it would bring in its filter's maps.

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
