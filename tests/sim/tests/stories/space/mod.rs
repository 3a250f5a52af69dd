//! Full disks, limits, slow disks, and space given back.

mod draining;
mod reclaiming;
mod sending_to_many;

use waypost_api::{
    Action, Command, Commit, Error, ErrorCode, LaneState, Message, QueueSettings, Select, Sending,
    Source, Take, Verdict,
};
use waypost_sim::{Node, World, address, bodies, destination, millis, minutes, seconds};

use crate::{assert_mentions, orders, ship_and_shore};

/// Returns what was accepted, and the first refusal.
fn send_until_refused(world: &mut World, node: Node, to: &str) -> (Vec<String>, Error) {
    let mut accepted = Vec::new();
    for body in orders(0..20_000) {
        match world.try_send(node, to, Message::new(body.clone())) {
            Ok(_) => accepted.push(body),
            Err(refusal) => return (accepted, refusal),
        }
    }
    panic!("nothing was refused");
}

#[test]
fn a_full_disk_refuses_sends_and_still_starts_drains_purges_and_forwards() {
    for filled_by_messages in [true, false] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        world.create_queue(ship, "local");
        world.create_queue(ship, "junk");
        world.cut_link(ship, shore);
        world.send_all(ship, "orders@shore", &orders(0..300));
        world.send_all(ship, "junk", &orders(0..300));
        let disk = world.disk(ship);
        disk.limit(disk.used_bytes() + if filled_by_messages { 100_000 } else { 0 });
        let (accepted, refusal) = send_until_refused(&mut world, ship, "local");
        assert_eq!(refusal.code, ErrorCode::DiskFull);

        world.power_cycle(ship);
        world.restart(ship);
        let large = Message::new(vec![0; 200_000]);
        assert_eq!(world.try_send(ship, "local", large).unwrap_err().code, ErrorCode::DiskFull);
        assert_mentions(&world.status(ship).problems, "the disk is full");

        assert_eq!(world.drain(ship, "local"), accepted);
        let (source, select) = (Source::Queue(address("junk")), Select::All);
        world.call(ship, Command::Transfer { source, select, action: Action::Discard });
        world.heal_link(ship, shore);
        world.run_until_delivered();
        assert_eq!(world.drain(shore, "orders"), orders(0..300));

        // What was drained makes room, though nothing else has been freed.
        world.run_for(seconds(10));
        world.send(ship, "local", "again");
        assert_eq!(world.status(ship).problems, [""; 0]);
    }
}

#[test]
fn senders_keep_their_messages_while_the_receivers_disk_is_full() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.run_for(seconds(1));
    world.disk(shore).fill();
    world.send_all(ship, "orders@shore", &orders(0..2000));
    world.run_for(seconds(10));
    assert_eq!(world.outgoing(ship)[0].state, LaneState::DiskFull);
    world.disk(shore).mend();
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(0..2000));
}

#[test]
fn a_folder_that_cannot_be_written_is_named_and_the_node_recovers_by_itself() {
    let mut world = World::seeded();
    let hq = world.add("hq");
    world.create_queue(hq, "orders");
    world.disk(hq).freeze_names();
    let (mut accepted, refusal) = send_until_refused(&mut world, hq, "orders");
    assert!(refusal.message.contains("log/0000") && refusal.message.contains("permission denied"));
    world.run_for(minutes(1));
    assert_mentions(&world.status(hq).problems, "permission denied");
    world.disk(hq).mend();
    world.run_for(seconds(2));
    world.send(hq, "orders", "again");
    accepted.push("again".into());
    world.power_cycle(hq);
    assert_eq!(world.drain(hq, "orders"), accepted);
}

#[test]
fn a_few_old_messages_do_not_pin_the_log_and_keep_their_order() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.cut_link(ship, shore);
    for queue in ["busy", "unread", "leased"] {
        world.create_queue(ship, queue);
    }
    let mut held = Vec::new();
    for survivor in orders(0..40) {
        for queue in ["unread", "leased", "orders@shore"] {
            world.send(ship, queue, &survivor);
        }
        let take = Take { lease: minutes(60), ..Take::one(address("leased")) };
        held.extend(world.try_take(ship, take).unwrap());
        world.send_all(ship, "busy", &vec!["x".repeat(500); 100]);
        assert_eq!(world.drain(ship, "busy").len(), 100);
    }
    world.run_for(minutes(2));
    let (live, segment) = (world.status(ship).message_bytes, world.setup(ship).segment_bytes);
    let used = world.disk(ship).used_bytes();
    // With checkpoints that are as large as half a segment, the reserve is nine segments.
    assert!(used <= 3 * live + (9 + 13) * segment, "{used} bytes on disk for {live}, after 2 MB");

    world.settle(ship, &held[0], Verdict::Complete);
    world.power_cycle(ship);
    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(world.drain(ship, "unread"), orders(0..40));
    assert_eq!(world.drain(ship, "leased"), orders(1..40));
    assert_eq!(world.drain(shore, "orders"), orders(0..40));
}

#[test]
fn a_hundred_and_fifty_full_queues_hold_up_no_other_and_each_resumes() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let delivery_time = |world: &mut World| {
        let sent_at = world.elapsed();
        world.send(ship, "orders@shore", "urgent");
        let take = Take { wait: minutes(1), ..Take::one(address("orders")) };
        assert_eq!(bodies(&world.try_take(shore, take).unwrap()), ["urgent"]);
        world.elapsed().0 - sent_at.0
    };
    let unhindered = delivery_time(&mut world);
    let names: Vec<String> = (0..150).map(|number| format!("full{number}")).collect();
    for name in &names {
        world.create_queue_with(
            shore,
            name,
            QueueSettings { quota_bytes: Some(200), ..Default::default() },
        );
        world.send_all(ship, &format!("{name}@shore"), &orders(0..10));
    }
    world.run_for(seconds(1));
    let lanes = world.outgoing(ship);
    assert!(lanes.len() == 150 && lanes.iter().all(|lane| lane.state == LaneState::QueueFull));
    assert!(delivery_time(&mut world) <= unhindered + 10);

    for name in &names {
        let mut received = Vec::new();
        world.run_until("the queue has had all its messages", |world| {
            assert!(world.queue(shore, name).bytes <= 200);
            received.extend(world.drain(shore, name));
            received.len() >= 10
        });
        assert_eq!(received, orders(0..10));
    }
}

#[test]
fn a_receiver_with_a_stalled_disk_slows_its_sender_keeps_its_link_and_answers_status() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "order");
    world.run_until_delivered();
    world.run_for(seconds(1));
    let (connections, mut sent) = (world.connections_made(), 0);
    for sync_time in [seconds(2), seconds(60)] {
        world.setup(shore).sync_time = sync_time;
        let bytes_before = world.bytes_sent(ship);
        world.send_all(ship, "orders@shore", &orders(sent..sent + 3000));
        sent += 3000;
        world.run_for(millis(sync_time.0 / 3));
        let credit = world.setup(shore).config.tuning.lane_credit;
        assert!(
            world.bytes_sent(ship) - bytes_before < 3 * credit,
            "the sender does not hold back"
        );
        let asked_at = world.elapsed();
        world.status(shore);
        assert_eq!(world.elapsed(), asked_at);
        world.run_for(sync_time);
        world.setup(shore).sync_time = millis(1);
        world.run_until_delivered();
    }
    assert_eq!(world.connections_made(), connections);
    assert_eq!(world.drain(shore, "orders")[1..], orders(0..sent));
}

#[test]
fn at_the_outgoing_limit_new_sends_are_refused_and_the_old_ones_all_arrive() {
    for has_met_shore in [true, false] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        world.setup(ship).config.max_outgoing_bytes = Some(20_000);
        world.setup(ship).config.max_store_bytes = Some(20_100);
        world.restart(ship);
        if has_met_shore {
            world.send(ship, "orders@shore", "hello");
            world.run_until_delivered();
            world.drain(shore, "orders");
        }
        world.stop(shore);
        let (accepted, refusal) = send_until_refused(&mut world, ship, "orders@shore");
        assert_eq!(refusal.code, ErrorCode::QueueFull);
        world.power_cycle(ship);
        assert!(world.try_send(ship, "orders@shore", Message::new("one too many")).is_err());
        world.start(shore);
        world.run_until_delivered();
        assert!(accepted.len() > 400);
        assert_eq!(world.drain(shore, "orders"), accepted);
    }
}

#[test]
fn a_message_over_the_receivers_limit_for_all_messages_does_not_block_its_lane() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.setup(shore).config.max_store_bytes = Some(10_000);
    world.restart(shore);
    let messages = vec![Message::new(vec![0; 20_000]), Message::new("next")];
    let sends = vec![Sending { to: destination("orders@shore"), messages }];
    world.try_commit(ship, Commit { sends, ..Commit::default() }).unwrap();
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["next"]);
    assert_eq!(world.dead_letters(ship)[0].class(), waypost_api::Class::TooLarge);
}
