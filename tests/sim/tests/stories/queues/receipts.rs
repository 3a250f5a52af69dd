use waypost_proto::api::{Action, Command, QueueSettings, Select, Verdict};
use waypost_proto::{Class, Properties, Receipts};
use waypost_sim::{address, bodies, hours, minutes, seconds};

use super::{classes, set_queue, transfer, with_queue};
use crate::orders;

fn watched() -> Properties {
    let receipts =
        Receipts { arrived: true, received: true, not_arrived: true, not_received: true };
    Properties {
        admin_queue: Some(address("admin")),
        reply_to: Some(address("replies")),
        receipts,
        app_specific: 17,
        ..Properties::default()
    }
}

#[test]
fn receipts_tell_the_sender_each_fate_once() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.create_queue(ship, "admin");
    for fate in [Class::Received, Class::ReceiveRejected, Class::QueuePurged, Class::QueueDeleted] {
        let id = world.send_with(ship, "orders@shore", "40 crates", watched());
        world.run_until_delivered();
        let held = world.take(shore, "orders").unwrap();
        assert_eq!(held.message.properties().reply_to, Some(address("replies@ship")));
        match fate {
            Class::Received => world.settle(shore, &held, Verdict::Complete),
            Class::ReceiveRejected => {
                world.settle(shore, &held, Verdict::Reject { error: "no".into() })
            }
            Class::QueuePurged => {
                drop(transfer(&mut world, shore, "orders", Select::All, Action::Discard))
            }
            _ => drop(world.call(shore, Command::DeleteQueue("orders".parse().unwrap()))),
        }
        world.power_cycle(shore);
        world.run_until_delivered();
        let receipts = world.receive_all(ship, "admin");
        assert_eq!(classes(&receipts), [Class::Arrived, fate]);
        assert_eq!(bodies(&receipts), ["", if fate == Class::Received { "" } else { "40 crates" }]);
        let about = receipts[1].message.properties();
        assert_eq!((about.correlation_id.clone(), about.app_specific), (Some(id.to_string()), 17));
    }
    world.send_with(
        ship,
        "orders@shore",
        "late",
        Properties { time_to_reach_queue: Some(seconds(30)), ..watched() },
    );
    world.run_for(minutes(2));
    assert_eq!(classes(&world.receive_all(ship, "admin")), [Class::ReachQueueTimeout]);
    world.run_for(minutes(2));
    assert_eq!(
        (world.status(ship).queued, world.status(shore).message_bytes),
        (0, 0),
        "a receipt causes no other"
    );
}

#[test]
fn the_source_journal_gets_its_copy_once_the_message_is_handed_over() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.cut_link(ship, shore);
    world.send_with(
        ship,
        "orders@shore",
        "A",
        Properties { journal: true, ..Properties::default() },
    );
    assert_eq!(world.peek(ship, "system$;journal"), []);
    world.heal_link(ship, shore);
    world.run_until_delivered();
    world.power_cycle(ship);
    world.run_for(seconds(10));
    assert_eq!(bodies(&world.peek(ship, "system$;journal")), ["A"]);

    transfer(&mut world, ship, "system$;journal", Select::All, Action::Resend).unwrap();
    world.run_until_delivered();
    let doubled = world
        .receive_all(shore, "orders")
        .into_iter()
        .map(|held| held.history.is_some_and(|history| history.possibly_doubled));
    assert_eq!(doubled.collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_queues_journal_keeps_its_latest_copies_within_its_size_and_age() {
    let settings =
        QueueSettings { journal: true, journal_bytes: Some(1000), ..QueueSettings::default() };
    let (mut world, _, shore) = with_queue(settings.clone());
    world.send_all(shore, "orders", &orders(0..100));
    assert_eq!(world.peek(shore, "orders;journal"), []);
    world.drain(shore, "orders");
    world.run_for(seconds(1));
    let kept = bodies(&world.peek(shore, "orders;journal"));
    assert!((20..=25).contains(&kept.len()) && orders(0..100).ends_with(&kept), "{kept:?}");

    set_queue(
        &mut world,
        shore,
        "orders",
        QueueSettings { journal_age: Some(hours(1)), ..settings },
    );
    world.restart(shore);
    world.run_for(minutes(58));
    assert_eq!(world.peek(shore, "orders;journal").len(), kept.len());
    world.run_for(minutes(3));
    assert_eq!(world.peek(shore, "orders;journal"), []);
}
