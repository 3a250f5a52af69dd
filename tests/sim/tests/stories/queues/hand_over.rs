//! A waiting consumer gets a forwarded message while the receiver is still syncing it.

use waypost_proto::api::{Command, Commit, Reply, Sending, Settle, Take, Verdict};
use waypost_proto::{Message, Properties, Receipts};
use waypost_sim::{Node, Ticket, World, address, bodies, destination, millis, minutes, seconds};

use crate::ship_and_shore;

/// The lane is open, a consumer waits on shore, and each sync there takes ten seconds.
fn with_slow_receiver() -> (World, Node, Node, Ticket) {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(ship, "receipts");
    world.send(ship, "orders@shore", "first");
    world.run_until_delivered();
    world.drain(shore, "orders");
    world.run_for(seconds(1));
    world.setup(shore).sync_time = seconds(10);
    let take = Take { max: 10, wait: minutes(1), ..Take::one(address("orders")) };
    let consumer = world.connect(shore);
    let waiting = world.request(consumer, Command::Take(take));
    (world, ship, shore, waiting)
}

fn begin_commit(world: &mut World, node: Node, commit: Commit) -> Ticket {
    let client = world.connect(node);
    world.request(client, Command::Commit(commit))
}

#[test]
fn a_message_that_was_handed_over_before_its_sync_comes_again_after_a_power_cut() {
    let (mut world, ship, shore, waiting) = with_slow_receiver();
    let id = world.send(ship, "orders@shore", "order");
    world.run_for(seconds(1));
    let Some(Ok(Reply::Messages(messages))) = world.poll(waiting) else { panic!("nothing came") };
    assert_eq!(bodies(&messages), ["order"]);

    let settles = vec![Settle { lease: messages[0].lease.unwrap(), verdict: Verdict::Complete }];
    let settled = begin_commit(&mut world, shore, Commit { settles, ..Commit::default() });
    world.run_for(seconds(1));
    assert!(world.poll(settled).is_none());
    assert_eq!(world.outgoing(ship)[0].messages, 1);

    world.setup(shore).sync_time = millis(1);
    world.power_cycle(shore);
    world.run_until_delivered();
    let again = world.receive_all(shore, "orders");
    assert_eq!(again.iter().map(|message| message.id).collect::<Vec<_>>(), [id]);
}

#[test]
fn a_local_message_waits_for_its_sync_and_so_does_a_forwarded_one_behind_it() {
    let (mut world, ship, shore, waiting) = with_slow_receiver();
    let sends = vec![Sending { to: destination("orders"), messages: vec![Message::new("local")] }];
    begin_commit(&mut world, shore, Commit { sends, ..Commit::default() });
    world.send(ship, "orders@shore", "forwarded");
    world.run_for(seconds(5));
    assert!(world.poll(waiting).is_none());
    assert!(matches!(world.wait(waiting), Ok(Reply::Messages(got)) if bodies(&got)[0] == "local"));
}

#[test]
fn a_message_whose_sender_hears_whether_it_arrived_waits_for_its_sync() {
    let timed = Properties { time_to_reach_queue: Some(minutes(5)), ..Properties::default() };
    let with_receipt = Properties {
        admin_queue: Some(address("receipts")),
        receipts: Receipts { arrived: true, ..Receipts::default() },
        ..Properties::default()
    };
    for properties in [timed, with_receipt] {
        let (mut world, ship, _, waiting) = with_slow_receiver();
        world.send_with(ship, "orders@shore", "order", properties);
        world.run_for(seconds(5));
        assert!(world.poll(waiting).is_none());
        assert!(
            matches!(world.wait(waiting), Ok(Reply::Messages(got)) if bodies(&got) == ["order"])
        );
    }
}
