//! The user who ran sudo, and acting on files with that user's rights and none of root's.

use std::{env, ffi::CString, io, panic, sync::OnceLock, thread};

use nix::unistd::{User, getgrouplist};
use rustix::{
    process::{Gid, Uid, geteuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SudoUser {
    pub uid: u32,
    pub gid: u32,
    /// Supplementary groups, `gid` among them.
    pub groups: Vec<u32>,
    /// The entry in the password database, if there is one.
    pub account: Option<User>,
}

impl SudoUser {
    /// None unless we are root through another user's sudo.
    pub fn from_env() -> Option<Self> {
        Self::get().cloned()
    }

    fn get() -> Option<&'static Self> {
        static USER: OnceLock<Option<SudoUser>> = OnceLock::new();
        let find = || {
            let id = |name| {
                env::var(name)
                    .ok()?
                    .parse()
                    .ok()
                    .filter(|&id| id != u32::MAX)
            };
            let uid = id("SUDO_UID").filter(|&uid| uid != 0 && geteuid().is_root())?;
            let gid = id("SUDO_GID").unwrap_or(uid);
            let account = User::from_uid(nix::unistd::Uid::from_raw(uid))
                .ok()
                .flatten();
            let listed = account.as_ref().and_then(|account| {
                getgrouplist(&CString::new(account.name.as_str()).ok()?, account.gid).ok()
            });
            let mut groups: Vec<u32> = listed.into_iter().flatten().map(u32::from).collect();
            groups.push(gid);
            groups.sort_unstable();
            groups.dedup();
            Some(Self {
                uid,
                gid,
                groups,
                account,
            })
        };
        USER.get_or_init(find).as_ref()
    }

    /// For the calling thread alone. The real and saved IDs stay root's, so that the user cannot
    /// signal or trace it.
    fn assume(&self) -> io::Result<()> {
        let groups: Vec<Gid> = self
            .groups
            .iter()
            .map(|&group| Gid::from_raw(group))
            .collect();
        set_thread_groups(&groups)?;
        set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        Ok(set_thread_res_uid(None, Uid::from_raw(self.uid), None)?)
    }
}

/// Runs `work` as the user who ran sudo, if one did, on a thread that ends with it.
pub fn as_user<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(user) = SudoUser::get() else {
        return work();
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let refused = |error| format!("cannot act as user {}: {error}", user.uid);
            user.assume()
                .map_err(|error| io::Error::other(refused(error)))?;
            work()
        })?;
        worker
            .join()
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
