//! The same nodes, driven through pipes to two .NET programs that use Waypost.Messaging.

use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use tokio::io::AsyncReadExt;

use super::waypost::{self, ADDRESS, QUEUE};
use super::waypost_cli::{Receiving, Sending, spawn, through_pipes};
use crate::route::Route;
use crate::server::output_of;
use crate::workload::Workload;

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dotnet");
const DRIVER: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../target/dotnet/bin/BenchDriver/release/BenchDriver.dll"
);
const READY: &[u8; 6] = b"ready\n";

/// Builds the driver too.
pub fn version() -> anyhow::Result<String> {
    let build = ["build", PROJECT, "--configuration=Release", "--disable-build-servers"];
    output_of(Command::new("dotnet").args(build))?;
    Ok(format!(".NET {}", output_of(Command::new("dotnet").arg("--version"))?))
}

pub async fn start(
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [_, client]) = waypost::start_nodes(program, folder).await?;
    let drive = async |node: &str, arguments: &[&str]| -> anyhow::Result<_> {
        let mut command = Command::new("dotnet");
        command.arg(DRIVER).args(arguments).env("WAYPOST_DATA", folder.join(node));
        let (mut child, mut line) = (spawn(command)?, [0; READY.len()]);
        if let Some(output) = &mut child.stdout {
            output.read_exact(&mut line).await?;
        }
        ensure!(line == *READY, "the .NET driver did not start");
        Ok(child)
    };
    let send = drive("a", &["send", ADDRESS, &workload.in_flight.to_string()]).await?;
    through_pipes(send, drive("b", &["receive", QUEUE]).await?, client, servers)
}
