//! The store's bytes, and parsers under arbitrary and nearly right input.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use waypost_api::wire::client::{Carrier, Request};
use waypost_api::{
    Command, Commit, Machines, Message, Peek, Properties, QueueSettings, Sending, Source, Take,
    wire,
};
use waypost_node::store::{Log, NewStore, Reopened, StoreError};
use waypost_sim::{SimDisk, World, address, destination, parsers};
use waypost_storage::LogOffset;
use waypost_storage::io::{FRAME_HEADER_BYTES, LogJob};

use crate::orders;
use crate::upgrades::fill;

/// Opens a log without an engine, and returns its payloads too.
fn open(disk: &SimDisk, segment_bytes: u64) -> Result<(Reopened, Vec<Bytes>), StoreError> {
    let mut payloads = Vec::new();
    let log = Log::open(Arc::new(disk.clone()), NewStore { segment_bytes, salt: 0x0123_4567 })?;
    let reopened = log.replay(&mut |_, payload, _| {
        payloads.push(payload);
        Ok(())
    });
    Ok((reopened?, payloads))
}

fn append(log: Reopened, payloads: &[Bytes], sync: bool) -> Reopened {
    let mut end = log.end;
    let jobs = payloads.iter().map(|payload| {
        let at = end;
        end += FRAME_HEADER_BYTES + payload.len() as u64;
        LogJob::Write { at: LogOffset(at), payload: payload.clone(), sync }
    });
    let writer = log.writer.run(jobs, &mut drop).unwrap();
    Reopened { writer, end, ..log }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn frames_and_the_anchor_have_the_documented_bytes() {
    let disk = SimDisk::new(0);
    let log = append(open(&disk, 64).unwrap().0, &["hello".into(), "".into()], true);
    let log = append(log, &["across".into()], true);
    log.writer.run([LogJob::Anchor { checkpoint: LogOffset(45) }], &mut drop).unwrap();
    let files = disk.contents();
    let log = [&files["000000000000.seg"][..], &files["000000000001.seg"][..7]].concat();
    let frames = [
        "6745238105000000000000000000000094469fdf68656c6c6f",
        "67452381000000001900000094469fdf0009cbbb",
        "6745238106000000000000000009cbbbff42dd476163726f7373",
    ];
    assert_eq!(hex(&log), frames.concat());
    assert_eq!(files["anchor"].len(), 8192);
    let slot = [
        "574159504f53540a020000006745230140000000000000002d00000000000000",
        "000000000000000000000000000000000000000000000000000000004cf0952e",
    ];
    assert_eq!(hex(&files["anchor"][4096..4160]), slot.concat());
}

pub(crate) fn keyed(key: &str) -> Properties {
    Properties { key: Some(key.into()), label: "prices".into(), ..Default::default() }
}

/// What a ship says to its shore while it sends, and reads a queue there.
fn recorded_link() -> Vec<u8> {
    let mut world = World::new(0);
    let (ship, shore) = world.pair("ship", "shore");
    world.create_queue_with(
        shore,
        "orders",
        QueueSettings { allow_read: Machines::All, ..Default::default() },
    );
    world.record_frames_to(shore);
    world.send_all(ship, "orders@shore", &orders(0..2));
    world.send_with(ship, "orders@shore", "keyed", keyed("key"));
    world.run_until_delivered();
    world.drain(ship, "orders@shore");
    parsers::join(&world.recorded_frames())
}

fn recorded_requests() -> Vec<u8> {
    let messages = vec![Message::new("body").with_properties(keyed("key"))];
    let sends = vec![Sending { to: destination("orders@shore,orders@ship"), messages }];
    let commands = [
        Command::CreateQueue {
            name: "more".parse().unwrap(),
            settings: Default::default(),
            if_missing: true,
        },
        Command::Commit(Commit { sends, ..Commit::default() }),
        Command::Take(Take::one(address("orders"))),
        Command::Peek(Peek::first(Source::Queue(address("orders;poison")))),
        Command::DeleteQueue("orders".parse().unwrap()),
    ];
    let frames = commands.map(|command| {
        let mut frame = wire::Pieces::default();
        Request { id: 1, command }.put(&mut frame);
        Bytes::from(frame.into_vec().concat()).slice(4..)
    });
    parsers::join(&frames)
}

fn recorded_log() -> Vec<u8> {
    let mut world = World::new(0);
    let (hq, shop) = world.pair("hq", "shop");
    fill(&mut world, hq, shop);
    // With the anchor gone back to the start, every frame is replayed.
    let (disk, fresh) = (world.disk(hq).copy(), SimDisk::new(0));
    let salt = u32::from_le_bytes(disk.contents()["anchor"][12..16].try_into().unwrap());
    Log::open(Arc::new(fresh.clone()), NewStore { segment_bytes: 8 << 10, salt }).unwrap();
    disk.alter("anchor", |bytes| bytes.clone_from(&fresh.contents()["anchor"]));
    parsers::join(&open(&disk, 0).unwrap().1)
}

/// `valid` with a few bytes replaced.
fn nearly(valid: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![0..4u8, Just(0xff), any::<u8>()];
    vec((any::<Index>(), byte), 1..4).prop_map(move |changes| {
        let mut bytes = valid.clone();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        bytes
    })
}

fn payloads() -> impl Strategy<Value = Vec<Bytes>> {
    vec(vec(any::<u8>(), 0..150).prop_map(Bytes::from), 1..8)
}

#[test]
#[ignore = "writes the fuzz targets' first inputs; see docs/guarantees.md"]
fn write_the_fuzz_corpus() {
    let address = b"FormatName:DIRECT=OS:hq\\private$\\orders;poison".to_vec();
    let frames = [(0, recorded_link()), (1, recorded_requests()), (2, vec![99; 8])];
    let frames = frames.map(|(kind, input)| ("frames", [vec![kind], input].concat()));
    let inputs = frames.into_iter().chain([("records", recorded_log()), ("address", address)]);
    for (number, (target, input)) in inputs.enumerate() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/corpus").join(target);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("recorded-{number}")), input).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_power_cut_leaves_the_synced_frames_and_a_prefix_of_the_others(
        seed: u64,
        segment_bytes in 21..400u64,
        rounds in vec((payloads(), payloads()), 1..5),
    ) {
        let (disk, mut expected) = (SimDisk::new(seed), Vec::new());
        for (round, (synced, unsynced)) in rounds.into_iter().enumerate() {
            // As a node's does, each start's first frame differs from all before it.
            let synced = [vec![Bytes::from(format!("start {round}"))], synced].concat();
            append(append(open(&disk, segment_bytes)?.0, &synced, true), &unsynced, false);
            disk.cut_power();
            expected.extend(synced);
            let found = open(&disk, segment_bytes)?.1;
            prop_assert!(found.starts_with(&expected) && unsynced.starts_with(&found[expected.len()..]));
            expected = found;
        }
    }

    #[test]
    fn any_flipped_bit_in_proven_frames_is_damage(
        segment_bytes in 21..400u64,
        payloads in payloads(),
        place: Index,
        bit in 0..8u8,
    ) {
        let disk = SimDisk::new(0);
        let log = append(open(&disk, segment_bytes)?.0, &payloads, true);
        let (at, size) = (place.index(log.end as usize), segment_bytes as usize);
        append(log, &[Bytes::new()], true);
        disk.alter(&disk.segments()[at / size], |bytes| bytes[at % size] ^= 1u8 << bit);
        let is_damage = matches!(open(&disk, segment_bytes), Err(StoreError::Damaged { .. }));
        prop_assert!(is_damage);
    }

    #[test]
    fn junk_over_a_log_is_repaired(input in vec(any::<u8>(), 3..200)) {
        parsers::log_frames(&input);
    }

    #[test]
    fn nearly_right_records_are_replayed_or_refused(input in nearly(recorded_log())) {
        parsers::records(&input);
    }

    #[test]
    fn nearly_right_link_frames_do_no_harm(input in nearly(recorded_link())) {
        parsers::link_frames(&input);
    }

    #[test]
    fn nearly_right_requests_do_no_harm(input in nearly(recorded_requests())) {
        parsers::client_frames(&input);
    }
}
