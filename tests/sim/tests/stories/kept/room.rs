//! Copies give way, and a loss that this leaves is reported.

use waypost_api::{IncidentKind, Message};
use waypost_sim::{World, minutes, seconds};

use super::{complete, lose_disk};
use crate::{assert_mentions, orders, ship_and_shore};

#[test]
fn beyond_keep_size_the_oldest_copies_go_and_their_loss_is_reported_on_both_machines() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.setup(ship).config.keep_bytes = 4000;
    world.restart(ship);
    world.send_all(ship, "orders@shore", &orders(0..300));
    world.run_until_delivered();
    complete(&mut world, shore, 10);
    world.run_until_unfinished(ship, 290);
    let lane = world.kept(ship).remove(0);
    assert!((3800..=4000).contains(&lane.kept_bytes), "{lane:?}");
    assert_eq!(lane.unprotected_total, 300 - lane.kept);
    assert_mentions(&world.status(ship).problems, "raise keep_size");

    lose_disk(&mut world, ship, shore);
    let lost_through = 300 - lane.kept as u32;
    assert_eq!(world.drain(shore, "orders"), orders(lost_through..300));
    for node in [ship, shore] {
        let losses = world.incidents(node, IncidentKind::DataLost);
        assert_mentions(&losses, &format!("has lost {} of", lane.unprotected));
        assert_mentions(&losses, &format!("between numbers 11 and {lost_through} "));
    }
    assert_eq!(world.kept(ship)[0].lost_total, lane.unprotected);
    assert_eq!(world.status(ship).problems, [""; 0]);
}

#[test]
fn with_keeping_turned_off_a_loss_is_still_reported_and_finishing_is_still_seen() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.setup(ship).config.keep_bytes = 0;
    world.restart(ship);
    let id = world.send(ship, "orders@shore", "first");
    assert_eq!(world.await_finished(ship, "orders@shore", &[id], seconds(5)).unknown, 1);
    assert_eq!(world.status(ship).problems, [""; 0]);
    complete(&mut world, shore, 1);
    assert_eq!(world.await_finished(ship, "orders@shore", &[id], seconds(5)).finished, 1);

    world.send_all(ship, "orders@shore", &orders(0..10));
    world.run_until_delivered();
    lose_disk(&mut world, ship, shore);
    assert_eq!(world.drain(shore, "orders"), [""; 0]);
    assert_mentions(&world.incidents(shore, IncidentKind::DataLost), "between numbers 2 and 11 ");
}

#[test]
fn a_message_above_keep_size_pushes_no_other_copy_out() {
    let (mut world, ship, _) = ship_and_shore(World::seeded());
    world.setup(ship).config.keep_bytes = 4000;
    world.restart(ship);
    world.send_all(ship, "orders@shore", &orders(0..10));
    world.send(ship, "orders@shore", &"x".repeat(5000));
    world.run_until_delivered();
    let lane = world.kept(ship).remove(0);
    assert_eq!((lane.kept, lane.unprotected), (10, 1));
}

#[test]
fn copies_make_no_send_fail_at_a_limit_or_on_a_full_disk() {
    for is_limited_by_disk in [false, true] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        if is_limited_by_disk {
            world.run_for(seconds(1));
            world.disk(ship).limit(world.disk(ship).used_bytes() + 100_000);
        } else {
            let config = &mut world.setup(ship).config;
            (config.max_store_bytes, config.max_outgoing_bytes) = (Some(20_000), Some(10_000));
            world.restart(ship);
        }
        for _ in 0..500 {
            world.try_send(ship, "orders@shore", Message::new(vec![7; 1000])).unwrap();
            world.run_until_delivered();
        }
        let lane = world.kept(ship).remove(0);
        assert!(lane.kept > 0 && lane.unprotected > 300, "{lane:?}");
        assert_eq!(world.drain(shore, "orders").len(), 500);
        world.run_until_unfinished(ship, 0);
    }
}

#[test]
fn the_files_of_copies_give_way_to_sends_on_a_full_disk() {
    let (mut world, ship, _) = ship_and_shore(World::seeded());
    world.create_queue(ship, "local");
    world.try_send_file(ship, "orders@shore", Message::new(vec![7; 2 << 20])).unwrap();
    world.run_until_delivered();
    world.run_for(minutes(1));
    world.disk(ship).fill();
    for _ in 0..200 {
        world.try_send(ship, "local", Message::new(vec![7; 2000])).unwrap();
    }
    assert_eq!(world.kept(ship)[0].unprotected, 1);
}

#[test]
fn copies_give_way_to_a_large_body_on_a_full_disk() {
    let (mut world, ship, _) = ship_and_shore(World::seeded());
    world.run_for(seconds(1));
    world.disk(ship).limit(world.disk(ship).used_bytes() + (5 << 20));
    for _ in 0..4 {
        world.try_send_file(ship, "orders@shore", Message::new(vec![7; 2 << 20])).unwrap();
        world.run_until_delivered();
    }
    let lane = world.kept(ship).remove(0);
    assert_eq!((lane.kept, lane.unprotected), (2, 2));
}
