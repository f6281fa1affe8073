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
    protocol::{Channel, Limits, Reply, Request},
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
        let reply = match server.channel.receive()? {
            Request::Resolve {
                file_id,
                queries,
                limits,
            } => server.read(file_id, limits, &mut |reader, channel, demangler| {
                let answer = |&query| reader.answer(query, channel, demangler);
                Reply::Resolved(queries.iter().map(answer).collect())
            }),
            Request::Rows {
                file_id,
                ranges,
                limits,
            } => server.read(file_id, limits, &mut |reader, _, _| {
                Reply::Rows(reader.rows(&ranges))
            }),
            Request::KeepOnly { file_ids } => {
                server.readers.retain(|id, _| file_ids.contains(id));
                continue;
            }
            Request::File => return Err(io::ErrorKind::InvalidData.into()),
        };
        let reply = reply.unwrap_or_else(|error| Reply::Failed(error.to_string()));
        server.channel.send(&reply, None)?;
    }
}

impl Server {
    fn read(
        &mut self,
        file_id: u32,
        limits: Limits,
        reply: &mut dyn FnMut(&mut Reader, &Channel, &mut Demangler) -> Reply,
    ) -> io::Result<Reply> {
        sandbox::limit_cpu(limits)?;
        let reply = sandbox::limit_memory(limits, || {
            let reader = match self.readers.entry(file_id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Reader::open(&self.channel)?),
            };
            Ok(reply(reader, &self.channel, &mut self.demangler))
        });
        sandbox::release_file_pages();
        reply?
    }
}
