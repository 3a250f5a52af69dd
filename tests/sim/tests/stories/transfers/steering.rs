//! What can be done to a unit while its files are on their way.

use waypost_api::{Action, Command, Outgoing, Properties, Select, Source, Steer, Term};
use waypost_sim::{bodies, seconds};

use super::{
    Large, SIZE, add, assert_receives, progress, run_until_no_files, run_until_sent, ship_and_shore,
};
use crate::{assert_mentions, set_term};

fn to_shore() -> Outgoing {
    Outgoing { host: "shore".parse().unwrap(), queue: None }
}

#[test]
fn a_paused_transfer_stands_still_and_then_goes_on() {
    let (mut world, ship, shore) = ship_and_shore();
    let sent = Large::File.send(&mut world, ship, "orders@shore", 1);
    run_until_sent(&mut world, ship, 30);
    world.call(ship, Command::Steer { outgoing: to_shore(), steer: Steer::Pause });
    let at_pause = progress(&mut world, ship);
    world.run_for(seconds(120));
    assert_eq!(progress(&mut world, ship), at_pause);
    world.call(ship, Command::Steer { outgoing: to_shore(), steer: Steer::Resume });
    world.run_until_delivered();
    assert_receives(&mut world, shore, "orders", &sent);
}

#[test]
fn a_unit_that_is_purged_on_its_way_never_arrives_and_leaves_no_file() {
    for large in Large::ALL {
        let (mut world, ship, shore) = ship_and_shore();
        let sent = large.send(&mut world, ship, "orders@shore", 1);
        run_until_sent(&mut world, ship, 30);
        let source = Source::Outgoing(to_shore());
        world.call(
            ship,
            Command::Transfer { source, select: Select::All, action: Action::DeadLetter },
        );
        run_until_no_files(&mut world, shore);
        assert_eq!(progress(&mut world, ship), None);

        let dead = world.dead_letters(ship);
        assert_eq!(dead.len(), sent.len());
        assert!(dead.iter().all(|it| !it.history.as_ref().unwrap().outcome_unknown));
        world.send(ship, "orders@shore", "next");
        world.run_until_delivered();
        assert_eq!(world.drain(shore, "orders"), ["next"]);
    }
}

#[test]
fn a_message_expires_on_its_way_and_is_withdrawn_once_there_is_a_link() {
    let (mut world, ship, shore) = ship_and_shore();
    let brief = Properties { time_to_reach_queue: Some(seconds(40)), ..Properties::default() };
    Large::File.send_with(&mut world, ship, "orders@shore", 1, &brief);
    run_until_sent(&mut world, ship, 10);
    world.cut_link(ship, shore);
    world.run_until("the message has expired", |world| world.outgoing(ship).is_empty());
    world.heal_link(ship, shore);
    world.create_queue(shore, "other");
    world.send(ship, "other@shore", "links them");
    run_until_no_files(&mut world, shore);
    assert_eq!(world.queue(shore, "orders").ready, 0);
}

#[test]
fn an_urgent_message_passes_a_transfer() {
    let (mut world, ship, shore) = ship_and_shore();
    let sent = Large::Inline.send(&mut world, ship, "orders@shore", 1);
    run_until_sent(&mut world, ship, 10);
    let urgent = Properties { priority: 7.try_into().unwrap(), ..Properties::default() };
    world.send_with(ship, "orders@shore", "urgent", urgent);
    world.run_until("a message has arrived", |world| world.queue(shore, "orders").ready > 0);
    assert_eq!(bodies(&world.receive_all(shore, "orders")), ["urgent"]);
    world.run_until_delivered();
    assert_receives(&mut world, shore, "orders", &sent);
}

#[test]
fn long_transfers_of_other_peers_do_not_hold_up_a_shorter_one() {
    let (mut world, ship, shore) = ship_and_shore();
    // The memory for large units has room for only one of those that are on their way.
    let hub = world.add_with("hub", |setup| {
        setup.segment_bytes = 256 << 10;
        setup.config.tuning.promised_bytes = SIZE as u64;
    });
    world.create_queue(hub, "scans");
    world.create_queue(hub, "orders");
    let long = Large::Inline.send(&mut world, shore, "scans@hub", 1);
    let plant = add(&mut world, "plant");
    Large::Inline.send(&mut world, plant, "scans@hub", 1);
    run_until_sent(&mut world, shore, 10);
    run_until_sent(&mut world, plant, 10);

    let shorter = "x".repeat(SIZE / 2);
    world.send(ship, "orders@hub", &shorter);
    world.run_until("the shorter one has arrived", |world| world.queue(hub, "orders").ready > 0);
    assert_eq!(world.queue(hub, "scans").ready, 0);
    world.run_until_delivered();
    assert_receives(&mut world, hub, "orders", &[shorter.into()]);
    assert_receives(&mut world, hub, "scans", &[long.clone(), long].concat());
}

#[test]
fn a_transfer_keeps_to_terms_that_change_on_its_way() {
    let (mut world, ship, shore) = ship_and_shore();
    let sent = Large::File.send(&mut world, ship, "orders@shore", 1);
    run_until_sent(&mut world, ship, 10);
    let bytes_in_a_minute = |world: &mut waypost_sim::World, term| {
        set_term(world, shore, ship, term);
        world.run_for(seconds(20));
        let before = world.bytes_sent(ship);
        world.run_for(seconds(60));
        world.bytes_sent(ship) - before
    };
    for term in [Term::Rate("2kB/s".parse().ok()), Term::Compress(true)] {
        let bytes = bytes_in_a_minute(&mut world, term);
        assert!((100_000..=120_000).contains(&bytes), "{bytes}");
    }
    assert_mentions(&[world.outgoing(ship).remove(0).reason], "cap it at 16kbit/s");
    assert!(bytes_in_a_minute(&mut world, Term::MinPriority("4".parse().ok())) < 100);

    set_term(&mut world, shore, ship, Term::MinPriority(None));
    set_term(&mut world, shore, ship, Term::Rate(None));
    world.run_until_delivered();
    assert_receives(&mut world, shore, "orders", &sent);
}
