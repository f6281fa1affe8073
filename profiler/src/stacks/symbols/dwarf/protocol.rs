//! What we and the DWARF child say to each other: JSON messages on a socket, some with a file.
//!
//! The child opens none of a target's files. While it works on a `Request::Resolve`, it asks for
//! each with `Reply::Wants`, and gets a `Request::File`.
#![expect(unsafe_code, reason = "std cannot pass descriptors")]

use std::{
    fs::File,
    io::{self, Read, Write},
    mem,
    ops::Range,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::net::UnixStream,
    },
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// In bytes. It bounds what a child that has gone wrong can make us allocate.
const MAX_MESSAGE: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Resolve {
        file_id: u32,
        queries: Vec<Query>,
        limits: Limits,
    },
    /// The line table, within these ranges of addresses.
    Rows {
        file_id: u32,
        ranges: Vec<Range<u64>>,
        limits: Limits,
    },
    /// Answers `Reply::Wants`. It carries a descriptor if the file was found.
    File,
    /// Frees what has been read of all other files. It gets no reply.
    KeepOnly { file_ids: Vec<u32> },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The child has given up its privileges.
    Ready,
    Wants(Wanted),
    /// One for each query.
    Resolved(Vec<Answer>),
    Rows(Rows),
    /// Why the child could not start, or could not open a file's DWARF.
    Failed(String),
}

/// A file that the child needs in order to resolve addresses.
#[derive(Serialize, Deserialize)]
pub enum Wanted {
    /// The one that the request is about.
    Main,
    /// The one into which `dwz` moved part of its DWARF.
    Supplement,
    /// The `.dwp` file.
    Package,
    /// A `.dwo` file, by the paths that the DWARF gives.
    Unit {
        folder: Vec<u8>,
        name: Vec<u8>,
        /// How many files were given for it already, and were of another build.
        rejected: usize,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// The function, then the calls inlined in it. Empty where DWARF is silent.
    pub lines: Vec<Line>,
    pub missing: Option<Missing>,
}

/// A file without which an answer may lack inlined calls.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Missing {
    SplitUnit,
    Supplement,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Query {
    pub address: u64,
    /// The symbol table has named the function, so the first line of the answer need not.
    pub has_name: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    pub function: String,
    pub file: Option<String>,
    pub line: u32,
}

/// Part of a line table.
#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    pub files: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub addresses: Range<u64>,
    /// An index of `Rows::files`.
    pub file: usize,
    pub line: u32,
    pub is_statement: bool,
}

/// How much more the child may use for one request.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub cpu_seconds: u64,
    /// In bytes, beyond the files that it maps.
    pub address_space: u64,
}

pub struct Channel(pub UnixStream);

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: libc::c_int,
}

const RIGHTS_LENGTH: usize = mem::offset_of!(Rights, descriptor) + size_of::<libc::c_int>();

impl Channel {
    pub fn send(&self, message: &impl Serialize, file: Option<&File>) -> io::Result<()> {
        let mut bytes = vec![0; 4];
        serde_json::to_writer(&mut bytes, message)?;
        let length = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        let sent = transfer(&mut bytes, |header, rights| {
            if let Some(file) = file {
                rights.header.cmsg_len = RIGHTS_LENGTH as _;
                rights.header.cmsg_level = libc::SOL_SOCKET;
                rights.header.cmsg_type = libc::SCM_RIGHTS;
                rights.descriptor = file.as_raw_fd();
                header.msg_control = (&raw mut *rights).cast();
                header.msg_controllen = size_of::<Rights>() as _;
            }
            // SAFETY: the header points to live buffers, of the lengths that it gives.
            unsafe { libc::sendmsg(self.0.as_raw_fd(), header, libc::MSG_NOSIGNAL) }
        })?;
        (&self.0).write_all(&bytes[sent..])
    }

    /// The kernel discards any descriptor that came with the message.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length)?;
        self.receive_body(length)
    }

    /// For the child.
    pub fn ask_for(&self, wanted: Wanted) -> io::Result<Option<File>> {
        self.send(&Reply::Wants(wanted), None)?;
        let (mut length, mut file) = ([0; 4], None);
        let received = transfer(&mut length, |header, rights| {
            header.msg_control = (&raw mut *rights).cast();
            header.msg_controllen = size_of::<Rights>() as _;
            // SAFETY: the header points to live buffers, of the lengths that it gives, and a
            // descriptor that arrives is ours alone.
            unsafe {
                let count = libc::recvmsg(self.0.as_raw_fd(), header, libc::MSG_CMSG_CLOEXEC);
                if count > 0 && rights.header.cmsg_type == libc::SCM_RIGHTS {
                    file = Some(File::from_raw_fd(rights.descriptor));
                }
                count
            }
        })?;
        (&self.0).read_exact(&mut length[received..])?;
        match self.receive_body(length)? {
            Request::File => Ok(file),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn receive_body<T: DeserializeOwned>(&self, length: [u8; 4]) -> io::Result<T> {
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length];
        (&self.0).read_exact(&mut bytes)?;
        serde_json::from_slice(&bytes).map_err(|_| io::ErrorKind::InvalidData.into())
    }
}

/// Makes a `sendmsg` or `recvmsg` call on `bytes`, again if a signal interrupts it.
fn transfer(
    bytes: &mut [u8],
    mut call: impl FnMut(&mut libc::msghdr, &mut Rights) -> isize,
) -> io::Result<usize> {
    let mut buffer = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    loop {
        // SAFETY: both hold only numbers and pointers, for which zero is valid.
        let (mut header, mut rights): (libc::msghdr, Rights) = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&raw mut buffer, 1);
        if let Ok(count) = usize::try_from(call(&mut header, &mut rights)) {
            return Ok(count);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::testing::{damage, damaged, seeded};

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn a_reply_arrives_whole_and_a_damaged_one_does_no_harm(
            names in vec(".{0,12}", 0..4),
            damage in damage(),
        ) {
            let line = |name: &String| Line { function: name.clone(), file: None, line: 1 };
            let reply = Reply::Resolved(vec![Answer { lines: names.iter().map(line).collect(), missing: None }]);
            let (near, mut far) = UnixStream::pair().unwrap();
            Channel(near).send(&reply, None).unwrap();
            let mut bytes = Vec::new();
            far.read_to_end(&mut bytes).unwrap();
            let receive = |bytes: &[u8]| {
                let (mut near, far) = UnixStream::pair().unwrap();
                near.write_all(bytes).unwrap();
                drop(near);
                Channel(far).receive::<Reply>()
            };
            let Ok(Reply::Resolved(answers)) = receive(&bytes) else { panic!() };
            prop_assert!(answers[0].lines.iter().map(|line| &line.function).eq(&names));
            let cut = damaged(bytes.clone(), &damage);
            let outcome = receive(&cut);
            prop_assert!(outcome.is_err() || cut.len() == bytes.len() || cut[..4] != bytes[..4]);
        }
    }
}
