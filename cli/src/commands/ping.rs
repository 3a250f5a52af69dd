//! `waypost ping`

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Serialize;
use waypost_client::api::{Command, PeerView, Pong, Reply, Transport};
use waypost_client::{Client, Host, MachineName, QueueName};

use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Format, Table};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A member's name, or an alias
    #[arg(value_name = "NAME")]
    host: Host,
    /// How many times, a second apart
    #[arg(long, short, value_name = "N", default_value = "1")]
    count: NonZeroU32,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
pub(super) struct Echo {
    name: MachineName,
    version: String,
    round_trip_ms: f64,
    /// `None` for this machine.
    pub(super) transport: Option<Transport>,
    /// The far end of the connection, or its relay.
    remote: Option<String>,
    relay: Option<MachineName>,
}

impl Echo {
    pub(super) fn describe(&self) -> String {
        let Self { name, version, round_trip_ms, .. } = self;
        let way = match (&self.relay, self.transport.zip(self.remote.as_ref())) {
            (Some(relay), _) => format!(" through {relay}"),
            (None, Some((transport, remote))) => format!(" over {transport} from {remote}"),
            (None, None) => String::new(),
        };
        format!("{name} (Waypost {version}) answered in {round_trip_ms:.1} ms{way}")
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    for sent in 0..arguments.count.get() {
        if sent > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        let (echo, _) = ping(&client, &arguments.host, None).await?;
        arguments.format.print(&echo, |echo| Table::line(echo.describe()))?;
    }
    Ok(Outcome::Done)
}

pub(super) async fn ping(
    client: &Client,
    host: &Host,
    queue: Option<QueueName>,
) -> anyhow::Result<(Echo, Pong)> {
    let command = Command::Ping { host: host.clone(), queue };
    // The first call may have to make the link, so only the second is timed.
    client.call(command.clone()).await?;
    let start = Instant::now();
    let Reply::Pong(pong) = client.call(command).await? else {
        bail!("the answer does not fit a ping; use matching versions");
    };
    let round_trip_ms = start.elapsed().as_micros() as f64 / 1000.0;
    let peers = client.peers().await?;
    let peer = peers.iter().find(|peer| peer.name == pong.name);
    let (transport, remote) =
        peer.map_or((None, None), |peer| (peer.transport, peer.remote.clone()));
    let carries = |other: &&PeerView| other.remote == remote && other.transport != transport;
    let relay = peers.iter().filter(|_| transport == Some(Transport::Relay)).find(carries);
    let name = pong.name.clone();
    let version = pong.version.clone();
    let relay = relay.map(|relay| relay.name.clone());
    Ok((Echo { name, version, round_trip_ms, transport, remote, relay }, pong))
}
