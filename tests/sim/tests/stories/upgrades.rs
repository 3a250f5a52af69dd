//! Stores that releases have written open whole, whatever happens during their migration.

use std::fs;
use std::path::{Path, PathBuf};

use waypost_api::{Command, Message, QueueSettings, Reply, Verdict};
use waypost_node::store::Disk;
use waypost_sim::{Node, World, bodies, days, seconds};

use crate::formats::keyed;
use crate::orders;

const FORMAT: u8 = 2;

/// Leaves something of every kind in the store: in a checkpoint, and again in the frames after it.
pub(crate) fn fill(world: &mut World, hq: Node, shop: Node) {
    let settings =
        QueueSettings { retries: 0, retry_delay: days(9), journal: true, ..Default::default() };
    for (round, queue) in ["early", "late"].into_iter().enumerate() {
        world.create_queue_with(hq, queue, settings.clone());
        world.send_all(shop, &format!("{queue}@hq"), &orders(0..3));
        world.run_until("the orders have left", |world| world.outgoing(shop).is_empty());
        for verdict in [Verdict::Complete, Verdict::Fail { error: "no stock".into() }] {
            let held = world.take(hq, queue).unwrap();
            world.settle(hq, &held, verdict);
        }
        world.send_with(hq, &format!("{queue}@plant"), "price list", keyed(queue));
        let members = vec!["shop".parse().unwrap()];
        world.call(hq, Command::SetGroup { name: queue.parse().unwrap(), members });
        if round == 0 {
            world.restart(hq);
        }
    }
    world.run_for(seconds(1));
}

fn assert_is_whole(world: &mut World, hq: Node) {
    for queue in ["early", "late"] {
        let settings = world.queue(hq, queue).settings;
        assert_eq!((settings.retries, settings.retry_delay, settings.journal), (0, days(9), true));
        assert_eq!(bodies(&world.peek(hq, &format!("{queue};journal"))), orders(0..1));
        let resting = world.peek(hq, &format!("{queue};retry")).remove(0);
        assert_eq!(resting.attempts, 1);
        assert_eq!(resting.history.unwrap().last_error(), Some("no stock"));
        let waiting = world.peek(hq, queue);
        assert_eq!((bodies(&waiting), waiting[0].from.as_str()), (orders(2..3), "shop"));
        let repeat = Message::new("price list").with_properties(keyed(queue));
        assert!(world.try_send(hq, &format!("{queue}@plant"), repeat).unwrap().duplicate);
    }
    assert!(matches!(world.call(hq, Command::ListGroups), Reply::Groups(all) if all.len() == 2));
    let status = world.status(hq);
    assert_eq!((status.outgoing, status.incidents), (2, Vec::new()));
    assert_eq!(world.check(hq).damage, [""; 0]);
}

fn fixture(format: u8) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/store-format-{format}"))
}

/// A stopped node whose disk holds the store that [`fill`] left in this format.
fn with_store(format: u8, seed: u64) -> (World, Node) {
    let mut world = World::new(seed);
    let hq = world.add("hq");
    world.wipe(hq);
    let disk = world.disk(hq);
    for file in fs::read_dir(fixture(format)).unwrap().map(Result::unwrap) {
        let copy = disk.create(file.file_name().to_str().unwrap()).unwrap();
        copy.write_at(&fs::read(file.path()).unwrap(), 0).unwrap();
        copy.sync().unwrap();
    }
    disk.sync_names().unwrap();
    (world, hq)
}

fn versions(world: &World, node: Node) -> [u8; 2] {
    let anchor = &world.disk(node).contents()["anchor"];
    [anchor[8], anchor[4096 + 8]]
}

#[test]
#[ignore = "writes the fixture of a new store format; see docs/store-format.md"]
fn write_the_store_fixture() {
    let mut world = World::new(1);
    let hq = world.add_with("hq", |setup| setup.segment_bytes = 4096);
    let shop = world.add("shop");
    fill(&mut world, hq, shop);
    fs::create_dir(fixture(FORMAT)).expect("a released format's fixture is never replaced");
    for (name, bytes) in world.disk(hq).contents() {
        if bytes.iter().any(|byte| *byte != 0) {
            fs::write(fixture(FORMAT).join(name), bytes).unwrap();
        }
    }
}

#[test]
fn a_store_of_each_format_opens_whole() {
    for format in 1..=FORMAT {
        let (mut world, hq) = with_store(format, 2);
        assert_eq!(world.check(hq).damage, [""; 0]);
        assert_eq!(versions(&world, hq), [format; 2], "a check changes nothing");
        world.start(hq);
        assert_is_whole(&mut world, hq);
        assert_eq!(versions(&world, hq), [FORMAT; 2]);
        world.restart(hq);
        assert_is_whole(&mut world, hq);
    }
}

#[test]
fn a_crash_at_any_disk_call_of_the_migration_leaves_a_store_that_opens_whole() {
    let mut crashed = 0;
    for seed in 0..3 {
        for step in 0..60 {
            for crash in [World::kill_after, World::power_cut_after] {
                let (mut world, hq) = with_store(1, seed * 100 + u64::from(step));
                crash(&mut world, hq, step);
                if world.try_start(hq).is_ok() {
                    world.run_for(seconds(2));
                }
                crashed += u32::from(!world.is_running(hq));
                assert!(step < 59 || world.is_running(hq), "the steps do not cover the migration");
                world.disk(hq).mend();
                world.power_cycle(hq);
                assert_is_whole(&mut world, hq);
                // A torn slot of the anchor is replaced by the next checkpoint.
                world.stop(hq);
                assert_eq!(versions(&world, hq), [FORMAT; 2]);
            }
        }
    }
    assert!(crashed >= 80, "only {crashed} runs crashed");
}

#[test]
fn a_full_disk_does_not_keep_an_old_store_from_opening() {
    let (mut world, hq) = with_store(1, 3);
    // The fixture leaves out the empty segments that a node keeps ready.
    for number in 1..8 {
        let segment = world.disk(hq).create(&format!("{number:012}.seg")).unwrap();
        segment.allocate(4096).unwrap();
        segment.sync().unwrap();
    }
    world.disk(hq).fill();
    world.start(hq);
    assert_eq!(world.drain(hq, "early"), orders(2..3));
    world.power_cycle(hq);
    assert_eq!(world.drain(hq, "late"), orders(2..3));
}
