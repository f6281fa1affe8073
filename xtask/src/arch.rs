//! The architectures that the profiler runs on.

use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    pub fn named(name: &str) -> Result<Self> {
        let known = || Self::ALL.map(Self::name).join(", ");
        Self::ALL
            .into_iter()
            .find(|arch| arch.name() == name)
            .with_context(|| format!("`{name}` is not one of our architectures: {}", known()))
    }

    pub fn host() -> Result<Self> {
        Self::named(std::env::consts::ARCH)
    }

    /// As Rust, the kernel and QEMU spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// Debian's C compiler for it, native or cross.
    pub fn gcc(self) -> String {
        format!("{}-linux-gnu-gcc", self.name())
    }
}
