//! Receivers that come back wiped, restored, repaired or replaced.

use waypost_api::{
    Action, Class, Command, Host, IncidentKind, LaneState, Message, Outgoing, Properties,
    QueueSettings, Select, Source, Steer, Verdict,
};
use waypost_engine::io::Capabilities;
use waypost_sim::{World, address, bodies, hours, is_flagged, millis, minutes, seconds};

use super::{assert_all_flagged, bring_back, complete, create_if_missing, lose_disk};
use crate::{assert_mentions, orders, ship_and_shore};

#[test]
fn a_wiped_receiver_gets_its_unfinished_messages_again_in_order_and_ahead_of_new_ones() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    for first in [0, 100, 200] {
        world.send_all(ship, "orders@shore", &orders(first..first + 100));
        world.run_until_delivered();
        world.power_cycle(ship);
    }
    complete(&mut world, shore, 40);
    world.run_until_unfinished(ship, 260);
    let before = world.peek(shore, "orders");

    world.wipe(shore);
    world.run_for(seconds(30));
    world.send_all(ship, "orders@shore", &orders(300..310));
    bring_back(&mut world, ship, shore);
    let after = world.receive_all(shore, "orders");
    assert_eq!(bodies(&after), orders(40..310));
    assert!(before.iter().zip(&after).all(|(before, after)| before.id == after.id));
    assert_all_flagged(&after[..260]);
    assert!(!after[260..].iter().any(is_flagged));
    for node in [ship, shore] {
        assert_eq!(world.incidents(node, IncidentKind::DataLost), [""; 0]);
    }
    world.run_until_unfinished(ship, 0);
    assert_eq!(world.kept(ship)[0].resent_total, 260);
}

#[test]
fn a_restored_receiver_gets_what_came_after_its_backup_with_no_new_send() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..20));
    world.run_until_delivered();
    let backup = world.snapshot(shore);
    world.send_all(ship, "orders@shore", &orders(20..50));
    world.run_until_delivered();
    complete(&mut world, shore, 30);
    world.run_until_unfinished(ship, 20);

    world.restore_backup(shore, &backup);
    bring_back(&mut world, ship, shore);
    let again = world.receive_all(shore, "orders");
    assert_eq!(bodies(&again), [orders(0..20), orders(30..50)].concat());
    assert_all_flagged(&again);
}

#[test]
fn a_sender_put_back_to_before_its_first_delivery_still_keeps_copies() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.cut_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(0..20));
    let snapshot = world.snapshot(ship);
    world.heal_link(ship, shore);
    world.run_until_delivered();

    world.restore(ship, &snapshot);
    bring_back(&mut world, shore, ship);
    lose_disk(&mut world, ship, shore);
    assert_eq!(bodies(&world.receive_all(shore, "orders")), orders(0..20));
}

#[test]
fn a_repair_leaves_gaps_which_the_sender_fills() {
    // The first is damaged below the checkpoint of a clean stop, and the second in the recent log.
    for is_stopped_cleanly in [true, false] {
        let (mut world, ship, shore) = ship_and_shore(World::seeded());
        for body in orders(0..12) {
            world.send(ship, "orders@shore", &body);
            world.run_until_delivered();
        }
        world.run_for(seconds(1));
        if is_stopped_cleanly {
            world.stop(shore)
        } else {
            world.kill(shore)
        }
        let disk = world.disk(shore);
        let (file, at) = disk.find(b"order 00005").unwrap();
        let damaged = if is_stopped_cleanly { at..at + 1 } else { at - 45..at + 30 };
        disk.alter(&file, |bytes| bytes[damaged].fill(0xee));
        world.repair(shore);
        bring_back(&mut world, ship, shore);

        let found = world.receive_all(shore, "orders");
        assert_eq!(bodies(&found), [orders(0..5), orders(6..12), orders(5..6)].concat());
        assert!(is_flagged(&found[11]));
        world.run_until_unfinished(ship, 0);
        assert_eq!(world.incidents(ship, IncidentKind::DataLost), [""; 0]);
    }
}

#[test]
fn a_replacement_under_another_name_gets_the_copies() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..30));
    world.run_until_delivered();
    world.kill(shore);
    world.run_for(minutes(1));
    let harbour = world.add("harbour");
    world.create_queue(harbour, "orders");
    world.call(ship, Command::RemovePeer("shore".parse().unwrap()));
    let (alias, name) = ("shore".parse().unwrap(), "harbour".parse().ok());
    world.call(ship, Command::Alias { alias, name });
    world.run_until("they have come", |world| world.peek(harbour, "orders").len() == 30);
    assert_eq!(world.drain(harbour, "orders"), orders(0..30));
}

#[test]
fn copies_wait_for_a_missing_queue_and_for_the_end_of_a_pause() {
    let mut world = World::seeded();
    let (ship, shore) = world.pair("ship", "shore");
    world.create_queue(shore, "orders");
    world.send_all(ship, "orders@shore", &orders(0..30));
    world.run_until_delivered();
    let outgoing = Outgoing { host: "shore".parse::<Host>().unwrap(), queue: None };
    world.call(ship, Command::Steer { outgoing: outgoing.clone(), steer: Steer::Pause });
    world.wipe(shore);
    world.start(shore);
    world.run_until("they are back on the lane", |world| !world.outgoing(ship).is_empty());
    assert_eq!(world.outgoing(ship)[0].state, LaneState::Paused);

    world.call(ship, Command::Steer { outgoing, steer: Steer::Resume });
    world.power_cycle(ship);
    world.run_for(seconds(10));
    let waiting = world.outgoing(ship).remove(0);
    assert_eq!((waiting.messages, waiting.state), (30, LaneState::QueueMissing));
    world.call(shore, create_if_missing("orders", QueueSettings::default()));
    world.run_until_delivered();
    assert_all_flagged(&world.peek(shore, "orders"));
    assert_eq!(world.drain(shore, "orders"), orders(0..30));
}

#[test]
fn poison_retrying_and_delayed_messages_come_back_with_the_time_left_on_their_timers() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let subqueue = |name: &str| Verdict::Move { subqueue: name.parse().ok() };
    let poison = Verdict::Poison { error: "no".into() };
    for (body, verdict) in [("poison", poison), ("retrying", subqueue("retry"))] {
        world.send(ship, "orders@shore", body);
        world.run_until_delivered();
        let held = world.take(shore, "orders").unwrap();
        world.settle(shore, &held, verdict);
    }
    let plain = Properties::default;
    for (body, with) in [
        ("delayed", Properties { delay: Some(minutes(8)), ..plain() }),
        ("hurried", Properties { time_to_reach_queue: Some(seconds(5)), ..plain() }),
        ("fresh", Properties { time_to_be_received: Some(hours(1)), ..plain() }),
        ("stale", Properties { time_to_be_received: Some(minutes(1)), ..plain() }),
    ] {
        world.send_with(ship, "orders@shore", body, with);
    }
    let sent_at = world.elapsed();
    world.run_until_delivered();
    world.wipe(shore);
    world.run_for(minutes(3));
    assert_eq!(world.dead_letters(ship), [], "a copy does not expire");
    bring_back(&mut world, ship, shore);

    let found = world.receive_all(shore, "orders");
    assert_eq!(bodies(&found), ["poison", "retrying", "hurried", "fresh"]);
    assert!(found[3].time_left.unwrap() < minutes(57));
    let dead = world.dead_letters(ship);
    assert_eq!(bodies(&dead), ["stale"]);
    assert_eq!(dead[0].history.as_ref().unwrap().reason, Some(Class::ReceiveTimeout));
    world.run_until("the delay is over", |world| world.queue(shore, "orders").messages == 1);
    let delay = millis(world.elapsed().0 - sent_at.0);
    assert!((seconds(479)..minutes(9)).contains(&delay), "{delay}");
}

#[test]
fn finished_messages_are_never_sent_again_however_they_ended() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(shore, "archive");
    world.send_all(ship, "orders@shore", &orders(0..6));
    world.run_until_delivered();
    let ids: Vec<_> = world.peek(shore, "orders").iter().map(|found| found.id).collect();
    let actions = [Action::Discard, Action::DeadLetter, Action::Move(address("archive"))];
    for (id, action) in ids[2..5].iter().zip(actions) {
        let (source, select) = (Source::Queue(address("orders")), Select::Ids(vec![*id]));
        world.call(shore, Command::Transfer { source, select, action });
    }
    complete(&mut world, shore, 1);
    world.run_until_unfinished(ship, 2);
    world.run_for(seconds(1));
    world.power_cycle(ship);

    lose_disk(&mut world, ship, shore);
    assert_eq!(world.drain(shore, "orders"), ["order 00001", "order 00005"]);
    assert_eq!(bodies(&world.dead_letters(ship)), ["order 00003"]);
}

#[test]
fn a_dead_letter_is_not_finished_until_its_sender_has_it() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "order");
    world.run_until_delivered();
    let outgoing = Outgoing { host: "ship".parse::<Host>().unwrap(), queue: None };
    world.call(shore, Command::Steer { outgoing, steer: Steer::Pause });
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Reject { error: "no".into() });
    world.run_for(seconds(10));
    assert_eq!(world.unfinished(ship), 1);
    lose_disk(&mut world, ship, shore);
    assert_eq!(world.drain(shore, "orders"), ["order"]);
}

#[test]
fn of_a_send_to_many_only_the_receiver_that_lost_it_gets_it_again() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let plant = world.add("plant");
    world.create_queue(plant, "orders");
    world.send_all(ship, "orders@shore,orders@plant", &orders(0..200));
    world.run_until_delivered();
    assert_eq!(world.drain(plant, "orders").len(), 200);
    world.run_until_unfinished(ship, 200);
    lose_disk(&mut world, ship, shore);
    assert_eq!(world.drain(shore, "orders"), orders(0..200));
    assert_eq!(world.drain(plant, "orders"), [""; 0]);
}

#[test]
fn a_large_body_is_kept_in_its_file_until_it_is_finished() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let mut body = vec![0; 2 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let timed = Properties { time_to_reach_queue: Some(seconds(20)), ..Properties::default() };
    let message = Message::new(body.clone()).with_properties(timed);
    world.try_send_file(ship, "orders@shore", message).unwrap();
    world.run_until_delivered();
    world.run_for(minutes(1));
    assert_eq!(world.body_files(ship).len(), 1);

    lose_disk(&mut world, ship, shore);
    let found = world.receive_all(shore, "orders");
    assert!(found[0].message.body == body && is_flagged(&found[0]));
    world.run_until("the file is gone", |world| world.body_files(ship).is_empty());
}

#[test]
fn nothing_is_kept_for_a_receiver_of_the_last_release_until_it_is_upgraded() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.setup(shore).config.capabilities = Capabilities::NONE;
    world.restart(shore);
    let id = world.send(ship, "orders@shore", "order 00000");
    world.send_all(ship, "orders@shore", &orders(1..10));
    world.run_until_delivered();
    assert_eq!(world.kept(ship), []);
    assert_eq!(world.await_finished(ship, "orders@shore", &[id], minutes(1)).unknown, 1);

    world.setup(shore).config.capabilities = Capabilities::ALL;
    world.restart(shore);
    world.send_all(ship, "orders@shore", &orders(10..20));
    world.run_until_delivered();
    lose_disk(&mut world, ship, shore);
    assert_eq!(world.drain(shore, "orders"), orders(10..20));
    assert_mentions(&world.incidents(ship, IncidentKind::DataLost), "between numbers 1 and 10:");
}
