//! The same nodes, driven through pipes to two .NET programs that use Waypost.Messaging.

use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use tokio::io::AsyncReadExt;

use super::waypost::{self, ADDRESS, QUEUE};
use super::waypost_cli::{Receiving, Sending, spawn, through_pipes};
use crate::measure::Route;
use crate::server::output_of;
use crate::workload::Workload;

const DRIVER: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../target/dotnet/bin/BenchDriver/release/BenchDriver.dll"
);
const READY: &[u8; 6] = b"ready\n";

pub fn version() -> anyhow::Result<String> {
    let remedy = "run `dotnet build -c Release tests/bench/dotnet`";
    ensure!(Path::new(DRIVER).exists(), "the .NET driver is not built; {remedy}");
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
    let (bytes, in_flight) = (workload.body_bytes.to_string(), workload.in_flight.to_string());
    let send = drive("a", &["send", ADDRESS, &bytes, &in_flight]).await?;
    through_pipes(send, drive("b", &["receive", QUEUE]).await?, client, servers)
}
