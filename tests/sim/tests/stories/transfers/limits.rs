//! The room that partial files take.

use waypost_api::{Class, Command, LaneState, QueueSettings, Term};
use waypost_sim::{Node, World, days, minutes};

use super::{
    Large, SIZE, add, assert_receives, body_files, run_until_no_files, run_until_sent,
    ship_and_shore,
};
use crate::{assert_mentions, set_term};

fn create_with_quota(world: &mut World, node: Node, bytes: usize) {
    let settings = QueueSettings { quota_bytes: Some(bytes as u64), ..QueueSettings::default() };
    world.create_queue_with(node, "scans", settings);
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
fn a_partial_file_that_its_sender_has_forgotten_gives_up_the_quota() {
    let (mut world, ship, shore) = ship_and_shore();
    let plant = add(&mut world, "plant");
    create_with_quota(&mut world, shore, SIZE + 1000);
    Large::File.send(&mut world, ship, "scans@shore", 1);
    run_until_sent(&mut world, ship, 30);
    world.wipe(ship);
    world.start(ship);
    world.send(ship, "orders@shore", "links them");
    let sent = Large::File.send(&mut world, plant, "scans@shore", 2);
    run_until_state(&mut world, plant, LaneState::QueueFull);

    world.run_for(minutes(3));
    world.run_until_delivered();
    assert_receives(&mut world, shore, "scans", &sent);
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
