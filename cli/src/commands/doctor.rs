//! `waypost doctor`: tries each step from this node to a queue, and says how to mend what fails.

use std::str::FromStr;

use anyhow::{bail, ensure};
use futures_util::future::try_join_all;
use serde::Serialize;
use waypost_api::{DialFailure, PEER_PORT};
use waypost_client::api::{Command, LaneState, NodeCommand, Reply, StatusView, Transport};
use waypost_client::{Address, Client, Host, MachineName, QueueName, Refusal};

use super::ping::ping;
use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, Table, counted, word};
use crate::progress;

/// Checked side by side when none is named.
const MOST_TARGETS: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A machine, or a queue's address [default: where messages wait, else the peers]
    #[arg(value_name = "NAME|ADDRESS")]
    target: Option<Target>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, PartialEq)]
struct Target {
    host: Host,
    queue: Option<QueueName>,
}

impl From<Address> for Target {
    fn from(address: Address) -> Self {
        Self { host: address.host, queue: Some(address.queue.name) }
    }
}

impl FromStr for Target {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        if text.contains(['/', '\\', '@']) {
            return text.parse::<Address>().map(Self::from);
        }
        Ok(Self { host: text.parse()?, queue: None })
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// Messages get through all the same.
    Note,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    machine: String,
    check: &'static str,
    verdict: Verdict,
    detail: String,
}

/// A finding without its machine.
type Step = (&'static str, Verdict, String);

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let status = client.status().await?;
    let mut findings =
        of(&status.name.clone().into(), own_steps(&status, arguments.target.is_none()));
    let targets = match arguments.target {
        Some(target) => vec![target],
        None => usual_targets(&client, &status).await?,
    };
    let examinations = try_join_all(targets.iter().map(|target| examine(&client, target)));
    for (target, steps) in targets.iter().zip(progress::during("checking", examinations).await?) {
        findings.extend(of(&target.host, steps));
    }
    arguments.format.print(findings.as_slice(), describe)?;
    let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{} failed", counted(failed as u64, "check"));
    Ok(Outcome::Done)
}

fn of(machine: &Host, steps: Vec<Step>) -> Vec<Finding> {
    let finding =
        |(check, verdict, detail)| Finding { machine: machine.to_string(), check, verdict, detail };
    steps.into_iter().map(finding).collect()
}

fn own_steps(status: &StatusView, with_problems: bool) -> Vec<Step> {
    let running = ("node", Verdict::Ok, format!("Waypost {} runs here", status.version));
    let incidents = status.incidents.iter().map(|incident| &incident.text);
    let problems = status.problems.iter().chain(incidents).filter(|_| with_problems);
    let problems = problems.map(|text| ("status", Verdict::Failed, text.clone()));
    [running].into_iter().chain(problems).collect()
}

async fn usual_targets(client: &Client, status: &StatusView) -> anyhow::Result<Vec<Target>> {
    let waiting = client.outgoing().await?.into_iter().filter(|lane| lane.messages > 0);
    let mut targets: Vec<Target> = waiting.map(|lane| lane.to.into()).collect();
    targets.dedup();
    if targets.is_empty() {
        let peers = status.peers.iter().filter(|peer| !peer.blocked);
        targets.extend(peers.map(|peer| Target { host: peer.name.clone().into(), queue: None }));
    }
    if targets.len() > MOST_TARGETS {
        notice(format!("checking {MOST_TARGETS} of {}; name one to check it", targets.len()));
        targets.truncate(MOST_TARGETS);
    }
    Ok(targets)
}

async fn examine(client: &Client, Target { host, queue }: &Target) -> anyhow::Result<Vec<Step>> {
    // First, since trying for a link also learns the machine's address from a hub.
    let answer = ping(client, host, queue.clone()).await;
    let is_here = answer.as_ref().is_ok_and(|(echo, _)| echo.transport.is_none());
    let mut steps = match place_of(client, host).await?.filter(|_| !is_here) {
        Some((name, address)) => network_steps(client, &name, &address).await?,
        None => Vec::new(),
    };
    let (echo, pong) = match answer {
        Ok(answer) => answer,
        Err(error) => {
            steps.push(("link", Verdict::Failed, error.to_string()));
            return Ok(steps);
        }
    };
    for (_, verdict, _) in steps.iter_mut().filter(|(_, verdict, _)| *verdict == Verdict::Failed) {
        *verdict = Verdict::Note;
    }
    steps.push(("link", Verdict::Ok, echo.describe()));
    let Some(queue) = queue else { return Ok(steps) };
    let there = ("queue", Verdict::Ok, format!("{queue} is there"));
    let allowed = ("rights", Verdict::Ok, "this machine may send to it".to_owned());
    steps.extend(match pong.obstacle {
        None => vec![there, allowed],
        Some((LaneState::QueueMissing, reason)) => vec![("queue", Verdict::Failed, reason)],
        Some((LaneState::Forbidden, reason)) => vec![there, ("rights", Verdict::Failed, reason)],
        Some((_, reason)) => vec![there, allowed, ("room", Verdict::Failed, reason)],
    });
    Ok(steps)
}

/// The member that `host` means, and where the node calls it.
async fn place_of(client: &Client, host: &Host) -> anyhow::Result<Option<(MachineName, Host)>> {
    let is_meant =
        |alias: &Host| alias == host || (alias.port().is_none() && alias.name() == host.name());
    let mut peers = client.peers().await?.into_iter();
    let peer =
        peers.find(|peer| peer.name.as_str() == host.name() || peer.aliases.iter().any(is_meant));
    Ok(match peer {
        Some(peer) => Some((peer.name.clone(), peer.address.unwrap_or(peer.name.into()))),
        None => host.name().parse().ok().map(|name| (name, host.clone())),
    })
}

async fn network_steps(
    client: &Client,
    name: &MachineName,
    at: &Host,
) -> anyhow::Result<Vec<Step>> {
    let probe = async |transport| {
        let probe = NodeCommand::Probe { peer: name.clone(), address: at.clone(), transport };
        match client.call(Command::Node(probe)).await? {
            Reply::Probed(result) => Ok(result),
            _ => bail!("the answer does not fit a probe; use matching versions"),
        }
    };
    let (udp, tcp) = tokio::try_join!(probe(Transport::Quic), probe(Transport::Tcp))?;
    let set = format!("`waypost peer set {name} HOST:PORT`");
    let port = at.port().unwrap_or(PEER_PORT);
    let mut steps = vec![("name", Verdict::Ok, format!("{name} is at {at}"))];
    let mut certificate = None;
    for (check, result) in [("UDP", udp), ("TCP", tcp)] {
        let (verdict, detail) = match result {
            Err(DialFailure::Unresolved(cause)) => {
                let detail = format!("cannot resolve {at} ({cause}); add it to DNS, or run {set}");
                return Ok(vec![("name", Verdict::Failed, detail)]);
            }
            Err(DialFailure::NoAnswer(cause)) => {
                let remedy = format!("start its node, and let {check} port {port} through to it");
                steps.push((check, Verdict::Failed, format!("{cause}; {remedy}")));
                continue;
            }
            Err(DialFailure::Untrusted(cause)) => (Verdict::Failed, cause),
            Err(DialFailure::WrongName(found)) => (
                Verdict::Failed,
                format!("it is {found}'s, not {name}'s; correct the address with {set}"),
            ),
            Ok(_) => (Verdict::Ok, format!("it is {name}'s, and from this network's authority")),
        };
        steps.push((check, Verdict::Ok, format!("port {port} answers")));
        certificate = Some(("certificate", verdict, detail));
    }
    steps.extend(certificate);
    Ok(steps)
}

fn describe(findings: &[Finding]) -> Table {
    let mut table = Table::new("MACHINE CHECK RESULT DETAIL");
    for Finding { machine, check, verdict, detail } in findings {
        table.row(&[machine, check, &word(verdict), detail]);
    }
    table
}
