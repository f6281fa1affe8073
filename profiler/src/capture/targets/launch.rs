//! Launching the command, as the user who ran sudo.
#![expect(unsafe_code, reason = "work between fork and exec")]

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::{Child, Command},
};

use anyhow::Result;
use rustix::{
    process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use crate::sys::{failure::Failure, users::SudoUser};

pub struct Launch {
    words: Vec<OsString>,
    user: Option<SudoUser>,
    /// As it was before we raised our own.
    descriptor_limit: Rlimit,
    /// It has not ended until all its descendants have.
    pub waits_for_descendants: bool,
    /// Variables to set for it.
    pub environment: Vec<(&'static str, OsString)>,
}

impl Launch {
    /// `words` is not empty.
    pub fn new(words: Vec<OsString>, as_root: bool) -> Self {
        Self {
            words,
            user: SudoUser::from_env().filter(|_| !as_root),
            descriptor_limit: getrlimit(Resource::Nofile),
            waits_for_descendants: false,
            environment: Vec::new(),
        }
    }

    pub fn program(&self) -> &OsStr {
        &self.words[0]
    }

    pub fn describe(&self) -> String {
        let text = self.words.join(OsStr::new(" "));
        let text = text.to_string_lossy();
        match text.char_indices().nth(80) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.into_owned(),
        }
    }

    /// `stdout_is_ours` sends the command's output to stderr.
    pub fn spawn(&self, stdout_is_ours: bool) -> Result<Child> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command.envs(self.environment.iter().cloned());
        if stdout_is_ours {
            command.stdout(io::stderr());
        }
        // Sudo has put root's name and home in the environment.
        if let Some(account) = self.user.as_ref().and_then(|user| user.account.as_ref()) {
            command
                .env("USER", &account.name)
                .env("LOGNAME", &account.name)
                .env("HOME", &account.dir);
        }
        let limit = self.descriptor_limit;
        let user = self.user.as_ref().map(|user| {
            let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
            (Uid::from_raw(user.uid), Gid::from_raw(user.gid), groups)
        });
        let prepare = move || {
            setrlimit(Resource::Nofile, limit)?;
            if let Some((uid, gid, groups)) = &user {
                set_thread_groups(groups)?;
                set_thread_res_gid(*gid, *gid, *gid)?;
                set_thread_res_uid(*uid, *uid, *uid)?;
            }
            Ok(())
        };
        // SAFETY: it makes only system calls, in a child that has one thread.
        unsafe { command.pre_exec(prepare) };
        command.spawn().map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        let program = self.words[0].display();
        if error.kind() != io::ErrorKind::NotFound {
            let cause = crate::sys::text::cause(error);
            let hint = if self.user.is_some() {
                ". If it needs root, add --as-root"
            } else {
                ""
            };
            return Failure::CannotRun(format!("cannot run {program}: {cause}{hint}")).into();
        }
        if self.words[0].as_bytes().contains(&b'/') && Path::new(&self.words[0]).exists() {
            let cause = "the interpreter on its #! line, or its dynamic loader, is missing";
            return Failure::CommandNotFound(format!("cannot run {program}: {cause}")).into();
        }
        let searched = !self.words[0].as_bytes().contains(&b'/');
        let hint = match env::var_os("SUDO_USER") {
            Some(_) if searched => format!("sudo has its own PATH, so try \"$(which {program})\""),
            _ => "Check its path".to_owned(),
        };
        Failure::CommandNotFound(format!("{program}: command not found. {hint}")).into()
    }
}
