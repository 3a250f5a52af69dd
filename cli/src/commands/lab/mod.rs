//! `waypost lab`: runs a cluster, and takes commands from its input and from a socket.

mod order;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use clap::Parser;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use waypost_api::text::escaped;
use waypost_client::{MachineName, location};
use waypost_node::platform::LocalListener;
use waypost_testkit::Cluster;

use self::order::Order;
use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::signals::stop_token;

const LONGEST_LINE_BYTES: u64 = 4096;
const OK: &str = "ok";
const ERROR: &str = "error: ";

#[derive(clap::Args)]
#[command(after_help = Order::help())]
pub(crate) struct Arguments {
    /// The nodes to run
    #[arg(value_name = "NAME", required_unless_present = "tell", conflicts_with = "tell")]
    names: Vec<MachineName>,
    /// Print the folders and addresses as one line of JSON
    #[arg(long)]
    json: bool,
    /// Give one command to the lab that runs in LAB
    #[arg(long, num_args = 2, value_names = ["LAB", "COMMAND"])]
    tell: Option<Vec<String>>,
}

pub(crate) async fn run(arguments: Arguments, _: &Context) -> anyhow::Result<Outcome> {
    if let Some([lab, command]) = arguments.tell.as_deref() {
        return tell(&PathBuf::from(lab), command).await;
    }
    let stop = stop_token()?;
    let names = arguments.names.iter().map(MachineName::as_str);
    let cluster = Cluster::start(names).await.map_err(|error| anyhow!("{error}"))?;
    let listener = LocalListener::open(cluster.folder())?;
    introduce(&cluster, arguments.json).map_err(|error| anyhow!("{error}"))?;

    let from_input = async {
        // The end of the input does not end the lab, so that it can run in the background.
        if !matches!(obey(&cluster, tokio::io::stdin(), tokio::io::stdout()).await, Ok(true)) {
            std::future::pending::<()>().await;
        }
    };
    let from_others = async {
        // Side by side, since one may wait for what another is to bring about.
        let cluster = &cluster;
        let mut callers = FuturesUnordered::new();
        loop {
            tokio::select! {
                stream = listener.accept() => {
                    let stream = stream?;
                    callers.push(async move { obey(cluster, &stream, &stream).await });
                }
                Some(result) = callers.next() => if matches!(result, Ok(true)) {
                    return io::Result::Ok(());
                },
            }
        }
    };
    tokio::select! {
        () = from_input => {}
        result = from_others => result?,
        () = stop.cancelled() => {}
    }
    Ok(Outcome::Done)
}

fn introduce(cluster: &Cluster, as_json: bool) -> waypost_testkit::Result {
    let mut out = io::stdout();
    let lab = cluster.folder();
    let mut nodes = serde_json::Map::new();
    for name in cluster.names() {
        let data = cluster.data(name.as_str())?;
        let listen = cluster.address(name.as_str())?;
        let http = cluster.http(name.as_str())?.url;
        if !as_json {
            writeln!(out, "{name}: WAYPOST_DATA={} {http}", data.display())?;
        }
        nodes.insert(
            name.to_string(),
            json!({ "data": data.to_string_lossy(), "listen": listen, "http": http }),
        );
    }
    if as_json {
        return Ok(writeln!(out, "{}", json!({ "lab": lab.to_string_lossy(), "nodes": nodes }))?);
    }
    let lab = lab.display();
    notice(format!("type `help` here, or elsewhere run `waypost lab --tell {lab} help`"));
    Ok(writeln!(out, "ready: {lab}")?)
}

/// Answers each line with any output and then `ok` or `error: ...`. Returns whether to quit.
async fn obey(
    cluster: &Cluster,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<bool> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = Vec::new();
        if (&mut input).take(LONGEST_LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Ok(false);
        }
        let line = String::from_utf8_lossy(&line).to_lowercase();
        let words: Vec<&str> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
        if words.is_empty() {
            continue;
        }
        let order = Order::try_parse_from(words);
        let quits = matches!(order, Ok(Order::Quit));
        let result = match order {
            Ok(order) => order.carry_out(cluster).await.map_err(|error| error.to_string()),
            Err(help) if !help.use_stderr() => Ok(help.to_string()),
            Err(error) => Err(one_line(&error)),
        };
        let (details, verdict) = match &result {
            Ok(details) => (details.as_str(), OK.to_owned()),
            Err(error) => {
                let (cause, details) = error.split_once('\n').unwrap_or((error, ""));
                (details, format!("{ERROR}{cause}"))
            }
        };
        for line in details.lines().map(|line| format!("  {line}")).chain([verdict]) {
            output.write_all((escaped(&line) + "\n").as_bytes()).await?;
        }
        output.flush().await?;
        if quits {
            return Ok(true);
        }
    }
}

fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches(ERROR).split("\n\n").next().unwrap_or_default();
    format!("{}; `help` lists the commands", cause.split_whitespace().collect::<Vec<_>>().join(" "))
}

async fn tell(lab: &Path, command: &str) -> anyhow::Result<Outcome> {
    if command.trim().is_empty() || command.contains('\n') {
        bail!("give one command; `waypost lab --help` lists them");
    }
    let no_lab =
        || format!("no lab runs in {}; give the folder in its `ready` line", lab.display());
    let mut stream = location::connect(lab).await.with_context(no_lab)?;
    stream.write_all(format!("{command}\n").as_bytes()).await?;
    let mut lines = BufReader::new(stream).lines();
    while let Some(line) = lines.next_line().await.with_context(no_lab)? {
        match line.strip_prefix(ERROR) {
            Some(cause) => bail!("{cause}"),
            None if line == OK => return Ok(Outcome::Done),
            None => writeln!(io::stdout(), "{}", escaped(line.trim_start()))?,
        }
    }
    bail!(no_lab())
}
