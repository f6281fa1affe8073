//! Profiles over HTTP, as Go's tools and the fleet profilers ask for them.
//!
//! `connections` bounds what a client can hold, `access` decides who is answered, `routes` says
//! what they get, and `windows` shares the one sampler between them.

mod access;
mod connections;
mod routes;
mod windows;

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpListener},
    thread::{self, JoinHandle},
};

pub use access::Access;
use anyhow::{Result, anyhow};
use tokio::{runtime::Builder, sync::oneshot};
use windows::Windows;

use crate::{formats::cause, profile::Shaping, record::Recorder};

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrNotAvailable => "Give --listen one of this machine's addresses",
            _ => "Choose another port with --listen",
        };
        anyhow!("cannot listen on {address}: {}. {remedy}", cause(&error))
    })
}

pub struct Server {
    windows: Windows,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Server {
    pub fn start(
        listener: TcpListener,
        access: Access,
        recorder: Recorder,
        shaping: Shaping,
    ) -> Result<Self> {
        let windows = Windows::start(recorder)?;
        let router = routes::router(windows.clone(), access, shaping);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("http".into()).spawn(move || {
            runtime.block_on(connections::accept(listener, router, stopped));
            runtime.shutdown_background();
        })?;
        Ok(Self {
            windows,
            stop,
            thread,
        })
    }

    /// Requests under way are answered with what has been sampled so far.
    pub fn stop(self) {
        self.windows.stop();
        drop(self.stop);
        // A panic there has been reported already.
        let _ = self.thread.join();
    }
}
