use waypost_api::{BlockerKind, Command, Delivery, Properties, QueueSettings, Take, Verdict};
use waypost_sim::{Node, World, address, bodies, minutes};

use super::{body, failure, with_queue};
use crate::orders;

fn take_ordered(world: &mut World, node: Node, max: u32) -> Vec<Delivery> {
    world
        .try_take(
            node,
            Take { max, ordered: true, lease: minutes(60), ..Take::one(address("orders")) },
        )
        .unwrap()
}

fn in_group(group: &str) -> Properties {
    Properties { group: Some(group.into()), ..Properties::default() }
}

#[test]
fn each_sending_machine_is_a_group_and_groups_run_side_by_side() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send_all(ship, "orders@shore", &orders(0..200));
    world.run_until_delivered();
    world.send(shore, "orders", "local");
    world.restart(shore);

    let first = take_ordered(&mut world, shore, 1);
    assert_eq!(bodies(&first), orders(0..1));
    assert_eq!(bodies(&take_ordered(&mut world, shore, 10)), ["local"]);
    assert_eq!(take_ordered(&mut world, shore, 10), []);
    let view = world.queue(shore, "orders");
    assert_eq!((view.ready, view.leased, view.held), (0, 2, 199));
    assert_eq!((view.blockers[0].id, view.blockers[0].kind), (first[0].id, BlockerKind::Leased));

    world.settle(shore, &first[0], Verdict::Complete);
    assert_eq!(bodies(&take_ordered(&mut world, shore, 1)), orders(1..2));
}

#[test]
fn interleaved_groups_each_keep_their_order_among_competing_consumers() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    let mut random = fastrand::Rng::with_seed(7);
    let mut expected = vec![Vec::new(); 5];
    for number in 0..300 {
        let group = random.usize(..5).min(random.usize(..5));
        expected[group].push(format!("{group} {number}"));
        world.send_with(
            shore,
            "orders",
            &format!("{group} {number}"),
            in_group(&group.to_string()),
        );
    }
    let (mut held, mut handled): (Vec<Delivery>, _) = (Vec::new(), vec![Vec::new(); 5]);
    let group_of = |delivery: &Delivery| usize::from(delivery.message.body[0] - b'0');
    while handled != expected {
        let taken = take_ordered(&mut world, shore, 1);
        assert!(taken.iter().all(|new| held.iter().all(|old| group_of(old) != group_of(new))));
        let is_free = |group: usize| {
            handled[group] != expected[group] && held.iter().all(|old| group_of(old) != group)
        };
        assert_eq!(taken.is_empty(), !(0..5).any(is_free));
        held.extend(taken);
        if random.bool() {
            let done = held.swap_remove(random.usize(..held.len()));
            let verdict = if random.u8(..4) == 0 { Verdict::Release } else { Verdict::Complete };
            if verdict == Verdict::Complete {
                handled[group_of(&done)].push(body(&done));
                assert!(expected[group_of(&done)].starts_with(&handled[group_of(&done)]));
            }
            world.settle(shore, &done, verdict);
        }
    }
}

#[test]
fn on_an_ordered_queue_a_resting_message_holds_back_its_group_through_a_restart() {
    let settings = QueueSettings {
        ordered: true,
        retries: 0,
        retry_delay: minutes(5),
        ..QueueSettings::default()
    };
    let (mut world, _, shore) = with_queue(settings);
    for (text, group) in [("A1", "a"), ("A2", "a"), ("B1", "b")] {
        world.send_with(shore, "orders", text, in_group(group));
    }
    let first = world.take(shore, "orders").unwrap();
    world.settle(shore, &first, failure("database is down"));
    world.power_cycle(shore);

    assert_eq!(world.drain(shore, "orders"), ["B1"]);
    let view = world.queue(shore, "orders");
    assert_eq!((view.ready, view.held, view.retrying), (0, 1, 1));
    assert_eq!(
        (view.blockers[0].id, view.blockers[0].error.as_deref()),
        (first.id, Some("database is down"))
    );

    world.run_for(minutes(6));
    assert_eq!(world.drain(shore, "orders"), ["A1", "A2"]);
}

#[test]
fn an_operator_releases_a_queue_that_a_consumer_holds_up() {
    let (mut world, _, shore) =
        with_queue(QueueSettings { ordered: true, ..QueueSettings::default() });
    world.send_all(shore, "orders", &orders(0..3));
    let stuck = take_ordered(&mut world, shore, 1).remove(0);
    world.call(shore, Command::ReleaseQueue("orders".parse().unwrap()));
    assert!(world.try_settle(shore, &stuck, Verdict::Complete).is_err());
    assert_eq!(world.drain(shore, "orders"), orders(0..3));
}

#[test]
fn a_message_that_a_crash_sends_to_rest_holds_back_its_group_at_once() {
    let settings = QueueSettings {
        ordered: true,
        retries: 0,
        retry_delay: minutes(5),
        ..QueueSettings::default()
    };
    let (mut world, _, shore) = with_queue(settings);
    world.send_all(shore, "orders", &orders(0..2));
    world.take(shore, "orders").unwrap();
    world.run_for(waypost_sim::seconds(1));
    world.power_cycle(shore);
    // The interrupted attempt is charged once the consumer's time to reconnect is over.
    world.run_for(waypost_sim::seconds(11));
    assert_eq!(world.take(shore, "orders"), None);
    assert_eq!(world.queue(shore, "orders").retrying, 1);
    world.run_for(minutes(6));
    assert_eq!(world.drain(shore, "orders"), orders(0..2));
}

#[test]
fn an_ordered_consumer_waits_for_a_resting_message_whoever_failed_it() {
    for failed_in_order in [true, false] {
        let settings =
            QueueSettings { retries: 0, retry_delay: minutes(5), ..QueueSettings::default() };
        let (mut world, _, shore) = with_queue(settings);
        for (text, group) in [("A1", "a"), ("A2", "a"), ("B1", "b")] {
            world.send_with(shore, "orders", text, in_group(group));
        }
        let take = Take { ordered: failed_in_order, ..Take::one(address("orders")) };
        let first = world.try_take(shore, take).unwrap().remove(0);
        world.settle(shore, &first, failure("database is down"));
        world.power_cycle(shore);

        assert_eq!(bodies(&take_ordered(&mut world, shore, 10)), ["B1"]);
        world.run_for(minutes(6));
        assert_eq!(bodies(&take_ordered(&mut world, shore, 10)), ["A1", "A2"]);
    }
}

#[test]
fn a_message_that_is_moved_to_retry_holds_back_its_group_like_one_that_failed() {
    let (mut world, _, shore) =
        with_queue(QueueSettings { ordered: true, ..QueueSettings::default() });
    world.send_all(shore, "orders", &orders(0..2));
    let first = world.take(shore, "orders").unwrap();
    world.settle(shore, &first, Verdict::Move { subqueue: Some("retry".parse().unwrap()) });
    assert_eq!(world.take(shore, "orders"), None);
    world.run_for(minutes(31));
    assert_eq!(world.drain(shore, "orders"), orders(0..2));
}
