//! Copies give way to large bodies, whose writers wait for that.

use bytes::Bytes;
use waypost_api::{Command, Error, ErrorCode, LaneState, Message, Reply};
use waypost_sim::{Node, World, destination, seconds};

use crate::ship_and_shore;

const ROOM_BYTES: u64 = 400_000;

fn random_body(len: usize) -> Vec<u8> {
    let mut body = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut body);
    body
}

/// Sends more small messages than [`ROOM_BYTES`] hold. Nobody receives them.
fn fill_with_copies(world: &mut World, ship: Node) {
    for _ in 0..50 {
        let bodies = vec!["x".repeat(1000); 10];
        world.send_all(ship, "orders@shore", &bodies);
        world.run_until_delivered();
    }
    assert!(world.kept(ship)[0].kept_bytes > ROOM_BYTES / 2);
}

fn ship_full_of_copies() -> (World, Node, Node) {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(ship, "scans");
    world.run_for(seconds(1));
    world.disk(ship).limit(world.disk(ship).used_bytes() + ROOM_BYTES);
    fill_with_copies(&mut world, ship);
    (world, ship, shore)
}

/// Uploads `body` without telling its size, as from a pipe.
fn try_pipe(world: &mut World, node: Node, body: &[u8]) -> Result<Reply, Error> {
    let begin = Command::BeginUpload { to: destination("scans"), size: None };
    let Reply::Upload(upload) = world.try_call(node, begin)? else { panic!("no upload") };
    for piece in body.chunks(3000) {
        let bytes = Bytes::copy_from_slice(piece);
        world.try_call(node, Command::AppendUpload { upload, bytes })?;
    }
    world.try_call(node, Command::FinishUpload(upload))
}

#[track_caller]
fn assert_holds(world: &mut World, node: Node, body: &[u8]) {
    let held = world.take(node, "scans").unwrap();
    assert!(world.try_read_body(node, &held).unwrap() == body);
}

#[test]
fn small_copies_give_way_to_an_upload_of_known_size_and_some_stay() {
    let (mut world, ship, _) = ship_full_of_copies();
    let body = random_body(200_000);
    world.try_send_file(ship, "scans", Message::new(body.clone())).unwrap();
    assert!(world.kept(ship)[0].kept_bytes > 50_000, "{:?}", world.kept(ship));
    world.power_cycle(ship);
    assert_holds(&mut world, ship, &body);
}

#[test]
fn small_copies_give_way_to_an_upload_of_unknown_size_and_some_stay() {
    let (mut world, ship, _) = ship_full_of_copies();
    let body = random_body(200_000);
    try_pipe(&mut world, ship, &body).unwrap();
    assert!(world.kept(ship)[0].kept_bytes > 50_000, "{:?}", world.kept(ship));

    // The file has each piece in its place: 4,092 bytes and then a checksum.
    let name = world.body_files(ship).pop_first().unwrap();
    let file = world.disk(ship).contents().remove(&name).unwrap();
    assert!(file.chunks(4096).flat_map(|page| &page[..page.len() - 4]).eq(&body));
}

#[test]
fn an_upload_is_refused_only_when_no_copy_is_left() {
    let (mut world, ship, _) = ship_full_of_copies();
    let refusal = try_pipe(&mut world, ship, &random_body(600_000)).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::DiskFull);
    assert_eq!(world.kept(ship)[0].kept, 0);
    try_pipe(&mut world, ship, &random_body(300_000)).unwrap();
}

#[test]
fn copies_give_way_to_an_incoming_transfer_at_its_first_offer() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(ship, "scans");
    world.run_for(seconds(1));
    world.disk(ship).limit(world.disk(ship).used_bytes() + 1_400_000);
    for _ in 0..150 {
        world.send(ship, "orders@shore", &"x".repeat(10_000));
        world.run_until_delivered();
    }
    let body = random_body(1_100_000);
    world.try_send_file(shore, "scans@ship", Message::new(body.clone())).unwrap();
    world.run_until("it has arrived", |world| {
        let lanes = world.outgoing(shore);
        assert!(lanes.iter().all(|lane| lane.state != LaneState::DiskFull));
        lanes.is_empty()
    });
    assert_holds(&mut world, ship, &body);
}

#[test]
fn copies_give_way_to_an_upload_within_max_store_size() {
    let (mut world, ship, _) = ship_and_shore(World::seeded());
    world.create_queue(ship, "scans");
    world.setup(ship).config.max_store_bytes = Some(ROOM_BYTES);
    world.restart(ship);
    fill_with_copies(&mut world, ship);
    try_pipe(&mut world, ship, &random_body(150_000)).unwrap();
    world.try_upload(ship, "scans", &random_body(150_000)).unwrap();
    world.run_for(seconds(1));
    let kept_bytes = world.kept(ship)[0].kept_bytes;
    assert!((90_000..=100_000).contains(&kept_bytes), "{kept_bytes}");
}
