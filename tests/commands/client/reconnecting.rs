use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::Notify;
use waypost_client::api::Reply;
use waypost_client::api::wire::client::{Carrier, Response};
use waypost_client::location::{self, Socket};
use waypost_client::{BodySource, Client, Error, ErrorCode, Message, Options, Properties};

use super::{filled, to_orders, within};
use crate::node::{Node, noise};

/// A folder whose socket leads to the node, for this many `connections`. `pass` may change what the
/// node answers, and ends the connection by returning false.
fn relay(
    node: &Node,
    connections: usize,
    pass: impl Fn(&mut [u8]) -> bool + Send + Sync + 'static,
) -> TempDir {
    let (folder, data) = (tempfile::tempdir().unwrap(), node.data());
    let listener = UnixListener::bind(Socket::of(folder.path()).unwrap().path()).unwrap();
    tokio::spawn(async move {
        for _ in 0..connections {
            let (mut program, _) = listener.accept().await.unwrap();
            let node = location::connect(&data).await.unwrap();
            let ((mut requests, mut to_program), mut answers) = (program.split(), &node);
            let answering = async {
                let mut buffer = [0; 4096];
                while let Ok(count @ 1..) = answers.read(&mut buffer).await
                    && pass(&mut buffer[..count])
                {
                    to_program.write_all(&buffer[..count]).await.unwrap();
                }
            };
            let mut to_node = &node;
            tokio::select! {
                () = answering => {}
                _ = tokio::io::copy(&mut requests, &mut to_node) => {}
            }
        }
    });
    folder
}

/// Once the flag is set, the node's next answer is lost with its connection.
fn cutter(node: &Node, connections: usize) -> (TempDir, Arc<AtomicBool>) {
    let cut = Arc::new(AtomicBool::new(false));
    let is_cut = cut.clone();
    (relay(node, connections, move |_| !is_cut.swap(false, Ordering::SeqCst)), cut)
}

/// The reply in what the node has written, if that is one whole frame.
fn reply_in(written: &[u8]) -> Option<Reply> {
    Response::decode(&Bytes::copy_from_slice(written.get(4..)?)).ok()?.result.ok()
}

fn impatient() -> Options {
    Options { patience: Duration::from_secs(3), ..Options::default() }
}

fn keyed(body: &'static str) -> Message {
    let mut message = Message::new(body);
    message.properties_mut().key = Some("invoice-17".into());
    message
}

#[tokio::test]
async fn a_send_whose_answer_was_lost_is_stored_once_and_a_refusal_stays_one() {
    let hq = Node::hq();
    let (folder, cut) = cutter(&hq, 2);
    let client = Client::connect(folder.path()).await.unwrap();
    cut.store(true, Ordering::SeqCst);
    let refused = client.send(&"missing".parse().unwrap(), Message::new("x"));
    let sent = within(client.send(&to_orders(), Message::new("a"))).await.unwrap();
    assert!(!cut.load(Ordering::SeqCst));
    assert_eq!(refused.await.unwrap_err().code(), Some(ErrorCode::QueueNotFound));
    assert_eq!(hq.json("receive orders --all")["id"], sent.id.to_string());
}

#[tokio::test]
async fn after_an_unknown_outcome_a_key_gives_one_message_and_one_id() {
    let (mut hq, direct) = filled(0).await;
    let (folder, cut) = cutter(&hq, 1);
    let client = Client::connect_with(folder.path(), impatient()).await.unwrap();
    cut.store(true, Ordering::SeqCst);
    let unknown = within(client.send(&to_orders(), keyed("a"))).await;
    assert!(matches!(unknown, Err(Error::Unknown(_))), "{unknown:?}");
    let never_sent = within(client.send(&to_orders(), Message::new("b"))).await;
    assert!(matches!(never_sent, Err(Error::NotRunning(_))), "{never_sent:?}");

    let other = Client::connect(hq.data()).await.unwrap();
    let (one, two) =
        tokio::join!(direct.send(&to_orders(), keyed("a")), other.send(&to_orders(), keyed("a")));
    let sent = one.unwrap();
    assert!(sent.duplicate && two == Ok(sent));
    assert_eq!(hq.json("receive orders --all")["id"], sent.id.to_string());

    hq.restart();
    assert_eq!(within(direct.send(&to_orders(), keyed("a"))).await, Ok(sent));
    let changed = direct.send(&to_orders(), keyed("changed")).await;
    assert_eq!(changed.unwrap_err().code(), Some(ErrorCode::KeyConflict));
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[tokio::test]
async fn a_frozen_node_is_given_up_and_used_again_once_it_thaws() {
    let hq = Node::hq();
    let client = Client::connect_with(hq.data(), impatient()).await.unwrap();
    // A wait that is longer than the client's patience is not silence.
    assert!(client.receive(&super::orders(), Duration::from_secs(4)).await.unwrap().is_none());
    hq.freeze();
    let unknown = within(client.send(&to_orders(), Message::new("a"))).await;
    assert!(matches!(unknown, Err(Error::Unknown(_))), "{unknown:?}");
    hq.signal(Signal::CONT);
    within(client.send(&to_orders(), Message::new("b"))).await.unwrap();
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_fails_its_call_and_the_client_goes_on() {
    let hq = Node::hq();
    let folder = relay(&hq, 2, |answer| {
        if let Some(at) = answer.windows(6).position(|word| word == b"orders") {
            answer[at] = b';';
        }
        true
    });
    let client = Client::connect(folder.path()).await.unwrap();
    let error = within(client.queues()).await.unwrap_err();
    assert!(error.to_string().contains("reply cannot be read"), "{error}");
    assert_eq!(within(client.status()).await.unwrap().name.as_str(), "hq");
}

#[tokio::test]
async fn a_request_on_which_the_node_always_hangs_up_fails_and_the_client_goes_on() {
    let hq = Node::hq();
    let folder = relay(&hq, usize::MAX, |answer| !answer.windows(6).any(|word| word == b"orders"));
    let client = Client::connect(folder.path()).await.unwrap();
    let error = within(client.queues()).await.unwrap_err();
    assert!(error.to_string().contains("older than this program"), "{error}");
    within(client.send(&to_orders(), Message::new("a"))).await.unwrap();
    assert_eq!(hq.count("orders", "messages"), 1);
}

#[tokio::test]
async fn an_upload_whose_commit_was_stored_unanswered_is_not_sent_again() {
    let hq = Node::hq();
    let has_cut = Arc::new(AtomicBool::new(false));
    let cut = has_cut.clone();
    let folder = relay(&hq, 2, move |written| {
        !matches!(reply_in(written), Some(Reply::Committed(_))) || cut.swap(true, Ordering::SeqCst)
    });
    let client = Client::connect(folder.path()).await.unwrap();
    let once = BodySource::stream(Cursor::new(noise(3 << 20)));
    let sent = within(client.send_from(&to_orders(), Properties::default(), once)).await.unwrap();
    assert!(has_cut.load(Ordering::SeqCst));
    assert_eq!(hq.json("receive orders --all")["id"], sent.id.to_string());
}

#[tokio::test]
async fn a_file_is_uploaded_again_if_the_node_restarts_between_its_upload_and_its_commit() {
    let mut hq = Node::hq();
    let body = noise(3 << 20);
    std::fs::write(hq.path("body"), &body).unwrap();
    let finished = Arc::new(Notify::new());
    let tell = finished.clone();
    let folder = relay(&hq, 2, move |written| {
        if matches!(reply_in(written), Some(Reply::Count(_))) {
            tell.notify_one();
        }
        true
    });
    let client = Client::connect(folder.path()).await.unwrap();
    let (to, source) = (to_orders(), BodySource::open(hq.path("body")).unwrap());
    // The restart blocks the test's only thread, so the client commits only after it.
    let restart = async {
        finished.notified().await;
        hq.restart();
        finished.notified().await;
    };
    let sending = client.send_from(&to, Properties::default(), source);
    within(async { tokio::join!(biased; restart, sending) }).await.1.unwrap();
    assert_eq!(hq.count("orders", "messages"), 1);
    assert!(hq.run("receive orders").output == body);
}
