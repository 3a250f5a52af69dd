use waypost_api::{Class, Commit, ErrorCode, Message, Properties, QueueSettings, Sending, Verdict};
use waypost_sim::{Operation, bodies, days, destination, hours, millis, minutes, seconds};

use super::{classes, with_queue};
use crate::orders;

fn living(ttl: waypost_api::Period) -> Properties {
    Properties { time_to_be_received: Some(ttl), ..Properties::default() }
}

#[test]
fn a_month_away_expires_only_what_asked_for_it_and_leaves_no_gap() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.stop(shore);
    world.send(ship, "orders@shore", "before");
    world.send_with(
        ship,
        "orders@shore",
        "urgent",
        Properties { time_to_reach_queue: Some(hours(1)), ..Properties::default() },
    );
    world.send(ship, "orders@shore", "after");
    world.run_for(hours(2));
    world.stop(ship);
    world.run_for(days(30));
    world.start(ship);
    world.start(shore);
    world.run_until_delivered();

    assert_eq!(world.drain(shore, "orders"), ["before", "after"]);
    let dead = world.dead_letters(ship);
    assert_eq!(
        (bodies(&dead), classes(&dead)),
        (vec!["urgent".into()], vec![Class::ReachQueueTimeout])
    );
    assert!(!dead[0].history.as_ref().unwrap().outcome_unknown);
}

#[test]
fn a_message_that_expires_with_its_acknowledgment_lost_has_an_unknown_outcome() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.cut_one_way(shore, ship);
    world.send_with(
        ship,
        "orders@shore",
        "doubtful",
        Properties { time_to_reach_queue: Some(minutes(1)), ..Properties::default() },
    );
    world.run_for(minutes(2));

    assert_eq!(world.status(ship).totals.dead_lettered, 1);
    assert!(world.dead_letters(ship)[0].history.as_ref().unwrap().outcome_unknown);
    world.heal_link(ship, shore);
    world.send(ship, "orders@shore", "last");
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["first", "doubtful", "last"]);
    assert_eq!(world.status(ship).incidents, []);
}

#[test]
fn the_time_that_remains_travels_with_the_message_whatever_the_clocks_say() {
    for ship_is_ahead in [true, false] {
        let (mut world, ship, shore) = with_queue(QueueSettings::default());
        world.step_clock_forward(if ship_is_ahead { ship } else { shore }, days(1));
        world.cut_link(ship, shore);
        world.send_with(ship, "orders@shore", "short-lived", living(minutes(10)));
        world.run_for(minutes(6));
        world.heal_link(ship, shore);
        world.run_for(minutes(3));
        world.power_cycle(shore);
        assert_eq!(bodies(&world.peek(shore, "orders")), ["short-lived"]);

        world.run_for(seconds(90));
        assert_eq!(world.peek(shore, "orders"), []);
        assert_eq!(classes(&world.dead_letters(ship)), [Class::ReceiveTimeout]);
    }
}

#[test]
fn a_delayed_message_waits_at_its_destination() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send_with(
        ship,
        "orders@shore",
        "later",
        Properties { delay: Some(hours(1)), ..Properties::default() },
    );
    world.send(ship, "orders@shore", "now");
    world.run_until_delivered();
    world.stop(ship);
    world.run_for(minutes(59));
    world.power_cycle(shore);
    assert_eq!(world.drain(shore, "orders"), ["now"]);
    assert_eq!(world.queue(shore, "orders").delayed, 1);
    world.run_for(minutes(2));
    assert_eq!(world.drain(shore, "orders"), ["later"]);
}

#[test]
fn a_message_does_not_expire_in_a_consumers_hands() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    world.send_with(shore, "orders", "kept", living(seconds(10)));
    world.send_with(shore, "orders", "released", living(seconds(10)));
    let held = [(); 2].map(|()| world.take(shore, "orders").unwrap());
    world.run_for(seconds(30));
    world.settle(shore, &held[0], Verdict::Complete);
    world.settle(shore, &held[1], Verdict::Release);
    assert_eq!(world.take(shore, "orders"), None);
    world.run_for(seconds(2));
    assert_eq!(bodies(&world.dead_letters(shore)), ["released"]);
}

#[test]
fn a_delay_that_outlasts_the_time_to_live_is_refused() {
    let (mut world, ship, _) = with_queue(QueueSettings::default());
    let message = Message::new("never")
        .with_properties(Properties { delay: Some(hours(2)), ..living(hours(1)) });
    assert_eq!(world.try_send(ship, "orders@shore", message).unwrap_err().code, ErrorCode::Invalid);
}

fn delayed(delay: waypost_api::Period) -> Properties {
    Properties { delay: Some(delay), ..Properties::default() }
}

#[test]
fn a_step_of_the_clock_fires_no_timer_and_forgets_no_key_even_after_a_power_cut() {
    let settings =
        QueueSettings { journal: true, journal_age: Some(days(1)), ..QueueSettings::default() };
    let (mut world, _, shore) = with_queue(settings);
    let keyed = Properties { key: Some("k".into()), ..Properties::default() };
    world.send_with(shore, "orders", "invoice", keyed.clone());
    world.drain(shore, "orders");
    world.send_with(shore, "orders", "lives a day", living(days(1)));
    world.send_with(shore, "orders", "due in an hour", delayed(hours(1)));

    world.step_clock_forward(shore, days(3));
    world.run_for(minutes(2));
    world.power_cycle(shore);
    world.send_with(shore, "orders", "invoice", keyed);
    world.run_for(minutes(50));
    assert_eq!(world.drain(shore, "orders"), ["lives a day"]);
    assert_eq!(bodies(&world.peek(shore, "orders;journal")), ["invoice", "lives a day"]);

    world.run_for(minutes(10));
    assert_eq!(bodies(&world.peek(shore, "orders")), ["due in an hour"]);
    world.run_for(hours(25));
    assert_eq!(world.peek(shore, "orders;journal"), []);
}

#[test]
fn messages_with_one_delay_keep_their_order_over_a_wavering_link_and_restarts() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    for (index, order) in orders(0..60).iter().enumerate() {
        world.set_network_delay(millis(if index % 10 < 5 { 900 } else { 1 }));
        world.send_with(ship, "orders@shore", order, delayed(seconds(20)));
        if index % 5 == 4 {
            world.run_until_delivered();
            world.restart(shore);
        }
    }
    world.run_for(minutes(1));
    assert_eq!(world.drain(shore, "orders"), orders(0..60));
}

#[test]
fn messages_with_one_delivery_time_keep_their_order_here_and_over_a_wavering_link() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    for (from, to, due) in [(shore, "orders", minutes(10)), (ship, "orders@shore", minutes(30))] {
        for (order, step) in orders(0..20).into_iter().zip(0..) {
            world.set_network_delay(millis(400 - 20 * step));
            let commit = Commit {
                sends: vec![Sending { to: destination(to), messages: vec![Message::new(order)] }],
                delivery_times: [(0, due.0)].into(),
                ..Commit::default()
            };
            world.try_commit(from, commit).unwrap();
            world.run_until_delivered();
        }
        assert_eq!(world.queue(shore, "orders").delayed, 20);
        world.run_for(due);
        assert_eq!(world.drain(shore, "orders"), orders(0..20));
    }
}

#[test]
fn overdue_messages_with_one_delay_keep_their_order_among_shorter_delays() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    for (order, number) in orders(0..200).iter().zip(0..) {
        world.send_with(shore, "orders", order, delayed(hours(1)));
        world.send_with(shore, "orders", "other", delayed(seconds(1000 - number)));
    }
    world.stop(shore);
    world.run_for(hours(2));
    world.start(shore);
    world.run_for(seconds(5));
    let mut received = world.drain(shore, "orders");
    received.retain(|body| body != "other");
    assert_eq!(received, orders(0..200));
}

/// Found by seeded runs.
#[test]
fn a_failed_read_lets_no_delayed_message_overtake_another() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    for order in orders(0..200) {
        world.send_with(shore, "orders", &order, delayed(minutes(1)));
    }
    world.restart(shore);
    world.run_for(seconds(50));
    world.disk(shore).fail_next(Operation::Read);
    world.run_for(minutes(1));
    assert_eq!(world.drain(shore, "orders"), orders(0..200));
}

#[test]
fn time_in_transit_counts_against_a_messages_timers() {
    let to_reach = Properties { time_to_reach_queue: Some(seconds(3)), ..Properties::default() };
    for short_lived in [living(seconds(3)), to_reach] {
        let (mut world, ship, shore) = with_queue(QueueSettings::default());
        world.send(ship, "orders@shore", "before");
        world.run_until_delivered();
        world.set_network_delay(seconds(4));
        world.send_with(ship, "orders@shore", "short-lived", short_lived);
        world.send_with(ship, "orders@shore", "long-lived", living(minutes(5)));
        world.run_for(minutes(1));
        assert_eq!(world.drain(shore, "orders"), ["before", "long-lived"]);
        assert_eq!(classes(&world.dead_letters(ship)), [Class::ReachQueueTimeout]);
    }
}
