use waypost_api::{
    Action, Command, Destination, ErrorCode, LaneState, Machines, Message, Outgoing, Period,
    Priority, Properties, QueueName, QueueSettings, Reply, Select, Setting, Source, Steer, Take,
};
use waypost_sim::{World, address, bodies, destination, millis, seconds};

use super::{set_queue, with_queue};
use crate::{orders, ship_and_shore};

#[test]
fn the_highest_priority_goes_first_from_the_outgoing_queue_too() {
    let (mut world, ship, shore) =
        with_queue(QueueSettings { quota_bytes: Some(200), ..QueueSettings::default() });
    world.cut_link(ship, shore);
    world.send_all(ship, "orders@shore", &orders(0..20));
    for (text, priority) in [("last", 0), ("first", 7), ("second", 5)] {
        world.send_with(
            ship,
            "orders@shore",
            text,
            Properties { priority: priority.try_into().unwrap(), ..Properties::default() },
        );
    }
    world.heal_link(ship, shore);
    let mut received = Vec::new();
    world.run_until("all is received", |world| {
        received.extend(world.drain(shore, "orders"));
        received.len() == 23
    });
    assert_eq!(
        received,
        [vec!["first".into(), "second".into()], orders(0..20), vec!["last".into()]].concat()
    );
}

#[test]
fn a_quota_pushes_back_and_never_evicts() {
    let (mut world, ship, shore) =
        with_queue(QueueSettings { quota_bytes: Some(1000), ..QueueSettings::default() });
    world.send_all(ship, "orders@shore", &orders(0..100));
    world.run_for(seconds(30));
    assert_eq!(world.outgoing(ship)[0].state, LaneState::QueueFull);
    let full = world.queue(shore, "orders");
    assert!((900..=1000).contains(&full.bytes), "{full:?}");
    assert_eq!(
        world.try_send(shore, "orders", Message::new(vec![0; 100])).unwrap_err().code,
        ErrorCode::QueueFull
    );

    set_queue(
        &mut world,
        shore,
        "orders",
        QueueSettings { quota_bytes: Some(100), ..QueueSettings::default() },
    );
    assert_eq!(world.queue(shore, "orders").messages, full.messages);
    set_queue(&mut world, shore, "orders", QueueSettings::default());
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), orders(0..100));
}

#[test]
fn a_machine_that_may_not_send_keeps_its_messages_until_it_may() {
    let only = |name: &str| QueueSettings {
        allow_send: Machines::Only(vec![name.parse().unwrap()]),
        ..QueueSettings::default()
    };
    let (mut world, ship, shore) = with_queue(only("tug"));
    world.send(ship, "orders@shore", "A");
    world.run_for(seconds(30));
    assert_eq!(world.outgoing(ship)[0].state, LaneState::Forbidden);
    set_queue(&mut world, shore, "orders", only("ship"));
    let wait = Take { wait: seconds(1), ..Take::one(address("orders")) };
    assert_eq!(bodies(&world.try_take(shore, wait).unwrap()), ["A"]);
}

#[test]
fn a_send_to_a_group_stores_its_body_once_and_shows_who_is_behind() {
    let mut world = World::seeded();
    let hq = world.add("hq");
    let names: Vec<String> = (0..8).map(|number| format!("till{number}")).collect();
    let tills: Vec<_> = names.iter().map(|name| world.add(name)).collect();
    for till in &tills {
        world.create_queue(*till, "prices");
        world.stop(*till);
    }
    let group: waypost_api::MachineName = "tills".parse().unwrap();
    world.call(
        hq,
        Command::SetGroup {
            name: group.clone(),
            members: names.iter().map(|name| name.parse().unwrap()).collect(),
        },
    );
    let (before, prices) = (world.status(hq).disk_bytes, "9".repeat(500_000));
    let to = Destination::Group { group, queue: "prices".parse().unwrap() };
    let sends = vec![waypost_api::Sending { to, messages: vec![Message::new(prices.clone())] }];
    world.try_commit(hq, waypost_api::Commit { sends, ..Default::default() }).unwrap();
    world.run_for(seconds(30));
    assert!(world.status(hq).disk_bytes - before < 2 * 500_000);

    tills[1..].iter().for_each(|till| world.start(*till));
    world.run_until("only one is behind", |world| world.outgoing(hq).len() == 1);
    world.run_for(seconds(30));
    world.power_cycle(hq);
    assert_eq!(world.outgoing(hq)[0].to, address("prices@till0"));
    world.start(tills[0]);
    world.run_until_delivered();
    for till in tills {
        assert_eq!(world.drain(till, "prices"), [prices.as_str()]);
    }
}

#[test]
fn a_clone_that_is_held_back_dials_ever_less_often() {
    let (mut world, ship, _) = with_queue(QueueSettings::default());
    world.send(ship, "orders@shore", "from the original");
    world.run_until_delivered();
    let clone = world.clone_machine(ship);
    world.start(clone);
    world.send(clone, "orders@shore", "from the clone");
    let before = world.connections_made();
    world.run_for(seconds(60));
    assert!((2..80).contains(&(world.connections_made() - before)), "{}", world.connections_made());
}

#[test]
fn a_large_message_gives_way_to_a_more_urgent_one_that_needs_its_memory() {
    let large = "x".repeat(1200 << 10);
    // At some of these moments the first has been announced, and has not begun.
    for head_start in [50, 125, 175, 250] {
        let mut world = World::seeded();
        let [ship, shore] = ["ship", "shore"]
            .map(|name| world.add_with(name, |setup| setup.segment_bytes = 1 << 20));
        world.create_queue(shore, "orders");
        let urgent = Properties { priority: 7.try_into().unwrap(), ..Properties::default() };
        world.send_with(ship, "orders@shore", "small", urgent.clone());
        world.run_for(seconds(5));
        world.set_network_delay(millis(50));
        world.send(ship, "orders@shore", &large);
        world.run_for(millis(head_start));
        world.send_with(ship, "orders@shore", &large, urgent);
        world.run_until_delivered();
        assert_eq!(world.queue(shore, "orders").messages, 3);
    }
}

#[test]
fn a_pause_follows_its_address_to_the_machine_that_it_becomes_an_alias_of() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    let steer = |host: &str, steer| Command::Steer {
        outgoing: Outgoing { host: host.parse().unwrap(), queue: None },
        steer,
    };
    for (host, name) in [("192.0.2.7", "shore"), ("192.0.2.8", "ship")] {
        world.call(ship, steer(host, Steer::Pause));
        let (alias, name) = (host.parse().unwrap(), Some(name.parse().unwrap()));
        world.call(ship, Command::Alias { alias, name });
    }
    world.send(ship, "orders@192.0.2.7", "A");
    world.power_cycle(ship);
    world.run_for(seconds(30));
    assert_eq!(world.queue(shore, "orders").messages, 0);
    assert_eq!(world.outgoing(ship)[0].state, LaneState::Paused);

    world.call(ship, steer("192.0.2.7", Steer::Resume));
    world.call(ship, steer("192.0.2.8", Steer::Resume));
    world.run_until_delivered();
    assert_eq!(world.drain(shore, "orders"), ["A"]);
    assert_eq!(world.status(ship).problems, [""; 0]);
}

#[test]
fn a_declared_queue_refuses_settings_that_a_restart_would_undo() {
    let (mut world, _, shore) = ship_and_shore(World::seeded());
    let name = || "orders".parse::<QueueName>().unwrap();
    let change = |setting| Command::ChangeQueue { name: name(), changes: vec![setting] };
    let other = || QueueSettings { retries: 1, ..QueueSettings::default() };
    let create = |if_missing| Command::CreateQueue { name: name(), settings: other(), if_missing };
    let assert_refused = |world: &mut World, command| {
        let refusal = world.try_call(shore, command).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::Forbidden);
        assert!(refusal.message.contains("waypost.toml"), "{refusal}");
    };

    assert_refused(&mut world, change(Setting::AllowSend(Machines::Only(Vec::new()))));
    assert_refused(&mut world, Command::SetQueue { name: name(), settings: other() });
    assert_eq!(world.call(shore, change(Setting::AllowSend(Machines::All))), Reply::Count(0));

    world.call(shore, Command::DeleteQueue(name()));
    assert_refused(&mut world, create(false));
    assert_eq!(world.call(shore, create(true)), Reply::Count(1));
    assert_eq!(world.queue(shore, "orders").settings, QueueSettings::default());
}

#[test]
fn an_urgent_sender_does_not_wait_for_lower_priorities() {
    let mut world = World::seeded();
    let (ship, shore) = world.pair("ship", "shore");
    let small = QueueSettings { quota_bytes: Some(1000), ..QueueSettings::default() };
    world.create_queue_with(shore, "orders", small);
    // The second does not fit beside the first, and waits.
    for _ in 0..2 {
        world.try_send(ship, "orders@shore", Message::new(vec![0; 600])).unwrap();
    }
    world.run_until("the queue is full", |world| world.outgoing(ship)[0].state.is_blocked());
    let urgent = Properties { priority: Priority::HIGHEST, ..Properties::default() };
    world.send_with(ship, "orders@shore", "fire", urgent);

    let mut left_waiting = |priority| {
        let (to, wait) = (destination("orders@shore"), Period::seconds(5));
        let command = Command::AwaitDeliveryAt { to, priority, wait, or_blocked: false };
        let Reply::Outgoing(lanes) = world.call(ship, command) else { panic!("another reply") };
        lanes.iter().map(|lane| lane.messages).sum::<u64>()
    };
    assert_eq!(left_waiting(Priority::HIGHEST), 0);
    assert_eq!(left_waiting(Priority::default()), 1);
}

#[test]
fn more_lanes_than_a_link_keeps_open_hold_up_no_other_and_all_deliver_in_the_end() {
    let (mut world, ship, shore) = with_queue(QueueSettings::default());
    world.setup(ship).config.tuning.open_lanes = 8;
    world.restart(ship);
    let missing: Vec<String> = (0..40).map(|number| format!("reply-{number}")).collect();
    for queue in &missing {
        world.send(ship, &format!("{queue}@shore"), queue);
    }
    world.send(ship, "orders@shore", "40 crates");
    world.run_for(seconds(1));
    assert_eq!(world.drain(shore, "orders"), ["40 crates"]);
    let states: Vec<LaneState> = world.outgoing(ship).iter().map(|lane| lane.state).collect();
    assert_eq!(states, [LaneState::QueueMissing; 40]);

    let connections = world.connections_made();
    missing.iter().for_each(|queue| world.create_queue(shore, queue));
    world.run_until_delivered();
    for queue in missing {
        assert_eq!(world.drain(shore, &queue), [queue]);
    }
    assert_eq!(world.connections_made(), connections);
}

#[test]
fn a_flood_of_parked_lanes_does_not_lengthen_the_wait_of_a_working_one_and_can_be_purged() {
    let (mut world, ship, shore) =
        with_queue(QueueSettings { quota_bytes: Some(1000), ..QueueSettings::default() });
    world.setup(ship).config.tuning.open_lanes = 8;
    world.restart(ship);
    let large = "x".repeat(600);
    world.send(ship, "orders@shore", &large);
    world.run_until_delivered();
    let flood = |world: &mut World, numbers: std::ops::Range<u32>| {
        let queues: Vec<String> = numbers.map(|number| format!("reply-{number}@shore")).collect();
        world.send(ship, &queues.join(","), "reply");
        world.run_for(seconds(2));
    };
    flood(&mut world, 0..2000);
    // The queue is full, so this lane is parked, and then loses its slot to more of the flood.
    world.send(ship, "orders@shore", &large);
    world.run_for(seconds(1));
    flood(&mut world, 2000..2100);
    assert_eq!(world.drain(shore, "orders").len(), 1);
    world.run_for(seconds(11));
    assert_eq!(world.drain(shore, "orders"), [large]);

    let outgoing = |queue| Outgoing { host: "shore".parse().unwrap(), queue };
    world.create_queue(shore, "reply-2050");
    let mended = outgoing(Some("reply-2050".parse().unwrap()));
    world.call(ship, Command::Steer { outgoing: mended, steer: Steer::Retry });
    world.run_for(seconds(1));
    assert_eq!(world.drain(shore, "reply-2050"), ["reply"]);

    let (source, select) = (Source::Outgoing(outgoing(None)), Select::All);
    let purged = world.call(ship, Command::Transfer { source, select, action: Action::DeadLetter });
    assert_eq!(purged, Reply::Count(2099));
}
