//! Nodes that are cloned, wiped or put back from a copy, and queues that come and go.

use waypost_api::{Command, IncidentKind, LaneState};
use waypost_engine::io::Capabilities;
use waypost_sim::{World, bodies, millis, minutes, seconds};

use crate::{assert_mentions, orders, ship_and_shore};

#[test]
fn a_running_clone_is_held_back_and_reported_and_neither_copy_loses_a_message() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..10));
    world.run_until_delivered();
    world.run_for(seconds(1));
    let twin = world.clone_machine(ship);
    world.start(twin);
    world.send_all(twin, "orders@shore", &orders(20..30));
    world.send_all(ship, "orders@shore", &orders(10..20));
    world.run_for(minutes(1));
    assert_mentions(&world.incidents(shore, IncidentKind::Clone), "ship");
    assert_eq!(world.drain(shore, "orders"), orders(0..20));
    let held = world.outgoing(twin).remove(0);
    assert_eq!((held.messages, held.state), (10, LaneState::Untrusted));

    // In turns, each gets its messages through.
    for (resting, running, batch) in [(ship, twin, 30..40), (twin, ship, 40..50)] {
        world.stop(resting);
        world.start(running);
        world.send_all(running, "orders@shore", &orders(batch));
        world.run_until_delivered();
    }
    assert_eq!(world.drain(shore, "orders"), orders(20..50));
}

#[test]
fn a_held_back_clone_delivers_its_messages_under_a_new_name() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.run_for(seconds(1));
    let twin = world.clone_machine(ship);
    world.start(twin);
    world.send(twin, "orders@shore", "from the twin");
    world.run_for(seconds(10));
    world.setup(twin).config.name = "tender".parse().unwrap();
    world.restart(twin);
    world.run_until_delivered();
    let arrived = world.receive_all(shore, "orders");
    assert_eq!(bodies(&arrived), ["first", "from the twin"]);
    assert_eq!(arrived[1].from.as_str(), "tender");
}

/// Found by seeded runs.
#[test]
fn what_a_clone_has_delivered_is_not_sent_again_by_the_original() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.cut_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(0..10));
    let twin = world.clone_machine(ship);
    world.start(twin);
    world.run_until("the twin has delivered", |world| world.outgoing(twin).is_empty());
    world.stop(twin);
    world.send_all(ship, "orders@shore", &orders(10..20));
    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(0..20));
}

#[test]
fn a_wiped_senders_low_numbers_are_not_taken_for_duplicates() {
    for generation in [0, 1] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        world.send_all(ship, "orders@shore", &orders(0..1000));
        world.run_until_delivered();
        world.wipe(ship);
        world.setup(ship).generation = generation;
        world.start(ship);
        world.send_all(ship, "orders@shore", &orders(1000..1010));
        world.run_until_delivered();
        assert_eq!(world.drain(shore, "orders"), orders(0..1010));
        assert_mentions(&world.incidents(shore, IncidentKind::Rollback), "ship");
    }
}

#[test]
fn a_wiped_receiver_of_the_last_release_gets_what_waits_and_the_sender_reports_what_it_lost() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.setup(shore).config.capabilities = Capabilities::NONE;
    world.restart(shore);
    world.send_all(ship, "orders@shore", &orders(0..1000));
    world.run_until_delivered();
    world.cut_one_way(shore, ship);
    world.send_all(ship, "orders@shore", &orders(1000..1500));
    world.run_for(millis(100));
    assert!(world.queue(shore, "orders").messages > 1000, "some were in flight");
    world.wipe(shore);
    world.reset_link(ship, shore);
    world.heal_link(ship, shore);
    world.start(shore);
    world.run_until_delivered();

    let arrived = world.receive_all(shore, "orders");
    assert_eq!(bodies(&arrived), orders(1000..1500));
    assert!(arrived[0].history.as_ref().unwrap().possibly_doubled);
    let losses = world.incidents(ship, IncidentKind::DataLost);
    assert_mentions(&losses, "between numbers 1 and 1000");
    assert_mentions(&losses, "may also have had");
}

#[test]
fn messages_wait_for_a_deleted_queue_and_its_successor_gets_no_duplicates() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(shore, "other");
    world.send_all(ship, "orders@shore", &orders(0..50));
    world.run_until_delivered();
    // These are stored, but the sender does not hear of it before the queue goes.
    world.cut_one_way(shore, ship);
    world.send_all(ship, "orders@shore", &orders(50..60));
    world.run_for(millis(100));
    assert_eq!(world.drain(shore, "orders"), orders(0..60));
    world.call(shore, Command::DeleteQueue("orders".parse().unwrap()));
    world.reset_link(ship, shore);
    world.heal_link(ship, shore);

    world.send_all(ship, "orders@shore", &orders(60..100));
    world.send(ship, "never@shore", "early");
    world.send(ship, "other@shore", "unhindered");
    world.run_for(minutes(1));
    assert_eq!(world.drain(shore, "other"), ["unhindered"]);
    let waiting = world.outgoing(ship).into_iter().map(|lane| (lane.messages, lane.state));
    assert!(waiting.eq([(1, LaneState::QueueMissing), (40, LaneState::QueueMissing)]));

    world.create_queue(shore, "orders");
    world.create_queue(shore, "never");
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(60..100));
    assert_eq!(world.drain(shore, "never"), ["early"]);
}

#[test]
fn a_sender_put_back_from_a_copy_doubles_nothing_and_its_new_messages_all_arrive() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.cut_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(0..100));
    let snapshot = world.snapshot(ship);
    world.heal_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(100..200));
    world.run_until_delivered();

    world.restore(ship, &snapshot);
    world.cut_link(ship, shore);
    world.start(ship);
    world.send_all(ship, "orders@shore", &orders(200..350));
    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(0..350));
    assert_mentions(&world.incidents(ship, IncidentKind::Rollback), "put back from a copy");
}

#[test]
fn a_restored_receiver_of_the_last_release_does_not_stall_the_lane_and_the_gap_is_reported() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.setup(shore).config.capabilities = Capabilities::NONE;
    world.restart(shore);
    world.send_all(ship, "orders@shore", &orders(0..100));
    world.run_until_delivered();
    let snapshot = world.snapshot(shore);
    world.send_all(ship, "orders@shore", &orders(100..200));
    world.run_until_delivered();
    let consumed = world.receive_all(shore, "orders");

    world.restore(shore, &snapshot);
    world.start(shore);
    world.send_all(ship, "orders@shore", &orders(200..210));
    world.run_until_delivered();
    let again = world.receive_all(shore, "orders");
    assert_eq!(bodies(&again), [orders(0..100), orders(200..210)].concat());
    assert!(again[..100].iter().zip(&consumed).all(|(again, first)| again.id == first.id));
    assert_mentions(&world.incidents(ship, IncidentKind::DataLost), "between numbers 101 and 200");
}

#[test]
fn marks_outlive_the_messages_and_their_segments() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.cut_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(0..1000));
    let undelivered = world.snapshot(ship);
    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders").len(), 1000);
    world.run_until("the old segments are gone", |world| {
        [ship, shore].iter().all(|node| world.disk(*node).segments()[0].as_str() > "000000000003")
    });
    for node in [ship, shore, ship, shore] {
        world.kill(node);
        world.start(node);
    }
    let sent_at = world.elapsed();
    world.send(ship, "orders@shore", "one more");
    world.run_until_delivered();
    assert!(world.elapsed().0 - sent_at.0 < 5000);
    assert_eq!(world.drain(shore, "orders"), ["one more"]);

    // Only the mark can tell that these thousand have been here.
    world.restore(ship, &undelivered);
    world.start(ship);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), [""; 0]);
}

/// Found by seeded runs.
#[test]
fn a_wiped_node_that_dials_while_it_is_dialled_is_no_clone_of_itself() {
    for seed in 0..20 {
        let (mut world, ship, shore) = ship_and_shore(World::new(seed));
        world.send(ship, "orders@shore", "order");
        world.run_until_delivered();
        world.stop(ship);
        world.wipe(ship);
        world.set_network_delay(millis(400));
        world.start(ship);
        world.send(ship, "orders@shore", "order");
        world.create_queue(ship, "orders");
        world.send(shore, "orders@ship", "order");
        world.run_until_delivered();
        assert_eq!(world.incidents(shore, IncidentKind::Clone), [""; 0]);
    }
}
