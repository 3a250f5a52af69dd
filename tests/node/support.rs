//! What the tests share. Every message goes to the queue `orders` and carries a number.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use waypost_client::api::{LaneState, LaneView, PeerView, Transport};
use waypost_client::{Client, Destination, Message, ReceiveOptions};
use waypost_node::NodeOptions;
use waypost_testkit::{Cluster, Result};

pub(crate) const SMALL: usize = 16;
/// Loopback, on a port where nothing listens.
pub(crate) const NOWHERE: &str = "127.0.0.1:1";

/// `hq`, which has the queue and made the network, and `shop`, connected to it.
pub(crate) async fn pair() -> Result<Cluster> {
    let cluster = Cluster::start(["hq", "shop"]).await?;
    cluster.create_queue("hq", "orders").await?;
    wait_for_link(&cluster, "shop", "hq", Some(Transport::Quic)).await?;
    wait_for_link(&cluster, "hq", "shop", Some(Transport::Quic)).await?;
    Ok(cluster)
}

/// For a node outside any cluster.
pub(crate) fn lone(data: &Path, name: &str) -> NodeOptions {
    let mut options = NodeOptions::new(data);
    options.settings.name = Some(name.parse().unwrap());
    options.settings.listen = Some("127.0.0.1:0".parse().unwrap());
    options
}

pub(crate) fn orders_on(machine: &str) -> Destination {
    format!("net.msmq://{machine}/private/orders").parse().unwrap()
}

fn body(number: usize, bytes: usize) -> Vec<u8> {
    format!("{number:015} ").repeat(bytes / SMALL).into_bytes()
}

pub(crate) async fn send_from(
    client: &Client,
    to: &str,
    numbers: Range<usize>,
    bytes: usize,
) -> Result {
    let messages = numbers.map(|number| Message::new(body(number, bytes))).collect();
    for result in client.send_batch(&orders_on(to), messages).await {
        result?;
    }
    Ok(())
}

pub(crate) async fn send(cluster: &Cluster, from: &str, to: &str, numbers: Range<usize>) -> Result {
    send_from(&cluster.client(from).await?, to, numbers, SMALL).await
}

/// Waits for the messages, takes them, and checks that they are whole, in order and all there is.
pub(crate) async fn expect(cluster: &Cluster, node: &str, numbers: Range<usize>) -> Result {
    cluster.wait_for_messages(node, "orders", numbers.len() as u64).await?;
    let client = cluster.client(node).await?;
    let mut queue = client.receiver("orders".parse()?, ReceiveOptions::default());
    for number in numbers {
        let order = queue.next().await?;
        let expected = body(number, order.message.body.len().max(SMALL));
        assert!(order.message.body == expected, "message {number} is not the next one");
        drop(order.complete());
    }
    assert!(queue.next_within(Duration::ZERO).await?.is_none());
    queue.close().await;
    Ok(())
}

pub(crate) async fn set_peer(cluster: &Cluster, on: &str, peer: &str, at: impl ToString) -> Result {
    Ok(cluster.client(on).await?.set_peer(peer.parse()?, Some(at.to_string().parse()?)).await?)
}

pub(crate) async fn peer(client: &Client, name: &str) -> Result<Option<PeerView>> {
    Ok(client.peers().await?.into_iter().find(|peer| peer.name.as_str() == name))
}

pub(crate) async fn wait_for_link(
    cluster: &Cluster,
    on: &str,
    to: &str,
    by: Option<Transport>,
) -> Result {
    let client = cluster.client(on).await?;
    let is_so = async || Ok(peer(&client, to).await?.and_then(|peer| peer.transport) == by);
    cluster.wait_until(&format!("the link from {on} to {to} is {by:?}"), is_so).await
}

/// Waits until `on` has stored that some key of `name` is revoked.
pub(crate) async fn wait_for_revocation(cluster: &Cluster, on: &str, name: &str) -> Result {
    let (list, line) = (cluster.data(on)?.join(waypost_node::REVOKED_FILE), format!("  {name}\n"));
    let is_listed = async || Ok(fs::read_to_string(&list).is_ok_and(|text| text.contains(&line)));
    cluster.wait_until(&format!("{on} lists a revocation of {name}"), is_listed).await
}

/// Waits until a lane to `to` is in `state` and its reason has `words`.
pub(crate) async fn wait_for_reason(
    cluster: &Cluster,
    on: &str,
    to: &str,
    state: LaneState,
    words: &str,
) -> Result<LaneView> {
    let (client, mut found) = (cluster.client(on).await?, None);
    let is_so = async || {
        found = client.outgoing().await?.into_iter().find(|lane| {
            lane.to.host.name() == to && lane.state == state && lane.reason.contains(words)
        });
        Ok(found.is_some())
    };
    cluster.wait_until(&format!("{to} is {state:?} on {on}, with {words:?}"), is_so).await?;
    Ok(found.unwrap())
}

/// Runs `work` while the nodes' clock goes ten times as fast, to shorten their time-outs.
/// Leases run out as fast, so it is not for receiving.
pub(crate) async fn hurried<T>(cluster: &Cluster, work: impl Future<Output = T>) -> T {
    let hurry = async {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            cluster.advance(Duration::from_millis(450));
        }
    };
    tokio::select! {
        result = work => result,
        never = hurry => never,
    }
}

pub(crate) async fn assert_no_incidents(cluster: &Cluster) -> Result {
    for name in cluster.names() {
        assert_eq!(cluster.client(name.as_str()).await?.status().await?.incidents, []);
    }
    Ok(())
}

/// Replaces `to`. Sockets are left out.
pub(crate) fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(|entry| entry.unwrap()) {
        let (kind, copy) = (entry.file_type().unwrap(), to.join(entry.file_name()));
        if kind.is_dir() {
            copy_folder(&entry.path(), &copy);
        } else if kind.is_file() {
            fs::copy(entry.path(), copy).unwrap();
        }
    }
}
