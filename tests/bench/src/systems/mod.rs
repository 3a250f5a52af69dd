//! The systems that can be timed.

mod amqp;
mod nats;
mod rabbitmq;
pub mod waypost;
mod waypost_calls;
mod waypost_cli;
mod waypost_dotnet;
mod waypost_http;

use std::cell::OnceCell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use self::nats::Mode;
use crate::measure::{Run, measure};
use crate::server::output_of;
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// Default settings, through the Rust client
    Waypost,
    /// Default settings, as typed JSON calls from a contract's client to a service host
    WaypostCalls,
    /// Default settings, through `send --lines` and `receive`, which set their own window
    WaypostCli,
    /// Default settings, through HTTP: batches, or single requests where a sender waits
    WaypostHttp,
    /// Default settings, through AMQP 1.0 with a stock client
    WaypostAmqp,
    /// Default settings, through pipes to .NET programs that send and receive in batches
    WaypostDotnet,
    /// As `waypost`, with the requests of a console that is open on each node
    WaypostWatched,
    /// JetStream's fastest mode: limits retention, asynchronous persistence, one ack for many
    NatsFastest,
    /// JetStream work queues with default settings
    Nats,
    /// JetStream work queues that sync each message
    NatsSynced,
    /// Quorum queues and a shovel, through the same AMQP 1.0 client; from the PATH
    RabbitmqQuorum,
}

#[derive(Clone, clap::Args)]
pub struct Programs {
    /// The waypost program [default: a release build of this repository]
    #[arg(long, value_name = "FILE")]
    waypost: Option<PathBuf>,
    /// The NATS server, version 2.12 or later
    #[arg(long, value_name = "FILE", env = "NATS_SERVER", default_value = "nats-server")]
    nats_server: PathBuf,
    #[arg(skip)]
    built: OnceCell<PathBuf>,
}

impl Programs {
    pub fn waypost(&self) -> anyhow::Result<&Path> {
        if let Some(program) = self.waypost.as_ref().or(self.built.get()) {
            return Ok(program);
        }
        let program = waypost::build()?;
        Ok(self.built.get_or_init(|| program))
    }
}

impl System {
    /// Whether it syncs a message before it confirms it.
    pub fn syncs(self) -> bool {
        !matches!(self, Self::NatsFastest | Self::Nats)
    }

    pub fn can_run(self, workload: &Workload) -> bool {
        match self {
            Self::WaypostCli => workload.senders == 1 && workload.in_flight > 1,
            Self::WaypostDotnet => workload.senders == 1,
            _ => true,
        }
    }

    /// Fails if its program is missing.
    pub fn version(self, programs: &Programs) -> anyhow::Result<String> {
        let program = match self {
            Self::Waypost
            | Self::WaypostCalls
            | Self::WaypostCli
            | Self::WaypostHttp
            | Self::WaypostAmqp
            | Self::WaypostWatched => programs.waypost()?,
            Self::NatsFastest | Self::Nats | Self::NatsSynced => &programs.nats_server,
            Self::WaypostDotnet => return waypost_dotnet::version(),
            Self::RabbitmqQuorum => return rabbitmq::version(),
        };
        output_of(Command::new(program).arg("--version"))
    }

    /// Starts fresh servers in `folder`, and times one run.
    pub async fn measure(
        self,
        programs: &Programs,
        folder: &Path,
        workload: &Workload,
        time: Duration,
    ) -> anyhow::Result<Run> {
        let nats = |mode: Mode| nats::start(&programs.nats_server, folder, mode, workload);
        match self {
            Self::Waypost => {
                measure(
                    waypost::start(programs.waypost()?, folder, workload).await?,
                    workload,
                    time,
                )
                .await
            }
            Self::WaypostCalls => {
                let route = waypost_calls::start(programs.waypost()?, folder, workload).await?;
                measure(route, workload, time).await
            }
            Self::WaypostCli => {
                measure(waypost_cli::start(programs.waypost()?, folder).await?, workload, time)
                    .await
            }
            Self::WaypostHttp => {
                let route = waypost_http::start(programs.waypost()?, folder, workload).await?;
                measure(route, workload, time).await
            }
            Self::WaypostAmqp => {
                let route = amqp::start_waypost(programs.waypost()?, folder, workload).await?;
                measure(route, workload, time).await
            }
            Self::WaypostDotnet => {
                let route = waypost_dotnet::start(programs.waypost()?, folder, workload).await?;
                measure(route, workload, time).await
            }
            Self::RabbitmqQuorum => {
                measure(rabbitmq::start(folder, workload).await?, workload, time).await
            }
            Self::WaypostWatched => {
                let route = waypost::start(programs.waypost()?, folder, workload).await?;
                tokio::select! {
                    run = measure(route, workload, time) => run,
                    cause = waypost_http::watch(folder) => Err(cause),
                }
            }
            Self::NatsFastest => measure(nats(Mode::Fastest).await?, workload, time).await,
            Self::Nats => measure(nats(Mode::WorkQueue).await?, workload, time).await,
            Self::NatsSynced => measure(nats(Mode::Synced).await?, workload, time).await,
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
