use waypost_proto::api::{QueueSettings, Verdict};
use waypost_proto::{Class, ErrorCode, Message, Properties};
use waypost_sim::{bodies, days, hours, minutes, seconds};

use super::{classes, with_queue};

fn living(ttl: waypost_proto::Period) -> Properties {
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
