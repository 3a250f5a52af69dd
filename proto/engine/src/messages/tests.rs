//! Tests of admission, enqueueing and receipts on a storage that never writes its open frame.

use bytes::Bytes;
use waypost_api::{
    Address, Class, ErrorCode, History, LaneState, MachineName, Machines, Message, MessageId,
    Period, Priority, Properties, QueueName, QueuePath, QueueSettings, Receipts, Subqueue,
};
use waypost_storage::backlog::Entry;
use waypost_storage::record::Change;
use waypost_storage::record::envelope::{self, Envelope};
use waypost_storage::state::Sender;
use waypost_storage::{ClockShift, Epoch, LogOffset, Now, Recovery, TimerTime};

use super::{BatchSource, Room, admit_forwarded, admit_move, check_body_size, store_forwarded};
use crate::cx::Cx;
use crate::io::Config;
use crate::wire::link::{Answer, Need};

/// The timer clock at the time of each test.
const CLOCK: TimerTime = TimerTime(1_000_000);

fn shop() -> MachineName {
    "shop".parse().expect("a name")
}

fn queue(name: &str) -> QueueName {
    name.parse().expect("a name")
}

/// The node `hub` with the queues `orders`, `small` (a quota of 100 bytes) and `closed` (open to no
/// other machine). It takes bodies of up to 500 bytes, and 10,000 bytes in all.
fn hub() -> Cx {
    let name: MachineName = "hub".parse().expect("a name");
    let mut config = Config::new(name.clone(), 1);
    config.max_message_bytes = 500;
    config.max_store_bytes = Some(10_000);
    let recovered = Recovery::new(1 << 20).finish(LogOffset(0), [].into());
    let now = Now { wall: waypost_api::Timestamp(CLOCK.0), ..Now::default() };
    let mut cx = Cx::new(config, recovered, now);
    cx.storage.record(Change::Started { name, epoch: Epoch(1) });
    let plain = QueueSettings::default();
    let small = QueueSettings { quota_bytes: Some(100), ..plain.clone() };
    let closed = QueueSettings { allow_send: Machines::Only(Vec::new()), ..plain.clone() };
    for (name, settings) in [("orders", plain), ("small", small), ("closed", closed)] {
        cx.storage.record(Change::QueueSet { name: queue(name), settings });
    }
    cx
}

/// Stores a batch from `shop`, whose messages were sent a second ago.
fn forward(to: &QueueName, messages: &[Message], histories: &[(u32, History)], cx: &mut Cx) {
    let mut bytes = Vec::new();
    let mut envelopes = Vec::new();
    for (message, number) in messages.iter().zip(0..) {
        let start = bytes.len();
        let id = MessageId::new(2, 0, number);
        envelope::seal(&mut bytes, id, cx.env.now.wall, TimerTime(CLOCK.0 - 1000), message);
        envelopes.push(Envelope::open(&bytes[start..]).expect("an envelope"));
    }
    let origin = BatchSource { peer: &shop(), shift: ClockShift::NONE, numbered: None };
    store_forwarded(origin, to, &bytes, &envelopes, histories, cx);
}

/// A message that can be told from others by the length of its body.
fn message(body_len: usize, properties: Properties) -> Message {
    Message { body: Bytes::from(vec![0; body_len]), properties: None }.with_properties(properties)
}

fn entries_in(path: QueuePath, cx: &Cx) -> Vec<&Entry> {
    let backlog = cx.state().backlog_at(&path).into_iter();
    backlog.flat_map(|backlog| backlog.pages.values()).flat_map(|page| page.entries()).collect()
}

fn body_lens(path: QueuePath, cx: &Cx) -> Vec<u32> {
    entries_in(path, cx).iter().map(|entry| entry.body_len).collect()
}

fn count_bound_for_shop(queue: &QueueName, cx: &Cx) -> u64 {
    let lanes = cx.state().lanes_to(&shop().into(), Some(queue));
    lanes.iter().map(|lane| cx.state().backlogs[lane].count).sum()
}

fn answer(to: &str, bytes: u64, largest_body: u64, cx: &mut Cx) -> Answer {
    let room = Room { need: Need { bytes, largest_body }, in_log: bytes, held: 0 };
    admit_forwarded(&shop(), &queue(to), room, cx).expect("no wait")
}

#[test]
fn a_lane_waits_for_an_obstacle_that_can_pass() {
    let cx = &mut hub();
    forward(&queue("small"), &[message(50, Properties::default())], &[], cx);
    // The list of senders is checked first, so a stranger learns nothing about the limits.
    for (to, bytes, expected) in [
        ("missing", 600, LaneState::QueueMissing),
        ("closed", 600, LaneState::Forbidden),
        ("small", 90, LaneState::QueueFull),
    ] {
        let answer = answer(to, bytes, bytes, cx);
        assert!(matches!(answer, Answer::Wait { state, .. } if state == expected), "{answer:?}");
    }
    let answer = answer("orders", 9990, 500, cx);
    assert!(matches!(answer, Answer::Wait { state: LaneState::DiskFull, .. }), "{answer:?}");
}

#[test]
fn a_lane_gives_up_what_can_never_fit() {
    let cx = &mut hub();
    for (to, bytes, largest_body, cause) in [
        ("small", 600, 501, "over hub's limit of"),
        ("small", 101, 50, "over the whole quota of queue small"),
        ("orders", 10_001, 50, "over hub's limit for all its messages"),
    ] {
        let answer = answer(to, bytes, largest_body, cx);
        assert!(
            matches!(&answer, Answer::Never { reason } if reason.contains(cause)),
            "{answer:?}"
        );
    }
}

#[test]
fn local_sends_and_moves_are_refused_just_over_their_limits() {
    let cx = &hub();
    let code = |result: Result<(), waypost_api::Error>| result.map_err(|error| error.code);
    assert_eq!(code(check_body_size(500, cx)), Ok(()));
    assert_eq!(code(check_body_size(501, cx)), Err(ErrorCode::TooLarge));
    assert_eq!(code(admit_move(&queue("small"), 100, cx)), Ok(()));
    assert_eq!(code(admit_move(&queue("small"), 101, cx)), Err(ErrorCode::QueueFull));
}

#[test]
fn a_batch_is_sorted_by_priority_and_delay_and_returns_what_expired() {
    let cx = &mut hub();
    let plain = Properties::default;
    let delayed = |millis| Properties { delay: Some(Period(millis)), ..plain() };
    let batch = [
        message(1, plain()),
        message(2, delayed(10)),
        message(3, Properties { priority: Priority::from_rank(0), ..plain() }),
        message(4, Properties { time_to_reach_queue: Some(Period(10)), ..plain() }),
        message(5, delayed(5000)),
        // This delay is over, but the message must not overtake the one before.
        message(6, delayed(10)),
        message(7, plain()),
    ];
    forward(&queue("orders"), &batch, &[], cx);
    let orders = QueuePath::from(queue("orders"));
    assert_eq!(body_lens(orders.sibling(Subqueue::delayed()), cx), [5, 6]);
    assert_eq!(body_lens(orders, cx), [3, 1, 2, 7]);
    assert_eq!(count_bound_for_shop(&QueueName::system(), cx), 1);
}

#[test]
fn a_receipt_has_only_the_rights_of_the_machine_that_asked_for_it() {
    let cx = &mut hub();
    let admin_queues = [("shop", "acks"), ("hub", "acks"), ("hub", "closed"), ("depot", "acks")];
    let batch = admin_queues.map(|(host, name)| {
        let host = host.parse().expect("a host");
        let admin_queue = Some(Address { host, queue: queue(name).into() });
        let receipts = Receipts { arrived: true, ..Receipts::default() };
        message(1, Properties { admin_queue, receipts, ..Properties::default() })
    });
    let settings = QueueSettings::default();
    cx.storage.record(Change::QueueSet { name: queue("acks"), settings });
    forward(&queue("orders"), &batch, &[], cx);
    assert_eq!(count_bound_for_shop(&queue("acks"), cx), 1);
    let stored = entries_in(queue("acks").into(), cx);
    assert_eq!(
        Vec::from_iter(stored.iter().map(|entry| cx.state().sender_name(entry.from))),
        [&shop()]
    );
    assert!(entries_in(queue("closed").into(), cx).is_empty());
    assert_eq!(count_bound_for_shop(&QueueName::system(), cx), 2);
}

#[test]
fn a_returned_dead_letter_enters_its_chosen_queue_only_if_the_peer_may_send_there() {
    let cx = &mut hub();
    let choosing =
        |name| Properties { dead_letter_queue: Some(queue(name)), ..Properties::default() };
    let batch = [message(1, choosing("orders")), message(2, choosing("closed"))];
    let history = History { reason: Some(Class::ReceiveRejected), ..History::default() };
    forward(&QueueName::system(), &batch, &[(0, history.clone()), (1, history)], cx);
    let [private] = entries_in(queue("orders").into(), cx)[..] else { panic!("one is expected") };
    assert!(private.extra().dead && private.from != Sender::LOCAL);
    assert_eq!(body_lens(QueuePath::dead_letter(), cx), [2]);
}
