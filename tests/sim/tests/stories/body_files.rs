//! The life of a body file on one node.

use std::sync::Arc;

use waypost_api::{
    Action, Command, Commit, Delivery, Error, ErrorCode, Message, Peek, Properties, QueueSettings,
    Receipts, Reply, Select, Sending, Source, Take, UploadCommit, Verdict,
};
use waypost_node::store::{Disk, Inspection, copy_log};
use waypost_sim::{Node, Operation, SimDisk, World, address, destination, minutes, seconds};

fn scan(len: usize) -> Message {
    Message::new((0..len).map(|index| (index % 251) as u8).collect::<Vec<u8>>())
}

fn office() -> (World, Node) {
    let mut world = World::seeded();
    let hq = world.add("hq");
    world.create_queue(hq, "scans");
    (world, hq)
}

fn take_streaming(world: &mut World, node: Node, queue: &str) -> Delivery {
    let reply = world.call(node, Command::TakeStreaming(Take::one(address(queue))));
    let Reply::Messages(mut found) = reply else { panic!("no messages: {reply:?}") };
    found.remove(0)
}

#[track_caller]
fn assert_files(world: &mut World, node: Node, count: usize) {
    world.run_for(seconds(3));
    assert_eq!(world.body_files(node), world.needed_body_files(node));
    assert_eq!(world.body_files(node).len(), count);
}

#[test]
fn a_body_is_read_whole_cut_or_in_ranges_and_its_file_goes_with_the_message() {
    let (mut world, hq) = office();
    let sent = scan(20_000);
    world.try_send_file(hq, "scans", sent.clone()).unwrap();
    world.power_cycle(hq);
    assert!(world.queue(hq, "scans").bytes > 20_000);
    assert_eq!(world.peek(hq, "scans")[0].message, sent);
    let peek = Peek { body_limit: Some(10), ..Peek::first(Source::Queue(address("scans"))) };
    assert_eq!(world.try_peek(hq, peek).unwrap()[0].message.body, sent.body[..10]);

    let held = take_streaming(&mut world, hq, "scans");
    assert!(held.is_partial());
    assert_eq!(world.try_read_body(hq, &held).unwrap(), sent.body);
    world.settle(hq, &held, Verdict::Complete);
    assert_eq!(world.try_read_body(hq, &held).unwrap_err().code, ErrorCode::NotFound);
    assert_files(&mut world, hq, 0);
}

#[test]
fn copies_dead_letters_receipts_and_resends_share_one_file() {
    let (mut world, hq) = office();
    world.create_queue(hq, "archive");
    world.create_queue(hq, "receipts");
    let sent = scan(9000).with_properties(Properties {
        time_to_be_received: Some(minutes(1)),
        admin_queue: Some(address("receipts")),
        receipts: Receipts { not_received: true, ..Receipts::default() },
        ..Properties::default()
    });
    world.try_send_file(hq, "scans@hq,archive@hq", sent.clone()).unwrap();
    assert_eq!(world.receive_all(hq, "archive")[0].message.body, sent.body);
    world.run_for(minutes(2));
    assert_eq!(world.dead_letters(hq)[0].message.body, sent.body);
    let source = Source::Queue(address(&waypost_api::QueuePath::dead_letter().to_string()));
    world.call(hq, Command::Transfer { source, select: Select::All, action: Action::Resend });
    assert_eq!(world.receive_all(hq, "scans")[0].message.body, sent.body);
    assert_files(&mut world, hq, 1);
    assert_eq!(world.receive_all(hq, "receipts")[0].message.body, sent.body);
    assert_files(&mut world, hq, 0);
}

#[test]
fn a_key_recognises_a_body_however_it_was_sent() {
    let (mut world, hq) = office();
    let keyed = |len| {
        scan(len)
            .with_properties(Properties { key: Some("scan 1".into()), ..Properties::default() })
    };
    world.try_send_file(hq, "scans", keyed(9000)).unwrap();
    assert!(world.try_send_file(hq, "scans", keyed(9000)).unwrap().duplicate);
    assert!(world.try_send(hq, "scans", keyed(9000)).unwrap().duplicate);
    let other = world.try_send_file(hq, "scans", keyed(9001));
    assert_eq!(other.unwrap_err().code, ErrorCode::KeyConflict);
    assert_files(&mut world, hq, 1);
}

#[test]
fn an_upload_counts_against_the_limits_and_ends_with_its_connection_or_its_node() {
    let mut world = World::seeded();
    let hq = world.add_with("hq", |setup| setup.config.max_store_bytes = Some(15_000));
    world.create_queue(hq, "scans");
    let quota = QueueSettings { quota_bytes: Some(5000), ..QueueSettings::default() };
    world.create_queue_with(hq, "small", quota);
    let body = scan(9000).body;
    assert_eq!(world.try_upload(hq, "small", &body).unwrap_err().code, ErrorCode::QueueFull);
    let huge = Command::BeginUpload { to: destination("scans"), size: Some(u64::MAX) };
    assert_eq!(world.try_call(hq, huge).unwrap_err().code, ErrorCode::TooLarge);

    world.try_upload(hq, "scans", &body).unwrap();
    assert_eq!(world.try_upload(hq, "scans", &body).unwrap_err().code, ErrorCode::DiskFull);
    let client = world.client(hq);
    world.disconnect(client);
    assert_files(&mut world, hq, 0);
    world.try_upload(hq, "scans", &body).unwrap();
    world.kill(hq);
    world.start(hq);
    assert_files(&mut world, hq, 0);
    world.try_send_file(hq, "scans", scan(9000)).unwrap();
}

#[test]
fn a_full_disk_or_a_failed_fsync_refuses_the_body_and_leaves_no_file() {
    let (mut world, hq) = office();
    world.run_for(seconds(3));
    world.disk(hq).fail_next(Operation::Sync);
    assert!(world.try_send_file(hq, "scans", scan(9000)).is_err());
    assert_files(&mut world, hq, 0);
    world.disk(hq).fill();
    let refusal = world.try_send_file(hq, "scans", scan(90_000)).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::DiskFull);
    assert_files(&mut world, hq, 0);
    assert_eq!(world.peek(hq, "scans"), []);
}

#[test]
fn a_damaged_file_is_never_delivered_and_a_repair_loses_only_its_message() {
    let (mut world, hq) = office();
    world.try_send_file(hq, "scans", scan(9000)).unwrap();
    let name = world.body_files(hq).pop_first().unwrap();
    world.try_send_file(hq, "scans", scan(8000)).unwrap();
    world.disk(hq).alter(&name, |bytes| bytes[5000] ^= 1);
    let refusal = world.try_take(hq, Take::one(address("scans"))).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::Damaged);

    let (findings, _) = world.repair(hq);
    assert_eq!((findings.messages, findings.lost), (1, 1));
    crate::assert_mentions(&findings.damage, &name);
    world.start(hq);
    assert_eq!(world.receive_all(hq, "scans")[0].message, scan(8000));
    assert_files(&mut world, hq, 0);
    assert!(world.disk(hq).names().contains(&format!("{name}.damaged")));
    assert_eq!(world.check(hq).damage, [""; 0]);
}

#[test]
fn a_backup_has_the_files_of_its_messages_and_no_others() {
    let (mut world, hq) = office();
    world.try_send_file(hq, "scans", scan(9000)).unwrap();
    world.try_upload(hq, "scans", &scan(8000).body).unwrap();
    let backup = SimDisk::new(0);
    copy_log(Arc::new(world.disk(hq)), &backup).unwrap();
    backup.cut_power();
    assert_eq!(backup.list().unwrap().iter().filter(|name| name.ends_with(".body")).count(), 1);
    let inspection = Inspection::of(Arc::new(backup)).unwrap();
    assert_eq!((inspection.findings().messages, inspection.findings().damage.len()), (1, 0));
}

#[test]
fn journal_copies_give_way_to_a_body_on_a_full_disk() {
    let (mut world, hq) = office();
    let journaled = Properties { journal: true, ..Properties::default() };
    world.try_send_file(hq, "scans", scan(90_000).with_properties(journaled)).unwrap();
    world.receive_all(hq, "scans");
    assert_files(&mut world, hq, 1);
    world.disk(hq).fill();
    world.try_upload(hq, "scans", &scan(80_000).body).unwrap();
    assert_eq!(world.peek(hq, "scans;journal"), []);
}

#[test]
fn a_crash_at_any_disk_call_of_a_files_life_loses_no_message_and_leaves_no_file() {
    let mut crashed = 0;
    let crashes = [World::kill_after, World::power_cut_after];
    for (step, crash) in (0..30).flat_map(|step| crashes.map(|crash| (step, crash))) {
        let mut world = World::new(step.into());
        let hq = world.add("hq");
        world.create_queue(hq, "scans");
        world.run_for(seconds(3));
        crash(&mut world, hq, step);
        let client = world.client(hq);
        let mut ask = |command| {
            let ticket = world.request(client, command);
            // The engine may still pass on that the disk has stopped.
            let is_the_crash = |error: &Error| error.message.contains("the machine has stopped");
            world
                .try_wait(ticket)?
                .inspect_err(|error| assert!(is_the_crash(error), "{error}"))
                .ok()
        };
        let (mut was_confirmed, mut may_be_settled) = (false, false);
        let life = (|| {
            let begin = Command::BeginUpload { to: destination("scans"), size: Some(9000) };
            let Reply::Upload(upload) = ask(begin)? else { panic!("no upload") };
            ask(Command::AppendUpload { upload, bytes: scan(9000).body })?;
            ask(Command::FinishUpload(upload))?;
            let sends = vec![Sending { to: destination("scans"), messages: vec![scan(0)] }];
            let commit = Commit { sends, ..Commit::default() };
            ask(Command::CommitUploads(UploadCommit { commit, uploads: vec![(0, upload)] }))?;
            was_confirmed = true;
            ask(Command::Peek(Peek::first(Source::Queue(address("scans")))))?;
            may_be_settled = true;
            let source = Source::Queue(address("scans"));
            ask(Command::Transfer { source, select: Select::All, action: Action::Discard })
        })();
        world.run_for(seconds(1));
        crashed += u32::from(!world.is_running(hq));
        world.disk(hq).mend();
        world.start(hq);
        let found = world.peek(hq, "scans");
        assert!(found.iter().all(|found| found.message == scan(9000)), "step {step}");
        assert!(found.len() == 1 || !was_confirmed || may_be_settled, "lost at step {step}");
        assert!(found.is_empty() || life.is_none(), "came back at step {step}");
        assert_files(&mut world, hq, found.len());
    }
    assert!(crashed > 15, "only {crashed} runs crashed");
}

#[test]
fn the_status_counts_body_files_as_disk_space() {
    const SIZE: u64 = 2_000_000;
    let (mut world, hq) = office();
    let before = world.status(hq).disk_bytes;
    let files_counted =
        |world: &mut World| (world.status(hq).disk_bytes + SIZE / 2 - before) / SIZE;
    world.try_send_file(hq, "scans", scan(SIZE as usize)).unwrap();
    world.try_upload(hq, "scans", &scan(SIZE as usize).body).unwrap();
    assert_eq!(files_counted(&mut world), 2);
    world.power_cycle(hq);
    assert_eq!(files_counted(&mut world), 1);
    world.receive_all(hq, "scans");
    assert_eq!(files_counted(&mut world), 0);
}
