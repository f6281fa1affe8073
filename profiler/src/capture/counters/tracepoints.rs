//! The kernel's tracepoints, read from tracefs whether or not it is mounted.

use std::{fs, os::fd::OwnedFd};

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as sys;
use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
};

use crate::{capture::bpf::Event, sys::files::descriptor_path};

/// The root of tracefs.
pub struct Tracepoints(OwnedFd);

impl Tracepoints {
    pub fn open() -> Result<Self> {
        let mounted = |path: &str| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let root = rustix::fs::open(path, flags, Mode::empty()).ok()?;
            let has_events = descriptor_path(&root).join("events").is_dir();
            has_events.then_some(root)
        };
        let root = mounted("/sys/kernel/tracing").map_or_else(mount_nowhere, Ok);
        root.map(Self).map_err(|error| match error {
            Errno::NODEV => anyhow!("this kernel has no tracepoints. It needs CONFIG_FTRACE"),
            _ if rustix::process::geteuid().is_root() => anyhow!(
                "tracepoints are listed in tracefs, which is not mounted, and root here may not \
                 mount it. In a container, add -v /sys/kernel/tracing:/sys/kernel/tracing:ro"
            ),
            _ => anyhow!("only root may look up tracepoints. Run this with sudo"),
        })
    }

    /// Every tracepoint's name, as `group:name`, sorted.
    pub fn names(&self) -> Vec<String> {
        let list = fs::read_to_string(descriptor_path(&self.0).join("available_events"));
        let mut names: Vec<String> = list.unwrap_or_default().lines().map(String::from).collect();
        names.sort_unstable();
        names
    }

    pub fn find(&self, name: &str) -> Option<Event> {
        if name.contains(['/', '.']) {
            return None;
        }
        let (group, event) = name.split_once(':')?;
        let path = descriptor_path(&self.0).join(format!("events/{group}/{event}/id"));
        Some(Event {
            name: name.to_owned(),
            kind: sys::PERF_TYPE_TRACEPOINT,
            config: fs::read_to_string(path).ok()?.trim().parse().ok()?,
            ..Event::default()
        })
    }
}

/// A mount that is attached to no path, and so ends with its descriptor.
fn mount_nowhere() -> Result<OwnedFd, Errno> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, read_only)
}
