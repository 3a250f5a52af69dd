use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};
use serde_json::json;

use super::{Api, exchange, text};
use crate::node::{Node, wait_until};

#[test]
fn without_a_token_only_the_health_check_and_the_consoles_files_answer() {
    let hq = Node::hq();
    let api = Api::of(&hq);
    let document = api.call("GET /openapi.json").ok();
    let mut lines =
        ["GET /openapi.json", "GET /none", "OPTIONS /v1/messages"].map(String::from).to_vec();
    lines.extend(
        ["tickets?user=x", "sign-in", "sign-out"].map(|it| format!("POST /v1/console/{it}")),
    );
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = item.as_object().unwrap().keys().filter(|_| path != "/healthz");
        let path = path.replace(['{', '}'], "");
        lines.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(lines.len() > 40);
    let bare = |line: &str| {
        exchange(&mut api.connect(), format!("{line} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes())
    };
    for line in &lines {
        for answer in [bare(line), Api { token: "wp_wrong".into(), ..api.clone() }.call(line)] {
            assert_eq!(answer.status, 401, "{line}");
            assert!(!answer.head.contains("access-control"), "{line}");
        }
    }
    assert_eq!(bare("GET /healthz").text(), "ok\n");
    assert!(bare("GET /").head.contains("script-src 'self';"));
    assert_eq!(bare("GET /console/main.js").status, 200);
    assert_eq!(bare("GET /console/../Cargo.toml").status, 404);
}

#[test]
fn a_token_has_only_its_rights_and_queues() {
    let hq = Node::hq();
    hq.ok("queue create other");
    let sender = Api::limited(&hq, "sender --rights send --queues orders");
    sender.send("POST /v1/messages?to=orders", "", "one").ok();
    assert_eq!(sender.call("GET /v1/queues").ok().as_array().unwrap().len(), 1);
    let (usual, monitor) = (Api::limited(&hq, "usual"), Api::limited(&hq, "m --rights monitor"));
    let lease =
        format!("POST /v1/settle?lease={}", text(&usual.receive("queue=orders")[0], "lease"));
    for (api, line) in [
        (&sender, "POST /v1/messages?to=other"),
        (&sender, "POST /v1/receive?queue=orders"),
        (&sender, "GET /metrics"),
        (&sender, "GET /v1/messages/00000000000000000000000000000000"),
        (&sender, &lease),
        (&monitor, "GET /v1/messages?queue=orders"),
        (&monitor, "POST /v1/messages?to=orders"),
        (&usual, "DELETE /v1/queues/orders"),
        (&usual, "GET /v1/tokens"),
    ] {
        api.call(line).refuses(403, "forbidden", "may not");
    }
    let manager = Api::limited(&hq, "manager --rights all --queues orders");
    for line in ["GET /v1/fleet", "GET /v1/orders", "POST /v1/orders/1/cancel"] {
        manager.call(line).refuses(403, "forbidden", "without --queues");
    }
    usual.call("POST /v1/console/tickets?user=x").refuses(403, "forbidden", "every right");
}

#[test]
fn a_token_outlasts_a_restart_as_a_hash_and_ends_at_once_when_revoked() {
    let mut hq = Node::hq();
    let token = Api::limited(&hq, "app").token;
    hq.restart();
    for file in fs::read_dir(hq.data().join("log")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert_eq!(memchr::memmem::find(&bytes, token.as_bytes()), None);
    }
    assert_eq!(hq.json("token list")[0]["name"], "app");
    let api = Api { token, ..Api::of(&hq) };
    let (mut kept, request) = (api.connect(), api.request("POST /v1/messages?to=orders", "", b"x"));
    exchange(&mut kept, &request).ok();
    hq.ok("token revoke app");
    exchange(&mut kept, &request).refuses(401, "unauthorized", "revoked");
    assert_eq!(hq.count("orders", "messages"), 1);
}

#[test]
fn the_local_file_is_guarded_and_good_for_one_run() {
    let mut hq = Node::new("hq");
    hq.start(&["--http", "127.0.0.1:0"]);
    let (file, before) = (hq.data().join("http.json"), Api::of(&hq));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    hq.run("serve --listen 127.0.0.1:0").exits(1);
    assert_eq!(Api::of(&hq).token, before.token, "a second start must leave the file alone");
    hq.restart();
    Api { token: before.token, ..Api::of(&hq) }.call("GET /v1/status").refuses(
        401,
        "unauthorized",
        "",
    );
    hq.signal(Signal::TERM);
    wait_until("the file is gone", || !file.exists());
    hq.kill();
    hq.start(&["--http", "OFF"]);
    assert!(!file.exists());
    hq.run("console --no-open").says(1, &["--http off"]);
}

#[test]
fn an_address_that_is_taken_or_in_the_clear_is_refused() {
    let (hq, taken) = (Node::new("hq"), TcpListener::bind("127.0.0.1:0").unwrap());
    let serve = |http: &str| hq.run(&format!("serve --name hq --listen 127.0.0.1:0 --http {http}"));
    serve(&taken.local_addr().unwrap().to_string()).says(1, &["cannot listen", "--http"]);
    serve("0.0.0.0:0").says(1, &["in the clear", "certificate and key"]);
    serve("18011").says(2, &["IP:PORT or off"]);
}

#[test]
fn tls_serves_old_and_new_clients_a_reloaded_certificate_and_leaves_local_programs_a_plain_port() {
    let mut hq = Node::new("hq");
    let own = rcgen::generate_simple_self_signed(["hq".to_owned()]).unwrap();
    let settings = "[http]\nlisten = '127.0.0.1:0'\ncertificate = 'hq.crt'\nkey = 'hq.key'";
    fs::write(hq.path("settings"), settings).unwrap();
    fs::write(hq.path("hq.crt"), format!("\u{feff}{}", own.cert.pem().replace('\n', "\r\n")))
        .unwrap();
    fs::write(hq.path("hq.key"), "not a key").unwrap();
    hq.run("serve --listen 127.0.0.1:0 --config settings").says(1, &["hq.key", "PEM"]);
    fs::write(hq.path("hq.key"), own.signing_key.serialize_pem()).unwrap();
    hq.start(&["--config", "settings"]);
    let own = rcgen::generate_simple_self_signed(["hq".to_owned()]).unwrap();
    fs::write(hq.path("hq.crt"), own.cert.pem()).unwrap();
    hq.run("reload").says(1, &["hq.key as the key of hq.crt"]);
    fs::write(hq.path("hq.key"), own.signing_key.serialize_pem()).unwrap();
    hq.ok("reload");

    Api::of(&hq).json("POST /v1/queues", json!({"name": "orders"})).ok();
    let address = hq.ready.trim().split_once("https://").unwrap().1.into();
    let api = Api { address, ..Api::limited(&hq, "app") };
    let mut roots = rustls::RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    for version in [&TLS12, &TLS13] {
        #[allow(deprecated, reason = "ring is the one provider that the workspace builds")]
        let provider = rustls::crypto::ring::default_provider().into();
        let config = rustls::ClientConfig::builder_with_provider(provider);
        let config = config.with_protocol_versions(&[version]).unwrap();
        let config = config.with_root_certificates(roots.clone()).with_no_client_auth();
        let client =
            rustls::ClientConnection::new(config.into(), "hq".try_into().unwrap()).unwrap();
        let request = api.request("POST /v1/messages?to=orders", "", b"x");
        exchange(&mut rustls::StreamOwned::new(client, api.connect()), &request).ok();
    }
    assert_eq!(hq.count("orders", "messages"), 2);
}

#[test]
fn another_token_can_neither_close_nor_use_a_session() {
    let hq = Node::hq();
    let (owner, other) = (Api::limited(&hq, "owner"), Api::limited(&hq, "other"));
    for owner in [owner, Api::of(&hq)] {
        let opened = owner.call("POST /v1/sessions").ok();
        let session = text(&opened, "session");
        let commit = |api: &Api, number: u64, repeat: bool| {
            let numbering = json!({"session": session, "number": number, "confirmed_below": 1, "repeat": repeat});
            let commit = json!({"to": "orders", "messages": [{}], "numbering": numbering});
            api.json("POST /v1/commits", commit)
        };
        // The first try may never have reached the node.
        let first = commit(&owner, 1, true).ok();
        commit(&other, 1, true).refuses(410, "session_expired", "unknown");
        commit(&other, 2, false).ok();
        other.call(&format!("DELETE /v1/sessions/{session}")).ok();
        assert_eq!(commit(&owner, 1, true).ok(), first);
        commit(&owner, 2, false).ok();
    }
    assert_eq!(hq.count("orders", "messages"), 6);
}
