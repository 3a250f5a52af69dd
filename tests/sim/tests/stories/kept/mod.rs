//! Messages that outlive their receiver's disk, because their sender keeps copies.

mod flags;
mod losses;
mod origins;
mod reports;
mod room;
mod room_for_bodies;

use waypost_api::{Command, Delivery, QueueSettings};
use waypost_sim::{Node, World, bodies, is_flagged, seconds};

/// Starts the stopped `receiver`, and runs until `sender` has linked with it and sent all it has to.
#[track_caller]
fn bring_back(world: &mut World, sender: Node, receiver: Node) {
    world.start(receiver);
    world.run_until("the two have linked", |world| {
        let name = world.name(receiver).clone();
        world.status(sender).peers.iter().any(|peer| peer.name == name && peer.transport.is_some())
    });
    world.run_for(seconds(60));
    world.run_until_delivered();
}

#[track_caller]
fn lose_disk(world: &mut World, sender: Node, receiver: Node) {
    world.wipe(receiver);
    bring_back(world, sender, receiver);
}

#[track_caller]
fn assert_all_flagged(found: &[Delivery]) {
    let unflagged: Vec<_> = found.iter().filter(|found| !is_flagged(found)).cloned().collect();
    assert_eq!(bodies(&unflagged), [""; 0], "these are not flagged");
}

/// Completes the first `count` messages of `orders`.
#[track_caller]
fn complete(world: &mut World, node: Node, count: usize) {
    for _ in 0..count {
        let held = world.take(node, "orders").unwrap();
        world.settle(node, &held, waypost_api::Verdict::Complete);
    }
}

fn create_if_missing(name: &str, settings: QueueSettings) -> Command {
    Command::CreateQueue { name: name.parse().unwrap(), settings, if_missing: true }
}
