//! Times `waypost postgres inbox` against `COPY` of the same rows into the same table.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;
use waypost_client::{Client, Message};

use crate::figures::{percentile, rounded};
use crate::server::{Server, free_ports, output_of};
use crate::systems::waypost::{ADDRESS, QUEUE, start_nodes};

const RUNS: usize = 3;
const BODY_BYTES: usize = 256;
const MESSAGES_OF_A_COMMIT: usize = 1000;
/// The inbox is to reach this share of `COPY`'s rate.
const TARGET: f64 = 0.5;
/// The columns that the inbox fills.
const COLUMNS: &str = "id, sent_at, arrived_at, priority, possibly_doubled, sender, node, queue, \
    label, content_type, correlation_id, reply_to, headers, body";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[group(id = "postgres_options")]
pub struct Options {
    /// Time the PostgreSQL inbox against COPY instead. DIR has initdb, postgres and psql
    #[arg(long, value_name = "DIR", conflicts_with_all = ["workloads", "systems", "from", "chart"])]
    pub postgres: Option<PathBuf>,
    /// The messages in each run of --postgres
    #[arg(long, value_name = "N", default_value_t = 1_000_000, requires = "postgres")]
    pub rows: usize,
}

/// A server with default settings, on loopback.
struct Postgres {
    programs: PathBuf,
    url: String,
    _server: Server,
}

impl Postgres {
    async fn start(programs: &Path, folder: &Path) -> anyhow::Result<Self> {
        let data = folder.join("postgres");
        fs::create_dir(&data)?;
        let is_root = rustix::process::geteuid().is_root();
        if is_root {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            chown(&data, Some(NOBODY), Some(NOBODY))?;
        }
        let command = |name: &str| {
            let mut command = Command::new(programs.join(name));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(folder).arg("-D").arg(&data);
            command
        };
        let options = ["--auth=trust", "--username=bench", "--locale=C", "--encoding=UTF8"];
        output_of(command("initdb").args(options))?;
        let [port] = free_ports()?;
        let mut postgres = command("postgres");
        postgres.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        // The server ends by a kill, which would leave its files in /dev/shm behind.
        postgres.arg("--dynamic_shared_memory_type=mmap");
        let log = folder.join("postgres.log");
        let server = Server::start(postgres, &log, "ready to accept connections").await?;
        let url = format!("postgresql://bench@127.0.0.1:{port}/postgres");
        Ok(Self { programs: programs.into(), url, _server: server })
    }

    fn psql(&self, statement: &str) -> anyhow::Result<String> {
        output_of(Command::new(self.programs.join("psql")).args(["-qAtXc", statement, &self.url]))
    }

    /// Empties the table, with nothing left for the next run to write out.
    fn clear(&self) -> anyhow::Result<()> {
        self.psql("TRUNCATE inbox RESTART IDENTITY")?;
        self.psql("CHECKPOINT").map(drop)
    }
}

pub async fn run(
    programs: &Path,
    rows: usize,
    waypost: &Path,
    scratch: &Path,
    json: bool,
) -> anyhow::Result<()> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let folder = tempfile::tempdir_in(scratch)?;
        runs.push(time_both(programs, rows, waypost, folder.path()).await?);
    }
    let median = |index: usize| percentile(runs.iter().map(|run| run[index]), 50);
    let (inbox, copy) = median(0).zip(median(1)).context("nothing was run")?;
    let (share, holds) = (inbox / copy, inbox / copy >= TARGET);
    if json {
        let figures = json!({"inbox": inbox, "copy": copy, "holds": holds, "runs": runs});
        return Ok(writeln!(io::stdout(), "{figures:#}")?);
    }
    let (inbox, copy, holds) = (rounded(inbox), rounded(copy), if holds { "yes" } else { "NO" });
    Ok(writeln!(
        io::stdout(),
        "inbox {inbox} rows/s, COPY {copy} rows/s: {share:.2} of it; at least {TARGET}: {holds}"
    )?)
}

/// The rates of the inbox, which takes a backlog from another machine, and then of `COPY`.
async fn time_both(
    programs: &Path,
    rows: usize,
    waypost: &Path,
    folder: &Path,
) -> anyhow::Result<[f64; 2]> {
    let postgres = Postgres::start(programs, folder).await?;
    let (_nodes, [a, b]) = start_nodes(waypost, folder).await?;
    let (to, mut random) = (ADDRESS.parse()?, fastrand::Rng::with_seed(1));
    for first in (0..rows).step_by(MESSAGES_OF_A_COMMIT) {
        let mut body = || (0..BODY_BYTES).map(|_| random.u8(..)).collect::<Vec<_>>();
        let batch = (first..rows).take(MESSAGES_OF_A_COMMIT).map(|_| Message::new(body()));
        a.send_batch(&to, batch.collect()).await.into_iter().try_for_each(|sent| sent.map(drop))?;
    }
    await_count(&b, rows).await?;

    let mut inbox = Command::new(waypost);
    inbox.arg("--data").arg(folder.join("b")).args(["postgres", "inbox", QUEUE, "--create"]);
    inbox.args(["--table", "inbox", "--url", &postgres.url]);
    let begun = Instant::now();
    let bridge = Server::spawn(inbox, &folder.join("inbox.log"))?;
    await_count(&b, 0).await?;
    let inbox_rate = rows as f64 / begun.elapsed().as_secs_f64();
    drop(bridge);
    let stored = postgres.psql("SELECT count(*), count(DISTINCT id) FROM inbox")?;
    ensure!(stored == format!("{rows}|{rows}"), "the table has {stored} rows and ids");

    let file = folder.join("rows").display().to_string();
    postgres.psql(&format!(r"\copy inbox ({COLUMNS}) TO '{file}' (FORMAT binary)"))?;
    fs::File::open(&file)?.sync_all()?;
    postgres.clear()?;
    let begun = Instant::now();
    postgres.psql(&format!(r"\copy inbox ({COLUMNS}) FROM '{file}' (FORMAT binary)"))?;
    Ok([inbox_rate, rows as f64 / begun.elapsed().as_secs_f64()])
}

async fn await_count(client: &Client, count: usize) -> anyhow::Result<()> {
    let begun = Instant::now();
    while client.queue(QUEUE.parse()?).await?.messages != count as u64 {
        ensure!(begun.elapsed() < PATIENCE, "the queue did not come to {count} messages");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
