//! A full node can be drained while it is still full, whatever has filled it.

use waypost_api::{
    Action, Command, Commit, CommitMode, Delivery, Error, ErrorCode, IncidentKind, LaneState,
    Message, Outgoing, Properties, QueueSettings, Receipts, Select, Sending, Settle, Source, Take,
    Verdict,
};
use waypost_sim::{Node, World, address, bodies, destination, seconds};

const SEGMENT_BYTES: u64 = 64 << 10;
const ROOM_BYTES: u64 = 6 * SEGMENT_BYTES;

/// What makes a node full.
#[derive(Clone, Copy, Debug)]
enum Limit {
    Disk,
    MaxStoreSize,
}

const LIMITS: [Limit; 2] = [Limit::Disk, Limit::MaxStoreSize];

/// A node with the queues `orders` and `other`, and room for about [`ROOM_BYTES`] of messages.
fn small_node(world: &mut World, name: &str, limit: Limit) -> Node {
    let node = world.add_with(name, |setup| {
        setup.segment_bytes = SEGMENT_BYTES;
        setup.config.tuning.page_entries = 64;
        setup.config.tuning.checkpoint_bytes = 4 * SEGMENT_BYTES;
        setup.config.tuning.checkpoint_entries = 500;
        setup.config.max_store_bytes = matches!(limit, Limit::MaxStoreSize).then_some(ROOM_BYTES);
    });
    world.create_queue(node, "orders");
    world.create_queue(node, "other");
    if matches!(limit, Limit::Disk) {
        world.disk(node).limit(ROOM_BYTES + 4 * SEGMENT_BYTES);
    }
    node
}

fn filler(bytes: usize) -> Message {
    Message::new(vec![b'x'; bytes])
}

/// Sends `message` to each of `queues` in turn until the node is full. Returns how often it did.
fn fill(world: &mut World, node: Node, queues: &[&str], message: &Message) -> usize {
    for (sent, queue) in queues.iter().cycle().take(100_000).enumerate() {
        if let Err(refusal) = world.try_send(node, queue, message.clone()) {
            assert_eq!(refusal.code, ErrorCode::DiskFull);
            assert!(sent > 0, "nothing fits");
            return sent;
        }
    }
    panic!("the node does not fill");
}

fn purge(world: &mut World, node: Node, queue: &str) {
    let (source, select) = (Source::Queue(address(queue)), Select::All);
    world.call(node, Command::Transfer { source, select, action: Action::Discard });
}

/// Completes each message in a commit of its own, which writes the most. Returns how many.
fn drain_singly(world: &mut World, node: Node, queue: &str) -> usize {
    let mut count = 0;
    while let Some(held) = world.take(node, queue) {
        world.settle(node, &held, Verdict::Complete);
        count += 1;
    }
    count
}

/// Completes `held` and sends an invoice of `bytes` in one transaction.
fn invoice(world: &mut World, node: Node, held: &Delivery, bytes: usize) -> Result<(), Error> {
    let commit = Commit {
        mode: CommitMode::Transaction,
        settles: vec![Settle { lease: held.lease.unwrap(), verdict: Verdict::Complete }],
        sends: vec![Sending { to: destination("other"), messages: vec![filler(bytes)] }],
        ..Commit::default()
    };
    world.try_commit(node, commit).map(drop)
}

#[test]
fn failed_attempts_never_take_the_room_for_draining() {
    let mut world = World::seeded();
    let hq = small_node(&mut world, "hq", Limit::Disk);
    let stored = fill(&mut world, hq, &["orders"], &filler(300));
    for _ in 0..stored {
        let take = Take { max: 10, lease: seconds(1), ..Take::one(address("orders")) };
        let fail = |held: &Delivery| Settle {
            lease: held.lease.unwrap(),
            verdict: Verdict::Fail { error: "no space left on device ".repeat(20) },
        };
        let settles = world.try_take(hq, take).unwrap().iter().map(fail).collect();
        world.try_commit(hq, Commit { settles, ..Commit::default() }).unwrap();
    }
    assert!(world.status(hq).totals.failed > stored as u64);
    world.power_cycle(hq);
    world.call(hq, Command::ReleaseQueue("orders".parse().unwrap()));
    assert_eq!(drain_singly(&mut world, hq, "orders"), stored);
    assert!(fill(&mut world, hq, &["orders"], &filler(300)) > stored / 2);
}

#[test]
fn tiny_messages_among_others_that_stay_are_drained_one_by_one() {
    let mut world = World::seeded();
    let hq = small_node(&mut world, "hq", Limit::Disk);
    let stored = fill(&mut world, hq, &["other", "orders"], &filler(1));
    world.restart(hq);
    assert_eq!(drain_singly(&mut world, hq, "orders"), stored / 2);
    assert_eq!(drain_singly(&mut world, hq, "other"), stored.div_ceil(2));
    world.send(hq, "orders", "again");
}

#[test]
fn making_room_does_not_spend_the_reserve_on_the_checkpoints_of_a_large_state() {
    for queues in [30, 45, 60] {
        let mut world = World::seeded();
        let hq = world.add_with("hq", |setup| {
            setup.segment_bytes = 12 << 10;
            setup.config.tuning.page_entries = 24;
            setup.config.tuning.checkpoint_entries = 32;
        });
        // These make a checkpoint nearly as large as a segment, so each segment looks like garbage.
        for number in 0..queues {
            let settings = QueueSettings { label: "x".repeat(120), ..Default::default() };
            world.create_queue_with(hq, &format!("idle{number}"), settings);
        }
        world.create_queue(hq, "orders");
        let waiting = 60;
        for _ in 0..waiting {
            world.send(hq, "orders", "x");
        }
        world.disk(hq).fill();
        let more =
            (0..3000).take_while(|_| world.try_send(hq, "orders", filler(1)).is_ok()).count();
        world.run_for(seconds(10));
        assert_eq!(drain_singly(&mut world, hq, "orders"), waiting + more);
    }
}

#[test]
fn a_purge_makes_room_even_if_every_segment_keeps_other_messages() {
    let mut world = World::seeded();
    let hq = small_node(&mut world, "hq", Limit::Disk);
    let stored = fill(&mut world, hq, &["other", "orders", "orders"], &filler(1000));
    purge(&mut world, hq, "orders");
    assert!(fill(&mut world, hq, &["orders"], &filler(1000)) > stored / 3);
    assert_eq!(world.drain(hq, "other").len(), stored.div_ceil(3));
}

#[test]
fn a_service_that_settles_and_sends_drains_a_full_node() {
    for (limit, invoice_bytes) in LIMITS.into_iter().flat_map(|limit| [(limit, 10), (limit, 900)]) {
        let mut world = World::seeded();
        let hq = small_node(&mut world, "hq", limit);
        let stored = fill(&mut world, hq, &["orders"], &filler(1000));
        world.power_cycle(hq);
        while let Some(held) = world.take(hq, "orders") {
            invoice(&mut world, hq, &held, invoice_bytes).unwrap();
        }
        assert_eq!(world.drain(hq, "other").len(), stored, "{limit:?}");
    }
}

#[test]
fn a_service_whose_replies_are_larger_than_its_requests_goes_on_while_they_are_taken() {
    for limit in LIMITS {
        let mut world = World::seeded();
        let hq = small_node(&mut world, "hq", limit);
        let stored = fill(&mut world, hq, &["orders"], &filler(300));
        let mut replies = 0;
        while let Some(held) = world.take(hq, "orders") {
            invoice(&mut world, hq, &held, 2000).unwrap();
            replies += world.drain(hq, "other").len();
        }
        assert_eq!(replies, stored, "{limit:?}");
    }
}

#[test]
fn a_journal_gives_up_its_oldest_copies_for_new_messages() {
    for limit in LIMITS {
        let mut world = World::seeded();
        let hq = small_node(&mut world, "hq", limit);
        world.create_queue_with(hq, "kept", QueueSettings { journal: true, ..Default::default() });
        let all: Vec<String> = (0..2000).map(|number| format!("{number:01000}")).collect();
        for some in all.chunks(20) {
            world.send_all(hq, "kept", some);
            assert_eq!(world.drain(hq, "kept"), some);
        }
        let copies = bodies(&world.peek(hq, "kept;journal"));
        assert!((100..400).contains(&copies.len()) && all.ends_with(&copies), "{limit:?}");
        world.power_cycle(hq);
        assert!(fill(&mut world, hq, &["other"], &filler(1000)) > 250, "{limit:?}");
    }
}

#[test]
fn the_queue_that_holds_most_is_stopped_first_and_local_sends_last() {
    for limit in LIMITS {
        let mut world = World::seeded();
        let (hq, shop) = (small_node(&mut world, "hq", limit), world.add("shop"));
        world.send_all(shop, "orders@hq", &vec!["x".repeat(1000); 1000]);
        world.run_for(seconds(10));
        assert_eq!(world.outgoing(shop)[0].state, LaneState::DiskFull, "{limit:?}");
        for _ in 0..3 {
            world.send(shop, "other@hq", &"y".repeat(1000));
        }
        world.run_until("the small queue has its messages", |world| {
            world.queue(hq, "other").messages == 3
        });
        world.send_all(shop, "other@hq", &vec!["y".repeat(1000); 100]);
        world.run_for(seconds(10));
        assert!(world.outgoing(shop).iter().all(|lane| lane.state == LaneState::DiskFull));
        world.send(hq, "orders", "local");

        let mut received = 0;
        world.run_until("all has come through", |world| {
            received += world.drain(hq, "orders").len() + world.drain(hq, "other").len();
            received == 1104
        });
    }
}

#[test]
fn two_nodes_that_are_full_of_messages_for_each_other_both_drain() {
    for limit in LIMITS {
        let mut world = World::seeded();
        let [ship, shore] = ["ship", "shore"].map(|name| small_node(&mut world, name, limit));
        world.cut_link(ship, shore);
        let sent = fill(&mut world, ship, &["orders@shore"], &filler(1000))
            + fill(&mut world, shore, &["orders@ship"], &filler(1000));
        world.heal_link(ship, shore);
        let mut received = 0;
        world.run_until("all has come through", |world| {
            received += world.drain(ship, "orders").len() + world.drain(shore, "orders").len();
            received == sent
        });
    }
}

#[test]
fn a_full_node_that_is_left_alone_stops_writing() {
    let mut world = World::seeded();
    let (hq, shop) = (small_node(&mut world, "hq", Limit::Disk), world.add("shop"));
    world.send_all(shop, "orders@hq", &vec!["x".repeat(1000); 1000]);
    world.run_for(seconds(30));
    let before = world.disk(hq).contents();
    world.run_for(seconds(60));
    assert!(world.disk(hq).contents() == before);
}

#[test]
fn a_group_stays_with_its_consumer_across_a_restart_of_a_full_node() {
    let mut world = World::seeded();
    let hq = small_node(&mut world, "hq", Limit::Disk);
    world.send_all(hq, "orders", &["first".to_owned(), "second".to_owned()]);
    fill(&mut world, hq, &["other"], &filler(1000));
    // Transactions that send more than they complete use up the room that plain sends must leave.
    loop {
        let held = world.take(hq, "other").unwrap();
        if invoice(&mut world, hq, &held, 3000).is_err() {
            break;
        }
    }
    let ordered = Take { ordered: true, detached: true, ..Take::one(address("orders")) };
    while let Some(held) = world.take(hq, "other") {
        let error = "no space left on device".to_owned();
        if world.try_settle(hq, &held, Verdict::Poison { error }).is_err() {
            break;
        }
    }
    assert_eq!(bodies(&world.try_take(hq, ordered.clone()).unwrap()), ["first"]);
    world.restart(hq);
    assert_eq!(world.try_take(hq, ordered).unwrap(), []);
}

#[test]
fn a_purge_that_has_no_room_for_its_dead_letters_names_the_one_that_needs_none() {
    let mut world = World::seeded();
    let hq = small_node(&mut world, "hq", Limit::Disk);
    fill(&mut world, hq, &["orders@shop"], &filler(50));
    let purge = |action| {
        let source = Source::Outgoing(Outgoing { host: "shop".parse().unwrap(), queue: None });
        Command::Transfer { source, select: Select::All, action }
    };
    let refusal = world.try_call(hq, purge(Action::DeadLetter)).unwrap_err();
    assert!(refusal.message.contains("outgoing purge --discard"), "{refusal}");
    world.call(hq, purge(Action::Discard));
    assert_eq!(world.status(hq).outgoing, 0);
}

#[test]
fn receipts_that_have_no_room_are_reported_and_do_not_stop_a_purge() {
    let mut world = World::seeded();
    let hq = small_node(&mut world, "hq", Limit::Disk);
    world.create_queue(hq, "receipts");
    // Both copies share one body, and each receipt has a body of its own.
    let receipts = Receipts { not_received: true, ..Receipts::default() };
    let asking =
        Properties { admin_queue: Some(address("receipts")), receipts, ..Default::default() };
    let message = filler(2000).with_properties(asking);
    let stored = fill(&mut world, hq, &["orders@hq,other@hq"], &message);
    purge(&mut world, hq, "orders");
    purge(&mut world, hq, "other");
    assert!(!world.incidents(hq, IncidentKind::ReceiptsDropped).is_empty());
    assert!((stored / 4..2 * stored).contains(&world.drain(hq, "receipts").len()));
    assert_eq!(world.status(hq).message_bytes, 0);
}
