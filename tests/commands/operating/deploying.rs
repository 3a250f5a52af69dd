//! What packages, service managers and monitoring rely on.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::node::{Node, ORDERS_AT_HQ, Process};

#[test]
fn systemd_hears_of_readiness_of_life_and_of_the_stop() {
    let node = Node::new("hq");
    let systemd = UnixDatagram::bind(node.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let hear = || {
        let mut text = [0; 1024];
        // A read with a time-out is not restarted after a signal.
        let length = loop {
            match systemd.recv(&mut text) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                result => break result.unwrap(),
            }
        };
        String::from_utf8_lossy(&text[..length]).into_owned()
    };
    // The watchdog names the process that it watches, which only a shell can know beforehand.
    let serve = "WATCHDOG_PID=$$ exec \"$0\" serve --name hq --listen 127.0.0.1:0 --http off";
    let child = std::process::Command::new("sh")
        .args(["-c", serve, crate::node::PROGRAM])
        .env("WAYPOST_DATA", node.data())
        .env("NOTIFY_SOCKET", node.path("notify"))
        .env("WATCHDOG_USEC", "200000")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let server = Process(child.unwrap());

    assert!(hear().starts_with("READY=1\nSTATUS=ready: hq listens"));
    node.ok("status");
    assert_eq!([hear(), hear()], ["WATCHDOG=1\n"; 2]);
    server.signal(Signal::TERM);
    while hear() != "STOPPING=1\n" {}
}

#[test]
fn each_command_has_a_manual_page_and_completions() {
    let node = Node::new("hq");
    node.ok(&format!("manual {}", node.path("man")));
    assert!(node.read("man/waypost-queue-create.1").contains("retries"));
    assert!(node.ok("completions bash").contains("--wait-delivered"));
}

#[test]
fn the_alerts_and_the_dashboard_use_only_metrics_that_a_node_gives() {
    let (shop, mut hq) = Node::pair();
    hq.kill();
    shop.ok("queue create replies");
    shop.send(&format!("{ORDERS_AT_HQ} waits"));
    let access = std::fs::read(shop.data().join("http.json")).unwrap();
    let access: Value = serde_json::from_slice(&access).unwrap();
    let [url, token] = ["url", "token"].map(|key| access[key].as_str().unwrap());
    let host = url.trim_start_matches("http://");
    let mut stream = TcpStream::connect(host).unwrap();
    write!(
        stream,
        "GET /metrics HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n"
    )
    .unwrap();
    let mut scrape = String::new();
    stream.read_to_string(&mut scrape).unwrap();

    let metrics_in = |text: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.filter(|word| word.starts_with("waypost_")).map(String::from).collect()
    };
    let given = metrics_in(&scrape);
    for file in ["alerts.yml", "dashboard.json"] {
        let path = format!("{}/../deploy/monitoring/{file}", env!("CARGO_MANIFEST_DIR"));
        let used = metrics_in(&std::fs::read_to_string(path).unwrap());
        assert!(used.len() > 5);
        assert_eq!(used.difference(&given).collect::<Vec<_>>(), [""; 0], "in {file}");
    }
}
