//! Profiles over HTTP, as Go's tools and the fleet profilers ask for them.
//!
//! `connections` bounds what a client can hold, `access` decides who is answered, `routes` says
//! what they get, and `windows` shares the one sampler between them.

mod access;
mod connections;
mod pyroscope;
mod routes;
mod server;
mod windows;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::ValueHint;

use self::{
    access::Access,
    routes::Replies,
    server::{Server, listen},
};
use super::{
    exit::explain_beside_command,
    flags::{sampling::SamplingArgs, target::TargetArgs, view::ViewArgs},
};
use crate::{
    capture::{
        recorder::Recorder,
        targets::{Ending, Watch},
    },
    output::terminal,
};

/// How long a server that cannot sample stays up, so that a health check can learn why. Then it
/// exits, so that a supervisor starts another.
const LINGER: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// IP:PORT, or a port on loopback. Any address but loopback needs --token-file
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7072", value_parser = address)]
    listen: SocketAddr,
    /// Require the header `Authorization: Bearer TOKEN`, with the token in this file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    token_file: Option<PathBuf>,
    /// Keep pprof replies within Pyroscope's limits on size, samples, labels and type names
    #[arg(long)]
    pyroscope: bool,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    options: ViewArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    serve(&args).or_else(|error| Ok(explain_beside_command(args.target.has_command(), &error)))
}

fn serve(args: &Args) -> Result<ExitCode> {
    let access = Access::new(args.listen, args.token_file.as_deref())?;
    let options = args.options.options()?;
    let target = args.target.target()?;
    let settings = args.sampling.settings(&target)?;
    let listener = listen(args.listen)?;
    let address = listener.local_addr()?;

    let mut watch = Watch::new(&target.selector)?;
    let server = Server::start(
        listener,
        access,
        Recorder::new(&target, &settings, watch.on_failure())?,
        Replies {
            options,
            pyroscope: args.pyroscope,
        },
        &watch,
    )?;
    if !args.quiet {
        terminal::say(&format!(
            "Listening on http://{address}/ for profiles of {}. Ctrl-C stops.",
            crate::formats::printable(&target.describe())
        ));
    }
    if let Some(command) = &target.command {
        watch.launch(command, false)?;
    }
    if watch.wait(None) == Some(Ending::Failure) {
        terminal::remark("sampling has failed, and the server is about to exit");
        server.stop_sampling();
        watch.wait(Some(LINGER));
    }
    server.stop();
    super::exit::finish(watch, args.quiet)
}

/// No name but `localhost`, since what a name resolves to could change who may connect.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let (ip, port) = match text.split_once(':') {
        None => (Ipv4Addr::LOCALHOST, text),
        Some(("localhost", port)) => (Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => (Ipv4Addr::UNSPECIFIED, port),
        Some(_) => return text.parse().map_err(|_| ADDRESS_FORMS),
    };
    Ok((ip, port.parse().map_err(|_| ADDRESS_FORMS)?).into())
}

const ADDRESS_FORMS: &str = "write an address like 7072, 127.0.0.1:7072, [::1]:7072 or :7072";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_the_documented_addresses() {
        for (text, meant) in [
            ("80", "127.0.0.1:80"),
            ("localhost:80", "127.0.0.1:80"),
            (":80", "0.0.0.0:80"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(address(text).unwrap().to_string(), meant);
        }
        for text in [
            "",
            "127.0.0.1",
            "example.com:80",
            "65536",
            "::1",
            "localhost:",
        ] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn an_address_reads_back(text in r"(localhost|[0-9.]{0,9}|\[[0-9a-f:]{0,6}\]):?[0-9]{0,6}") {
            if let Ok(found) = address(&text) {
                prop_assert_eq!(address(&found.to_string()), Ok(found));
            }
        }
    }
}
