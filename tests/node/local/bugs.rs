//! A panic in the engine or in a store thread ends the whole node, which confirms nothing more.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;
use waypost_client::api::{Command, Commit, Sending};
use waypost_client::{Client, Message, QueueSettings};
use waypost_node::Node;
use waypost_node::store::Disk;
use waypost_testkit::Result;

use super::faulty_disk::{Fault, Faulty};
use crate::support::{lone, orders_on};

const PATIENCE: Duration = Duration::from_secs(30);

/// A body that panics in the task that drops it.
struct PlantedBug;

impl AsRef<[u8]> for PlantedBug {
    fn as_ref(&self) -> &[u8] {
        b"bug"
    }
}

impl Drop for PlantedBug {
    fn drop(&mut self) {
        panic!("a planted bug");
    }
}

fn send(body: impl Into<Bytes>) -> Command {
    let sends = vec![Sending { to: orders_on("hq"), messages: vec![Message::new(body.into())] }];
    Command::Commit(Commit { sends, ..Commit::default() })
}

async fn store_one_message(node: &Node) -> Result {
    let client = Client::connect(node.data()).await?;
    client.create_queue("orders".parse()?, QueueSettings::default()).await?;
    node.call(send("confirmed")).await?;
    Ok(())
}

/// The node has ended by itself with `cause`, and has let go of its socket.
async fn expect_end(mut node: Node, cause: &str) -> Result {
    let error = timeout(PATIENCE, node.ended()).await?.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
    assert!(Client::connect(node.data()).await.is_err());
    Ok(())
}

async fn bodies_after_restart(data: &Path) -> Result<Vec<Bytes>> {
    let node = Node::start(lone(data, "hq")).await?;
    let client = Client::connect(data).await?;
    let mut bodies = Vec::new();
    while let Some(received) = client.receive(&"orders".parse()?, Duration::ZERO).await? {
        bodies.push(received.message.body.clone());
        received.complete().await?;
    }
    node.stop().await?;
    Ok(bodies)
}

#[tokio::test]
async fn a_panic_in_the_engine_ends_the_node_before_its_turn_is_written() -> Result {
    let folder = tempfile::tempdir()?;
    let node = Node::start(lone(folder.path(), "hq")).await?;
    store_one_message(&node).await?;

    // On this one thread, all three requests reach the engine in the same turn.
    let [before, bug, after] =
        [Bytes::from("before"), Bytes::from_owner(PlantedBug), "after".into()]
            .map(|body| node.call(send(body)));
    let (before, bug, after) = tokio::join!(before, bug, after);
    assert!(before.is_err() && bug.is_err() && after.is_err());
    expect_end(node, "the engine ended on a bug in Waypost (a planted bug)").await?;
    assert_eq!(bodies_after_restart(folder.path()).await?, ["confirmed"]);
    Ok(())
}

#[tokio::test]
async fn a_panic_in_a_store_thread_ends_the_node_instead_of_reopening_the_store() -> Result {
    let folder = tempfile::tempdir()?;
    let fault = Arc::<Mutex<Fault>>::default();
    let shared = fault.clone();
    let wrap = move |disk: Arc<dyn Disk>| Arc::new(Faulty(shared.clone(), disk)) as Arc<dyn Disk>;
    let mut options = lone(folder.path(), "hq");
    options.store.wrap_disk = Some(Arc::new(wrap));
    let node = Node::start(options).await?;
    store_one_message(&node).await?;

    *fault.lock().unwrap() = Fault::SyncPanics;
    assert!(node.call(send("unconfirmed")).await.is_err());
    expect_end(node, "thread ended on a bug in Waypost").await?;
    // The unconfirmed message was written before its fsync panicked, so it may follow.
    assert_eq!(bodies_after_restart(folder.path()).await?[0], "confirmed");
    Ok(())
}
