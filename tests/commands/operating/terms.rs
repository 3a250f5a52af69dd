//! The ways to give a link terms, and to take them back.

use std::fs;

use serde_json::{Value, json};

use crate::node::{Node, wait_until};

fn terms(node: &Node) -> Value {
    node.json("peer list")[0]["terms"].clone()
}

#[test]
fn each_term_is_set_and_taken_back_by_itself() {
    let (shop, _hq) = Node::pair();
    for (options, left) in [
        ("--metered --compress --rate 8kB/s", "metered, compress, rate 64kbit"),
        ("--no-metered --rate none --min-priority 5", "compress, min-priority 5"),
        ("--no-compress --min-priority none", "none"),
    ] {
        let said = shop.ok(&format!("peer set hq {options}"));
        assert_eq!(said.trim_end(), format!("terms for the link to hq: {left}"));
    }
    let refused = shop.run("peer set hq --rate 64k");
    assert!(refused.status != Some(0) && refused.errors.contains("64kbit"), "{}", refused.errors);
}

#[test]
fn an_invitations_terms_reach_both_ends_and_stay_taken_back() {
    let (hq, mut ship) = (Node::hq(), Node::new("ship"));
    hq.ok(&format!("invite ship --metered --via {} --out {}", hq.listen, ship.path("invitation")));
    ship.start(&["--invite", "invitation"]);
    wait_until("hq knows the terms", || terms(&hq)["metered"] == true);
    ship.ok("peer set hq --no-metered");
    ship.restart();
    assert_eq!(terms(&ship)["metered"], false);
}

#[test]
fn the_settings_file_gives_terms() {
    let (mut shop, _hq) = Node::pair();
    let settings = "[peers.HQ]\ncompress = true\nrate = '2 Mbit/s'\nmin_priority = 4\n";
    fs::write(shop.path("data/waypost.toml"), settings).unwrap();
    shop.restart();
    let expected = json!({"metered": false, "compress": true, "rate": "2Mbit", "min_priority": 4});
    assert_eq!(terms(&shop), expected);
}

#[test]
fn a_reload_changes_the_terms_of_an_open_link_unless_it_declares_only_an_address() {
    let (shop, hq) = Node::pair();
    let reload = |lines: &str| {
        fs::write(shop.path("data/waypost.toml"), format!("[peers.hq]\n{lines}")).unwrap();
        shop.ok("reload");
    };
    reload("rate = '64kbit'");
    wait_until("hq knows the rate", || terms(&hq)["rate"] == "64kbit");
    shop.run("peer set hq --metered").says(1, &["is declared", "waypost reload"]);
    reload("compress = true");
    wait_until("hq knows that the rate is lifted", || terms(&hq)["rate"].is_null());

    let only_address = format!("address = '{}'", hq.listen);
    reload(&only_address);
    shop.ok("peer set hq --metered");
    reload(&only_address);
    let expected = json!({"metered": true, "compress": true, "rate": null, "min_priority": null});
    assert_eq!(terms(&shop), expected);
}
