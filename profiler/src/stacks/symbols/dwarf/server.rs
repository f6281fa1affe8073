//! The DWARF child's side: it confines itself, and answers requests until its socket closes.

use std::{
    collections::hash_map::Entry,
    env,
    ffi::CStr,
    io,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    process,
};

use rustc_hash::FxHashMap;

use super::{
    protocol::{Answer, Channel, Limits, Query, Reply, Request},
    reader::{Demangler, Reader},
    sandbox,
};
use crate::stacks::binary;

/// Our own program becomes the child when it is started under this name.
pub const PROGRAM_NAME: &CStr = c"profiler-dwarf";

/// Never returns in the DWARF child, and does nothing in any other process.
pub fn serve_if_dwarf_child() {
    let name = env::args_os().next().unwrap_or_default();
    if name.as_bytes() == PROGRAM_NAME.to_bytes() {
        process::exit(serve().is_err().into());
    }
}

/// A test binary's `main` is the harness's, so there the child starts before it.
#[cfg(test)]
#[expect(unsafe_code, reason = "a constructor")]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_TESTS: extern "C" fn() = {
    extern "C" fn start() {
        serve_if_dwarf_child();
    }
    start
};

struct Server {
    channel: Channel,
    readers: FxHashMap<u32, Reader>,
    demangler: Demangler,
}

fn serve() -> io::Result<()> {
    let confined = sandbox::enter();
    let _ = rustix::thread::set_name(PROGRAM_NAME);
    binary::die_on_truncation();
    let mut server = Server {
        channel: Channel(io::stdin().as_fd().try_clone_to_owned()?.into()),
        readers: FxHashMap::default(),
        demangler: Demangler::default(),
    };
    if let Err(error) = confined {
        return server.channel.send(&Reply::Failed(error.to_string()), None);
    }
    server.channel.send(&Reply::Ready, None)?;
    loop {
        match server.channel.receive()? {
            Request::Resolve {
                file_id,
                queries,
                limits,
            } => {
                let reply = match server.resolve(file_id, &queries, limits) {
                    Ok(answers) => Reply::Resolved(answers),
                    Err(error) => Reply::Failed(error.to_string()),
                };
                server.channel.send(&reply, None)?;
            }
            Request::KeepOnly { file_ids } => server.readers.retain(|id, _| file_ids.contains(id)),
            Request::File => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

impl Server {
    fn resolve(
        &mut self,
        file_id: u32,
        queries: &[Query],
        limits: Limits,
    ) -> io::Result<Vec<Answer>> {
        sandbox::limit_cpu(limits)?;
        let answers = sandbox::limit_memory(limits, || {
            let reader = match self.readers.entry(file_id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Reader::open(&self.channel)?),
            };
            let answer = |&query| reader.answer(query, &self.channel, &mut self.demangler);
            Ok(queries.iter().map(answer).collect())
        });
        sandbox::release_file_pages();
        answers?
    }
}
