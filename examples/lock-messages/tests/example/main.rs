//! The two programs on two machines, through outages.
#![allow(clippy::unwrap_used)]

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use waypost_testkit::{Cluster, Result};

const SERVER: &str = "panniebieski";
const LAPTOP: &str = "laptop";

fn start(cluster: &Cluster, machine: &str, program: &str) -> Result<Child> {
    let mut command = Command::new(program);
    command.env("WAYPOST_DATA", cluster.data(machine)?).current_dir(cluster.folder());
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?)
}

fn start_service(cluster: &Cluster) -> Result<Child> {
    start(cluster, SERVER, env!("CARGO_BIN_EXE_lock-service"))
}

async fn type_lines(cluster: &Cluster, machine: &str, lines: &[&str]) -> Result {
    let mut client = start(cluster, machine, env!("CARGO_BIN_EXE_lock-client"))?;
    client.stdin.take().unwrap().write_all(lines.join("\n").as_bytes()).await?;
    assert!(client.wait().await?.success());
    Ok(())
}

/// Waits until `last` is logged and the queue is empty, and returns each line's text.
async fn log_up_to(cluster: &Cluster, last: &str) -> Result<Vec<String>> {
    let read = || std::fs::read_to_string(cluster.folder().join("log.txt"));
    cluster.wait_until("it is logged", async || Ok(read()?.contains(last))).await?;
    // The line's second call may still be on its way.
    for machine in cluster.names() {
        cluster.wait_for_delivery(machine.as_str()).await?;
    }
    cluster.wait_for_messages(SERVER, "mojakolejka", 0).await?;
    let text = |line: &str| {
        assert!(line.contains("\treceived 2") && line.contains("\tsent 2"), "{line}");
        line.split('\t').next().unwrap().to_owned()
    };
    Ok(read()?.lines().map(text).collect())
}

#[tokio::test]
async fn calls_made_while_the_service_and_its_machine_are_down_are_logged_once_and_in_order()
-> Result {
    let lines =
        ["Zażółć gęślą jaźń", "usługa śpi", "ŁÓDŹ", "maszyna wyłączona", "ćma", "już działa"];
    let cluster = Cluster::start([SERVER, LAPTOP]).await?;
    let mut service = start_service(&cluster)?;
    type_lines(&cluster, LAPTOP, &lines[..1]).await?;
    assert_eq!(log_up_to(&cluster, lines[0]).await?, lines[..1]);

    service.kill().await?;
    type_lines(&cluster, LAPTOP, &lines[1..3]).await?;
    cluster.wait_for_messages(SERVER, "mojakolejka", 4).await?;

    cluster.crash(SERVER).await?;
    type_lines(&cluster, LAPTOP, &lines[3..5]).await?;
    assert!(cluster.client(LAPTOP).await?.status().await?.outgoing >= 4);

    cluster.restart(SERVER).await?;
    let mut service = start_service(&cluster)?;
    type_lines(&cluster, LAPTOP, &lines[5..]).await?;
    assert_eq!(log_up_to(&cluster, lines[5]).await?, lines);

    let mut printed = BufReader::new(service.stdout.take().unwrap()).lines();
    for line in &lines[1..] {
        assert!(printed.next_line().await?.unwrap().starts_with(line));
    }
    Ok(())
}

#[tokio::test]
async fn both_programs_run_on_one_machine() -> Result {
    let cluster = Cluster::start([SERVER]).await?;
    let _service = start_service(&cluster)?;
    cluster.wait_for_messages(SERVER, "mojakolejka", 0).await?;
    type_lines(&cluster, SERVER, &["raz", "dwa"]).await?;
    assert_eq!(log_up_to(&cluster, "dwa").await?, ["raz", "dwa"]);
    Ok(())
}
