//! The user who ran sudo, and acting on files with that user's rights and none of root's.

use std::{env, fs, io, panic, process::Command, sync::OnceLock, thread};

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
                    .filter(|&it| it != u32::MAX)
            };
            let uid = id("SUDO_UID").filter(|&it| it != 0 && geteuid().is_root())?;
            let gid = id("SUDO_GID").unwrap_or(uid);
            let mut groups = groups_of(uid);
            groups.push(gid);
            groups.sort_unstable();
            groups.dedup();
            Some(Self { uid, gid, groups })
        };
        USER.get_or_init(find).as_ref()
    }

    /// For the calling thread alone. The real and saved IDs stay root's, so that the user cannot
    /// signal or trace it.
    fn assume(&self) -> io::Result<()> {
        let groups: Vec<Gid> = self.groups.iter().map(|&it| Gid::from_raw(it)).collect();
        set_thread_groups(&groups)?;
        set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        Ok(set_thread_res_uid(None, Uid::from_raw(self.uid), None)?)
    }
}

/// `id` knows of groups kept in LDAP and the like, which a static binary cannot ask about itself.
fn groups_of(uid: u32) -> Vec<u32> {
    let mut programs = ["/usr/bin/id", "/bin/id", "/run/current-system/sw/bin/id"].into_iter();
    let Some(program) = programs.find(|it| fs::exists(it).unwrap_or(false)) else {
        return Vec::new();
    };
    let ask = |user: String| {
        let output = Command::new(program).args(["-G", "--", &user]).output();
        output.ok().filter(|it| it.status.success())
    };
    // BusyBox's `id` takes only a name.
    let output = ask(uid.to_string()).or_else(|| ask(env::var("SUDO_USER").ok()?));
    let text = output.map(|it| it.stdout).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    text.split_whitespace().flat_map(str::parse).collect()
}

/// Runs `work` as the user who ran sudo, if one did, on a thread that ends with it.
pub fn as_user<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let Some(user) = SudoUser::get() else {
        return work();
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let refused = |error| format!("cannot act as user {}: {error}", user.uid);
            user.assume().map_err(|it| io::Error::other(refused(it)))?;
            work()
        })?;
        worker.join().unwrap_or_else(|it| panic::resume_unwind(it))
    })
}
