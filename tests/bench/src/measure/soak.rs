//! Prints the rate, and each server's memory and disk, for each minute of a long run.

use std::time::Duration;

use tokio::time::{Instant, interval_at};

use super::Trial;
use crate::figures::MEBIBYTE;
use crate::server::{Server, disk_bytes};
use crate::traffic::Traffic;

/// A run of less than this many minutes gets shorter steps.
const FEWEST_LINES: u32 = 5;

/// Ends only on a failure.
pub async fn watch(trial: &Trial<'_>, traffic: &Traffic, servers: &[Server]) -> anyhow::Result<()> {
    let step = Duration::from(trial.amounts.soak_time) / FEWEST_LINES;
    let step = step.clamp(Duration::from_secs(1), Duration::from_secs(60));
    let (begun, mut arrived_before) = (Instant::now(), 0);
    let mut steps = interval_at(begun + step, step);
    loop {
        let seconds = (steps.tick().await - begun).as_secs();
        let arrived = traffic.arrived.get();
        let rate = (arrived - arrived_before) as f64 / step.as_secs_f64();
        arrived_before = arrived;
        eprint!("{seconds:5} s: {rate:7.0} a second, {:7} under way", traffic.under_way());
        for (name, server) in ["a", "b"].into_iter().zip(servers) {
            let memory = server.resident_mebibytes()?;
            let disk = disk_bytes(&trial.folder.join(name)) / MEBIBYTE;
            eprint!("; {name} has {memory:4.0} MiB in memory and {disk:5.0} on disk");
        }
        eprintln!();
    }
}
