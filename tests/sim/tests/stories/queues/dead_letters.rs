use waypost_api::{
    Action, Class, Command, ErrorCode, MessageId, Outgoing, Properties, QueueSettings, Reply,
    Select, Source, Verdict,
};
use waypost_sim::{Node, World, address, bodies, minutes, seconds};

use super::{classes, transfer, with_queue};
use crate::orders;

fn outgoing(host: &str, action: Action) -> Command {
    let source = Source::Outgoing(Outgoing { host: host.parse().expect("a host"), queue: None });
    Command::Transfer { source, select: Select::All, action }
}

#[test]
fn what_can_never_fit_becomes_a_dead_letter_and_the_next_arrives() {
    let mut world = World::seeded();
    let ship = world.add("ship");
    let shore = world.add_with("shore", |setup| setup.config.max_message_bytes = 2000);
    world.create_queue(shore, "orders");
    world.create_queue_with(
        shore,
        "tiny",
        QueueSettings { quota_bytes: Some(500), ..QueueSettings::default() },
    );
    for (queue, size) in [("orders@shore", 2001), ("tiny@shore", 600)] {
        world.send_all(ship, queue, &["before".into(), "x".repeat(size), "after".into()]);
    }
    world.run_until_delivered();

    assert_eq!(world.drain(shore, "orders"), ["before", "after"]);
    assert_eq!(world.drain(shore, "tiny"), ["before", "after"]);
    let dead = world.dead_letters(ship);
    assert_eq!(classes(&dead), [Class::TooLarge; 2]);
    for history in dead.iter().map(|dead| dead.history.as_ref().unwrap()) {
        assert!(
            !history.outcome_unknown && history.last_error().unwrap().contains("is over"),
            "{history:?}"
        );
    }
}

#[test]
fn purged_messages_can_be_resent_one_or_all_under_their_ids() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.cut_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(0..50));
    assert_eq!(world.call(ship, outgoing("shore", Action::DeadLetter)), Reply::Count(50));
    world.power_cycle(ship);
    let dead = world.peek(ship, "system$;deadxact");
    assert_eq!(classes(&dead), [Class::Purged; 50]);

    world.heal_link(ship, shore);
    transfer(&mut world, ship, "system$;deadletter", Select::Ids(vec![dead[7].id]), Action::Resend)
        .unwrap();
    assert_eq!(
        transfer(&mut world, ship, "system$;deadletter", Select::All, Action::Resend),
        Ok(Reply::Count(49))
    );
    world.run_until_delivered();
    let arrived = world.receive_all(shore, "orders");
    assert_eq!(bodies(&arrived), [orders(7..8), orders(0..7), orders(8..50)].concat());
    assert_eq!((arrived[0].id, arrived[0].class()), (dead[7].id, Class::Normal));
}

#[test]
fn a_resent_message_gets_its_time_anew() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send_with(
        ship,
        "orders@shore",
        "A",
        Properties { time_to_be_received: Some(minutes(1)), ..Properties::default() },
    );
    world.run_for(minutes(5));
    transfer(&mut world, ship, "system$;deadletter", Select::All, Action::Resend).unwrap();
    world.run_for(seconds(50));
    assert_eq!(world.drain(shore, "orders"), ["A"]);
}

#[test]
fn a_full_or_rejecting_dead_letter_queue_falls_back_to_the_systems_and_nothing_loops() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.create_queue_with(
        ship,
        "failed",
        QueueSettings { quota_bytes: Some(300), ..QueueSettings::default() },
    );
    let own =
        Properties { dead_letter_queue: Some("failed".parse().unwrap()), ..Properties::default() };
    let reject = || Verdict::Reject { error: "no".into() };
    for text in ["a", "b"] {
        world.send_with(ship, "orders@shore", &text.repeat(200), own.clone());
        world.run_until_delivered();
        let held = world.take(shore, "orders").unwrap();
        world.settle(shore, &held, reject());
        world.run_until_delivered();
    }
    assert_eq!(bodies(&world.dead_letters(ship)), ["b".repeat(200)]);

    let held = world.take(ship, "failed").unwrap();
    world.settle(ship, &held, reject());
    world.run_for(minutes(1));
    assert_eq!(world.dead_letters(ship).len(), 2);
    assert_eq!((world.status(shore).message_bytes, world.queue(ship, "failed").messages), (0, 0));
}

#[test]
fn messages_for_a_wrong_name_are_redirected_in_order() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send_all(ship, "orders@shoer", &orders(0..30));
    world.call(ship, outgoing("shoer", Action::Redirect("shore".parse().unwrap())));
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(0..30));
}

#[test]
fn an_alias_keeps_the_order_of_what_waited_under_the_other_spelling() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send(ship, "orders@shore", "by name");
    world.send_all(ship, "orders@192.0.2.7", &orders(0..30));
    world.run_for(seconds(5));
    assert!(world.outgoing(ship)[0].reason.contains("waypost peer alias 192.0.2.7 NAME"));
    world.call(
        ship,
        Command::Alias {
            alias: "192.0.2.7".parse().unwrap(),
            name: Some("shore".parse().unwrap()),
        },
    );
    world.send_all(ship, "orders@192.0.2.7", &orders(30..40));
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), [vec!["by name".into()], orders(0..40)].concat());
}

#[test]
fn a_move_by_id_is_refused_whole_if_one_is_not_there() {
    let (mut world, _, shore) = with_queue(QueueSettings::default());
    world.create_queue(shore, "other");
    let (here, elsewhere) = (world.send(shore, "orders", "A"), world.send(shore, "other", "B"));
    let park = || Action::Move(address("orders;parked"));
    let refusal = transfer(&mut world, shore, "orders", Select::Ids(vec![here, elsewhere]), park());
    assert_eq!(refusal.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(
        transfer(&mut world, shore, "orders", Select::Ids(vec![here]), park()),
        Ok(Reply::Count(1))
    );
    assert_eq!(world.drain(shore, "orders;parked"), ["A"]);
}

#[test]
fn a_key_still_holds_after_its_address_becomes_an_alias() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let keyed = || Properties { key: Some("monday".into()), ..Properties::default() };
    let id = world.send_with(ship, "orders@192.0.2.7", "A", keyed());
    world.call(
        ship,
        Command::Alias {
            alias: "192.0.2.7".parse().unwrap(),
            name: Some("shore".parse().unwrap()),
        },
    );
    world.restart(ship);
    assert_eq!(world.send_with(ship, "orders@192.0.2.7", "A", keyed()), id);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["A"]);
}

#[test]
fn a_purge_leaves_nothing_to_come_back_later() {
    let (mut world, _, shore) =
        with_queue(QueueSettings { retries: 0, ..QueueSettings::default() });
    world.send(shore, "orders", "resting");
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, super::failure("not now"));
    world.send_with(
        shore,
        "orders",
        "delayed",
        Properties { delay: Some(minutes(1)), ..Properties::default() },
    );
    assert_eq!(
        transfer(&mut world, shore, "orders", Select::All, Action::Discard),
        Ok(Reply::Count(2))
    );
    assert_eq!(world.queue(shore, "orders").bytes, 0);
}

#[test]
fn a_resent_message_still_waits_for_its_delay() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.cut_link(ship, shore);
    world.send_with(
        ship,
        "orders@shore",
        "later",
        Properties { delay: Some(minutes(10)), ..Properties::default() },
    );
    world.call(ship, outgoing("shore", Action::DeadLetter));
    world.heal_link(ship, shore);
    world.run_for(minutes(4));
    transfer(&mut world, ship, "system$;deadletter", Select::All, Action::Resend).unwrap();
    world.run_for(minutes(5));
    assert_eq!(world.queue(shore, "orders").delayed, 1);
    world.run_for(minutes(2));
    assert_eq!(world.drain(shore, "orders"), ["later"]);
}

#[test]
fn a_rejected_copy_from_the_senders_journal_keeps_its_destination() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.send_with(
        ship,
        "orders@shore",
        "A",
        Properties { journal: true, ..Properties::default() },
    );
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["A"]);
    world.run_for(seconds(1));
    let copy = world.take(ship, "system$;journal").unwrap();
    world.settle(ship, &copy, Verdict::Reject { error: "no".into() });
    world.power_cycle(ship);
    let history = world.dead_letters(ship).remove(0).history.unwrap();
    assert_eq!(history.destination, Some(address("orders@shore")));

    transfer(&mut world, ship, "system$;deadletter", Select::All, Action::Resend).unwrap();
    world.run_until_delivered();
    assert!(world.take(shore, "orders").unwrap().history.unwrap().possibly_doubled);
}

/// The second machine has rejected a message that had a minute to live, and cannot return it.
fn with_returning_dead_letter() -> (World, Node, MessageId) {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let brief = Properties { time_to_be_received: Some(minutes(1)), ..Properties::default() };
    let id = world.send_with(ship, "orders@shore", "A", brief);
    world.run_until_delivered();
    world.stop(ship);
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Reject { error: "no".into() });
    (world, shore, id)
}

#[test]
fn a_dead_letter_that_is_redirected_on_its_way_back_stays_one_and_never_expires() {
    for host in ["localhost", "tug"] {
        let (mut world, shore, id) = with_returning_dead_letter();
        let keeper = if host == "tug" { world.add(host) } else { shore };
        world.call(shore, outgoing("ship", Action::Redirect(host.parse().unwrap())));
        world.run_for(minutes(5));
        let dead = world.dead_letters(keeper);
        assert_eq!(classes(&dead), [Class::ReceiveRejected], "{host}");
        let destination = dead[0].history.as_ref().unwrap().destination.clone();
        assert_eq!((dead[0].id, destination), (id, Some(address("orders@shore"))));
    }
}

#[test]
fn a_dead_letter_on_its_way_back_is_traced_to_its_senders_dead_letter_queue() {
    let (mut world, shore, id) = with_returning_dead_letter();
    let Reply::Trace(sightings) = world.call(shore, Command::Trace(id)) else { panic!("no trace") };
    assert_eq!(sightings[0].place, address("net.msmq://ship/system$;deadletter"));
    assert_eq!(sightings[0].place, world.outgoing(shore)[0].to);
}
