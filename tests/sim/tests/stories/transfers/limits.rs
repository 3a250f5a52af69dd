//! The room that partial files take.

use bytes::Bytes;
use waypost_api::{Class, Command, LaneState, Outgoing, Properties, QueueSettings, Steer, Term};
use waypost_sim::{Node, World, days, minutes, seconds};

use super::{
    Large, SIZE, add, assert_receives, body_files, run_until_no_files, run_until_sent,
    ship_and_shore,
};
use crate::{assert_mentions, set_term};

fn create_with_quota(world: &mut World, node: Node, bytes: usize) {
    let settings = QueueSettings { quota_bytes: Some(bytes as u64), ..QueueSettings::default() };
    world.create_queue_with(node, "scans", settings);
}

fn ship_and_scans() -> (World, Node, Node) {
    let (mut world, ship, shore) = ship_and_shore();
    world.create_queue(shore, "scans");
    (world, ship, shore)
}

/// The limits against which partial files count.
#[derive(Clone, Copy)]
enum Limit {
    Quota,
    MaxStoreSize,
}

impl Limit {
    const ALL: [Self; 2] = [Self::Quota, Self::MaxStoreSize];

    /// Has `scans` on `node` take one large message, and not two.
    fn leave_room_for_one(self, world: &mut World, node: Node) {
        let bytes = Some(SIZE as u64 * 3 / 2);
        match self {
            Self::Quota => {
                let settings = QueueSettings { quota_bytes: bytes, ..QueueSettings::default() };
                world.call(node, Command::SetQueue { name: "scans".parse().unwrap(), settings });
            }
            Self::MaxStoreSize => {
                world.reload(node, |config| config.max_store_bytes = bytes);
            }
        }
    }

    fn state(self) -> LaneState {
        match self {
            Self::Quota => LaneState::QueueFull,
            Self::MaxStoreSize => LaneState::DiskFull,
        }
    }
}

#[track_caller]
fn assert_next_arrival(world: &mut World, node: Node, sent: &[Bytes]) {
    world.run_until("a message has arrived", |world| world.queue(node, "scans").ready > 0);
    // It is handed out once it is on disk.
    world.run_for(seconds(1));
    assert_receives(world, node, "scans", sent);
}

#[track_caller]
fn run_until_state(world: &mut World, node: Node, state: LaneState) {
    world.run_until("the lane waits", |world| world.outgoing(node)[0].state == state);
}

#[test]
fn a_partial_file_takes_its_share_of_the_quota_and_still_resumes() {
    for large in [Large::Inline, Large::File] {
        let (mut world, ship, shore) = ship_and_shore();
        let plant = add(&mut world, "plant");
        create_with_quota(&mut world, shore, SIZE + 1000);
        let first = large.send(&mut world, ship, "scans@shore", 1);
        run_until_sent(&mut world, ship, 30);
        world.power_cycle(shore);
        let second = large.send(&mut world, plant, "scans@shore", 2);
        run_until_state(&mut world, plant, LaneState::QueueFull);
        assert_eq!(body_files(&world, shore).len(), 1);
        let problems = world.status(plant).problems;
        assert_mentions(&problems, "large messages on their way take 3.0 MiB of the quota");

        world.run_until("the first has arrived", |world| world.outgoing(ship).is_empty());
        assert_receives(&mut world, shore, "scans", &first);
        world.run_until_delivered();
        assert_receives(&mut world, shore, "scans", &second);
    }
}

#[test]
fn a_partial_file_that_its_sender_has_forgotten_gives_up_its_room() {
    for limit in Limit::ALL {
        let (mut world, ship, shore) = ship_and_scans();
        let plant = add(&mut world, "plant");
        limit.leave_room_for_one(&mut world, shore);
        Large::File.send(&mut world, ship, "scans@shore", 1);
        run_until_sent(&mut world, ship, 30);
        world.wipe(ship);
        world.start(ship);
        // Otherwise the next lane gets the old one's number, and its first batch deletes the file.
        world.create_queue(ship, "takes-the-number");
        world.send(ship, "takes-the-number", "with its backlog");
        world.send(ship, "orders@shore", "links them");
        let sent = Large::File.send(&mut world, plant, "scans@shore", 2);
        world.run_for(minutes(1));
        assert_eq!(world.outgoing(plant)[0].state, limit.state());

        world.run_for(minutes(3));
        world.run_until_delivered();
        assert_receives(&mut world, shore, "scans", &sent);
    }
}

#[test]
fn a_paused_transfer_gives_up_its_room_and_starts_again_later() {
    for limit in Limit::ALL {
        let (mut world, ship, shore) = ship_and_scans();
        let plant = add(&mut world, "plant");
        limit.leave_room_for_one(&mut world, shore);
        let paused = Large::File.send(&mut world, ship, "scans@shore", 1);
        run_until_sent(&mut world, ship, 30);
        let outgoing = Outgoing { host: "shore".parse().unwrap(), queue: None };
        world.call(ship, Command::Steer { outgoing: outgoing.clone(), steer: Steer::Pause });
        let sent = Large::File.send(&mut world, plant, "scans@shore", 2);
        world.run_for(minutes(3));
        assert_next_arrival(&mut world, shore, &sent);

        world.call(ship, Command::Steer { outgoing, steer: Steer::Resume });
        assert_next_arrival(&mut world, shore, &paused);
    }
}

#[test]
fn an_urgent_message_gets_the_room_of_the_transfer_that_it_passes() {
    for limit in Limit::ALL {
        let (mut world, ship, shore) = ship_and_scans();
        limit.leave_room_for_one(&mut world, shore);
        let passed = Large::File.send(&mut world, ship, "scans@shore", 1);
        run_until_sent(&mut world, ship, 30);
        let with = Properties { priority: 7.try_into().unwrap(), ..Properties::default() };
        let urgent = Large::File.send_with(&mut world, ship, "scans@shore", 2, &with);
        world.run_for(minutes(3));
        assert_next_arrival(&mut world, shore, &urgent);
        assert_next_arrival(&mut world, shore, &passed);
    }
}

#[test]
fn transfers_that_are_over_a_limit_together_end_one_after_the_other() {
    for limit in Limit::ALL {
        let (mut world, ship, shore) = ship_and_scans();
        let plant = add(&mut world, "plant");
        let sent = Large::File.send(&mut world, ship, "scans@shore", 1);
        Large::File.send(&mut world, plant, "scans@shore", 1);
        run_until_sent(&mut world, plant, 30);
        limit.leave_room_for_one(&mut world, shore);
        world.run_for(minutes(5));
        assert_eq!(world.queue(shore, "scans").ready, 1);

        let before = world.bytes_sent(ship) + world.bytes_sent(plant);
        assert_receives(&mut world, shore, "scans", &sent);
        assert_next_arrival(&mut world, shore, &sent);
        let more = world.bytes_sent(ship) + world.bytes_sent(plant) - before;
        assert!(more < SIZE as u64 / 10, "the second has kept its file, but {more} bytes came");
    }
}

#[test]
fn a_node_that_is_full_of_outgoing_messages_takes_one_transfer_for_a_queue_at_a_time() {
    let (mut world, ship, shore) = ship_and_scans();
    let [plant, away] = ["plant", "away"].map(|name| add(&mut world, name));
    world.stop(away);
    world.reload(shore, |config| config.max_store_bytes = Some(SIZE as u64 * 5 / 2));
    for seed in [1, 2] {
        Large::File.send(&mut world, shore, "scans@away", seed);
    }
    let first = Large::File.send(&mut world, ship, "scans@shore", 3);
    run_until_sent(&mut world, ship, 10);
    let second = Large::File.send(&mut world, plant, "scans@shore", 4);
    run_until_sent(&mut world, ship, 50);
    assert_eq!(world.outgoing(plant)[0].state, LaneState::DiskFull);

    assert_next_arrival(&mut world, shore, &first);
    assert_next_arrival(&mut world, shore, &second);
}

#[test]
fn an_abandoned_partial_file_counts_against_the_store_until_it_is_cleared() {
    let (mut world, ship, shore) = ship_and_shore();
    let plant = add(&mut world, "plant");
    world.setup(shore).config.max_store_bytes = Some(SIZE as u64 * 3 / 2);
    world.restart(shore);
    Large::File.send(&mut world, ship, "orders@shore", 1);
    run_until_sent(&mut world, ship, 30);
    world.kill(ship);
    let sent = Large::File.send(&mut world, plant, "orders@shore", 2);
    run_until_state(&mut world, plant, LaneState::DiskFull);

    world.kill(shore);
    world.step_clock_forward(shore, days(8));
    world.start(shore);
    world.run_until_delivered();
    assert_eq!(body_files(&world, shore).len(), 1);
    assert_receives(&mut world, shore, "orders", &sent);
}

#[test]
fn a_message_that_can_never_fit_dies_before_it_is_sent() {
    for large in [Large::Inline, Large::File] {
        let (mut world, ship, shore) = ship_and_shore();
        create_with_quota(&mut world, shore, SIZE / 2);
        large.send(&mut world, ship, "scans@shore", 1);
        world.run_until("it has died", |world| !world.dead_letters(ship).is_empty());
        let dead = world.dead_letters(ship);
        assert_eq!(dead[0].history.as_ref().unwrap().reason, Some(Class::TooLarge));
        assert!(world.bytes_sent(ship) < 10_000);
    }
}

#[test]
fn a_transfer_waits_for_a_full_disk_and_says_so() {
    let (mut world, ship, shore) = ship_and_shore();
    let disk = world.disk(shore);
    disk.limit(disk.used_bytes() + SIZE as u64 / 2);
    let sent = Large::File.send(&mut world, ship, "orders@shore", 1);
    run_until_state(&mut world, ship, LaneState::DiskFull);
    assert_mentions(&world.status(shore).problems, "messages for orders wait on ship until");
    disk.mend();
    world.run_until_delivered();
    assert_receives(&mut world, shore, "orders", &sent);
}

#[test]
fn a_metered_link_carries_little_while_a_transfer_waits_for_a_full_disk() {
    let (mut world, ship, shore) = ship_and_shore();
    set_term(&mut world, ship, shore, Term::Metered(true));
    let disk = world.disk(shore);
    disk.limit(disk.used_bytes() + SIZE as u64 / 2);
    let sent = Large::File.send(&mut world, ship, "orders@shore", 1);
    run_until_state(&mut world, ship, LaneState::DiskFull);
    world.record_frames_to(ship);
    world.run_for(minutes(10));
    let frames = world.recorded_frames().len();
    assert!(frames < 120, "{frames}");

    disk.mend();
    world.run_until_delivered();
    assert_receives(&mut world, shore, "orders", &sent);
}

#[test]
fn a_receiver_reports_the_senders_that_wait_for_room_until_they_have_it() {
    let (mut world, ship, shore) = ship_and_shore();
    let plant = add(&mut world, "plant");
    create_with_quota(&mut world, shore, SIZE * 3 / 2);
    Large::File.send(&mut world, ship, "scans@shore", 1);
    world.run_until_delivered();
    assert_eq!(world.status(shore).problems, [""; 0]);

    for sender in [ship, plant] {
        Large::File.send(&mut world, sender, "scans@shore", 2);
        run_until_state(&mut world, sender, LaneState::QueueFull);
    }
    let problems = world.status(shore).problems;
    assert_mentions(&problems, "scans wait on plant and 1 more until there is room here");
    assert_mentions(&problems, "`waypost queue set scans --quota SIZE`");

    let settings = QueueSettings::default();
    world.call(shore, Command::SetQueue { name: "scans".parse().unwrap(), settings });
    world.run_until_delivered();
    assert_eq!(world.status(shore).problems, [""; 0]);
}

#[test]
fn deleting_the_queue_deletes_its_partial_files() {
    let (mut world, ship, shore) = ship_and_shore();
    Large::File.send(&mut world, ship, "orders@shore", 1);
    run_until_sent(&mut world, ship, 30);
    world.call(shore, Command::DeleteQueue("orders".parse().unwrap()));
    run_until_no_files(&mut world, shore);
    run_until_state(&mut world, ship, LaneState::QueueMissing);
}
