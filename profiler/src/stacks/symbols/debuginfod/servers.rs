//! Which debuginfod servers to ask, how to ask one, and what went wrong.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use ureq::{
    http::{HeaderName, HeaderValue},
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::SILENCE;
use crate::{
    profile::{Absorb, Gap},
    stacks::{binary::open_regular, symbols::worker_thread::lock},
    sys::text::cause,
};

/// Downloads belong to no one profile, so their failures wait here for the next summary.
static FAILURES: Mutex<Vec<Gap>> = Mutex::new(Vec::new());

/// The failures since this was last called.
pub fn take_server_failures() -> Vec<Gap> {
    std::mem::take(&mut lock(&FAILURES))
}

pub fn note_failure(place: &str, cause: String) {
    // A summary is saved and passed on, and an address may hold a password.
    let place = match (place.split_once("://"), place.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{host}"),
        _ => place.to_owned(),
    };
    lock(&FAILURES).absorb(vec![Gap {
        place,
        remedy: cause,
        count: 1,
        ..Gap::default()
    }]);
}

pub struct Servers {
    pub urls: Vec<String>,
    agent: ureq::Agent,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Servers {
    /// These and those of `DEBUGINFOD_URLS`. Nothing, unless there is a server to ask.
    pub fn new(mut urls: Vec<String>) -> Option<Self> {
        let mut needs_signatures = false;
        for word in env::var("DEBUGINFOD_URLS")
            .unwrap_or_default()
            .split_whitespace()
        {
            let scheme = if word.contains("://") { "" } else { "http://" };
            let url = format!("{scheme}{word}");
            // A policy holds for the servers after it.
            match word.strip_prefix("ima:") {
                Some(policy) => needs_signatures = policy == "enforcing",
                None if needs_signatures && !urls.contains(&url) => {
                    note_failure(&url, UNSIGNED.into())
                }
                None if !urls.contains(&url) => urls.push(url),
                None => {}
            }
        }
        urls.first()?;
        #[expect(deprecated, reason = "the other provider is a far larger build")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(match urls.iter().any(|url| !url.starts_with("file:")) {
                true => trusted_certificates(),
                false => RootCerts::WebPki,
            });
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .timeout_resolve(Some(SILENCE))
            .timeout_connect(Some(SILENCE))
            // A server may have to unpack a package first.
            .timeout_recv_response(Some(Duration::from_secs(60)))
            .timeout_global(Some(Duration::from_secs(900)));
        let headers = headers_from_file().unwrap_or_else(|error| {
            note_failure("DEBUGINFOD_HEADERS_FILE", cause(&error));
            Vec::new()
        });
        Some(Self {
            urls,
            agent: config.build().into(),
            headers,
        })
    }

    /// The debug file's bytes, or nothing if the server does not have it.
    pub fn open(&self, server: &str, build_id: &str) -> Result<Option<Box<dyn Read>>> {
        let url = format!(
            "{}/buildid/{build_id}/debuginfo",
            server.trim_end_matches('/')
        );
        let path = |url: &str| {
            let bytes: Vec<u8> = percent_encoding::percent_decode_str(url).collect();
            Path::new(OsStr::from_bytes(&bytes)).to_owned()
        };
        if let (Some(folder), Some(file)) =
            (server.strip_prefix("file://"), url.strip_prefix("file://"))
        {
            fs::read_dir(path(folder))?;
            return Ok(open_regular(&path(file)).map(|file| Box::new(file) as _));
        }
        let mut request = self.agent.get(url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        match request.call() {
            Ok(reply) => Ok(Some(Box::new(reply.into_body().into_reader()))),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(ureq::Error::Io(error)) => Err(error.into()),
            // Its own words would repeat the address, with any password.
            Err(ureq::Error::BadUri(_)) => Err(io::Error::other("the address is not valid").into()),
            Err(error) => Err(error.into()),
        }
    }
}

const UNSIGNED: &str = "it was not asked, since ima:enforcing requires signatures, which the \
    profiler cannot check. To use it unchecked, give it to --debuginfod";

/// The system's, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`. A system with none gets Mozilla's.
fn trusted_certificates() -> RootCerts {
    let found = rustls_native_certs::load_native_certs();
    let is_chosen = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(env::var_os) != [None, None];
    if found.certs.is_empty() && !is_chosen {
        return RootCerts::WebPki;
    }
    let certificates = found.certs.iter();
    certificates
        .map(|der| Certificate::from_der(der).to_owned())
        .into()
}

fn headers_from_file() -> Result<Vec<(HeaderName, HeaderValue)>> {
    match env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|path| !path.is_empty()) {
        Some(path) => headers(&fs::read_to_string(path)?),
        None => Ok(Vec::new()),
    }
}

/// One `Name: value` on each line. An error quotes nothing, since these are secrets.
fn headers(text: &str) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let lines = lines.filter(|(line, _)| !line.trim().is_empty());
    let headers = lines.map(|(line, number): (_, usize)| {
        header(line).with_context(|| format!("line {number} is not `Name: value`"))
    });
    headers.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]
        #[test]
        fn headers_read_the_same_however_the_file_was_saved(
            mark in "\u{feff}?", end in "[ \t]?\r?\n{1,2}", last in any::<bool>(), value in "[!-~]{1,20}",
        ) {
            let text = format!("{mark}X-Key: {value}{end}b:c{}", if last { &end } else { "" });
            let found = headers(&text).unwrap();
            let found = found.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
            prop_assert_eq!(found.collect::<Vec<_>>(), [("x-key", &*value), ("b", "c")]);
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        let error = headers("a: b\nsecret\n").unwrap_err();
        assert_eq!(error.to_string(), "line 2 is not `Name: value`");
    }
}
