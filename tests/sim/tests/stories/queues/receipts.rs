use waypost_api::{
    Action, Class, Command, IncidentKind, LaneState, Machines, Properties, QueueSettings, Receipts,
    Select, Verdict,
};
use waypost_sim::{Node, World, address, bodies, hours, minutes, seconds};

use super::{classes, set_queue, transfer, with_queue};
use crate::{assert_mentions, orders};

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

fn open_to(names: &[&str]) -> QueueSettings {
    let names = names.iter().map(|name| name.parse().unwrap()).collect();
    QueueSettings { allow_send: Machines::Only(names), ..QueueSettings::default() }
}

/// Sends an order that shore then rejects, so that a receipt with its body goes to `admin_queue`.
fn reject_order(world: &mut World, (ship, shore): (Node, Node), admin_queue: &str) {
    let receipts = Receipts { not_received: true, ..Receipts::default() };
    let asking =
        Properties { admin_queue: Some(address(admin_queue)), receipts, ..Properties::default() };
    world.send_with(ship, "orders@shore", "chosen by ship", asking);
    world.run_until("the order has come", |world| !world.peek(shore, "orders").is_empty());
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Reject { error: "db://app:secret refused".into() });
    world.run_for(minutes(1));
}

#[test]
fn a_receipt_has_only_the_rights_of_the_sender_that_asked_for_it() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let depot = world.add("depot");
    world.create_queue_with(shore, "payroll", open_to(&[]));
    world.create_queue_with(depot, "prices", open_to(&["shore"]));
    for (node, queue) in [(shore, "payroll@shore"), (depot, "prices@depot")] {
        reject_order(&mut world, (ship, shore), queue);
        assert_eq!(world.peek(node, queue), []);
    }
    let waiting: Vec<_> = world.outgoing(ship).iter().map(|lane| lane.state).collect();
    assert_eq!(waiting, [LaneState::Forbidden; 2]);

    world.create_queue(shore, "open");
    world.create_queue_with(depot, "open", open_to(&["ship"]));
    world.restart(ship);
    for (node, queue) in [(shore, "open@shore"), (depot, "open@depot")] {
        reject_order(&mut world, (ship, shore), queue);
        let [receipt] = &world.peek(node, "open")[..] else { panic!("not one receipt in {queue}") };
        assert_eq!((receipt.from.as_str(), receipt.class()), ("ship", Class::ReceiveRejected));
        assert_eq!(receipt.message.properties().headers["reported-by"], "shore");
    }
}

#[test]
fn a_node_sends_on_no_receipt_that_it_does_not_remember_asking_for() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let depot = world.add("depot");
    world.create_queue(depot, "admin");
    let asking = Properties { admin_queue: Some(address("admin@depot")), ..watched() };
    world.send_with(ship, "orders@shore", "40 crates", asking);
    world.run_until_delivered();
    assert_eq!(classes(&world.receive_all(depot, "admin")), [Class::Arrived]);

    world.wipe(ship);
    world.start(ship);
    world.drain(shore, "orders");
    world.run_until_delivered();
    assert_eq!(world.peek(depot, "admin"), []);
    transfer(&mut world, ship, "system$;deadletter", Select::All, Action::Resend).unwrap();
    world.run_until_delivered();
    assert_eq!(classes(&world.receive_all(depot, "admin")), [Class::Received]);
}

#[test]
fn a_message_that_is_moved_to_a_third_machine_asks_for_no_receipts_there() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let depot = world.add("depot");
    world.create_queue(depot, "orders");
    world.create_queue_with(depot, "prices", open_to(&["shore"]));
    let asking = Properties { admin_queue: Some(address("prices@depot")), ..watched() };
    world.send_with(ship, "orders@shore", "chosen by ship", asking);
    world.run_for(seconds(5));
    transfer(&mut world, shore, "orders", Select::All, Action::Move(address("orders@depot")))
        .unwrap();
    world.run_for(seconds(5));
    assert_eq!(world.drain(depot, "orders"), ["chosen by ship"]);
    assert_eq!(world.peek(depot, "prices"), []);
}

#[test]
fn receipts_obey_quotas_and_the_limit_of_a_backlog() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let small = QueueSettings { quota_bytes: Some(400), ..QueueSettings::default() };
    world.create_queue_with(shore, "admin", small);
    let receipts = Receipts { arrived: true, ..Receipts::default() };
    let asking =
        Properties { admin_queue: Some(address("admin@shore")), receipts, ..Properties::default() };
    for _ in 0..10 {
        world.send_with(ship, "orders@shore", "40 crates", asking.clone());
    }
    world.run_for(minutes(1));
    assert!(world.queue(shore, "admin").bytes <= 400);
    assert_eq!(world.outgoing(ship)[0].state, LaneState::QueueFull);
    let mut received = 0;
    world.run_until("every receipt has come", |world| {
        received += world.drain(shore, "admin").len();
        received == 10
    });

    world.setup(shore).config.max_outgoing_bytes = Some(400);
    world.restart(shore);
    world.create_queue_with(ship, "admin", open_to(&[]));
    for _ in 0..20 {
        world.send_with(ship, "orders@shore", "40 crates", watched());
    }
    world.run_for(minutes(1));
    assert!(world.outgoing(shore)[0].bytes <= 400);
    assert_mentions(
        &world.incidents(shore, IncidentKind::ReceiptsDropped),
        "ship are dropped, 10 so far",
    );
}

#[test]
fn a_handlers_error_stays_on_its_machine() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.create_queue(ship, "admin");
    reject_order(&mut world, (ship, shore), "admin");
    let letter = world.dead_letters(ship).remove(0);
    assert_eq!(letter.history.unwrap().last_error(), Some("rejected from orders on shore"));
    assert_eq!((letter.attempts, world.disk(ship).find(b"secret")), (1, None));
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
