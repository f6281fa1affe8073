//! Accepting connections, with a bound on their number and on how long a client may dawdle.

use std::{io::Write, time::Duration};

use axum::Router;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 32 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_READ: Duration = Duration::from_secs(30);
/// For the last replies, once we are stopping.
const TIME_TO_END: Duration = Duration::from_secs(3);

const TOO_MANY: &str = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 5\r\n\
     Content-Type: text/plain\r\nX-Go-Pprof: 1\r\nContent-Length: 44\r\n\r\n\
     too many connections are open. Try it later\n";

pub async fn accept(listener: TcpListener, router: Router, mut stopped: oneshot::Receiver<()>) {
    let mut open = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stopped => break,
        };
        while open.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) if open.len() < MAX_CONNECTIONS => {
                open.spawn(converse(stream, router.clone()));
            }
            // So little fits any socket's buffer. If the client has gone, no one needs telling.
            Ok((stream, _)) => drop(
                stream
                    .into_std()
                    .and_then(|mut stream| stream.write(TOO_MANY.as_bytes())),
            ),
            // We are out of descriptors, most likely, and some will soon be closed.
            Err(error) => {
                log::debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    let _ = timeout(TIME_TO_END, open.join_all()).await;
}

/// Answers one request. If the client hangs up first, the request's future is dropped.
async fn converse(stream: TcpStream, router: Router) {
    let (router, answered) = (TowerToHyperService::new(router), &Notify::new());
    let service = service_fn(|request| {
        let reply = router.call(request);
        async move {
            let reply = reply.await;
            answered.notify_one();
            reply
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let patience = async {
        answered.notified().await;
        sleep(TIME_TO_READ).await;
    };
    tokio::select! {
        ended = connection => if let Err(error) = ended {
            log::debug!("a connection ended early: {error}");
        },
        () = patience => log::debug!("a client did not read its reply in time"),
    }
}
