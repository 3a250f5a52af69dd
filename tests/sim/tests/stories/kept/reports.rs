//! How a sender hears that its messages are finished, and what it shows of that.

use waypost_api::{Command, FinishCounts, Period, Reply, Verdict, Whereabouts};
use waypost_sim::{World, destination, minutes, seconds};

use super::{complete, lose_disk};
use crate::{orders, ship_and_shore};

#[test]
fn a_poison_message_at_the_head_keeps_only_its_own_copy() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..2000));
    world.run_until_delivered();
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Poison { error: "no".into() });
    assert_eq!(world.drain(shore, "orders").len(), 1999);
    world.run_for(seconds(2));
    assert_eq!(world.unfinished(ship), 1);
    world.run_until("the segments are reused", |world| {
        world.disk(ship).segments()[0].as_str() > "000000000003"
    });
    lose_disk(&mut world, ship, shore);
    assert_eq!(world.drain(shore, "orders"), orders(0..1));
}

#[test]
fn leftovers_that_are_too_scattered_to_list_are_all_kept_and_all_finished_in_the_end() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..200));
    world.run_until_delivered();
    world.kill(ship);
    for _ in 0..100 {
        let held = world.take(shore, "orders").unwrap();
        world.settle(shore, &held, Verdict::Poison { error: "no".into() });
        complete(&mut world, shore, 1);
    }
    world.power_cycle(shore);
    world.start(ship);
    world.run_for(minutes(1));
    assert!((100..200).contains(&world.unfinished(ship)));
    assert_eq!(world.drain(shore, "orders;poison").len(), 100);
    world.run_until_unfinished(ship, 0);
}

#[test]
fn an_ack_that_a_crash_has_swallowed_does_not_load_the_index_of_all_copies() {
    let read_on_linking = |kept| {
        let (mut world, ship, shore) = ship_and_shore(World::new(1));
        world.send_all(ship, "orders@shore", &orders(0..kept));
        world.run_until_delivered();
        world.cut_one_way(shore, ship);
        world.send(ship, "orders@shore", "stored without an ack");
        world.run_until("it has arrived", |world| {
            world.queue(shore, "orders").messages > kept as u64
        });
        world.cut_link(ship, shore);
        world.power_cycle(ship);
        world.run_for(minutes(1));
        let before = world.disk(ship).bytes_read();
        world.heal_link(ship, shore);
        world.run_until_delivered();
        assert_eq!(world.unfinished(ship), kept as u64 + 1);
        world.disk(ship).bytes_read() - before
    };
    let (few, many) = (read_on_linking(100), read_on_linking(3000));
    assert!(many < few + 2000, "{few} bytes with few copies, and {many} with many");
}

#[test]
fn no_report_is_sent_while_nothing_is_finished() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.send_all(ship, "orders@shore", &orders(0..10));
    world.run_until_delivered();
    world.run_for(seconds(1));
    world.record_frames_to(ship);
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Poison { error: "no".into() });
    world.run_for(minutes(1));
    let reports = |world: &mut World| {
        let frames = world.recorded_frames();
        frames.iter().filter(|frame| waypost_engine::wire::is_finish_report(frame)).count()
    };
    assert_eq!(reports(&mut world), 0);
    world.record_frames_to(ship);
    complete(&mut world, shore, 5);
    world.run_for(minutes(1));
    assert_eq!(reports(&mut world), 1);
}

#[test]
fn a_sender_tells_waiting_from_stored_from_finished() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.cut_link(ship, shore);
    let ids = ["done", "refused"].map(|body| world.send(ship, "orders@shore", body));
    let whereabouts = |world: &mut World| match world.call(ship, Command::Locate(ids[0])) {
        Reply::Located(found) => found.into_iter().map(|(_, at)| at).collect::<Vec<_>>(),
        other => panic!("{other:?}"),
    };
    let counts = |world: &mut World, wait| world.await_finished(ship, "orders@shore", &ids, wait);
    let none = FinishCounts::default();
    assert_eq!(whereabouts(&mut world), [Whereabouts::Outgoing]);
    assert_eq!(counts(&mut world, Period::ZERO), FinishCounts { outgoing: 2, ..none });

    world.heal_link(ship, shore);
    world.run_until_delivered();
    assert_eq!(whereabouts(&mut world), [Whereabouts::Stored]);
    assert_eq!(counts(&mut world, seconds(5)), FinishCounts { stored: 2, ..none });
    assert_eq!((world.status(ship).outgoing, world.status(ship).message_bytes), (0, 0));

    let client = world.connect(ship);
    let (to, wait) = (destination("orders@shore"), minutes(5));
    let waiting = world.request(client, Command::AwaitFinished { to, ids: ids.into(), wait });
    complete(&mut world, shore, 1);
    world.run_for(seconds(5));
    assert_eq!((world.poll(waiting), whereabouts(&mut world)), (None, vec![]));
    let held = world.take(shore, "orders").unwrap();
    world.settle(shore, &held, Verdict::Reject { error: "no".into() });
    world.run_for(seconds(2));
    let ended = FinishCounts { dead: 1, finished: 1, ..none };
    assert_eq!(world.poll(waiting), Some(Ok(Reply::Finished(ended))));
}
