//! The storage's one entry point, which composes the types in `parts`.
//!
//! This file has what the engine's parts call. `driving` has what only the engine's own loop calls,
//! and `bodies` what concerns body files.

mod bodies;
mod driving;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use waypost_api::{
    Error, History, IncidentKind, Message, MessageId, Problem, QueueName, Timestamp,
};

pub use self::bodies::BodyReader;
use crate::backlog::Entry;
use crate::body::{BodyId, BodyRef};
use crate::change::Change;
use crate::ids::{BacklogId, InflowId, LookupKey, PageId};
use crate::io::Span;
use crate::parts::bodies::Bodies;
use crate::parts::capacity::{self, Claim};
use crate::parts::checkpoints::Checkpoints;
use crate::parts::env::{Env, StorageConfig};
use crate::parts::group_commit::GroupCommit;
use crate::parts::log::Log;
use crate::parts::lookups::Lookups;
use crate::parts::reader::Reader;
use crate::parts::reclaim::Reclaim;
use crate::parts::reserve::Purpose;
use crate::parts::space::Space;
use crate::parts::sync_policy::LazySync;
use crate::record::envelope::{self, Body, Envelope};
use crate::recovery::Recovered;
use crate::rows::Probe;
use crate::schedule::{Stall, Step};
use crate::state::State;
use crate::units::{LogOffset, Now, Position, TimerTime};
use crate::values::{LogTime, LookupRecord};

/// A node's durable state, with all decisions about its log and none of the I/O.
///
/// The caller records changes, and leaves a token `T` for whatever must wait until they are on disk.
/// It carries out the jobs from [`poll_job`](Self::poll_job), passes the store's answers to
/// [`on_store_event`](Self::on_store_event), and gets its tokens back from
/// [`poll_event`](Self::poll_event).
///
/// No call blocks. One that lacks something from the store requests it, and returns [`Stall::Wait`].
pub struct Storage<T> {
    env: Env,
    log: Log,
    commit: GroupCommit<T>,
    space: Space,
    checkpoints: Checkpoints,
    reclaim: Reclaim,
    lookups: Lookups,
    bodies: Bodies,
    start: Start,
    life: Life,
}

enum Start {
    /// The start of this run is not recorded yet, and what recovery has found waits for that.
    Pending {
        incidents: Vec<(IncidentKind, String)>,
        body_files: BTreeMap<BodyId, u64>,
        orphans: Vec<BodyId>,
        is_restored: bool,
    },
    Recorded {
        end: LogOffset,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    Stopping,
    Stopped,
}

impl<T> Storage<T> {
    /// Continues a recovered log. The caller records [`Change::Started`] first, and then calls
    /// [`mark_started`](Self::mark_started).
    pub fn start(config: StorageConfig, recovered: Recovered, now: Now) -> Self {
        let orphans = recovered.orphans();
        let Recovered {
            state,
            end,
            segments,
            incidents,
            wants_checkpoint,
            anchored,
            body_files,
            is_restored,
            ..
        } = recovered;
        let log = Log::new(state, end, now.wall, &config.tuning);
        let mut checkpoints = Checkpoints::new(anchored, &log);
        if wants_checkpoint {
            checkpoints.request();
        }
        Self {
            env: Env::new(config, now),
            commit: GroupCommit::new(end),
            space: Space::new(segments, end, log.segment_bytes()),
            checkpoints,
            reclaim: Reclaim::default(),
            lookups: Lookups::new(log.state()),
            bodies: Bodies::recovered(&body_files, &log),
            log,
            start: Start::Pending { incidents, body_files, orphans, is_restored },
            life: Life::Running,
        }
    }

    /// Notes that the start of this run is recorded, and reports the incidents from recovery.
    pub fn mark_started(&mut self) {
        let recorded = Start::Recorded { end: self.head() };
        let Start::Pending { incidents, body_files, orphans, is_restored } =
            std::mem::replace(&mut self.start, recorded)
        else {
            panic!("a run starts once");
        };
        if is_restored {
            self.record(Change::Restored { life: self.state().epoch() });
            self.start = Start::Recorded { end: self.head() };
        }
        for (kind, text) in incidents {
            self.report_incident(kind, text);
        }
        self.bodies.start(&body_files, orphans, &mut self.log, &mut self.env);
    }

    /// Whether the start of this run is on disk. Until then no peer may hear of the run, since a run
    /// that a power cut takes back would look like a rollback.
    pub fn start_is_synced(&self) -> bool {
        matches!(self.start, Start::Recorded { end } if end <= self.synced())
    }

    // The state and the time.

    /// The durable state, including the changes that are not yet synced.
    pub fn state(&self) -> &State {
        self.log.state()
    }

    /// The wall clock and the timer clock now.
    pub fn time(&self) -> LogTime {
        self.log.time()
    }

    /// The timer clock now.
    pub fn clock(&self) -> TimerTime {
        self.log.time().clock()
    }

    /// Marks an entry as leased, which keeps its page in memory. Panics unless it is loaded.
    pub fn lease(&mut self, backlog: BacklogId, position: Position) -> &Entry {
        self.log.state_mut().lease(backlog, position)
    }

    /// Marks an entry as no longer leased. Panics unless it is loaded.
    pub fn unlease(&mut self, backlog: BacklogId, position: Position) -> &Entry {
        self.log.state_mut().unlease(backlog, position)
    }

    /// Sets when the timers of a page are next looked at. A page that is gone is ignored.
    pub fn set_wake(&mut self, page: PageId, wake: Option<TimerTime>) {
        self.log.state_mut().set_wake(page, wake);
    }

    /// The ranges of an inflow that have been finished since the last call, and perhaps some earlier
    /// ones. They may not be on disk yet.
    pub fn take_unreported(&mut self, inflow: InflowId) -> Vec<RangeInclusive<Position>> {
        self.log.state_mut().take_unreported(inflow)
    }

    /// Notes that a queue is being emptied in order to be deleted. A restart forgets that.
    pub fn begin_deleting(&mut self, name: &QueueName) {
        self.log.state_mut().begin_deleting(name);
    }

    /// Notes that the deletion of a queue has succeeded or failed.
    pub fn end_deleting(&mut self, name: &QueueName) {
        self.log.state_mut().end_deleting(name);
    }

    // Appending.

    /// Logs `change` and applies it. Panics if the change does not fit the state, or touches a page
    /// that is not loaded.
    pub fn record(&mut self, change: Change) {
        self.log.record(change);
    }

    /// Applies a change that a crash may lose without harm. The next checkpoint stores it.
    pub fn record_in_memory(&mut self, change: Change) {
        self.log.apply(change);
    }

    /// Appends what `fill` adds to the buffer, for later changes of this turn to point to.
    pub fn append_data(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Span {
        self.log.append_data(fill)
    }

    /// Appends a message's history.
    pub fn append_history(&mut self, history: &History) -> Span {
        self.log.append_blob(history)
    }

    /// Seals `message`, with timers that start now, and appends it. If there is a `file`, it takes
    /// the place of the message's body.
    pub fn append_envelope(
        &mut self,
        id: MessageId,
        sent_at: Timestamp,
        message: &Message,
        file: Option<BodyRef>,
    ) -> (Envelope, Span) {
        let clock = self.clock();
        let (properties, body) = (message.properties.as_deref(), Body::of(message, file));
        let span = self.append_data(|buffer| {
            envelope::seal_parts(buffer, id, sent_at, clock, properties, body)
        });
        let sealed = Envelope::open(self.open_frame_bytes(span));
        (sealed.expect("an envelope that was just sealed can be read"), span)
    }

    /// The bytes of `span`. Panics unless they were appended in this turn.
    pub fn open_frame_bytes(&self, span: Span) -> &[u8] {
        self.log.frame().payload().get(span).expect("the span lies in the open frame")
    }

    /// Logs an incident and keeps it, unless one with the same text is kept already.
    pub fn report_incident(&mut self, kind: IncidentKind, text: String) {
        self.log.report_incident(kind, text);
    }

    /// Reports `error` as an incident if it is about damaged data.
    pub fn report_if_damage(&mut self, error: &Error) {
        self.log.report_if_damage(error);
    }

    // Syncing.

    /// The end of all that has been appended.
    pub fn head(&self) -> LogOffset {
        self.log.head()
    }

    /// The end of all that is on disk.
    pub fn synced(&self) -> LogOffset {
        self.log.synced()
    }

    /// Whether so much is unsynced that writers should wait for the disk.
    pub fn is_backed_up(&self) -> bool {
        self.log.is_backed_up()
    }

    /// Hands `token` back once all that is recorded so far is on disk.
    pub fn after_sync(&mut self, token: T) {
        self.commit.after_sync(token, &mut self.log);
    }

    /// Hands `token` back once all that is recorded so far is written, without an fsync. It then
    /// survives the end of the process, though not a power cut.
    pub fn after_write(&mut self, token: T) {
        self.commit.after_write(token, &self.log);
    }

    /// From here to [`end_lazy_sync`](Self::end_lazy_sync), nothing requests an fsync. The records
    /// and tokens go with the next write that is needed anyway, or after 2 ms.
    pub fn begin_lazy_sync(&mut self) -> LazySync {
        self.commit.begin_lazy(&mut self.log)
    }

    /// Ends what [`begin_lazy_sync`](Self::begin_lazy_sync) began in this turn.
    pub fn end_lazy_sync(&mut self, begun: LazySync) {
        self.commit.end_lazy(begun, &self.log, &mut self.env);
    }

    // Space.

    /// Passes if `bytes` more fit on the disk. Otherwise it waits for an allocation, and if that
    /// fails, for space to be reclaimed. It refuses when neither makes room.
    pub fn reserve_space(&mut self, bytes: u64, purpose: Purpose) -> Step<()> {
        let Self { env, log, space, checkpoints, reclaim, .. } = self;
        let Err(full) = Stall::split_refusal(space.try_reserve(bytes, purpose, log, env))? else {
            return Ok(());
        };
        if reclaim.relieve(purpose, checkpoints, space, log, env) {
            return Err(Stall::Wait);
        }
        if purpose == Purpose::Drain && space.fits_last_resort(bytes, log) {
            return Ok(());
        }
        space.note_refusal(purpose);
        Err(full.into())
    }

    /// Like [`reserve_space`](Self::reserve_space), and also waits while the disk is behind.
    pub fn reserve_space_with_backpressure(&mut self, bytes: u64, purpose: Purpose) -> Step<()> {
        if self.is_backed_up() {
            return Err(Stall::Wait);
        }
        self.reserve_space(bytes, purpose)
    }

    /// Passes if the disk and `max_store_size` take messages from another machine. They make `claim`
    /// on the limit, and add `bytes` to the log.
    pub fn reserve_space_to_forward(
        &mut self,
        queue: &QueueName,
        claim: Claim,
        bytes: u64,
        largest_body: u64,
    ) -> Step<()> {
        let (Claim::New(counted) | Claim::Begun(counted)) = claim;
        if self.store_left_to_forward(queue, claim).is_some_and(|left| left < counted) {
            return Err(self.store_full().into());
        }
        let bytes = capacity::bytes_with_index(bytes, largest_body);
        let kept = capacity::disk_kept_from(queue, &self.space, &self.log);
        let mut reserved = self.reserve_space(bytes.saturating_add(kept), Purpose::Forward);
        if matches!(reserved, Err(Stall::Refused(_)))
            && capacity::is_in_standoff(queue, self.state())
        {
            reserved = self.reserve_space(bytes, Purpose::Exchange);
        }
        Stall::split_refusal(reserved)?.map_err(|full| {
            Error::new(full.code, format!("on {}, {full}", self.state().name())).into()
        })
    }

    /// Whether to make a write that can be left out on a full disk. It never waits.
    pub fn disk_has_room(&self, bytes: u64, purpose: Purpose) -> bool {
        self.space.has_room(bytes, purpose, &self.log)
    }

    /// What writes for `purpose` can still take, or `None` while the disk gives more space.
    pub fn disk_left(&self, purpose: Purpose) -> Option<u64> {
        self.space.left_for(purpose, &self.log)
    }

    /// The size of all segments and body files.
    pub fn disk_bytes(&self) -> u64 {
        self.space.segments().len() as u64 * self.log.segment_bytes() + self.bodies.disk_bytes()
    }

    /// What `max_store_size` leaves for a local send, if it is set.
    pub fn store_left(&self) -> Option<u64> {
        Some(capacity::store_left(self.limit_for_messages()?, self.state()))
    }

    /// What `max_store_size` leaves for the sends of a transaction that completes `freed` bytes of
    /// messages. It may go a little over the limit, or a service whose replies are larger than its
    /// requests could never drain a full node.
    pub fn store_left_after(&self, freed: u64) -> Option<u64> {
        Some(capacity::store_left_after(freed, self.limit_for_messages()?, self.state()))
    }

    /// The error for a send beyond `max_store_size`.
    pub fn store_full(&self) -> Error {
        capacity::store_full(self.env.config.max_store_bytes.unwrap_or(0), self.state())
    }

    /// `max_store_size`, less the body files that are being written.
    fn limit_for_messages(&self) -> Option<u64> {
        Some(self.env.config.max_store_bytes?.saturating_sub(self.bodies.writes.counted_bytes()))
    }

    fn store_left_to_forward(&self, queue: &QueueName, claim: Claim) -> Option<u64> {
        let limit = self.env.config.max_store_bytes?;
        let (first, writing) = match claim {
            Claim::New(bytes) => (bytes, self.bodies.writes.counted_bytes()),
            Claim::Begun(bytes) => (bytes, 0),
        };
        Some(capacity::store_left_to_forward(queue, first, limit, writing, self.state()))
    }

    /// The bytes that another machine may send to `queue` without asking again, if the disk or
    /// `max_store_size` limits them.
    pub fn left_to_forward(&self, queue: &QueueName) -> Option<u64> {
        let disk = capacity::disk_left_to_forward(queue, &self.space, &self.log);
        self.store_left_to_forward(queue, Claim::New(0)).into_iter().chain(disk).min()
    }

    /// Warns, at most once an hour, that journal copies are dropped for lack of room.
    pub fn note_journals_gave_way(&mut self) {
        self.reclaim.note_journals_gave_way(self.env.now.steady);
    }

    /// What is wrong with the disk, the look-up tables and `max_store_size` now.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        problems.extend(self.space.problem().map(Problem::DiskFull));
        problems.extend(self.lookups.problem().map(Problem::TablesFailed));
        if self
            .limit_for_messages()
            .is_some_and(|limit| capacity::is_nearly_full(limit, self.state()))
        {
            problems.push(Problem::StoreLimit(self.store_full()));
        }
        problems
    }

    // Reading.

    /// Reads messages while the caller walks the state.
    pub fn reader(&mut self) -> Reader<'_> {
        self.log.reader()
    }

    /// Has a page's entries in memory for the rest of this turn, if the page exists.
    pub fn load(&mut self, page: PageId) -> Step<()> {
        self.log.load(page)
    }

    /// Loads the pages that `change` touches, so that it can be recorded in this turn.
    pub fn load_for(&mut self, change: &Change) -> Step<()> {
        // Every page is requested before any is waited for.
        let pages = self.state().pages_for(change).into_iter();
        pages.map(|page| self.load(page)).collect::<Vec<_>>().into_iter().collect()
    }

    /// Loads the first page that has an entry at `position` or later, and returns its key.
    pub fn load_from(&mut self, backlog: BacklogId, position: Position) -> Step<Option<Position>> {
        self.log.load_from(backlog, position)
    }

    /// The entry at `position`, with its page loaded.
    pub fn entry(&mut self, backlog: BacklogId, position: Position) -> Step<Option<Entry>> {
        let known = self.state().backlogs.get(&backlog);
        let Some(key) = known.and_then(|known| known.page_of(position)) else { return Ok(None) };
        self.load((backlog, key))?;
        Ok(self.state().backlogs[&backlog].entry(position).cloned())
    }

    /// The first entry at `position` or later, with its page loaded.
    pub fn entry_from(&mut self, backlog: BacklogId, position: Position) -> Step<Option<Entry>> {
        let Some(key) = self.load_from(backlog, position)? else { return Ok(None) };
        Ok(self.state().backlogs[&backlog].pages[&key].entries_from(position).next().cloned())
    }

    /// Requests the next few pages from `position` on, and up to `bytes` of their messages.
    pub fn read_ahead(&mut self, backlog: BacklogId, position: Position, bytes: usize) {
        self.log.read_ahead(backlog, position, bytes);
    }

    /// Requests those of `spans` that are not in memory.
    pub fn prefetch(&mut self, spans: impl IntoIterator<Item = Span>) {
        let mut reader = self.reader();
        spans.into_iter().for_each(|span| reader.prefetch(span));
    }

    /// Whether a read that is requested now joins the next batch.
    pub fn accepts_reads(&self) -> bool {
        self.log.cache().accepts_reads()
    }

    /// Whether the next batch of reads is full, so that later work gets no share of it.
    pub fn reads_are_saturated(&self) -> bool {
        self.log.cache().is_saturated()
    }

    /// How many deliveries this run has decoded, as a measure of the work done.
    pub fn messages_read(&self) -> u64 {
        self.log.cache().messages_read()
    }

    /// The record under `key`, unless it has expired.
    pub fn look_up(&mut self, key: &LookupKey) -> Step<Option<LookupRecord>> {
        self.lookups.look_up(key, &self.log)
    }

    /// Frees the tables' answer about `key`, once the caller has used it.
    pub fn forget_lookup(&mut self, key: &LookupKey) {
        self.lookups.forget(key);
    }

    /// The pages that may hold a match, of one backlog or of all.
    pub fn pages_with(
        &mut self,
        probe: Probe,
        backlog: Option<BacklogId>,
    ) -> Step<BTreeSet<PageId>> {
        self.lookups.pages_with(probe, backlog, self.log.state())
    }
}
