//! Lost answers, repeated keys, and leases that end.

use waypost_api::{
    Command, Commit, Confirm, ErrorCode, Filter, IncidentKind, Machines, Message, Numbering, Peek,
    Properties, QueueSettings, Reply, Sending, Settle, Source, Take, Verdict,
};
use waypost_engine::io::Input;
use waypost_sim::{Node, World, address, bodies, destination, hours, millis, seconds};

use crate::orders;

fn hq() -> (World, Node) {
    let mut world = World::seeded();
    let hq = world.add("hq");
    world.create_queue(hq, "orders");
    (world, hq)
}

fn keyed(body: &'static str) -> Message {
    Message::new(body)
        .with_properties(Properties { key: Some("order 7".into()), ..Default::default() })
}

/// The first commit of a new session, and its repeat.
fn numbered(world: &mut World, node: Node, commit: Commit) -> [Commit; 2] {
    let Reply::Session(session) = world.call(node, Command::OpenSession) else { panic!() };
    [false, true].map(|repeat| Commit {
        numbering: Some(Numbering { session, number: 1, confirmed_below: 1, repeat }),
        ..commit.clone()
    })
}

fn completion(held: &waypost_api::Delivery) -> Commit {
    let settles = vec![Settle { lease: held.lease.unwrap(), verdict: Verdict::Complete }];
    Commit { settles, ..Commit::default() }
}

#[test]
fn a_repeated_key_gives_one_message_and_one_id_whenever_it_is_repeated() {
    let (mut world, hq) = hq();
    let sends = vec![Sending { to: destination("orders"), messages: vec![keyed("order")] }];
    let commit = Command::Commit(Commit { sends, ..Commit::default() });
    let lost = world.connect(hq);
    world.request(lost, commit.clone());
    world.disconnect(lost);

    let rivals =
        [world.connect(hq), world.connect(hq)].map(|client| world.request(client, commit.clone()));
    let repeats = rivals.map(|ticket| match world.wait(ticket) {
        Ok(Reply::Committed(committed)) => committed.outcome(0).unwrap(),
        other => panic!("{other:?}"),
    });
    let stored = world.receive_all(hq, "orders");
    assert_eq!(bodies(&stored), ["order"]);
    assert!(repeats.iter().all(|sent| sent.duplicate && sent.id == stored[0].id));

    world.power_cycle(hq);
    assert_eq!(world.try_send(hq, "orders", keyed("order")), Ok(repeats[0]));
    let conflict = world.try_send(hq, "orders", keyed("another order")).unwrap_err();
    assert_eq!(conflict.code, ErrorCode::KeyConflict);
    assert_eq!(world.drain(hq, "orders"), [""; 0]);
}

#[test]
fn a_key_outlasts_its_message_its_segment_and_the_tables_until_its_window_ends() {
    let (mut world, hq) = hq();
    let first = world.try_send(hq, "orders", keyed("the first order")).unwrap();
    world.send_all(hq, "orders", &orders(0..3000));
    assert_eq!(world.drain(hq, "orders").len(), 3001);
    world.run_until("its segment is gone", |world| {
        world.disk(hq).segments()[0].as_str() > "000000000005"
    });
    world.power_cut(hq);
    world.tables(hq).delete();
    world.start(hq);
    world.run_for(hours(23));
    let repeat = world.try_send(hq, "orders", keyed("the first order")).unwrap();
    assert_eq!((repeat.id, repeat.duplicate), (first.id, true));
    assert_eq!(world.drain(hq, "orders"), [""; 0]);
    assert_eq!(world.tables(hq).temporary_files(), 1);

    world.run_for(hours(2));
    assert_eq!((world.tables(hq).rows(), world.tables(hq).temporary_files()), (0, 0));
    assert!(!world.try_send(hq, "orders", keyed("the first order")).unwrap().duplicate);
}

#[test]
fn a_steady_flow_needs_no_tables_but_a_backlog_is_found_through_them() {
    let (mut world, hq) = hq();
    for round in 0..100 {
        world.send_all(hq, "orders", &orders(20 * round..20 * round + 20));
        assert_eq!((world.drain(hq, "orders").len(), world.tables(hq).rows()), (20, 0));
    }
    let mut ids = Vec::new();
    for round in 0..6 {
        ids.push(world.send(hq, "orders", "marked"));
        world.send_all(hq, "orders", &orders(0..200 + round));
        for id in &ids {
            let peek =
                Peek { filter: Filter::Id(*id), ..Peek::first(Source::Queue(address("orders"))) };
            assert_eq!(bodies(&world.try_peek(hq, peek).unwrap()), ["marked"]);
        }
    }
    assert!(world.tables(hq).rows() > 0);
}

#[test]
fn a_lease_that_ran_out_changes_nothing_and_never_matches_a_later_delivery() {
    for restart in [false, true] {
        let (mut world, hq) = hq();
        world.send(hq, "orders", "order");
        let take = Take { lease: seconds(5), ..Take::one(address("orders")) };
        let stale = world.try_take(hq, take).unwrap().remove(0);
        world.run_for(seconds(6));
        if restart {
            world.power_cycle(hq);
        }
        let other = world.connect(hq);
        let taken = world.call_on(other, Command::Take(Take::one(address("orders"))));
        let Ok(Reply::Messages(current)) = taken else { panic!() };
        assert_ne!(current[0].lease, stale.lease);

        for verdict in [Verdict::Complete, Verdict::Release, Verdict::Fail { error: "late".into() }]
        {
            assert_eq!(
                world.try_settle(hq, &stale, verdict).unwrap_err().code,
                ErrorCode::LeaseLost
            );
        }
        let leases = vec![stale.lease.unwrap()];
        let renewal = world.call(hq, Command::Renew { leases: leases.clone(), lease: seconds(5) });
        assert_eq!(renewal, Reply::Lost(leases));
        assert_eq!(world.queue(hq, "orders").leased, 1);
        world.settle(hq, &current[0], Verdict::Complete);
    }
}

#[test]
fn the_messages_of_a_frozen_consumer_or_a_killed_node_come_back_ahead_of_newer_ones() {
    for node_dies in [false, true] {
        let (mut world, hq) = hq();
        world.send_all(hq, "orders", &orders(0..10));
        let frozen = world.connect(hq);
        let take = Take { max: 5, lease: seconds(30), ..Take::one(address("orders")) };
        world.call_on(frozen, Command::Take(take)).unwrap();
        assert_eq!(world.queue(hq, "orders").leased, 5);
        if node_dies {
            world.kill(hq);
            world.start(hq);
        } else {
            world.run_for(millis(30_010));
        }
        assert_eq!(world.queue(hq, "orders").leased, 0);
        assert_eq!(world.drain(hq, "orders"), orders(0..10));
    }
}

#[test]
fn a_completion_whose_answer_was_lost_is_confirmed_again_and_takes_no_other_message() {
    let (mut world, hq) = hq();
    world.send_all(hq, "orders", &orders(0..2));
    let held = world.take(hq, "orders").unwrap();
    let [first, repeat] = numbered(&mut world, hq, completion(&held));
    let client = world.client(hq);
    world.request(client, Command::Commit(first));
    world.run_for(millis(50));
    world.power_cycle(hq);
    assert_eq!(world.try_commit(hq, repeat).unwrap().refused_settles, []);
    assert_eq!(world.drain(hq, "orders"), orders(1..2));
}

/// Found by seeded runs.
#[test]
fn a_repeated_completion_is_not_confirmed_if_it_never_reached_the_other_machine() {
    let mut world = World::seeded();
    let (shop, hq) = world.pair("shop", "hq");
    world.create_queue_with(
        hq,
        "orders",
        QueueSettings { allow_read: Machines::All, ..Default::default() },
    );
    world.send(hq, "orders", "order");
    let held = world.take(shop, "orders@hq").unwrap();
    let [first, repeat] = numbered(&mut world, shop, completion(&held));
    world.cut_link(shop, hq);
    let client = world.client(shop);
    world.request(client, Command::Commit(first));
    world.run_for(seconds(2));
    world.restart(shop);
    let refused = world.try_commit(shop, repeat).unwrap().refused_settles;
    assert_eq!(refused[0].1.code, ErrorCode::Unreachable);
    assert_eq!(world.queue(hq, "orders").messages, 1);
}

#[test]
fn a_settle_that_nobody_awaits_is_still_confirmed_only_once_it_is_on_disk() {
    let (mut world, hq) = hq();
    world.send(hq, "orders", "A");
    let lease = world.take(hq, "orders").unwrap().lease.unwrap();
    let settles = vec![Settle { lease, verdict: Verdict::Complete }];
    world
        .try_commit(hq, Commit { settles, confirm: Confirm::AfterLazySync, ..Commit::default() })
        .unwrap();
    world.power_cycle(hq);
    assert_eq!(world.queue(hq, "orders").messages, 0);
}

#[test]
fn dismissing_leaves_the_incidents_that_came_after_those_seen() {
    let (mut world, hq) = hq();
    let mut report = |text: &str| {
        world.input(hq, Input::Incident { kind: IncidentKind::Damage, text: text.into() });
        world.run_for(seconds(1));
        world.status(hq).incidents.pop().unwrap()
    };
    let (seen, later) = (report("seen"), report("later"));
    assert_eq!(world.call(hq, Command::DismissIncidents(seen.at)), Reply::Count(1));
    world.power_cycle(hq);
    assert_eq!(world.status(hq).incidents, [later]);
}
