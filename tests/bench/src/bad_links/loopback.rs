//! The rows that need no shaped link: memory with large bodies, and the rate on loopback.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;

use super::Figures;
use super::backlog::{POLL_PAUSE, random_bytes};
use super::rows::Figure;
use crate::figures;
use crate::measure::{Amounts, Trial, flow};
use crate::server::{output_of, peak_mebibytes};
use crate::systems::waypost::{self, ADDRESS, QUEUE};
use crate::workload::Workload;

const BLOCK_BYTES: usize = 1 << 20;
const PAIRS_OF_RUNS: usize = 5;

/// Sends a file of `bytes` from each of `senders` programs at once, and receives them into files.
pub async fn memory(
    program: &Path,
    folder: &Path,
    senders: usize,
    bytes: u64,
) -> anyhow::Result<Figures> {
    for node in ["a", "b"] {
        fs::create_dir(folder.join(node))?;
        fs::write(folder.join(node).join("waypost.toml"), format!("max_message_size = {bytes}"))?;
    }
    let (servers, _clients) = waypost::start_nodes(program, folder).await?;
    let (original, copies) = (folder.join("original"), folder.join("copies"));
    let (mut file, block) = (File::create(&original)?, random_bytes(BLOCK_BYTES));
    (0..bytes / BLOCK_BYTES as u64).try_for_each(|_| file.write_all(&block))?;
    fs::create_dir(&copies)?;

    let mut commands: Vec<Command> = (0..senders)
        .map(|_| {
            let mut send = waypost::command(program, folder, "a");
            send.args(["send", ADDRESS, "--file"]).arg(&original);
            send
        })
        .collect();
    let mut receive = waypost::command(program, folder, "b");
    receive.args(["receive", QUEUE, "--wait", "5m", "--count", &senders.to_string()]);
    receive.arg("--out-dir").arg(&copies);
    commands.push(receive);
    let mut peaks = try_join_all(commands.into_iter().map(peak_of)).await?;
    for server in &servers {
        peaks.push(server.peak_mebibytes()?);
    }
    for copy in fs::read_dir(&copies)? {
        output_of(Command::new("cmp").arg(&original).arg(copy?.path()))?;
    }
    Ok([(Figure::PeakMebibytes, peaks.into_iter().fold(0.0, f64::max))].into())
}

/// Runs a command to its end, and returns the last peak of its memory that could be read.
async fn peak_of(command: Command) -> anyhow::Result<f64> {
    let mut command = tokio::process::Command::from(command);
    let mut child = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    let (process, mut peak) = (child.id().context("the command has no id")?, 0.0);
    loop {
        peak = peak_mebibytes(process).unwrap_or(peak);
        if let Ok(status) = tokio::time::timeout(POLL_PAUSE, child.wait()).await {
            ensure!(status?.success(), "{:?} failed", command.as_std());
            return Ok(peak);
        }
    }
}

/// The first program's rate as a share of the second's: the median of several pairs of runs.
pub async fn compare(
    programs: [&Path; 2],
    folder: &Path,
    workload: &str,
    amounts: &Amounts,
) -> anyhow::Result<Figures> {
    let workload = &Workload::from_str(workload, false).map_err(|cause| anyhow!(cause))?;
    let rate = async |program: &Path| {
        let folder = tempfile::tempdir_in(folder)?;
        let route = waypost::start(None, program, folder.path(), workload).await?;
        let run = flow::measure(route, &Trial { workload, amounts, folder: folder.path() }).await?;
        run.get(&figures::Figure::Rate).copied().context("the run has no rate")
    };
    let mut ratios = Vec::new();
    for _ in 0..PAIRS_OF_RUNS {
        ratios.push(rate(programs[0]).await? / rate(programs[1]).await?);
    }
    ratios.sort_by(f64::total_cmp);
    Ok([(Figure::BaselinePercent, 100.0 * ratios[PAIRS_OF_RUNS / 2])].into())
}
