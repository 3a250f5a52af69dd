//! Running a network from the command line.

use std::fs;

use crate::node::{Node, ORDERS_AT_HQ, wait_until};

#[test]
fn a_list_is_invited_as_it_was_saved_and_a_second_run_adds_only_the_new() {
    let hq = Node::hq();
    fs::write(hq.path("list"), "\u{feff}Shop1\r\n# the north\r\n\r\n shop2 # Leeds\r\nshop1")
        .unwrap();
    hq.run("invite --list list --out new").says(0, &["wrote 2 invitations"]);
    let first = hq.read("new/shop1.invitation");
    fs::remove_file(hq.path("new/shop2.invitation")).unwrap();
    hq.feed("invite --list - --out new", "shop1\nshop2\nshop3\n")
        .says(0, &["wrote 1 invitation", "passed over 2"]);
    assert_eq!(hq.read("new/shop1.invitation"), first);
    hq.feed("invite --list - --out new", "shop4\nshop 5\n").says(1, &["line 2"]);
    assert_eq!(fs::read_dir(hq.path("new")).unwrap().count(), 2);

    let mut shop = Node::new("fresh");
    shop.start(&[]);
    shop.feed("join -", first).says(0, &["now shop1", "of hq at "]);
    shop.wait_for_link("hq");
    assert!(shop.ok("ping hq").contains("over QUIC"));
}

#[test]
fn a_renewed_key_takes_over_without_an_outage_and_the_hub_keeps_the_network_s_key() {
    let (shop, hq) = Node::pair();
    let renewed = hq.ok("invite shop --renew --via 127.0.0.1:1 --out -");
    shop.ok("ping hq");
    let kept = format!("hq at {};", hq.listen);
    shop.feed("join -", renewed).says(0, &[&kept, "peer set hq 127.0.0.1:1"]);
    hq.feed("join -", hq.ok("invite hq --renew --out -")).exits(0);
    shop.send(&format!("{ORDERS_AT_HQ} renewed"));
    assert_eq!(hq.ok("receive orders --wait 20s"), "renewed");
    hq.ok("invite third --out -");
    hq.run("invite stranger --renew --out -").says(1, &["never been invited"]);
    hq.ok("status --check");
}

#[test]
fn the_network_s_key_moves_off_the_hub_and_still_invites_and_revokes() {
    let (shop, mut hq) = Node::pair();
    hq.kill();
    let with_key = hq.read("data/identity").len();
    hq.ok("authority export safe");
    assert!(hq.read("data/identity").len() < with_key);
    hq.start(&[]);
    hq.run("invite depot --out -").says(1, &["--authority DIR"]);
    hq.run("invite shop --authority safe --out -").says(1, &["invited before"]);

    let mut depot = Node::new("depot");
    hq.ok(&format!("invite depot --authority safe --out {}", depot.path("invitation")));
    depot.start(&["--invite", "invitation"]);
    depot.wait_for_link("hq");
    depot.ok("ping hq");
    hq.run("revoke shpo --authority safe").says(1, &["never been invited"]);
    assert!(hq.run("revoke shop --authority safe").errors.contains("--signed"));
    depot.feed("revoke --signed -", hq.read("safe/revoked")).says(0, &["1 new revocation"]);
    wait_until("hq has learnt it", || hq.read("data/revoked").contains("shop"));
    wait_until("shop is shut out", || shop.run("ping hq").errors.contains("has been revoked"));
    shop.run("ping hq").says(1, &["has been revoked"]);
}

#[test]
fn a_network_can_begin_with_its_key_on_no_node() {
    let mut hq = Node::new("hq");
    hq.ok("authority create safe --hub hq --via 127.0.0.1:1 --out invitation");
    hq.run("authority create safe --hub hq --out again").says(1, &["not empty"]);
    hq.start(&["--invite", "invitation"]);
    let mut shop = Node::new("shop");
    let invitation = hq.ok(&format!("invite shop --authority safe --via {} --out -", hq.listen));
    fs::write(shop.path("invitation"), invitation).unwrap();
    shop.start(&["--invite", "invitation"]);
    shop.wait_for_link("hq");
    shop.ok("ping hq");
    hq.ok("status --check");
}

#[test]
fn only_what_was_sent_to_one_machine_is_resent_from_the_journal() {
    let (shop, hq) = Node::pair();
    hq.ok("queue create here");
    shop.ok("queue create orders");
    hq.send("here local --journal");
    hq.send("net.msmq://shop/private/orders remote --journal --wait-delivered 20s");
    assert_eq!(shop.ok("receive orders"), "remote");
    assert!(hq.ok("resend system$;journal --sent-to SHOP").contains("resent 1 message"));
    assert_eq!(shop.ok("receive orders --wait 20s"), "remote");
    assert_eq!(hq.count("here", "messages"), 1);
}

/// Each check with its verdict, and all the details.
fn doctor(node: &Node, target: &str, status: i32) -> (String, String) {
    let ended = node.run(&format!("doctor {target} --json"));
    let findings: Vec<serde_json::Value> = serde_json::from_str(&ended.exits(status)).unwrap();
    let verdicts = findings.iter().map(|it| format!("{} {}", it["check"], it["verdict"]));
    (verdicts.collect::<Vec<_>>().join(", ").replace('"', ""), format!("{findings:?}"))
}

#[test]
fn the_doctor_finds_the_step_that_fails() {
    let (shop, hq) = Node::pair();
    let linked = "node ok, name ok, UDP ok, TCP ok, certificate ok, link ok";
    assert_eq!(doctor(&shop, "", 0).0, linked);
    assert_eq!(doctor(&shop, ORDERS_AT_HQ, 0).0, format!("{linked}, queue ok, rights ok"));

    let (verdicts, details) = doctor(&shop, "net.msmq://hq/private/typo", 1);
    assert_eq!(verdicts, format!("{linked}, queue failed"));
    assert!(details.contains("waypost queue create typo"), "{details}");

    hq.ok("queue set orders --allow-send depot");
    let (verdicts, details) = doctor(&shop, ORDERS_AT_HQ, 1);
    assert_eq!(verdicts, format!("{linked}, queue ok, rights failed"));
    assert!(details.contains("--add-sender shop"), "{details}");

    let stranger = Node::hq();
    stranger.ok(&format!("peer set shop {}", shop.listen));
    let (verdicts, details) = doctor(&stranger, "shop", 1);
    assert!(verdicts.ends_with("TCP ok, certificate failed, link failed"), "{verdicts}");
    assert!(details.contains("another network"), "{details}");
    hq.ok("status --check");
}

#[test]
fn a_hub_that_has_forgotten_a_name_still_revokes_its_key_and_that_machine_says_so() {
    let (shop, hq) = Node::pair();
    wait_until("hq has noted a peer", || hq.data().join("first-peer").exists());
    fs::remove_file(hq.data().join("invited")).unwrap();
    hq.ok("invite shop --out -");
    hq.run("invite shop --replace --out new").says(0, &["revoked"]);
    wait_until("shop reports it", || {
        shop.json("status")["problems"].to_string().contains("has been revoked")
    });
}

#[test]
fn replacing_a_misspelt_name_is_refused_and_changes_nothing() {
    let hq = Node::hq();
    hq.ok("invite shop --out -");
    hq.run("invite shpo --replace --out new").says(1, &["shpo has never been invited"]);
    assert!(!fs::exists(hq.path("new")).unwrap() && !hq.data().join("revoked").exists());
    assert!(!hq.read("data/invited").contains("shpo"));
}

#[test]
fn a_restored_hub_replaces_a_forgotten_name_once_it_is_invited_again_also_with_its_key_moved() {
    let mut hq = Node::hq();
    hq.ok("invite depot --out -");
    hq.ok("backup saved");
    hq.feed("invite --list - --out new", "shop\nship\n").exits(0);
    hq.kill();
    hq.ok("restore saved --replace");
    hq.start(&[]);
    hq.run("invite shop --replace --out -").says(1, &["check the name", "plain `waypost invite`"]);
    hq.ok("invite shop --out -");
    hq.ok("invite shop --replace --out -");
    assert!(hq.read("data/revoked").contains("  shop\n"));
    hq.kill();
    hq.ok("authority export safe");
    hq.ok("invite ship --authority safe --out -");
    hq.ok("invite ship --replace --authority safe --out -");
    assert!(hq.read("safe/revoked").contains("  ship\n"));
}

#[test]
fn a_restore_keeps_the_revocations_made_since_the_backup() {
    let mut hq = Node::hq();
    hq.ok("invite depot --out -");
    hq.ok("revoke depot");
    let shop = hq.invite("shop");
    hq.ok("backup saved");
    hq.ok("revoke shop");
    hq.kill();
    let list = hq.read("data/revoked");

    fs::write(hq.path("data/revoked"), "rotten").unwrap();
    hq.run("restore saved --replace").says(1, &["nothing was restored", "revoked", "delete it"]);
    fs::write(hq.path("data/revoked"), &list).unwrap();
    hq.ok("restore saved --replace");
    assert_eq!(hq.read("data/revoked"), list);
    hq.start(&[]);
    wait_until("shop is shut out", || shop.run("ping hq").errors.contains("has been revoked"));

    let mut stranger = Node::hq();
    stranger.ok("invite ship --out -");
    stranger.ok("revoke ship");
    stranger.kill();
    stranger.ok(&format!("restore {} --replace", hq.path("saved")));
    assert_eq!(stranger.read("data/revoked"), hq.read("saved/revoked"));
}

#[test]
fn a_revocation_reaches_a_key_that_a_restore_has_forgotten_and_no_renewal_undoes_it() {
    let mut hq = Node::hq();
    let shop = hq.invite("shop");
    hq.ok("backup saved");
    // Each is a generation higher, so the last is well ahead of the clock.
    for _ in 0..30 {
        hq.ok("invite shop --renew --out -");
    }
    hq.ok("invite shop --renew --out renewal");
    shop.ok(&format!("join {}", hq.path("renewal")));
    hq.kill();
    hq.ok("restore saved --replace");
    hq.start(&[]);
    hq.ok("revoke shop");
    wait_until("shop is shut out", || shop.run("ping hq").errors.contains("has been revoked"));
    hq.run("invite shop --renew --out -").says(1, &["has been revoked", "--replace"]);
}

#[test]
fn each_join_keeps_the_former_identity_and_an_export_takes_the_network_s_key_from_all() {
    let mut hq = Node::hq();
    let files = ["data/identity.replaced", "data/identity.replaced.2"];
    let former = files.map(|_| {
        let identity = hq.read("data/identity");
        hq.feed("join -", hq.ok("invite hq --renew --out -")).exits(0);
        identity
    });
    assert_eq!(files.map(|file| hq.read(file)), former);
    hq.kill();
    hq.ok("authority export safe");
    for (file, with_key) in files.iter().zip(former) {
        assert!((1..with_key.len()).contains(&hq.read(file).len()), "{file}");
    }
}

#[test]
fn a_name_is_not_invited_while_it_is_an_alias() {
    let hq = Node::hq();
    hq.ok("peer alias till hq");
    hq.run("invite Till --out -").says(1, &["alias of hq", "peer alias till --remove"]);
    hq.ok("peer alias till --remove");
    hq.ok("invite till --out -");
}

#[test]
fn resuming_only_a_host_does_not_count_the_queues_that_stay_paused() {
    let hq = Node::hq();
    hq.ok("peer set ship 127.0.0.1:1");
    for target in ["ship", "ship/cargo"] {
        hq.ok(&format!("outgoing pause {target}"));
    }
    for queue in ["cargo", "mail"] {
        hq.send(&format!("net.msmq://ship/private/{queue} waiting"));
    }
    assert_eq!(hq.json("outgoing resume ship --host-only")["count"], 1);
}
