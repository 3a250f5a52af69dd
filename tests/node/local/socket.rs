//! The folder and the socket for programs.

use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use waypost_api::wire;
use waypost_api::wire::client::{Carrier, Hello, Request, Response, VERSION, Welcome};
use waypost_client::api::{Command, Commit, Sending, Take, limits};
use waypost_client::location::{self, Stream};
use waypost_client::{Client, ErrorCode, Message, Period, Refusal};
use waypost_node::Node;
use waypost_testkit::{Cluster, Result};

use crate::support::*;

type Greeting = std::result::Result<Welcome, Refusal>;

fn frame(value: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::put_frame(&mut bytes, value);
    bytes
}

async fn read(stream: &mut Stream) -> Result<bytes::Bytes> {
    let mut bytes =
        vec![0; timeout(Duration::from_secs(10), stream.read_u32_le()).await?? as usize];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes.into())
}

async fn open(data: &Path, first: &[u8]) -> Result<(Stream, Greeting)> {
    let mut stream = location::connect(data).await?;
    stream.write_all(first).await?;
    let greeting = wire::decode(&read(&mut stream).await?)?;
    Ok((stream, greeting))
}

fn hello(version: u32) -> Vec<u8> {
    frame(&Hello { version, program: "test".into() })
}

#[tokio::test]
async fn another_version_or_protocol_is_told_what_is_wrong() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    let refusal = open(&cluster.data("hq")?, &hello(77)).await?.1.unwrap_err();
    assert!(refusal.message.contains(&format!("protocol 77 and the node {VERSION}")), "{refusal}");
    let refusal = open(&cluster.data("hq")?, b"GET / HTTP/1.1\r\n\r\n").await?.1.unwrap_err();
    assert_eq!(refusal.code, ErrorCode::Protocol);
    Ok(())
}

#[tokio::test]
async fn a_malformed_request_ends_only_its_connection() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    let bystander = cluster.client("hq").await?;
    for bytes in [&[0xff; 4][..], &[0; 4], &[2, 0, 0, 0, 1, 0x7f]] {
        let (mut stream, _) = open(&cluster.data("hq")?, &hello(VERSION)).await?;
        stream.write_all(bytes).await?;
        assert_eq!(timeout(Duration::from_secs(5), stream.read(&mut [0])).await??, 0);
    }
    cluster.wait_until("one is left", async || Ok(bystander.status().await?.clients == 1)).await
}

#[tokio::test]
async fn requests_beyond_the_limit_wait_their_turn_and_a_hang_up_is_still_noticed() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    cluster.create_queue("hq", "orders").await?;
    let hq = cluster.client("hq").await?;
    let (mut stream, _) = open(&cluster.data("hq")?, &hello(VERSION)).await?;
    let take = Take { wait: Period::MAX, ..Take::one("orders".parse()?) };
    let request = |id| {
        let mut output = wire::Pieces::default();
        Request { id, command: Command::Take(take.clone()) }.put(&mut output);
        output.into_vec().concat()
    };
    let most = limits::OPEN_REQUESTS as u32;
    stream.write_all(&(0..u64::from(most) + 10).flat_map(request).collect::<Vec<_>>()).await?;
    let waiting = async |count| Ok(hq.queue("orders".parse()?).await?.waiting_consumers == count);
    cluster.wait_until("the limit is reached", async || waiting(most).await).await?;

    send(&cluster, "hq", "hq", 0..1).await?;
    assert_eq!(Response::decode(&read(&mut stream).await?)?.id, 0);
    cluster.wait_until("one more is taken", async || waiting(most).await).await?;
    drop(stream);
    cluster.wait_until("the takes have ended", async || waiting(0).await).await
}

#[tokio::test]
async fn a_commit_over_its_limit_is_refused_and_the_connection_goes_on() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    let (mut stream, _) = open(&cluster.data("hq")?, &hello(VERSION)).await?;
    let mut message = Message::default();
    message.properties_mut().label = "x".repeat(5 << 20);
    let sends = vec![Sending { to: "orders".parse()?, messages: vec![message] }];
    let mut output = wire::Pieces::default();
    Request { id: 1, command: Command::Commit(Commit { sends, ..Commit::default() }) }
        .put(&mut output);
    Request { id: 2, command: Command::WhoAmI }.put(&mut output);
    stream.write_all_buf(&mut output).await?;
    for expected in [(1, Some(ErrorCode::TooLarge)), (2, None)] {
        let Response { id, result } = Response::decode(&read(&mut stream).await?)?;
        assert_eq!((id, result.err().map(|error| error.code)), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_client_over_the_limit_is_refused_until_another_leaves() -> Result {
    let cluster = Cluster::empty()?;
    cluster.add_with("hq", |hq| hq.settings.max_clients = Some(1)).await?;
    let data = cluster.data("hq")?;
    let (first, _) = open(&data, &hello(VERSION)).await?;
    assert_eq!(open(&data, &hello(VERSION)).await?.1.unwrap_err().code, ErrorCode::Busy);
    drop(first);
    cluster
        .wait_until("there is room", async || Ok(open(&data, &hello(VERSION)).await?.1.is_ok()))
        .await
}

#[cfg(any(target_os = "linux", windows))]
#[tokio::test]
async fn a_folder_whose_path_is_too_long_for_a_socket_works() -> Result {
    let folder = tempfile::tempdir()?;
    let node = Node::start(lone(&folder.path().join("long".repeat(40)), "hq")).await?;
    assert_eq!(Client::connect(node.data()).await?.status().await?.name.as_str(), "hq");
    Ok(node.stop().await?)
}

#[tokio::test]
async fn a_second_node_on_the_folder_is_refused_and_the_first_goes_on() -> Result {
    let cluster = Cluster::start(["hq"]).await?;
    let refusal = Node::start(lone(&cluster.data("hq")?, "hq")).await.err().unwrap();
    assert!(refusal.to_string().contains("in use by a running node"), "{refusal}");
    cluster.create_queue("hq", "orders").await
}

#[cfg(unix)]
#[tokio::test]
async fn the_folder_and_the_keys_are_private() -> Result {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;

    // A folder that is open only to its group was shared on purpose.
    for (before, after) in [(0o755, 0o700), (0o750, 0o750)] {
        let folder = tempfile::tempdir()?;
        fs::set_permissions(folder.path(), Permissions::from_mode(before))?;
        Node::start(lone(folder.path(), "hq")).await?.stop().await?;
        assert_eq!((mode(folder.path()), mode(&folder.path().join("identity"))), (after, 0o600));
    }
    let home = tempfile::tempdir()?;
    fs::set_permissions(home.path(), Permissions::from_mode(0o755))?;
    fs::create_dir(home.path().join("documents"))?;
    let refusal = Node::start(lone(home.path(), "hq")).await.err().unwrap();
    assert!(refusal.to_string().contains("a folder of its own"), "{refusal}");
    assert_eq!(mode(home.path()), 0o755);
    Ok(())
}
