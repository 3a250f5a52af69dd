//! Inviting, joining, and replacing a key.

use std::fs;

use waypost_client::Client;
use waypost_client::api::{Command, LaneState, NodeCommand};
use waypost_node::{Invitation, Node, NodeOptions};
use waypost_testkit::{Cluster, HeldPort, Result};

use crate::impostor::invite;
use crate::support::*;

async fn join(client: &Client, invitation: &Invitation, cloned: bool) -> Result {
    let invitation = invitation.to_text().into();
    client.call(Command::Node(NodeCommand::Join { invitation, cloned })).await?;
    Ok(())
}

#[tokio::test]
async fn a_running_node_joins_and_its_waiting_messages_arrive() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    cluster.create_queue("hq", "orders").await?;
    cluster.add_with("alone", |options| options.invitation = None).await?;
    send(&cluster, "alone", "hq", 0..5).await?;
    wait_for_reason(&cluster, "alone", "hq", LaneState::Untrusted, "").await?;

    let invitation = invite(&cluster, "hq", "shop", false).await?;
    let client = cluster.client("alone").await?;
    join(&client, &invitation, false).await?;
    assert_eq!(client.status().await?.name.as_str(), "shop");
    expect(&cluster, "hq", 0..5).await?;
    join(&client, &invitation, false).await
}

#[tokio::test]
async fn a_node_with_peers_keeps_its_identity() -> Result {
    let cluster = pair().await?;
    let other = invite(&cluster, "hq", "other", false).await?;
    let refusal = join(&cluster.client("shop").await?, &other, false).await.unwrap_err();
    assert!(refusal.to_string().contains("already known to hq as shop"), "{refusal}");
    let start_as_other = |shop: &mut NodeOptions| {
        (shop.invitation, shop.settings.name) = (Some(other), None);
    };
    let refusal = cluster.restart_with("shop", start_as_other).await.unwrap_err();
    assert!(refusal.to_string().contains("--clone"), "{refusal}");
    cluster.restart("shop").await?;
    send(&cluster, "shop", "hq", 0..3).await?;
    expect(&cluster, "hq", 0..3).await
}

#[tokio::test]
async fn a_clone_takes_its_own_identity_keeps_its_messages_and_reaches_the_original() -> Result {
    let cluster = pair().await?;
    cluster.create_queue("shop", "orders").await?;
    cluster.stop("shop").await?;
    cluster.stop("hq").await?;
    copy_folder(&cluster.data("shop")?, &cluster.folder().join("copy"));
    let as_it_is = |copy: &mut NodeOptions| (copy.invitation, copy.settings.name) = (None, None);
    cluster.add_with("copy", as_it_is).await?;
    send(&cluster, "copy", "hq", 0..5).await?;

    let invitation = invite(&cluster, "hq", "copy", true).await?;
    join(&cluster.client("copy").await?, &invitation, true).await?;
    cluster.restart("hq").await?;
    cluster.restart("shop").await?;
    expect(&cluster, "hq", 0..5).await?;
    send(&cluster, "copy", "shop", 5..8).await?;
    expect(&cluster, "shop", 5..8).await
}

#[tokio::test]
async fn a_new_key_keeps_the_backlog_in_order_and_shuts_out_the_old_one() -> Result {
    let cluster = pair().await?;
    let refusal = invite(&cluster, "hq", "shop", false).await.unwrap_err();
    assert!(refusal.to_string().contains("--replace"), "{refusal}");
    send(&cluster, "shop", "hq", 0..5).await?;
    cluster.wait_for_delivery("shop").await?;
    cluster.stop("hq").await?;
    send(&cluster, "shop", "hq", 5..10).await?;

    let new_key = invite(&cluster, "hq", "shop", true).await?;
    join(&cluster.client("shop").await?, &new_key, false).await?;
    cluster.restart("hq").await?;
    expect(&cluster, "hq", 0..10).await?;

    // The first invitation is still on its command line, and must not undo the new key.
    let mut old_key = None;
    cluster.restart_with("shop", |shop| old_key.clone_from(&shop.invitation)).await?;
    let thief = |thief: &mut NodeOptions| (thief.invitation, thief.settings.name) = (old_key, None);
    cluster.add_with("thief", thief).await?;
    send(&cluster, "thief", "hq", 100..101).await?;
    wait_for_reason(&cluster, "thief", "hq", LaneState::Untrusted, "").await?;
    send(&cluster, "shop", "hq", 10..12).await?;
    expect(&cluster, "hq", 10..12).await
}

#[tokio::test]
async fn only_the_first_node_invites_and_not_itself() -> Result {
    let cluster = pair().await?;
    let refusal = invite(&cluster, "shop", "third", false).await.unwrap_err();
    assert!(refusal.to_string().starts_with("only hq"), "{refusal}");
    let refusal = invite(&cluster, "hq", "HQ", true).await.unwrap_err();
    assert!(refusal.to_string().contains("own name"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn name_and_address_are_remembered_and_another_name_is_refused() -> Result {
    let folder = tempfile::tempdir()?;
    let first = Node::start(lone(folder.path(), "hq")).await?;
    let address = first.listen_address();
    first.crash().await?;
    let _held = HeldPort::new(address);
    let second = Node::start(NodeOptions::new(folder.path())).await?;
    assert_eq!((second.name().as_str(), second.listen_address()), ("hq", address));
    second.stop().await?;
    let refusal = Node::start(lone(folder.path(), "shop")).await.err().unwrap();
    assert!(refusal.to_string().contains("is named hq, not shop"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_damaged_identity_is_reported_and_never_replaced() -> Result {
    let folder = tempfile::tempdir()?;
    Node::start(lone(folder.path(), "hq")).await?.stop().await?;
    let identity = folder.path().join("identity");
    fs::write(&identity, "")?;
    let refusal = Node::start(lone(folder.path(), "hq")).await.err().unwrap();
    assert!(refusal.to_string().contains("restore it"), "{refusal}");
    assert_eq!(fs::read(&identity)?, b"");
    Ok(())
}
