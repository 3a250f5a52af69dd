//! Large requests and answers, and the memory that they share.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Api, text};
use crate::node::Node;

const MIB: usize = 1 << 20;

#[test]
fn a_large_body_is_encoded_in_pieces_and_comes_out_whole() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    // Characters of every length, and some that need escapes, fall across the pieces' ends.
    let words = "a\"\0ż€😀\\".repeat(200_001);
    let binary: Vec<u8> = (0..=u8::MAX).cycle().take(3 * MIB + 1).collect();
    for body in [b"small", words.as_bytes(), &binary] {
        api.send("POST /v1/messages?to=orders", "", body).ok();
    }
    let mut received = Vec::new();
    while received.len() < 3 {
        let answer = api.call("POST /v1/receive?queue=orders&max=9&wait=10s");
        assert!(answer.head.contains("application/json; charset=utf-8"), "{}", answer.head);
        received.extend(answer.messages());
    }
    assert!(received.iter().all(|message| message["lease"].is_string()));
    assert!([text(&received[0], "body"), text(&received[1], "body")] == ["small", &words]);
    assert!(text(&received[2], "body_base64") == BASE64_STANDARD.encode(&binary));
    let peek = format!("GET /v1/messages?queue=orders&id={}", text(&received[2], "id"));
    let cut = &api.call(&format!("{peek}&body_limit={}", 3 * MIB)).messages()[0];
    assert!(text(cut, "body_start_base64") == BASE64_STANDARD.encode(&binary[..3 * MIB]));
}

#[test]
fn clients_that_do_not_read_give_way_to_those_that_do() {
    let hq = Node::hq();
    hq.ok("queue create small");
    let (api, large) = (Api::of(&hq), vec![0; 32 * MIB]);
    // A line is sent whole, so its download is not streamed, and needs room in the budget.
    hq.feed("send orders --lines", large.clone()).exits(0);
    let sent = api.call("GET /v1/messages?queue=orders&body_limit=0").messages().remove(0);
    // Together they hold the whole budget.
    let mut stalled: Vec<TcpStream> = (0..8).map(|_| api.connect()).collect();
    for stream in &mut stalled {
        stream.write_all(&api.head("GET /v1/messages?queue=orders", "")).unwrap();
        stream.read_exact(&mut [0; 12]).unwrap();
    }

    hq.send("small one");
    assert_eq!(api.receive("queue=small")[0]["body"], "one");
    api.send("POST /v1/messages?to=small", "", vec![1; MIB]).ok();
    let download = api.call(&format!("GET /v1/messages/{}/body?queue=orders", text(&sent, "id")));
    assert!(download.body == large);
    // In JSON each zero takes six bytes.
    let is_cut_off = |stream: &mut TcpStream| {
        let read = std::io::copy(&mut stream.take(large.len() as u64), &mut std::io::sink());
        read.map_or(true, |bytes| bytes < large.len() as u64)
    };
    assert!(stalled.iter_mut().any(is_cut_off));
}
