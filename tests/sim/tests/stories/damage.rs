//! Torn tails, damage, and what a repair makes of it.

use waypost_api::{ErrorCode, IncidentKind, LaneState, Message, Take};
use waypost_node::store::StoreError;
use waypost_sim::{Node, Operation, SimDisk, World, address, bodies, seconds};
use waypost_storage::io::FRAME_HEADER_BYTES;

use crate::formats::keyed;
use crate::{assert_mentions, orders, ship_and_shore};

const HEADER: usize = FRAME_HEADER_BYTES as usize;

/// A node with `count` orders in its queue, each in a frame of its own.
fn hq_with(count: u32) -> (World, Node, SimDisk) {
    let mut world = World::seeded();
    let hq = world.add("hq");
    world.create_queue(hq, "orders");
    for body in orders(0..count) {
        world.send(hq, "orders", &body);
    }
    world.run_for(seconds(1));
    let disk = world.disk(hq);
    (world, hq, disk)
}

fn flip(disk: &SimDisk, (file, offset): (String, usize)) {
    disk.alter(&file, |bytes| bytes[offset] ^= 0x10);
}

/// The file and offset of the header of the frame that holds `body`.
fn header_before(disk: &SimDisk, body: &str) -> (String, usize) {
    let (file, offset) = disk.find(body.as_bytes()).unwrap();
    let bytes = &disk.contents()[&file];
    assert!(file.starts_with("000000000000"), "only the first segment begins with a marker");
    (file, bytes[..offset].windows(4).rposition(|word| word == &bytes[..4]).unwrap())
}

/// The file and offset of the anchored checkpoint's header.
fn checkpoint(disk: &SimDisk, segment_bytes: u64) -> (String, usize) {
    let anchor = &disk.contents()["anchor"];
    let slot = |at: usize| u64::from_le_bytes(anchor[at + 24..at + 32].try_into().unwrap());
    let position = slot(0).max(slot(4096));
    (format!("{:012}.seg", position / segment_bytes), (position % segment_bytes) as usize)
}

fn without(mut bodies: Vec<String>, lost: &str) -> Vec<String> {
    bodies.retain(|body| body != lost);
    bodies
}

#[track_caller]
fn assert_refuses_untouched(world: &mut World, node: Node) {
    let before = world.disk(node).contents();
    let refusal = world.try_start(node).unwrap_err();
    assert!(matches!(refusal, StoreError::Damaged { .. }), "{refusal}");
    assert!(refusal.to_string().contains("waypost check --repair"));
    assert!(world.disk(node).contents() == before);
}

#[test]
fn a_torn_tail_is_dropped_and_what_is_written_after_it_survives() {
    type Tear = fn(&SimDisk, &str, usize);
    let tears: [Tear; 4] = [
        |disk, file, at| disk.alter(file, |bytes| bytes[at + HEADER + 20..].fill(0)),
        |disk, file, at| disk.alter(file, |bytes| drop(bytes.splice(at.., vec![0; 64 << 10]))),
        |disk, file, at| {
            disk.alter(file, |bytes| bytes[at + 4..at + 8].copy_from_slice(&[0, 0, 0, 0x3f]))
        },
        |disk, file, at| {
            disk.alter(file, |bytes| bytes[at..].fill(0));
            disk.alter(&disk.segments()[1], Vec::clear);
        },
    ];
    for tear in tears {
        let (mut world, hq, disk) = hq_with(10);
        world.send(hq, "orders", "torn");
        world.kill(hq);
        let (file, at) = header_before(&disk, "torn");
        tear(&disk, &file, at);
        world.start(hq);
        world.send_all(hq, "orders", &orders(10..500));
        world.power_cycle(hq);
        assert_eq!(world.status(hq).incidents, []);
        assert_eq!(world.drain(hq, "orders"), orders(0..500));
    }
}

#[test]
fn a_flipped_bit_in_a_body_is_no_torn_tail_and_costs_only_its_message() {
    for damaged in ["order 00005", "order 00019"] {
        let (mut world, hq, disk) = hq_with(20);
        world.kill(hq);
        flip(&disk, disk.find(damaged.as_bytes()).unwrap());
        assert_refuses_untouched(&mut world, hq);

        let (findings, aside) = world.repair(hq);
        assert_eq!((findings.messages, findings.lost, findings.salvaged), (19, 1, 0));
        assert!(aside.find(&damaged.as_bytes()[1..]).is_some(), "the bad bytes are kept");
        assert_eq!(world.check(hq).damage, [""; 0]);
        world.start(hq);
        assert_mentions(
            &world.incidents(hq, IncidentKind::Damage),
            "queue orders has damaged or missing messages, 1 in all",
        );
        assert_eq!(world.drain(hq, "orders"), without(orders(0..20), damaged));
    }
}

#[test]
fn a_flipped_bit_in_a_length_field_is_no_torn_tail_and_costs_nothing() {
    let (mut world, hq, disk) = hq_with(20);
    world.kill(hq);
    let (file, header) = header_before(&disk, "order 00005");
    flip(&disk, (file, header + 6));
    assert_refuses_untouched(&mut world, hq);
    assert_eq!(world.repair(hq).0.lost, 0);
    world.start(hq);
    assert_eq!(world.drain(hq, "orders"), orders(0..20));
}

#[test]
fn a_message_whose_record_is_destroyed_becomes_a_dead_letter() {
    let (mut world, hq, disk) = hq_with(20);
    world.kill(hq);
    let (file, header) = header_before(&disk, "order 00005");
    disk.alter(&file, |bytes| bytes[header..header + HEADER + 4].fill(0xff));
    assert_eq!(world.repair(hq).0.salvaged, 1);
    world.start(hq);
    assert_eq!(world.drain(hq, "orders"), without(orders(0..20), "order 00005"));
    let dead = world.dead_letters(hq);
    assert_eq!(bodies(&dead), ["order 00005"]);
    assert!(dead[0].history.as_ref().unwrap().possibly_doubled);
}

#[test]
fn a_running_node_delivers_no_damaged_body_and_a_repair_gets_the_rest_flowing() {
    let (mut world, ship, shore) = ship_and_shore(World::seeded());
    world.create_queue(ship, "local");
    world.cut_link(ship, shore);
    world.send_all(ship, "local", &["good".into(), "rotten".into(), "behind".into()]);
    world.send_all(ship, "orders@shore", &orders(0..2000));
    let disk = world.disk(ship);
    flip(&disk, disk.find(b"rotten").unwrap());
    flip(&disk, disk.find(b"order 00300").unwrap());
    world.heal_link(ship, shore);
    world.run_for(seconds(30));
    assert_eq!(world.outgoing(ship)[0].state, LaneState::Damaged);
    assert_eq!(bodies(&[world.take(ship, "local").unwrap()]), ["good"]);
    let refusal = world.try_take(ship, Take::one(address("local"))).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::Damaged);
    assert_mentions(&world.incidents(ship, IncidentKind::Damage), "waypost check --repair");

    world.stop(ship);
    assert_eq!(world.repair(ship).0.lost, 2);
    world.start(ship);
    world.run_until_delivered();
    assert_eq!(world.drain(ship, "local"), ["good", "behind"]);
    assert_eq!(world.drain(shore, "orders"), without(orders(0..2000), "order 00300"));
}

#[test]
fn an_older_file_that_is_removed_or_cut_short_costs_only_the_messages_in_it() {
    for (removed, running) in [(true, true), (true, false), (false, true), (false, false)] {
        let (mut world, hq, disk) = hq_with(1000);
        if !running {
            world.stop(hq);
        }
        let (file, _) = disk.find(b"order 00400").unwrap();
        disk.alter(&file, |bytes| bytes.truncate(if removed { 0 } else { 100 }));
        if removed {
            waypost_node::store::Disk::remove(&disk, &file).unwrap();
        }
        let on_disk = |body: &String| disk.find(body.as_bytes()).is_some();
        let surviving: Vec<String> = orders(0..1000).into_iter().filter(on_disk).collect();
        world.start(hq);
        let everything = waypost_api::Peek {
            max: 1000,
            ..waypost_api::Peek::first(waypost_api::Source::Queue(address("orders")))
        };
        let mut peek = everything;
        let refusal = loop {
            match world.try_peek(hq, peek.clone()) {
                Ok(found) => peek.after = Some(found.last().expect("the damage is met").cursor()),
                Err(refusal) => break refusal,
            }
        };
        assert!(refusal.code == ErrorCode::Damaged && refusal.message.contains(&file), "{refusal}");

        let (findings, _) = world.repair(hq);
        world.start(hq);
        let mut saved = world.drain(hq, "orders");
        assert!(saved.is_sorted());
        saved.extend(bodies(&world.dead_letters(hq)));
        assert!(findings.lost as usize >= 1000 - saved.len(), "{findings:?}");
        // Where the file ended or began, a body can be there without the rest of its message.
        assert!(
            saved.len() + 2 >= surviving.len(),
            "{} of {}: {findings:?}",
            saved.len(),
            surviving.len()
        );
    }
}

#[test]
fn a_damaged_checkpoint_is_passed_over_for_the_one_before() {
    for offset in [5, HEADER + 30] {
        let (mut world, hq, disk) = hq_with(500);
        world.restart(hq);
        world.send_all(hq, "orders", &orders(500..510));
        world.kill(hq);
        let (file, header) = checkpoint(&disk, world.setup(hq).segment_bytes);
        flip(&disk, (file, header + offset));
        world.start(hq);
        assert_mentions(&world.incidents(hq, IncidentKind::Damage), "lost nothing");
        world.power_cycle(hq);
        assert_eq!(world.drain(hq, "orders"), orders(0..510));
    }
}

#[test]
fn the_checkpoint_before_needs_no_body_file_that_was_deleted_since() {
    let (mut world, hq, disk) = hq_with(0);
    for body in ["settled", "kept"] {
        world.try_send_file(hq, "orders", waypost_api::Message::new(body)).unwrap();
    }
    world.restart(hq);
    let held = world.take(hq, "orders").unwrap();
    world.settle(hq, &held, waypost_api::Verdict::Complete);
    world.restart(hq);
    world.send(hq, "orders", "later");
    world.kill(hq);
    let (file, header) = checkpoint(&disk, world.setup(hq).segment_bytes);
    flip(&disk, (file, header + 5));
    world.start(hq);
    assert_mentions(&world.incidents(hq, IncidentKind::Damage), "lost nothing");
    assert_eq!(world.body_files(hq).len(), 1);
    assert_eq!(world.drain(hq, "orders"), ["kept", "later"]);
}

#[test]
fn either_slot_of_the_anchor_is_enough_and_a_repair_needs_neither() {
    for slots in [&[0][..], &[4096], &[0, 4096]] {
        let (mut world, hq, disk) = hq_with(500);
        world.stop(hq);
        slots.iter().for_each(|slot| flip(&disk, ("anchor".into(), slot + 25)));
        if slots.len() == 2 {
            assert_refuses_untouched(&mut world, hq);
            assert_eq!(world.repair(hq).0.lost, 0);
        }
        world.start(hq);
        assert_eq!(world.drain(hq, "orders"), orders(0..500));
    }
}

#[test]
fn lost_index_pages_are_built_again_from_the_records() {
    let (mut world, hq, disk) = hq_with(100);
    let take = Take { max: 3, ..Take::one(address("orders")) };
    for held in world.try_take(hq, take).unwrap() {
        world.settle(hq, &held, waypost_api::Verdict::Complete);
    }
    world.stop(hq);
    // This checkpoint holds the pages, and the next one only points to them.
    let (file, header) = checkpoint(&disk, world.setup(hq).segment_bytes);
    world.start(hq);
    world.stop(hq);
    disk.alter(&file, |bytes| bytes[header + HEADER + 10..][..300].fill(0));
    let (findings, _) = world.repair(hq);
    assert_mentions(&findings.damage, "are found again");
    world.start(hq);
    assert_eq!(world.drain(hq, "orders"), orders(3..100));
}

#[test]
fn a_damaged_block_of_keys_refuses_a_repeat_until_a_repair_reports_the_loss() {
    let (mut world, hq, disk) = hq_with(0);
    let send = |world: &mut World, number: u32| {
        let message = Message::new("order").with_properties(keyed(&number.to_string()));
        world.try_send(hq, "orders", message)
    };
    let ids: Vec<_> = (0..60).map(|number| send(&mut world, number).unwrap().id).collect();
    world.drain(hq, "orders");
    world.restart(hq);
    world.kill(hq);
    // The message is gone, so the only copy of its id that still counts is in its key's record.
    while let Some(place) = disk.find(&ids[0].0) {
        flip(&disk, place);
    }
    world.start(hq);
    let refusal = send(&mut world, 0).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::StoreFailed);
    assert!(refusal.to_string().contains("waypost check --repair"), "{refusal}");
    world.send(hq, "orders", "without a key");

    world.kill(hq);
    world.repair(hq);
    world.start(hq);
    assert_mentions(&world.incidents(hq, IncidentKind::Damage), "may be stored twice");
    assert_eq!(send(&mut world, 59).unwrap().id, ids[59], "the other blocks still count");
    assert_eq!(world.drain(hq, "orders"), ["without a key"]);
}

#[test]
fn a_file_that_cannot_be_opened_or_read_just_now_is_not_damage() {
    let (mut world, hq, disk) = hq_with(500);
    world.kill(hq);
    for operation in [Operation::Open, Operation::Read] {
        disk.fail_next(operation);
        assert!(matches!(world.try_start(hq), Err(StoreError::Io { .. })));
    }
    disk.fail_next(Operation::Read);
    let inspection = waypost_node::store::Inspection::of(std::sync::Arc::new(disk)).unwrap();
    assert_eq!(inspection.findings().damage, [""; 0]);
    world.start(hq);
    assert_eq!(world.drain(hq, "orders"), orders(0..500));
}

#[test]
fn after_random_damage_a_repair_delivers_all_that_is_left_and_reports_the_rest() {
    for seed in 0..60 {
        let (mut world, ship, shore) = ship_and_shore(World::new(seed));
        let mut random = fastrand::Rng::with_seed(seed);
        world.create_queue(ship, "local");
        world.cut_link(ship, shore);
        for batch in orders(0..400).chunks(20) {
            world.send_all(ship, "local", &batch[..10]);
            world.send_all(ship, "orders@shore", &batch[10..]);
        }
        world.run_for(seconds(1));
        world.kill(ship);
        let disk = world.disk(ship);
        for _ in 0..random.usize(1..4) {
            let length = [1, 40, 512][random.usize(..3)];
            disk.alter(&disk.segments()[random.usize(..4)], |bytes| {
                let at = random.usize(..bytes.len() - length);
                random.fill(&mut bytes[at..at + length]);
            });
        }
        let (findings, _) = world.repair(ship);
        assert_eq!(world.check(ship).damage, [""; 0], "seed {seed}");
        world.start(ship);
        world.heal_link(ship, shore);
        world.run_until_delivered();
        let queues = [world.drain(ship, "local"), world.drain(shore, "orders")];
        assert!(queues.iter().all(|queue| queue.is_sorted_by(|a, b| a < b)), "seed {seed}");
        let saved = [queues.concat(), bodies(&world.dead_letters(ship))].concat();
        let missing = orders(0..400).iter().filter(|body| !saved.contains(body)).count();
        // 512 bytes touch at most 15 of these messages.
        assert!(missing <= 45, "seed {seed}: {missing} are missing after {findings:#?}");
        assert!(missing == 0 || !world.incidents(ship, IncidentKind::Damage).is_empty());
    }
}
