//! An invitation admits one machine, and no restore locks that machine out.

use std::fs;
use std::path::PathBuf;

use waypost_client::api::{IncidentKind, LaneState, Transport};
use waypost_node::{Keys, backup};
use waypost_testkit::{Cluster, Result};

use crate::support::*;

/// `hq`, `shop`, and `copy`, which has the invitation of `shop` too. Each has started once and is
/// stopped. Also returns a backup of `hq`.
async fn before_the_first_link(is_key_apart: bool) -> Result<(Cluster, PathBuf)> {
    let cluster = Cluster::start(["hq"]).await?;
    cluster.create_queue("hq", "orders").await?;
    cluster.stop("hq").await?;
    let mut invitation = None;
    cluster.add_with("shop", |shop| invitation.clone_from(&shop.invitation)).await?;
    cluster.create_queue("shop", "orders").await?;
    cluster.stop("shop").await?;
    cluster
        .add_with("copy", |copy| (copy.invitation, copy.settings.name) = (invitation, None))
        .await?;
    cluster.create_queue("copy", "orders").await?;
    cluster.stop("copy").await?;
    if is_key_apart {
        let safe = cluster.folder().join("safe");
        Keys::of_node(&cluster.data("hq")?)?.export_authority(&safe, None)?;
    }
    let saved = save(&cluster, "hq")?;
    Ok((cluster, saved))
}

fn save(cluster: &Cluster, name: &str) -> Result<PathBuf> {
    let saved = cluster.folder().join(format!("{name}.saved"));
    backup::back_up(&cluster.data(name)?, &saved)?;
    Ok(saved)
}

/// Starts both, sends message `number` each way, and stops `shop`.
async fn exchange(cluster: &Cluster, number: usize) -> Result {
    cluster.restart("hq").await?;
    cluster.restart("shop").await?;
    for (from, to) in [("shop", "hq"), ("hq", "shop")] {
        send(cluster, from, to, number..number + 1).await?;
        expect(cluster, to, number..number + 1).await?;
        cluster.wait_for_delivery(from).await?;
        // Otherwise a restore of the receiver would bring the message a second time.
        let sender = cluster.client(from).await?;
        let is_finished = async || Ok(sender.kept().await?.iter().all(|lane| lane.kept == 0));
        cluster.wait_until("the sender knows that it is finished", is_finished).await?;
    }
    cluster.stop("shop").await
}

async fn assert_copy_is_refused(cluster: &Cluster, by: &str) -> Result {
    send(cluster, "copy", by, 900..901).await?;
    let advice = "`waypost invite shop --replace`";
    wait_for_reason(cluster, "copy", by, LaneState::Untrusted, advice).await?;
    expect(cluster, by, 0..0).await
}

#[tokio::test]
async fn a_second_folder_gets_nothing_and_the_first_goes_on() -> Result {
    for is_key_apart in [false, true] {
        let (cluster, _) = before_the_first_link(is_key_apart).await?;
        exchange(&cluster, 0).await?;
        send(&cluster, "hq", "shop", 1..2).await?;
        cluster.restart("copy").await?;
        assert_copy_is_refused(&cluster, "hq").await?;
        expect(&cluster, "copy", 0..0).await?;

        cluster.restart("shop").await?;
        expect(&cluster, "shop", 1..2).await?;
        exchange(&cluster, 2).await?;
        assert_eq!(cluster.client("hq").await?.status().await?.incidents, []);
    }
    Ok(())
}

#[tokio::test]
async fn other_members_refuse_a_used_invitation_while_the_hub_is_off() -> Result {
    let (cluster, _) = before_the_first_link(false).await?;
    exchange(&cluster, 0).await?;
    cluster.add("depot").await?;
    cluster.create_queue("depot", "orders").await?;
    wait_for_revocation(&cluster, "depot", "shop").await?;
    cluster.stop("hq").await?;
    cluster.restart("copy").await?;
    assert_copy_is_refused(&cluster, "depot").await
}

#[tokio::test]
async fn a_machine_joins_while_the_hub_is_off_and_its_other_links_outlive_the_change_of_key()
-> Result {
    let cluster = Cluster::start(["hq", "depot"]).await?;
    cluster.create_queue("depot", "orders").await?;
    cluster.stop("hq").await?;
    cluster.add("shop").await?;
    send(&cluster, "shop", "depot", 0..5).await?;
    expect(&cluster, "depot", 0..5).await?;
    cluster.restart("hq").await?;
    wait_for_revocation(&cluster, "depot", "shop").await?;
    send(&cluster, "shop", "depot", 5..10).await?;
    expect(&cluster, "depot", 5..10).await?;
    assert_no_incidents(&cluster).await
}

#[tokio::test]
async fn a_backup_from_before_the_first_link_lets_the_machine_in_again() -> Result {
    for is_key_apart in [false, true] {
        let (cluster, _) = before_the_first_link(is_key_apart).await?;
        let saved = save(&cluster, "shop")?;
        exchange(&cluster, 0).await?;
        fs::remove_dir_all(cluster.data("shop")?)?;
        backup::restore(&saved, &cluster.data("shop")?, false)?;
        exchange(&cluster, 1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_restore_of_the_hub_keeps_an_invitation_used() -> Result {
    for is_key_apart in [false, true] {
        let (cluster, saved) = before_the_first_link(is_key_apart).await?;
        exchange(&cluster, 0).await?;
        cluster.stop("hq").await?;
        backup::restore(&saved, &cluster.data("hq")?, true)?;
        cluster.restart("hq").await?;
        cluster.restart("copy").await?;
        assert_copy_is_refused(&cluster, "hq").await?;
        exchange(&cluster, 1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_hub_that_has_lost_its_records_lets_the_real_machine_in_and_reports_a_copy() -> Result {
    for is_key_apart in [false, true] {
        let (cluster, saved) = before_the_first_link(is_key_apart).await?;
        exchange(&cluster, 0).await?;
        cluster.stop("hq").await?;
        fs::remove_dir_all(cluster.data("hq")?)?;
        backup::restore(&saved, &cluster.data("hq")?, false)?;
        cluster.restart("hq").await?;
        cluster.restart("copy").await?;
        wait_for_link(&cluster, "hq", "shop", Some(Transport::Quic)).await?;
        cluster.stop("copy").await?;

        exchange(&cluster, 1).await?;
        let hq = cluster.client("hq").await?;
        let is_reported = async || {
            let incidents = hq.status().await?.incidents;
            Ok(incidents.iter().any(|incident| {
                incident.kind == IncidentKind::Clone && incident.text.contains("two folders")
            }))
        };
        cluster.wait_until("the hub reports the copy", is_reported).await?;
    }
    Ok(())
}

/// A folder in the place of a file's draft makes writing that file fail, as a full disk would.
#[tokio::test]
async fn a_side_that_cannot_write_its_key_files_still_links_and_enrols_later() -> Result {
    for (name, draft) in [("hq", "claims.new"), ("shop", "identity.new"), ("shop", "own-key.new")] {
        let (cluster, _) = before_the_first_link(false).await?;
        let obstacle = cluster.data(name)?.join(draft);
        fs::create_dir(&obstacle)?;
        fs::remove_file(cluster.data("shop")?.join("own-key"))?;
        exchange(&cluster, 0).await?;
        assert!(!cluster.data("hq")?.join(waypost_node::REVOKED_FILE).exists(), "{draft}");

        // The copy cannot take the place of a machine that has linked, even without its claim.
        cluster.restart("copy").await?;
        assert_copy_is_refused(&cluster, "hq").await?;
        fs::remove_dir(&obstacle)?;
        exchange(&cluster, 1).await?;
        wait_for_revocation(&cluster, "hq", "shop").await?;
    }
    Ok(())
}
