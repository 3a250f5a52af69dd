//! `waypost lab`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use clap::Parser;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use waypost_client::{MachineName, Period, location};
use waypost_node::platform::LocalListener;
use waypost_testkit::{Cluster, Conditions};

use crate::context::Context;
use crate::outcome::{Outcome, escaped, notice};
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

#[derive(Parser)]
#[command(multicall = true, help_template = "Commands, one to a line:\n{subcommands}")]
enum Order {
    /// NODE: stop it cleanly
    Stop { node: String },
    /// NODE: end it at once
    Crash { node: String },
    /// NODE: start it again
    #[command(alias = "start")]
    Restart { node: String },
    /// A B [--one-way]: let nothing pass
    Cut(Link),
    /// A B [--one-way]: make the link perfect again
    Heal(Link),
    /// A B DURATION [--one-way]: delay each direction
    Delay {
        #[command(flatten)]
        link: Link,
        delay: Period,
    },
    /// A B PERCENT [--one-way]: lose packets
    Loss {
        #[command(flatten)]
        link: Link,
        #[arg(value_parser = percent)]
        percent: f64,
    },
    /// A B KBIT_PER_SECOND [--one-way]: cap the bandwidth
    Bandwidth {
        #[command(flatten)]
        link: Link,
        kbit_per_second: u32,
    },
    /// A B [--one-way]: let only TCP pass
    BlockUdp(Link),
    /// RECEIVER SENDER: lose the receiver's next acknowledgment
    DropAck { receiver: String, sender: String },
    /// DURATION: move every node's clock forward
    Advance { time: Period },
    /// NODE [QUEUE COUNT]: wait until it has forwarded everything, or the queue holds COUNT
    Wait {
        node: String,
        #[arg(requires = "count")]
        queue: Option<String>,
        count: Option<u64>,
    },
    /// Show every node's queues
    Status,
    /// End the lab and delete its folders
    Quit,
}

#[derive(clap::Args)]
struct Link {
    a: String,
    b: String,
    /// Only from A to B
    #[arg(long)]
    one_way: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a percentage from 0 to 100")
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
        let (cluster, mut callers) = (&cluster, FuturesUnordered::new());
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
    let (mut out, lab) = (io::stdout(), cluster.folder());
    let mut nodes = serde_json::Map::new();
    for name in cluster.names() {
        let (data, listen) = (cluster.data(name.as_str())?, cluster.address(name.as_str())?);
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

impl Order {
    fn help() -> String {
        <Self as clap::CommandFactory>::command().render_help().to_string()
    }

    /// Returns what to show.
    async fn carry_out(self, cluster: &Cluster) -> waypost_testkit::Result<String> {
        match self {
            Self::Stop { node } => cluster.stop(&node).await?,
            Self::Crash { node } => cluster.crash(&node).await?,
            Self::Restart { node } => cluster.restart(&node).await?,
            Self::Cut(link) => link.shape(cluster, |way| way.cut = true)?,
            Self::Heal(link) => link.shape(cluster, |way| *way = Conditions::default())?,
            Self::Delay { link, delay } => link.shape(cluster, |way| way.delay = delay.into())?,
            Self::Loss { link, percent } => {
                link.shape(cluster, |way| way.loss = percent / 100.0)?
            }
            Self::Bandwidth { link, kbit_per_second } => {
                let rate = Some(u64::from(kbit_per_second) * 1000);
                link.shape(cluster, |way| way.bits_per_second = rate)?;
            }
            Self::BlockUdp(link) => link.shape(cluster, |way| way.largest_udp_bytes = Some(0))?,
            Self::DropAck { receiver, sender } => cluster.drop_next_ack(&receiver, &sender)?,
            Self::Advance { time } => cluster.advance(Duration::from(time)),
            Self::Wait { node, queue, count } => match queue.zip(count) {
                Some((queue, count)) => cluster.wait_for_messages(&node, &queue, count).await?,
                None => cluster.wait_for_delivery(&node).await?,
            },
            Self::Status => return Ok(cluster.report().await),
            Self::Quit => {}
        }
        Ok(String::new())
    }
}

impl Link {
    fn shape(
        &self,
        cluster: &Cluster,
        change: impl Fn(&mut Conditions),
    ) -> waypost_testkit::Result {
        if self.one_way {
            cluster.shape_one_way(&self.a, &self.b, change)
        } else {
            cluster.shape(&self.a, &self.b, change)
        }
    }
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
