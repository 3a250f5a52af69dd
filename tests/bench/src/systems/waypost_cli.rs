//! The same nodes, driven through pipes to `waypost send --lines` and from `waypost receive`.

use std::future::{self, Ready};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use waypost_client::Client;

use super::waypost::{self, ADDRESS, QUEUE};
use crate::route::{Consumer, Producer, Route};
use crate::server::Server;

const PIPE_BYTES: usize = 64 << 10;
const READY: &[u8; 6] = b"ready\n";

pub async fn start(program: &Path, folder: &Path) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [_, client]) = waypost::start_nodes(program, folder).await?;
    let run = |node: &str, arguments: [&str; 3]| {
        let mut command = waypost::command(program, folder, node);
        command.args(arguments);
        spawn(command)
    };
    let send = run("a", ["send", ADDRESS, "--lines"])?;
    through_pipes(send, run("b", ["receive", QUEUE, "--follow"])?, client, servers)
}

fn spawn(command: std::process::Command) -> std::io::Result<Child> {
    let mut command = Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn()
}

/// Starts a driver, and waits for the line with which it says that it is ready.
pub async fn spawn_until_ready(command: std::process::Command) -> anyhow::Result<Child> {
    let (mut child, mut line) = (spawn(command)?, [0; READY.len()]);
    if child.stdout.as_mut().context("no pipe")?.read_exact(&mut line).await.is_err() {
        await_success(&mut child).await?;
    }
    ensure!(line == *READY, "the driver did not start");
    Ok(child)
}

/// A client that can tell how many messages the receiving server still has to deliver.
pub trait LeftOver {
    async fn count(&mut self) -> anyhow::Result<u64>;
}

impl LeftOver for Client {
    async fn count(&mut self) -> anyhow::Result<u64> {
        waypost::left_over(self).await
    }
}

/// `send` takes a body on each line, and `receive` gives them. `client` is the receiving server's.
pub fn through_pipes<C>(
    mut send: Child,
    mut receive: Child,
    client: C,
    servers: [Server; 2],
) -> anyhow::Result<Route<Sending, Receiving<C>>> {
    let input = send.stdin.take().map(|input| BufWriter::with_capacity(PIPE_BYTES, input));
    let output = BufReader::with_capacity(PIPE_BYTES, receive.stdout.take().context("no pipe")?);
    let consumer = Receiving { child: receive, output, line: Vec::new(), client };
    Ok(Route { producers: vec![Sending { child: send, input }], consumer, servers: servers.into() })
}

async fn await_success(child: &mut Child) -> anyhow::Result<()> {
    let mut errors = String::new();
    child.stderr.as_mut().context("no pipe")?.read_to_string(&mut errors).await?;
    ensure!(child.wait().await?.success(), "the client failed: {errors}");
    Ok(())
}

pub struct Sending {
    child: Child,
    input: Option<BufWriter<ChildStdin>>,
}

impl Producer for Sending {
    /// The command confirms all lines at once, by its exit status.
    type Confirmation = Ready<anyhow::Result<()>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        let input = self.input.as_mut().context("no pipe")?;
        input.write_all(&body).await?;
        input.write_all(b"\n").await?;
        Ok(future::ready(Ok(())))
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.input.as_mut().context("no pipe")?.flush().await?)
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        self.flush().await?;
        self.input = None;
        await_success(&mut self.child).await
    }
}

pub struct Receiving<C = Client> {
    child: Child,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
    client: C,
}

impl<C: LeftOver> Consumer for Receiving<C> {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.line.clear();
        self.output.read_until(b'\n', &mut self.line).await?;
        check(self.line.strip_suffix(b"\n").context("`waypost receive` has ended")?)
    }

    /// On SIGTERM the command settles what it has written, and ends.
    async fn finish(&mut self) -> anyhow::Result<()> {
        let id = self.child.id().and_then(|id| Pid::from_raw(id as i32));
        kill_process(id.context("`waypost receive` has ended")?, Signal::TERM)?;
        ensure!(self.output.fill_buf().await?.is_empty(), "a message came after the last");
        await_success(&mut self.child).await
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        self.client.count().await
    }
}
