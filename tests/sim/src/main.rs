//! Runs seeded simulations on all cores, and names the seeds that fail.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use waypost_sim::seeded;

/// Runs Waypost's engine and store under random traffic and faults, and checks the promises.
#[derive(Parser)]
struct Arguments {
    /// The first seed. One seed always gives the same run; RUST_LOG=debug or trace shows it.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Stop after this many failures.
    #[arg(long, default_value_t = 10)]
    failures: usize,
}

fn main() -> ExitCode {
    let Arguments { seed, count, failures } = Arguments::parse();
    waypost_sim::show_logs();
    let started = Instant::now();
    let summary = seeded::run_many(seed..seed.saturating_add(count), failures);
    for (event, count) in &summary.counts {
        println!("{count:>10}  {event}");
    }
    for (seed, cause) in &summary.failures {
        println!("seed {seed} failed: {}", cause.lines().next().unwrap_or_default());
        println!("  replay: cargo run -p waypost-sim -- --seed {seed}");
    }
    println!("fingerprint {:016x}", summary.fingerprint);
    let (passed, failed) = (summary.passed, summary.failures.len());
    println!("{passed} seeds passed and {failed} failed in {:.1?}", started.elapsed());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
