//! Waypost's nodes or NATS's servers, driven through pipes to two Python programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::process::Child;

use super::nats::{self, Mode, SUBJECT};
use super::waypost::{self, ADDRESS, QUEUE};
use super::waypost_cli::{LeftOver, Receiving, Sending, spawn_until_ready, through_pipes};
use crate::route::{Consumer, Route};
use crate::server::output_of;
use crate::workload::Workload;

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/driver.py");
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Makes an environment with nats-py and a release build of the package, and returns its Python.
pub fn build() -> anyhow::Result<PathBuf> {
    let environment = Path::new(REPOSITORY).join("target/bench-python");
    output_of(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    let mut pip = Command::new(environment.join("bin/pip"));
    pip.current_dir(REPOSITORY).args(["install", "--constraint", "tests/python/requirements.txt"]);
    output_of(pip.args(["nats-py", "./clients/python"]))?;
    Ok(environment.join("bin/python"))
}

pub fn version(python: &Path, package: &str) -> anyhow::Result<String> {
    let script = "import importlib.metadata as m, platform, sys; \
        print(sys.argv[1], m.version(sys.argv[1]), 'on Python', platform.python_version())";
    output_of(Command::new(python).args(["-c", script, package]))
}

pub async fn start_waypost(
    python: &Path,
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [_, client]) = waypost::start_nodes(program, folder).await?;
    let [a, b] = ["a", "b"].map(|node| folder.join(node).display().to_string());
    let in_flight = workload.in_flight.to_string();
    let send = drive(python, &["waypost", "send", &a, ADDRESS, &in_flight]).await?;
    let receive = drive(python, &["waypost", "receive", &b, QUEUE]).await?;
    through_pipes(send, receive, client, servers)
}

pub async fn start_nats(
    python: &Path,
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving<nats::Receiving>>> {
    // With a window of one, the benchmark's own consumer takes the first message and no other.
    let pair = nats::start_pair(program, folder, Mode::WorkQueue, 1).await?;
    let [a, b] = pair.ports.map(|port| format!("nats://127.0.0.1:{port}"));
    let in_flight = workload.in_flight.to_string();
    let send = drive(python, &["nats", "send", &a, SUBJECT, &in_flight]).await?;
    let receive = drive(python, &["nats", "receive", &b, "IN.app"]).await?;
    through_pipes(send, receive, pair.consumer, pair.servers)
}

async fn drive(python: &Path, arguments: &[&str]) -> anyhow::Result<Child> {
    let mut command = Command::new(python);
    command.arg(DRIVER).args(arguments);
    spawn_until_ready(command).await
}

impl LeftOver for nats::Receiving {
    async fn count(&mut self) -> anyhow::Result<u64> {
        self.left_over().await
    }
}
