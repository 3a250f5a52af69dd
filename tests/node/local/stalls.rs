//! Whatever holds messages up, the node names it, and still stops in time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;
use waypost_client::api::{FleetTarget, IncidentKind, LaneState};
use waypost_client::{Client, ErrorCode, QueueSettings};
use waypost_node::store::Disk;
use waypost_node::{SETTINGS_FILE, SettingsSource};
use waypost_testkit::{Cluster, Result};

use super::faulty_disk::{Fault, Faulty};
use crate::support::*;

/// A pair whose `hq` has a disk that the test can break.
async fn pair_with_faulty_hq() -> Result<(Cluster, impl Fn(Fault))> {
    let (cluster, fault) = (pair().await?, Arc::<Mutex<Fault>>::default());
    let shared = fault.clone();
    let wrap = move |disk: Arc<dyn Disk>| Arc::new(Faulty(shared.clone(), disk)) as Arc<dyn Disk>;
    cluster.restart_with("hq", |hq| hq.store.wrap_disk = Some(Arc::new(wrap))).await?;
    send(&cluster, "shop", "hq", 0..1).await?;
    cluster.wait_for_delivery("shop").await?;
    // By default an outage becomes a problem only after an hour.
    let hq = FleetTarget::Machine("hq".parse()?);
    cluster.client("shop").await?.expect_within(hq, Some(Duration::ZERO)).await?;
    Ok((cluster, move |new| *fault.lock().unwrap() = new))
}

/// The sender shows cause, backlog, age and last progress, in its status too, and then stops.
async fn check_stall(cluster: &Cluster, state: LaneState, words: &str) -> Result {
    let lane = wait_for_reason(cluster, "shop", "hq", state, words).await?;
    assert!(
        lane.messages > 0 && lane.oldest_at.is_some() && lane.last_progress.is_some(),
        "{lane:?}"
    );
    let shop = cluster.client("shop").await?;
    let names_it = async || Ok(shop.status().await?.problems.concat().contains(words));
    cluster.wait_until("the status names the cause", names_it).await?;
    timeout(Duration::from_secs(10), cluster.stop("shop")).await??;
    cluster.restart("shop").await
}

#[tokio::test]
async fn a_peer_that_is_down_or_shuts_the_sender_out_is_named() -> Result {
    let (cluster, _) = pair_with_faulty_hq().await?;
    cluster.stop("hq").await?;
    send(&cluster, "shop", "hq", 1..2).await?;
    check_stall(&cluster, LaneState::Unreachable, "hq").await?;
    cluster.restart("hq").await?;
    cluster.wait_for_delivery("shop").await?;

    cluster.client("hq").await?.block_peer("shop".parse()?, true).await?;
    send(&cluster, "shop", "hq", 2..3).await?;
    check_stall(&cluster, LaneState::Untrusted, "block").await
}

#[tokio::test]
async fn a_missing_or_full_queue_is_named() -> Result {
    let (cluster, _) = pair_with_faulty_hq().await?;
    let hq = cluster.client("hq").await?;
    hq.delete_queue("orders".parse()?).await?;
    send_from(&cluster.client("shop").await?, "hq", 0..100, 1024).await?;
    check_stall(&cluster, LaneState::QueueMissing, "orders").await?;
    let small = QueueSettings { quota_bytes: Some(10 << 10), ..QueueSettings::default() };
    hq.create_queue("orders".parse()?, small).await?;
    check_stall(&cluster, LaneState::QueueFull, "orders").await
}

#[tokio::test]
async fn a_full_disk_is_named_at_the_sender() -> Result {
    let (cluster, set) = pair_with_faulty_hq().await?;
    set(Fault::Full);
    send_from(&cluster.client("shop").await?, "hq", 1..300, 256 << 10).await?;
    check_stall(&cluster, LaneState::DiskFull, "disk").await?;
    set(Fault::None);
    hurried(&cluster, cluster.wait_for_delivery("shop")).await?;
    expect(&cluster, "hq", 0..300).await
}

#[tokio::test]
async fn reloaded_limits_and_the_report_of_a_bad_file_outlast_a_failed_store() -> Result {
    let (cluster, set) = pair_with_faulty_hq().await?;
    cluster.restart_with("hq", |hq| hq.settings_source = Some(SettingsSource::default())).await?;
    let (hq, file) = (cluster.client("hq").await?, cluster.data("hq")?.join(SETTINGS_FILE));
    std::fs::write(&file, "max_outgoing_size = 1000")?;
    hq.reload_settings().await?;
    std::fs::write(&file, "max_outgoing_size = 0")?;
    hq.reload_settings().await.unwrap_err();

    set(Fault::SyncFails);
    send(&cluster, "shop", "hq", 1..2).await?;
    wait_for_reason(&cluster, "shop", "hq", LaneState::Unreachable, "bad sector").await?;
    set(Fault::None);
    hurried(&cluster, cluster.wait_for_delivery("shop")).await?;
    let hq = cluster.client("hq").await?;
    assert!(hq.status().await?.problems.concat().contains("keeps its former settings"));
    let refusal = send_from(&hq, "shop", 0..1, 2048).await.unwrap_err().to_string();
    assert!(refusal.contains("max_outgoing_size"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_failed_store_is_named_on_both_sides_and_recovers_by_itself() -> Result {
    let (cluster, set) = pair_with_faulty_hq().await?;
    set(Fault::SyncFails);
    send(&cluster, "shop", "hq", 1..10).await?;
    check_stall(&cluster, LaneState::Unreachable, "bad sector").await?;
    let refusal = Client::connect(cluster.data("hq")?).await.unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::StoreFailed));
    assert!(refusal.to_string().contains("bad sector"), "{refusal}");

    set(Fault::None);
    cluster.wait_for_delivery("shop").await?;
    expect(&cluster, "hq", 0..10).await?;
    let incidents = cluster.client("hq").await?.status().await?.incidents;
    assert!(incidents.iter().any(|incident| incident.kind == IncidentKind::StoreFailure));
    Ok(())
}

#[tokio::test]
async fn a_send_that_meets_a_failed_sync_is_stored_once_after_the_recovery() -> Result {
    let (cluster, set) = pair_with_faulty_hq().await?;
    let hq = cluster.client("hq").await?;
    send_from(&hq, "hq", 1..5, SMALL).await?;
    set(Fault::SyncFails);
    let repair = async {
        let is_out = async || Ok(cluster.client("hq").await.is_err());
        cluster.wait_until("hq is out of service", is_out).await?;
        set(Fault::None);
        Ok(())
    };
    tokio::try_join!(send_from(&hq, "hq", 5..10, SMALL), repair)?;
    expect(&cluster, "hq", 0..10).await
}

#[tokio::test]
async fn a_node_whose_disk_fails_or_hangs_stops_within_ten_seconds() -> Result {
    for fault in [Fault::SyncFails, Fault::SyncHangs] {
        let (cluster, set) = pair_with_faulty_hq().await?;
        set(fault);
        send(&cluster, "shop", "hq", 1..10).await?;
        let stopped = timeout(Duration::from_secs(10), cluster.stop("hq")).await;
        set(Fault::None);
        assert!(stopped.is_ok());
    }
    Ok(())
}
