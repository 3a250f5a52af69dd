//! Revoked keys: every member learns of them, from any other, and only from the authority.

use waypost_client::api::{Command, LaneState, NodeCommand, Transport};
use waypost_engine::io::Revocation;
use waypost_node::REVOKED_FILE;
use waypost_testkit::{Cluster, Result};

use crate::impostor::invite;
use crate::support::*;

async fn revoke(cluster: &Cluster, name: &str) -> Result {
    let command = Command::Node(NodeCommand::Revoke(name.parse()?));
    Ok(cluster.client("hq").await?.call(command).await.map(drop)?)
}

/// The network's certificate and the entries, from the list that `on` has stored.
fn list_on(cluster: &Cluster, on: &str) -> Option<(Vec<u8>, Vec<Revocation>)> {
    let text = std::fs::read_to_string(cluster.data(on).ok()?.join(REVOKED_FILE)).ok()?;
    postcard::from_bytes(&crate::impostor::unarmored(&text)[1..]).ok()
}

/// Waits until `on` has stored the latest revocation of `name` that `hq` has signed.
async fn wait_for_list(cluster: &Cluster, on: &str, name: &str) -> Result {
    let below = |on| {
        let (_, entries) = list_on(cluster, on)?;
        entries.iter().find(|entry| entry.name.as_str() == name).map(|entry| entry.below)
    };
    let signed = below("hq").unwrap();
    cluster.wait_until(&format!("{on} has the list"), async || Ok(below(on) == Some(signed))).await
}

#[tokio::test]
async fn a_revocation_closes_live_links_and_lasts_across_a_restart() -> Result {
    let cluster = Cluster::start(["hq", "depot", "stolen"]).await?;
    cluster.create_queue("depot", "orders").await?;
    send(&cluster, "stolen", "depot", 0..5).await?;
    expect(&cluster, "depot", 0..5).await?;

    revoke(&cluster, "stolen").await?;
    wait_for_link(&cluster, "depot", "stolen", None).await?;
    wait_for_list(&cluster, "depot", "stolen").await?;
    cluster.stop("hq").await?;
    cluster.restart("depot").await?;
    cluster.restart("stolen").await?;
    send(&cluster, "stolen", "depot", 5..6).await?;
    wait_for_reason(&cluster, "stolen", "depot", LaneState::Untrusted, "has been revoked").await?;
    expect(&cluster, "depot", 0..0).await
}

#[tokio::test]
async fn a_member_that_was_off_learns_from_one_that_is_not_the_authority() -> Result {
    let cluster = Cluster::start(["hq", "depot", "ship", "stolen"]).await?;
    cluster.stop("ship").await?;
    invite(&cluster, "hq", "stolen", true).await?;
    wait_for_list(&cluster, "depot", "stolen").await?;
    cluster.stop("hq").await?;

    cluster.restart("ship").await?;
    send(&cluster, "ship", "depot", 0..1).await?;
    wait_for_list(&cluster, "ship", "stolen").await?;
    send(&cluster, "stolen", "ship", 0..1).await?;
    wait_for_reason(&cluster, "stolen", "ship", LaneState::Untrusted, "revoked").await.map(drop)
}

#[tokio::test]
async fn a_member_gets_only_the_entries_that_it_lacks_and_sends_none_back() -> Result {
    const ENTRIES: u64 = 300;
    /// The list's signatures alone take more than this.
    const LIST_BYTES: u64 = ENTRIES * 70;
    let cluster = Cluster::start(["hq", "ship"]).await?;
    cluster.create_queue("hq", "orders").await?;
    wait_for_revocation(&cluster, "ship", "ship").await?;
    let shut_out = async |name: &str| {
        invite(&cluster, "hq", name, false).await?;
        revoke(&cluster, name).await
    };
    // Names fall, so that the order of learning is not that of the alphabet.
    let names: Vec<_> = (0..ENTRIES).rev().map(|number| format!("shop{number:03}")).collect();
    // The message follows whatever the ship has said about its list.
    let bytes_of_a_visit = async |last_name: &str, number: usize| -> Result<[u64; 2]> {
        let before = [cluster.bytes_sent("ship", "hq")?, cluster.bytes_sent("hq", "ship")?];
        cluster.restart("ship").await?;
        wait_for_list(&cluster, "ship", last_name).await?;
        send(&cluster, "ship", "hq", number..number + 1).await?;
        expect(&cluster, "hq", number..number + 1).await?;
        cluster.stop("ship").await?;
        let after = [cluster.bytes_sent("ship", "hq")?, cluster.bytes_sent("hq", "ship")?];
        Ok([after[0] - before[0], after[1] - before[1]])
    };
    cluster.stop("ship").await?;
    for name in &names {
        shut_out(name).await?;
    }
    let [sent, whole_list] = bytes_of_a_visit("shop000", 0).await?;
    assert!(sent + LIST_BYTES / 2 < whole_list, "{sent} bytes sent, {whole_list} received");

    shut_out("shop050x").await?;
    cluster.restart("hq").await?;
    let [sent_later, one_entry] = bytes_of_a_visit("shop050x", 1).await?;
    assert!(one_entry + LIST_BYTES / 2 < whole_list, "{one_entry} bytes, after {whole_list}");
    assert!(
        sent_later < one_entry + LIST_BYTES / 2,
        "{sent_later} bytes sent, {one_entry} received"
    );
    Ok(())
}

#[tokio::test]
async fn members_whose_lists_have_parted_each_learn_the_others_entries() -> Result {
    let cluster = Cluster::start(["hq", "ship"]).await?;
    wait_for_revocation(&cluster, "ship", "ship").await?;
    for name in ["first", "second"] {
        invite(&cluster, "hq", name, false).await?;
    }
    revoke(&cluster, "first").await?;
    wait_for_list(&cluster, "ship", "first").await?;
    cluster.stop("ship").await?;
    cluster.stop("hq").await?;
    std::fs::remove_file(cluster.data("hq")?.join(REVOKED_FILE))?;
    cluster.restart("hq").await?;
    revoke(&cluster, "second").await?;

    cluster.restart("ship").await?;
    wait_for_list(&cluster, "ship", "second").await?;
    wait_for_revocation(&cluster, "hq", "first").await
}

#[tokio::test]
async fn a_member_cannot_revoke_another() -> Result {
    let cluster = Cluster::start(["hq", "forger", "shop", "gone"]).await?;
    cluster.create_queue("hq", "orders").await?;
    revoke(&cluster, "gone").await?;
    wait_for_list(&cluster, "forger", "gone").await?;
    cluster.stop("forger").await?;

    // The genuine signature, under another name and for all its keys.
    let path = cluster.data("forger")?.join(REVOKED_FILE);
    let (authority, mut entries) = list_on(&cluster, "forger").unwrap();
    entries.retain(|entry| entry.name.as_str() == "gone");
    (entries[0].name, entries[0].below) = ("shop".parse()?, u64::MAX);
    let forged =
        super::invitations::sealed(postcard::to_extend(&(authority, entries, [0u8; 4]), vec![1])?);
    let forged = forged.replace("INVITATION", "REVOCATIONS");
    std::fs::write(&path, &forged)?;

    let take = Command::Node(NodeCommand::TakeRevocations(forged.into()));
    let refusal = cluster.client("hq").await?.call(take).await.unwrap_err();
    assert!(refusal.to_string().contains("has not signed it"), "{refusal}");
    cluster.restart("forger").await?;
    send(&cluster, "forger", "hq", 0..1).await?;
    expect(&cluster, "hq", 0..1).await?;
    cluster.restart("shop").await?;
    send(&cluster, "shop", "hq", 1..2).await?;
    expect(&cluster, "hq", 1..2).await?;
    wait_for_link(&cluster, "hq", "shop", Some(Transport::Quic)).await
}
