//! What a consumer that removes repeats learns about how long a message can come again.

use waypost_api::{
    Command, Commit, CommitMode, Delivery, ErrorCode, Message, Origins, Outgoing, QueueSettings,
    Reply, Sending, Steer, Take, Verdict,
};
use waypost_sim::{Node, World, address, bodies, destination, minutes, seconds};

use crate::{orders, ship_and_shore};

fn ask_origins(held: &Delivery) -> Command {
    Command::Origins(vec![held.lease.unwrap()])
}

fn take_with_origin(world: &mut World, node: Node) -> (Delivery, Origins) {
    let held = world.take(node, "orders").unwrap();
    match world.call(node, ask_origins(&held)) {
        Reply::Origins(mut origins) => (held, origins.remove(0)),
        other => panic!("{other:?}"),
    }
}

fn is_final(world: &mut World, node: Node, origin: &Origins) -> bool {
    match world.call(node, Command::FinalBelow(vec![origin.feed.clone()])) {
        Reply::Positions(positions) => origin.highest < positions[0],
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_message_is_final_once_its_sender_has_confirmed_also_from_a_later_run() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "40 crates");
    world.run_until_delivered();
    world.kill(ship);
    let (held, origin) = take_with_origin(&mut world, shore);
    world.settle(shore, &held, Verdict::Complete);
    assert_eq!(world.try_call(shore, ask_origins(&held)).unwrap_err().code, ErrorCode::LeaseLost);
    world.run_for(minutes(1));
    assert!(!is_final(&mut world, shore, &origin));
    world.start(ship);
    world.run_for(minutes(1));
    assert!(is_final(&mut world, shore, &origin));
}

#[test]
fn a_message_that_a_wiped_receiver_gets_again_is_not_final_until_it_is_finished_again() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "40 crates");
    world.run_until_delivered();
    world.kill(ship);
    let (held, origin) = take_with_origin(&mut world, shore);
    world.settle(shore, &held, Verdict::Complete);
    world.wipe(shore);
    world.start(shore);
    assert!(!is_final(&mut world, shore, &origin));
    world.start(ship);
    world.run_for(minutes(1));
    assert!(!is_final(&mut world, shore, &origin));
    assert_eq!(world.drain(shore, "orders"), ["40 crates"]);
    world.run_for(seconds(5));
    assert!(is_final(&mut world, shore, &origin));
}

#[test]
fn a_message_that_is_still_here_is_not_final_though_its_sender_has_forgotten_it() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..2));
    world.run_until_delivered();
    let (held, origin) = take_with_origin(&mut world, shore);
    let outgoing = Outgoing { host: world.name(shore).clone().into(), queue: None };
    world.call(ship, Command::Steer { outgoing, steer: Steer::Forget });
    super::complete(&mut world, shore, 1);
    world.run_for(seconds(5));
    assert!(!is_final(&mut world, shore, &origin));
    world.settle(shore, &held, Verdict::Complete);
    world.run_for(seconds(5));
    assert!(is_final(&mut world, shore, &origin));
}

#[test]
fn a_local_message_is_final_once_it_has_left_its_queue() {
    let (mut world, _, shore) = ship_and_shore(World::seeded());
    world.send(shore, "orders", "40 crates");
    let (held, origin) = take_with_origin(&mut world, shore);
    assert!(!is_final(&mut world, shore, &origin));
    world.settle(shore, &held, Verdict::Complete);
    assert!(is_final(&mut world, shore, &origin));
}

#[test]
fn the_end_of_a_blameless_consumer_leaves_its_messages_as_they_were() {
    let (mut world, _, shore) = ship_and_shore(World::seeded());
    world.send_all(shore, "orders", &orders(0..3));
    for max in [1, 3] {
        for end in ["it dies", "it stalls", "the node dies"] {
            let client = world.connect(shore);
            let take = Take { max, ..Take::one(address("orders")) };
            let Ok(Reply::Messages(held)) = world.call_on(client, Command::TakeBlameless(take))
            else {
                panic!("the take was refused")
            };
            assert_eq!(bodies(&held), orders(0..max), "before {end}");
            assert!(held.iter().all(|it| it.attempts == 1 && !it.alone), "before {end}");
            match end {
                "it dies" => world.disconnect(client),
                "it stalls" => world.run_for(minutes(2)),
                _ => {
                    world.run_for(seconds(1));
                    world.power_cycle(shore);
                }
            }
            world.run_for(seconds(1));
        }
    }
}

#[test]
fn an_atomic_commit_is_refused_whole_but_travels_in_parts() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let settings = QueueSettings { quota_bytes: Some(2000), ..QueueSettings::default() };
    world.create_queue_with(shore, "small", settings);
    let commit = |queues: &[&str]| {
        let messages = ["first".into(), "x".repeat(3000), "last".into()].map(Message::new);
        let sending = |to: &&str| Sending { to: destination(to), messages: messages.to_vec() };
        let sends = queues.iter().map(sending).collect();
        Commit { mode: CommitMode::Atomic, sends, ..Commit::default() }
    };
    let refusal = world.try_commit(ship, commit(&["small@shore", "missing"])).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::QueueNotFound);
    world.try_commit(ship, commit(&["small@shore"])).unwrap();
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "small"), ["first", "last"]);
    assert_eq!(world.dead_letters(ship).len(), 1);
}
