//! Reading another process's memory, which neither stops nor traces it.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use bytemuck::Pod;

/// One address space. After an exec or an exit every read fails, whoever has the PID by then.
pub struct RemoteMemory(File);

impl RemoteMemory {
    /// `id` is that of a process, or of any of its threads.
    pub fn of(id: u32) -> Option<Self> {
        File::open(format!("/proc/{id}/mem")).ok().map(Self)
    }

    /// Returns whether all of `into` was filled.
    pub fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.0.read_exact_at(into, address).is_ok()
    }

    pub fn value<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))
            .then_some(value)
    }
}

/// The stack pointer that the process's program began with.
pub fn start_of_stack(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, which is the second field, may hold anything.
    let rest = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let start = rest.split_whitespace().nth(25)?.parse().ok()?;
    (start != 0).then_some(start)
}
