//! Faults and features as stories, on the simulator. `WAYPOST_SEED` gives them other timings.

#![allow(clippy::unwrap_used)]

mod body_files;
mod capabilities;
mod clients;
mod crashes;
mod damage;
mod fleet;
mod formats;
mod host_names;
mod identity;
mod kept;
mod meddling;
mod memory;
mod names;
mod outages;
mod queues;
mod reloading;
mod seeds;
mod space;
mod terms;
mod transfers;
mod upgrades;

use std::ops::Range;

use waypost_api::{Command, Term};
use waypost_sim::{Node, World};

/// Bodies for a range of numbers.
fn orders(numbers: Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("order {number:05}")).collect()
}

/// Two machines, with the queue `orders` on the second. It outlasts a wipe.
fn ship_and_shore(mut world: World) -> (World, Node, Node) {
    let ship = world.add("ship");
    let shore = world.add_with("shore", |setup| {
        setup.config.queues.insert("orders".parse().expect("a name"), Default::default());
    });
    (world, ship, shore)
}

/// Changes one of `node`'s terms for its link to `peer`.
fn set_term(world: &mut World, node: Node, peer: Node, term: Term) {
    let name = world.name(peer).clone();
    world.call(node, Command::ChangeTerms { name, changes: vec![term] });
}

#[track_caller]
fn assert_mentions(texts: &[String], part: &str) {
    assert!(texts.iter().any(|text| text.contains(part)), "no {part:?} in {texts:#?}");
}
