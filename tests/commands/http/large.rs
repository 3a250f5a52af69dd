//! Bodies that stream between HTTP and files of the store.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Api, exchange, text};
use crate::node::{Node, noise, wait_until};

const MIB: usize = 1 << 20;
const SEND: &str = "POST /v1/messages?to=orders";

#[test]
fn a_large_body_is_uploaded_with_a_length_or_in_chunks_and_downloaded() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let body = noise(5 * MIB + 3);
    api.send(SEND, "", &body).ok();
    let mut request = api.head(SEND, "Transfer-Encoding: chunked\r\n");
    for chunk in body.chunks(100_000).chain([&[][..]]) {
        request.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    exchange(&mut api.connect(), &request).ok();
    assert_eq!(hq.body_files().len(), 2);

    let previews = api.call("GET /v1/messages?queue=orders&body_limit=9").messages();
    assert_eq!(text(&previews[0], "body_start_base64"), BASE64_STANDARD.encode(&body[..9]));
    for _ in 0..2 {
        let message = &api.receive("queue=orders&streaming=true")[0];
        assert!(message["size"] == body.len() && message.get("body_base64").is_none());
        let (id, lease) = (text(message, "id"), text(message, "lease"));
        let download = format!("GET /v1/messages/{id}/body?queue=orders&lease={lease}");
        assert!(api.call(&download).body == body);
        api.call(&format!("POST /v1/settle?lease={lease}")).ok();
        api.call(&download).refuses(409, "lease_lost", "lease");
    }
}

#[test]
fn an_upload_that_breaks_off_or_is_refused_leaves_nothing() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let body = noise(8 * MIB);
    let mut stream = api.connect();
    stream.write_all(&api.request(SEND, "", &body)[..4 * MIB]).unwrap();
    wait_until("the upload has begun", || !hq.body_files().is_empty());
    drop(stream);

    api.send("POST /v1/messages?to=missing", "", &body).refuses(404, "queue_not_found", "missing");
    api.send(SEND, "Content-Encoding: gzip\r\n", &body).refuses(415, "invalid", "uncompressed");
    let reader = Api::limited(&hq, "reader --rights receive");
    reader.send(SEND, "", &body).refuses(403, "forbidden", "send");
    wait_until("the files are deleted", || hq.body_files().is_empty());
    assert_eq!(hq.count("orders", "messages"), 0);
}

#[test]
fn a_lease_outlasts_a_slow_download_and_ends_after_it() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    api.send(SEND, "", noise(32 * MIB)).ok();
    let message = &api.receive("queue=orders&streaming=true&lease=4s")[0];
    let (id, lease) = (text(message, "id"), text(message, "lease"));
    let download = format!("GET /v1/messages/{id}/body?queue=orders&lease={lease}&renewal=4s");
    let mut stream = api.connect();
    stream.write_all(&api.head(&download, "")).unwrap();
    stream.read_exact(&mut [0; 12]).unwrap();
    assert!(api.receive("queue=orders&streaming=true&wait=5s").is_empty());
    drop(stream);
    wait_until("the lease has ended", || hq.count("orders", "leased") == 0);
}
