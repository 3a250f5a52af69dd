//! The benchmark from its command line, with no server installed.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

fn bench(arguments: &[&str]) -> anyhow::Result<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_waypost-bench")).args(arguments).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn the_floor_carries_mixed_bursts_and_times_them() {
    let output = bench(&["-s", "floor", "-w", "bursts", "-t", "20ms", "--json"]).unwrap();
    let report: Value = serde_json::from_str(&output).unwrap();
    assert!(report["rows"][0]["runs"][0]["p99_microseconds"].is_number(), "{report}");
}

#[test]
fn a_saved_run_gives_shares_verdicts_and_a_chart() {
    let row = |system, rate| json!({"workload": "4kib", "system": system, "version": "1", "runs": [{"rate": rate}]});
    let rows = [row("waypost", 300), row("nats", 200), row("floor", 1200)];
    let folder = tempfile::tempdir().unwrap();
    let [saved, chart] = ["run.json", "run.svg"].map(|name| folder.path().join(name));
    fs::write(&saved, json!({"rows": rows}).to_string()).unwrap();

    let arguments = ["--from", saved.to_str().unwrap(), "--chart", chart.to_str().unwrap()];
    let tables = bench(&arguments).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(tables.contains("4kib waypost yes 1 300 - 1.00x 25.0%"), "{tables}");
    assert!(tables.contains("≥ 4 × nats 1.50 NO"), "{tables}");
    assert!(fs::read_to_string(chart).unwrap().contains("4kib through waypost"));
}
