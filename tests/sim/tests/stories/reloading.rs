//! Settings that change while the node runs.

use waypost_api::{
    Class, Command, ErrorCode, MachineName, Machines, Message, QueueSettings, Reply, Term, Terms,
    Verdict,
};
use waypost_engine::io::{Config, DeclaredPeer};
use waypost_sim::{World, minutes};

use crate::{orders, ship_and_shore};

fn name(text: &str) -> MachineName {
    text.parse().unwrap()
}

fn declare_orders(settings: QueueSettings) -> impl FnOnce(&mut Config) {
    |config| drop(config.queues.insert("orders".parse().unwrap(), settings))
}

#[test]
fn a_raised_store_limit_lets_a_waiting_sender_go_on_over_the_same_link() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.reload(shore, |config| config.max_store_bytes = Some(5000));
    world.send_all(ship, "orders@shore", &orders(0..500));
    world.run_for(minutes(1));
    assert_eq!(world.outgoing(ship).len(), 1);
    let connections = world.connections_made();

    world.reload(shore, |config| config.max_store_bytes = None);
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(0..500));
    assert_eq!(world.connections_made(), connections);
}

#[test]
fn a_lowered_store_limit_evicts_journal_copies_and_keeps_every_message() {
    let (mut world, _, shore) = ship_and_shore(World::seeded());
    world.reload(shore, declare_orders(QueueSettings { journal: true, ..Default::default() }));
    world.send_all(shore, "orders", &orders(0..100));
    world.drain(shore, "orders");
    world.send_all(shore, "orders", &orders(100..200));
    world.run_for(minutes(10));
    assert_eq!(world.peek(shore, "orders;journal").len(), 100);

    world.reload(shore, |config| config.max_store_bytes = Some(1000));
    world.run_for(minutes(1));
    assert_eq!(world.peek(shore, "orders;journal").len(), 0);
    assert!(world.try_send(shore, "orders", Message::new("one more")).is_err());
    assert_eq!(world.drain(shore, "orders"), orders(100..200));
}

#[test]
fn a_lane_that_is_open_follows_the_limit_for_a_message_down_and_up() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    let body = "x".repeat(100);
    for limit in [100, 99, 100] {
        world.reload(shore, |config| config.max_message_bytes = limit);
        world.send(ship, "orders@shore", &body);
        world.send(ship, "orders@shore", "small");
        world.run_until_delivered();
    }
    assert_eq!(world.drain(shore, "orders"), [&body, "small", "small", &body, "small"]);
    let classes: Vec<_> = world.dead_letters(ship).iter().map(|letter| letter.class()).collect();
    assert_eq!(classes, [Class::TooLarge]);
}

#[test]
fn a_reload_closes_and_opens_a_queue_to_senders_and_ends_no_lease() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    let held = world.take(shore, "orders").unwrap();
    let closed = QueueSettings { allow_send: Machines::Only(Vec::new()), ..Default::default() };
    world.reload(shore, declare_orders(closed));
    world.settle(shore, &held, Verdict::Complete);
    world.send(ship, "orders@shore", "second");
    world.run_for(minutes(1));
    assert_eq!(world.drain(shore, "orders"), [""; 0]);

    world.reload(shore, declare_orders(QueueSettings::default()));
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["second"]);
}

#[test]
fn commands_cannot_change_what_is_declared_until_the_file_lets_go_of_it() {
    let (mut world, _, shore) = ship_and_shore(World::seeded());
    let address = Some("127.0.0.1:1".parse().unwrap());
    let peer = DeclaredPeer { address: address.clone(), terms: Some(Terms::default()) };
    world.reload(shore, |config| {
        config.groups.insert(name("ships"), [name("ship")].into());
        config.peers.extend([(name("tug"), peer.clone()), (name("shore"), peer)]);
    });
    let changes = [
        Command::SetQueue {
            name: "orders".parse().unwrap(),
            settings: QueueSettings { retries: 1, ..Default::default() },
        },
        Command::ChangeGroup { name: name("ships"), add: vec![name("tug")], remove: Vec::new() },
        Command::SetGroup { name: name("ships"), members: Vec::new() },
        Command::SetPeer { name: name("tug"), address: None },
        Command::ChangeTerms { name: name("tug"), changes: vec![Term::Metered(true)] },
        Command::RemovePeer(name("tug")),
        Command::Alias { alias: name("tug").into(), name: Some(name("ship")) },
    ];
    for change in &changes {
        let refusal = world.try_call(shore, change.clone()).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::Forbidden, "{change:?}");
        assert!(refusal.message.contains("waypost reload"), "{refusal}");
    }
    world.call(shore, Command::SetPeer { name: name("tug"), address: address.clone() });

    world.reload(shore, |config| {
        *config = Config { tuning: config.tuning, ..Config::new(name("shore"), 0) }
    });
    world.power_cycle(shore);
    let Reply::Peers(peers) = world.call(shore, Command::ListPeers) else { panic!("no peers") };
    let with_address = peers.iter().filter(|peer| peer.address == address);
    assert_eq!(with_address.map(|peer| peer.name.as_str()).collect::<Vec<_>>(), ["tug"]);
    let Reply::Groups(groups) = world.call(shore, Command::ListGroups) else { panic!("no groups") };
    assert_eq!(groups[0].members, [name("ship")]);
    for change in changes {
        world.call(shore, change);
    }
}
