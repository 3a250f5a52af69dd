//! Drives a whole [`Storage`] against a log in memory.

use std::collections::BTreeSet;

use bytes::Bytes;
use waypost_api::{IncidentKind, Message, MessageId, QueuePath, Timestamp};

use crate::backlog::{BacklogId, Place};
use crate::io::{FRAME_HEADER_BYTES, LogJob, SpaceJob, Span, StoreEvent, StoreJob};
use crate::open_frame::OpenFrame;
use crate::record::Change;
use crate::state::Sender;
use crate::*;

const SEGMENT_BYTES: u64 = 4096;
const QUEUE: BacklogId = BacklogId(0);

/// A storage with one queue, and a store that answers when it is told to.
struct Bench {
    storage: Storage<&'static str>,
    now: Now,
    log: Vec<u8>,
    frames: Vec<Span>,
    anchored: LogOffset,
    capacity: LogOffset,
    released: BTreeSet<u64>,
}

impl Bench {
    fn new() -> Self {
        let tuning =
            Tuning { page_entries: 4, cached_pages: 1, cached_bytes: 0, ..Tuning::default() };
        let config = StorageConfig { tuning, ..StorageConfig::default() };
        let recovered = Recovery::new(SEGMENT_BYTES).finish(LogOffset::MIN, BTreeSet::new());
        let mut storage = Storage::start(config, recovered, Now::default());
        storage.record(Change::Started { name: "shop".parse().expect("a name"), epoch: Epoch(1) });
        let place = Place::Queue(QueuePath::dead_letter());
        storage.record(Change::BacklogOpened { backlog: QUEUE, place });
        storage.mark_started();
        Self {
            storage,
            now: Now::default(),
            log: Vec::new(),
            frames: Vec::new(),
            anchored: LogOffset::MIN,
            capacity: LogOffset::MIN,
            released: BTreeSet::new(),
        }
    }

    fn send(&mut self, body: Vec<u8>) -> Position {
        let message = Message { properties: None, body: body.into() };
        let (_, messages) =
            self.storage.append_envelope(MessageId([7; 16]), Timestamp(0), &message, None);
        let first = self.storage.state().backlogs[&QUEUE].next[0];
        let (from, shift) = (Sender::LOCAL, ClockShift::NONE);
        self.storage.record(Change::Add {
            backlog: QUEUE,
            first,
            messages,
            from,
            shift,
            unit: None,
            origin: None,
        });
        first
    }

    fn read(&self, span: Span) -> Bytes {
        assert!(!self.released.contains(&span.at.segment(SEGMENT_BYTES)), "{span:?} is released");
        Bytes::copy_from_slice(&self.log[span.at.0 as usize..span.end().0 as usize])
    }

    fn carry_out(&mut self, job: StoreJob) -> Option<StoreEvent> {
        let end = LogOffset(self.log.len() as u64);
        Some(match job {
            StoreJob::Log(LogJob::Write { at, payload, sync }) => {
                assert_eq!(at, end);
                self.log.extend([0; FRAME_HEADER_BYTES as usize].iter().chain(&payload));
                let span = Span { at: at + FRAME_HEADER_BYTES, len: payload.len() as u32 };
                self.frames.push(span);
                return sync.then_some(StoreEvent::Synced { through: span.end() });
            }
            StoreJob::Log(LogJob::ReportWritten) => StoreEvent::Written { through: end },
            StoreJob::Log(LogJob::Anchor { checkpoint }) => {
                self.anchored = checkpoint;
                StoreEvent::Anchored
            }
            StoreJob::Space(job) => {
                match job {
                    SpaceJob::Allocate { through, .. } => {
                        self.capacity = LogOffset(through.0.next_multiple_of(SEGMENT_BYTES));
                    }
                    SpaceJob::Release { segments, .. } => self.released.extend(segments),
                    SpaceJob::Trim { from } => self.capacity = from,
                }
                StoreEvent::Space { capacity: self.capacity, failure: None }
            }
            StoreJob::Read(spans) => StoreEvent::Read(
                spans.into_iter().map(|span| (span, Ok(self.read(span)))).collect(),
            ),
            StoreJob::Tables(_) => StoreEvent::Indexed(Ok(())),
            StoreJob::Search(_) | StoreJob::Body(_) => return None,
        })
    }

    fn answer_jobs(&mut self) {
        let jobs: Vec<StoreJob> = std::iter::from_fn(|| self.storage.poll_job()).collect();
        for job in jobs {
            if let Some(event) = self.carry_out(job) {
                self.storage.on_store_event(event);
            }
        }
        self.storage.check_invariants();
    }

    /// Lets `millis` pass, runs a turn, answers its jobs, and returns the events that are not about
    /// the store's answers.
    fn turn(&mut self, millis: u64) -> Vec<StorageEvent<&'static str>> {
        self.now.steady.0 += millis;
        self.now.wall.0 += millis;
        self.storage.set_time(self.now);
        self.storage.run_due_tasks();
        self.storage.end_turn(false);
        self.answer_jobs();
        let events = std::iter::from_fn(|| self.storage.poll_event());
        events
            .filter(|event| !matches!(event, StorageEvent::Unstalled | StorageEvent::SpaceChanged))
            .collect()
    }

    fn until_done<R>(&mut self, mut work: impl FnMut(&mut Storage<&'static str>) -> Step<R>) -> R {
        for _ in 0..10 {
            match Stall::split_refusal(work(&mut self.storage)) {
                Ok(result) => return result.expect("nothing is damaged"),
                Err(_) => drop(self.turn(0)),
            }
        }
        panic!("the work never gets what it waits for");
    }

    fn body_at(&mut self, position: Position) -> Bytes {
        self.until_done(|storage| {
            let entry = storage.entry(QUEUE, position)?.expect("the message is there");
            Ok(storage.reader().delivery(QUEUE, &entry)?.message.body)
        })
    }

    fn recover(&self) -> Recovered {
        let mut recovery = Recovery::new(SEGMENT_BYTES);
        for frame in self.frames.iter().filter(|frame| frame.at > self.anchored) {
            let at = frame.at - FRAME_HEADER_BYTES;
            let replayed = recovery.replay(at, self.read(*frame), &mut |span| Ok(self.read(span)));
            replayed.expect("the frame is intact");
        }
        recovery.finish(LogOffset(self.log.len() as u64), BTreeSet::new())
    }
}

#[test]
fn a_message_becomes_visible_with_its_fsync_and_before_its_confirmation() {
    let mut bench = Bench::new();
    let position = bench.send(vec![1]);
    bench.storage.after_sync("confirm");
    bench.storage.end_turn(false);
    assert_eq!(bench.storage.poll_event(), None);
    assert!(!bench.storage.state().backlogs[&QUEUE].is_visible(position));
    assert!(!bench.storage.start_is_synced());
    let events = bench.turn(0);
    assert!(matches!(
        events[..],
        [StorageEvent::Visible { .. }, StorageEvent::Released("confirm")]
    ));
    assert!(bench.storage.state().backlogs[&QUEUE].is_visible(position));
    assert!(bench.storage.start_is_synced());
}

#[test]
fn a_lazy_token_waits_two_milliseconds_and_a_written_one_needs_no_fsync() {
    let mut bench = Bench::new();
    bench.turn(0);
    let lazy = bench.storage.begin_lazy_sync();
    bench.storage.record(Change::IncidentsDismissed);
    bench.storage.after_sync("lazy");
    bench.storage.end_lazy_sync(lazy);
    assert_eq!(bench.turn(1), []);
    bench.storage.after_write("written");
    assert_eq!(bench.turn(0), [StorageEvent::Released("written")]);
    assert_eq!(bench.turn(1), [StorageEvent::Released("lazy")]);
}

#[test]
fn sparse_segments_are_freed_and_their_messages_survive_a_stop() {
    let mut bench = Bench::new();
    let positions: Vec<Position> = (0..100).map(|number| bench.send(vec![number; 400])).collect();
    bench.turn(0);
    for run in positions.chunks(20) {
        bench.storage.record(Change::Remove { backlog: QUEUE, first: run[1], last: run[19] });
    }
    for _ in 0..200 {
        bench.turn(200);
    }
    assert!((0..10).all(|segment| bench.released.contains(&segment)), "{:?}", bench.released);
    for number in [0, 20, 40, 60, 80] {
        assert_eq!(bench.body_at(positions[usize::from(number)]), vec![number; 400]);
    }
    bench.storage.begin_stop();
    let stops = (0..10).filter(|_| {
        bench.answer_jobs();
        bench.storage.finish_stopping()
    });
    assert_eq!(stops.count(), 1);
    let recovered = bench.recover();
    assert_eq!(recovered.state.backlogs[&QUEUE].count, 5);
    assert_eq!(recovered.state.usage, bench.storage.state().usage);
    assert_eq!(recovered.incidents, []);
}

const REMOVAL_FROM_NOWHERE: Change =
    Change::Remove { backlog: BacklogId(9), first: Position(1), last: Position(1) };

#[test]
#[should_panic = "backlog 9 does not exist"]
fn a_change_that_does_not_fit_stops_a_running_node() {
    Bench::new().storage.record(REMOVAL_FROM_NOWHERE);
}

#[test]
fn recovery_reports_a_change_that_does_not_fit_and_goes_on() {
    let mut frame = OpenFrame::new(LogOffset::MIN);
    frame.append_change(&REMOVAL_FROM_NOWHERE);
    frame
        .append_change(&Change::Started { name: "shop".parse().expect("a name"), epoch: Epoch(1) });
    let (at, payload) = frame.close();
    let mut recovery = Recovery::new(SEGMENT_BYTES);
    assert_eq!(recovery.replay(at, payload, &mut |_| unreachable!("no page is stored")), Ok(()));
    let recovered = recovery.finish(frame.head(), BTreeSet::new());
    assert!(!recovered.is_new());
    assert!(
        matches!(&recovered.incidents[..], [(IncidentKind::Damage, text)] if text.contains("backlog 9"))
    );
}
