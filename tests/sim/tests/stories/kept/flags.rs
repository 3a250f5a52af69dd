//! What is flagged as possibly doubled after a loss, and what is not.

use waypost_api::{Commit, CommitMode, Message, Properties, Sending, Settle, Verdict};
use waypost_sim::{World, days, destination, is_flagged, millis, seconds};

use super::{assert_all_flagged, bring_back, lose_disk};
use crate::{orders, ship_and_shore};

#[test]
fn a_message_that_was_stored_without_an_ack_and_then_forgotten_is_flagged() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.drain(shore, "orders");
    world.run_until_unfinished(ship, 0);
    // The backup has the very mark that the sender has heard of.
    let backup = world.snapshot(shore);
    world.cut_one_way(shore, ship);
    world.send(ship, "orders@shore", "second");
    world.run_for(millis(100));
    assert_eq!(world.drain(shore, "orders"), ["second"]);

    world.restore_backup(shore, &backup);
    world.reset_link(ship, shore);
    world.heal_link(ship, shore);
    bring_back(&mut world, ship, shore);
    assert!(is_flagged(&world.take(shore, "orders").unwrap()));
}

#[test]
fn a_restore_flags_what_it_revives_wherever_that_moves_and_nothing_later() {
    let (mut world, _, shore) = ship_and_shore(World::seeded());
    world.send_all(shore, "orders", &orders(0..20));
    let backup = world.snapshot(shore);
    world.restore_backup(shore, &backup);
    world.start(shore);
    world.send(shore, "orders", "new");
    world.restart(shore);
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Poison { error: "no".into() });
    assert!(is_flagged(&world.take(shore, "orders;poison").unwrap()));
    let found = world.receive_all(shore, "orders");
    assert_all_flagged(&found[..19]);
    assert!(!is_flagged(&found[19]));
}

#[test]
fn a_transaction_that_settles_a_flagged_message_flags_its_sends() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(ship, "replies");
    world.send(ship, "orders@shore", "sent twice");
    world.run_until_delivered();
    lose_disk(&mut world, ship, shore);
    world.send(ship, "orders@shore", "sent once");
    world.run_until_delivered();
    while let Some(held) = world.take(shore, "orders") {
        let settles = vec![Settle { lease: held.lease.unwrap(), verdict: Verdict::Complete }];
        let messages = vec![Message::new("reply")];
        let sends = vec![Sending { to: destination("replies@ship"), messages }];
        let mode = CommitMode::Transaction;
        world.try_commit(shore, Commit { mode, sends, settles, ..Commit::default() }).unwrap();
    }
    world.run_until_delivered();
    let flags: Vec<_> = world.receive_all(ship, "replies").iter().map(is_flagged).collect();
    assert_eq!(flags, [true, false]);
}

#[test]
fn a_key_that_is_replayed_after_a_restore_arrives_flagged_until_the_key_window_is_over() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let keyed = |key: &str| Properties { key: Some(key.into()), ..Properties::default() };
    world.run_for(seconds(1));
    let backup = world.snapshot(ship);
    world.send_with(ship, "orders@shore", "order", keyed("one"));
    world.run_until_delivered();

    world.restore_backup(ship, &backup);
    world.start(ship);
    world.send_with(ship, "orders@shore", "order", keyed("one"));
    world.send(ship, "orders@shore", "without a key");
    world.run_until_delivered();
    world.stop(ship);
    world.step_clock_forward(ship, days(2));
    world.start(ship);
    world.send_with(ship, "orders@shore", "order", keyed("two"));
    world.run_until_delivered();
    let flags: Vec<_> = world.receive_all(shore, "orders").iter().map(is_flagged).collect();
    assert_eq!(flags, [false, true, false, false]);
}
