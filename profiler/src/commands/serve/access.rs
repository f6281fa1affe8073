//! Who is answered: the check of the Host header on loopback, and the bearer token.

use std::{
    fs::File,
    io::Read,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::{Result, anyhow, ensure};
use axum::http::{HeaderMap, header};
use subtle::ConstantTimeEq;

use crate::sys::{failure::Failure, text::cause};

const LONGEST_TOKEN: usize = 4096;

pub struct Access {
    on_loopback: bool,
    token: Option<Vec<u8>>,
}

impl Access {
    pub fn new(address: SocketAddr, token_file: Option<&Path>) -> Result<Self> {
        let on_loopback = is_loopback(address.ip());
        if !on_loopback && token_file.is_none() {
            return Err(Failure::usage(format!(
                "{address} is open to other machines, and profiles show what runs here. Add \
                 --token-file FILE, or listen on 127.0.0.1"
            )));
        }
        let token = token_file.map(read_token).transpose()?;
        Ok(Self { on_loopback, token })
    }

    /// A web page can point its own name at 127.0.0.1 and then read our replies, but the browser
    /// still sends that name. Any port passes, since tunnels change it.
    pub fn allows_host(&self, headers: &HeaderMap) -> bool {
        let host = headers
            .get(header::HOST)
            .and_then(|value| value.to_str().ok());
        !self.on_loopback || host.is_some_and(names_loopback)
    }

    pub fn allows_token(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.token else {
            return true;
        };
        let given = headers.get(header::AUTHORIZATION);
        let given = given.and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer") && given.trim().as_bytes().ct_eq(token).into()
        })
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn names_loopback(host: &str) -> bool {
    let with_port = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = with_port.map_or(host, |(name, _)| name);
    let bracketed = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    name.eq_ignore_ascii_case("localhost")
        || bracketed.unwrap_or(name).parse().is_ok_and(is_loopback)
}

fn read_token(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_TOKEN as u64 + 1).read_to_end(&mut text))
        .map_err(|error| {
            anyhow!(
                "cannot read the token in {}: {}",
                path.display(),
                cause(&error)
            )
        })?;
    let token = text.trim_ascii();
    ensure!(
        !token.is_empty() && text.len() <= LONGEST_TOKEN && token.iter().all(u8::is_ascii_graphic),
        "{} must hold a token: one word of up to {LONGEST_TOKEN} ASCII characters. \
         `openssl rand -hex 32` makes one",
        path.display()
    );
    Ok(token.to_vec())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn knows_the_names_of_loopback() {
        for host in [
            "localhost",
            "LocalHost:80",
            "127.0.0.1:7072",
            "127.8.8.8",
            "[::1]",
            "[::1]:1",
        ] {
            assert!(names_loopback(host), "{host}");
        }
        for host in [
            "",
            ":80",
            "0.0.0.0:80",
            "[::]:80",
            "192.0.2.1",
            "localhost:80@a.example",
        ] {
            assert!(!names_loopback(host), "{host}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn no_other_domain_passes(host in r"(localhost|127\.0\.0\.1|\[::1\]|[ -~]{0,4}){1,3}\.example(:[0-9]{1,4})?") {
            prop_assert!(!names_loopback(&host));
        }
    }
}
