//! Going on after a break.

use bytes::Bytes;
use waypost_api::Properties;
use waypost_engine::io::Capabilities;
use waypost_sim::{World, seconds};

use super::{
    Large, SIZE, assert_receives, body_files, commit, run_until_no_files, run_until_sent,
    ship_and_shore,
};

#[test]
fn a_transfer_resumes_after_a_reset_and_a_power_cut_on_either_side() {
    for large in Large::ALL {
        let (mut world, ship, shore) = ship_and_shore();
        let mut sent = large.send(&mut world, ship, "orders@shore", 1);
        world.send(ship, "orders@shore", "behind it");
        sent.push("behind it".into());

        run_until_sent(&mut world, ship, 25);
        world.reset_link(ship, shore);
        run_until_sent(&mut world, ship, 50);
        world.power_cycle(shore);
        run_until_sent(&mut world, ship, 75);
        world.power_cycle(ship);
        assert_eq!(world.queue(shore, "orders").ready, 0);

        world.run_until_delivered();
        let cost = world.bytes_sent(ship) as f64 / SIZE as f64;
        assert!(cost < 1.3, "{large:?} took {cost} times its size");
        assert_receives(&mut world, shore, "orders", &sent);
        run_until_no_files(&mut world, shore);
        run_until_no_files(&mut world, ship);
    }
}

#[test]
fn a_small_message_arrives_on_a_link_that_never_lasts_for_all_of_it() {
    let (mut world, ship, shore) = ship_and_shore();
    world.set_bandwidth(8000);
    let body = "x".repeat(400_000);
    world.send(ship, "orders@shore", &body);
    for _ in 0..10 {
        world.run_for(seconds(15));
        world.reset_link(ship, shore);
    }
    assert_receives(&mut world, shore, "orders", &[body.into()]);
}

#[test]
fn a_partial_file_that_is_damaged_between_runs_is_sent_again() {
    for large in [Large::Inline, Large::File] {
        let (mut world, ship, shore) = ship_and_shore();
        let sent = large.send(&mut world, ship, "orders@shore", 1);
        run_until_sent(&mut world, ship, 50);
        world.kill(shore);
        world.disk(shore).alter(&body_files(&world, shore)[0], |bytes| bytes[70_000] ^= 1);
        world.start(shore);
        world.run_until_delivered();
        assert_receives(&mut world, shore, "orders", &sent);
    }
}

#[test]
fn a_receiver_that_is_put_back_from_a_copy_resumes_where_the_copy_was() {
    for large in Large::ALL {
        let (mut world, ship, shore) = ship_and_shore();
        let sent = large.send(&mut world, ship, "orders@shore", 1);
        run_until_sent(&mut world, ship, 30);
        let copy = world.snapshot(shore);
        run_until_sent(&mut world, ship, 80);
        world.restore(shore, &copy);
        world.start(shore);
        world.run_until_delivered();
        assert_receives(&mut world, shore, "orders", &sent);
    }
}

#[test]
fn a_sender_that_is_put_back_from_a_copy_does_not_deliver_twice() {
    for large in Large::ALL {
        let (mut world, ship, shore) = ship_and_shore();
        let sent = large.send(&mut world, ship, "orders@shore", 1);
        run_until_sent(&mut world, ship, 30);
        let copy = world.snapshot(ship);
        world.run_until_delivered();
        world.restore(ship, &copy);
        world.start(ship);
        world.run_until_delivered();
        assert_receives(&mut world, shore, "orders", &sent);
    }
}

#[test]
fn a_wiped_senders_next_message_is_not_joined_to_the_part_of_its_last() {
    for large in Large::ALL {
        let (mut world, ship, shore) = ship_and_shore();
        large.send(&mut world, ship, "orders@shore", 1);
        run_until_sent(&mut world, ship, 50);
        world.wipe(ship);
        world.start(ship);
        let sent = large.send(&mut world, ship, "orders@shore", 2);
        world.run_until_delivered();
        assert_receives(&mut world, shore, "orders", &sent);
        run_until_no_files(&mut world, shore);
    }
}

#[test]
fn bodies_with_the_same_length_and_checksum_stay_apart() {
    // All bodies that end in their own CRC-32 have one and the same CRC-32.
    let bodies = [1, 2].map(|fill| {
        let mut body = vec![fill; 100_000];
        body.extend(waypost_storage::Content::of(&body).digest.to_le_bytes());
        Bytes::from(body)
    });
    let (mut world, ship, shore) = ship_and_shore();
    commit(&mut world, ship, "orders@shore", &bodies, &[], &Properties::default());
    world.run_until_delivered();
    assert_receives(&mut world, shore, "orders", &bodies);
}

#[test]
fn a_peer_that_takes_no_transfers_gets_the_bodies_whole() {
    for large in Large::ALL {
        let mut world = World::seeded();
        let ship = super::add(&mut world, "ship");
        let shore = world.add_with("shore", |setup| setup.config.capabilities = Capabilities::NONE);
        world.create_queue(shore, "orders");
        let sent = large.send(&mut world, ship, "orders@shore", 1);
        world.run_until_delivered();
        assert_eq!(body_files(&world, shore), [""; 0]);
        assert_receives(&mut world, shore, "orders", &sent);
    }
}
