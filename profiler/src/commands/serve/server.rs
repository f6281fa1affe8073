//! Starting and stopping the HTTP server.

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpListener},
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow};
use tokio::{runtime::Builder, sync::oneshot};

use super::{access::Access, connections, routes, windows::Windows};
use crate::{
    capture::{recorder::Recorder, targets::Watch},
    sys::text::cause,
};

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
        replies: routes::Replies,
        watch: &Watch,
    ) -> Result<Self> {
        let windows = Windows::start(recorder, watch)?;
        let router = routes::router(windows.clone(), access, replies);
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

    /// Requests under way are answered with what has been sampled so far, and later ones refused.
    pub fn stop_sampling(&self) {
        self.windows.stop();
    }

    pub fn stop(self) {
        self.stop_sampling();
        drop(self.stop);
        // A panic there has been reported already.
        let _ = self.thread.join();
    }
}
