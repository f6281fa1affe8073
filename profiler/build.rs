//! Compiles the library that `--alloc` and `--leaks` preload, which the binary embeds.

use std::{env, error::Error, path::Path};

/// It is linked with no C library, so that one build loads beside glibc and musl alike.
const FLAGS: &str = "-O2 -g0 -std=gnu11 -shared -fPIC -nostdlib -fvisibility=hidden -fno-builtin \
    -fno-lto -fno-stack-protector -fasynchronous-unwind-tables -ftls-model=initial-exec \
    -Wl,-z,now,-z,noexecstack,--eh-frame-hdr,--hash-style=both";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=preload");
    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    compiler.args(FLAGS.split_whitespace());
    if env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" {
        // Outlined atomics are calls into libgcc.
        compiler.arg("-mno-outline-atomics");
    }
    compiler.args(["preload/heap.c", "-o"]);
    let library = Path::new(&env::var("OUT_DIR")?).join("heap.so");
    match compiler.arg(library).status()?.success() {
        true => Ok(()),
        false => Err("cannot compile preload/heap.c".into()),
    }
}
