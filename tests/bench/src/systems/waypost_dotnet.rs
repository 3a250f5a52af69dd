//! The same nodes, driven through pipes to two .NET programs that use Waypost's libraries.

use std::path::Path;
use std::process::Command;

use super::waypost::{self, ADDRESS, QUEUE};
use super::waypost_cli::{Receiving, Sending, spawn_until_ready, through_pipes};
use crate::route::Route;
use crate::server::output_of;
use crate::workload::Workload;

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
const BUILT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/dotnet/bin");

/// A program with a command that sends its input's lines, and the command `receive`.
pub struct Driver {
    project: &'static str,
    runtime: &'static str,
    program: &'static str,
    send: &'static str,
}

pub const LIBRARY: Driver = Driver {
    project: "dotnet",
    runtime: "dotnet",
    program: "BenchDriver/release/BenchDriver.dll",
    send: "send",
};
pub const OUTBOX: Driver = Driver { send: "outbox", ..LIBRARY };
pub const WCF: Driver = Driver {
    project: "wcf",
    runtime: "mono",
    program: "WcfDriver/release/WcfDriver.exe",
    ..LIBRARY
};

/// Builds the driver too.
pub fn version(driver: &Driver) -> anyhow::Result<String> {
    let project = format!("{FOLDER}/{}", driver.project);
    let build = ["build", &project, "--configuration=Release", "--disable-build-servers"];
    output_of(Command::new("dotnet").args(build))?;
    let version = output_of(Command::new(driver.runtime).arg("--version"))?;
    Ok(format!("{} {}", driver.runtime, version.lines().next().unwrap_or_default()))
}

pub async fn start(
    driver: &Driver,
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [_, client]) = waypost::start_nodes(program, folder).await?;
    let drive = async |node: &str, arguments: &[&str]| -> anyhow::Result<_> {
        let mut command = Command::new(driver.runtime);
        command.arg(format!("{BUILT}/{}", driver.program));
        command.args(arguments).env("WAYPOST_DATA", folder.join(node));
        spawn_until_ready(command).await
    };
    let send = drive("a", &[driver.send, ADDRESS, &workload.in_flight.to_string()]).await?;
    through_pipes(send, drive("b", &["receive", QUEUE]).await?, client, servers)
}
