//! The routes, and the refusals.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{RawQuery, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;

use super::{
    access::Access,
    pyroscope,
    windows::{MAX_WINDOWS, Refusal, STOPPED, Windows},
};
use crate::{formats::Format, profile::ViewOptions};

const MAX_SECONDS: u64 = 300;
const HEALTH: &str = "/healthz";
const TEXT: &str = "text/plain; charset=utf-8";
const ROUTES: &str = "\
/debug/pprof/profile?seconds=N   a pprof profile of the next N seconds (default 30)
/flame.svg?seconds=N             a flame graph of the next N seconds (default 10)
/flame.html?seconds=N            a page to explore the next N seconds (default 10)
/healthz                         whether the server is up
";

/// How profiles are shaped.
pub struct Replies {
    pub options: ViewOptions,
    pub pyroscope: bool,
}

struct Shared {
    windows: Windows,
    access: Access,
    replies: Replies,
}

type With = State<Arc<Shared>>;

pub fn router(windows: Windows, access: Access, replies: Replies) -> Router {
    let shared = Arc::new(Shared {
        windows,
        access,
        replies,
    });
    let missing = || async {
        let message = format!(
            "there is no such route. These are served:\n{}",
            ROUTES.trim_end()
        );
        refuse(StatusCode::NOT_FOUND, &message)
    };
    Router::new()
        .route("/", get(|| async { ROUTES }))
        .route("/debug/pprof/profile", get(pprof))
        .route("/flame.svg", get(flame))
        .route("/flame.html", get(page))
        .route(HEALTH, get(health))
        .fallback(missing)
        .method_not_allowed_fallback(|| async { refuse(StatusCode::METHOD_NOT_ALLOWED, "use GET") })
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), admit))
        .with_state(shared)
}

/// `go tool pprof` shows the message only if the reply has these headers.
fn refuse(status: StatusCode, message: &str) -> Response {
    let headers = [("content-type", TEXT), ("x-go-pprof", "1")];
    (status, headers, format!("{message}\n")).into_response()
}

async fn admit(State(shared): With, request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut reply = if !shared.access.allows_host(request.headers()) {
        let message =
            "this server is on loopback: the Host header must be localhost or a loopback address";
        refuse(StatusCode::FORBIDDEN, message)
    } else if uri.path() != HEALTH && !shared.access.allows_token(request.headers()) {
        let message =
            "the token is missing or wrong. Send the header `Authorization: Bearer TOKEN`";
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        (challenge, refuse(StatusCode::UNAUTHORIZED, message)).into_response()
    } else {
        next.run(request).await
    };
    log::debug!("{method} {:?}: {}", uri.path(), reply.status());
    let headers = reply.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    reply
}

async fn health(State(shared): With) -> Response {
    if let Some(why) = shared.windows.why_stopped() {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, &why);
    }
    let state = json!({
        "status": "ok",
        "sampling": shared.windows.is_sampling(),
        "requests": shared.windows.count(),
    });
    (
        [(header::CONTENT_TYPE, "application/json")],
        format!("{state}\n"),
    )
        .into_response()
}

async fn pprof(State(shared): With, RawQuery(query): RawQuery) -> Response {
    profile(
        shared,
        length(query.as_deref(), 30),
        Format::Pprof,
        "application/octet-stream",
    )
    .await
}

async fn flame(State(shared): With, RawQuery(query): RawQuery) -> Response {
    profile(
        shared,
        length(query.as_deref(), 10),
        Format::Svg,
        "image/svg+xml",
    )
    .await
}

async fn page(State(shared): With, RawQuery(query): RawQuery) -> Response {
    let length = length(query.as_deref(), 10);
    profile(shared, length, Format::Html, "text/html; charset=utf-8").await
}

async fn profile(
    shared: Arc<Shared>,
    length: Result<Duration, String>,
    format: Format,
    media_type: &'static str,
) -> Response {
    let length = match length {
        Ok(length) => length,
        Err(message) => return refuse(StatusCode::BAD_REQUEST, &message),
    };
    let (profile, seat) = match shared.windows.sample(length, format == Format::Html).await {
        Ok(sampled) => sampled,
        Err(Refusal::Busy) => {
            let message = format!(
                "{MAX_WINDOWS} profiles are being taken already. Try again when one has ended"
            );
            let retry = [(header::RETRY_AFTER, "10")];
            return (retry, refuse(StatusCode::TOO_MANY_REQUESTS, &message)).into_response();
        }
        Err(Refusal::Stopped) => {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, STOPPED);
        }
    };
    let written = tokio::task::spawn_blocking(move || {
        let (_seat, mut body) = (seat, Vec::new());
        let Replies { options, pyroscope } = &shared.replies;
        let kept = profile.filtered(options);
        match format {
            Format::Pprof if *pyroscope => pyroscope::pprof(&kept),
            _ => format.write(&kept, options, &mut body).map(|()| body),
        }
    });
    match written.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(body) => ([(header::CONTENT_TYPE, media_type)], body).into_response(),
        Err(error) => refuse(
            StatusCode::INTERNAL_SERVER_ERROR,
            &format!("cannot write the profile: {error}"),
        ),
    }
}

/// Other parameters are refused: a client that sends `pid=1` must not think that it was heeded.
fn length(query: Option<&str>, usual: u64) -> Result<Duration, String> {
    let mut parameters = query
        .unwrap_or_default()
        .split('&')
        .filter(|parameter| !parameter.is_empty());
    let seconds = match (
        parameters
            .next()
            .map(|parameter| parameter.strip_prefix("seconds=")),
        parameters.next(),
    ) {
        (None, _) => Some(usual),
        (Some(Some(text)), None) => text.parse().ok(),
        _ => return Err("the only parameter is seconds=N, given once".into()),
    };
    let seconds = seconds.filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| format!("seconds must be a whole number from 1 to {MAX_SECONDS}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_seconds_or_takes_the_usual() {
        for (query, seconds) in [(None, 30), (Some(""), 30), (Some("seconds=300&"), 300)] {
            assert_eq!(length(query, 30), Ok(Duration::from_secs(seconds)));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1024))]
        #[test]
        fn any_length_is_within_bounds(query in "(seconds=|[0-9]{1,3}|[0-9]{20}|[-+&=.%e]){0,4}") {
            if let Ok(length) = length(Some(&query), 30) {
                prop_assert!((1..=MAX_SECONDS).contains(&length.as_secs()));
            }
        }
    }
}
