//! One outgoing lane's state machine.
//!
//! ```text
//! Closed --Open--> Opening --Opened--> Answered --Go--> Flowing
//!    ^                                  ^    |
//!    |                           Opened |    | Wait
//!    |                                  |    v
//!    +---------- BackingOff <---------- Parked
//! ```
//!
//! Ending the round leads from any phase to `Closed`. Damage in this node's store leads from any
//! phase to `Failed`, and after a pause to `Closed`.

use waypost_api::wire::Pieces;
use waypost_api::{Error, LaneState, Period, Timestamp, TransferProgress, WaitReason};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::{Mark, MaybeSent, State};
use waypost_storage::{Epoch, LogOffset, Position, Stall, SteadyTime, Step};

use super::acked::Acked;
use super::coalesce::{Coalescer, Traffic};
use super::flow::Flow;
use super::kept::{self, FinishedRanges, Gaps};
use super::marks::{self, Reconciled};
use super::numbering::Numbering;
use super::offered::Offered;
use super::peer_links::PeerLinks;
use super::plan::{self, Bounds, Plan};
use super::receipt_routes::ReceiptRoutes;
use super::transfer::Transfer;
use super::unit::Unit;
use super::wake::{wake, wake_siblings};
use super::window::Window;
use crate::cx::{Cx, Env, Event, Task};
use crate::io::{Capability, LinkId};
use crate::wire::link::{Answer, BatchLimit, Frame, Need, UNANNOUNCED_BYTES};
use crate::wire::transfer::OfferAnswer;
use crate::{directory, messages};

/// How long a lane that has met damage waits before it tries again.
const PAUSE_AFTER_FAILURE: Period = Period(2000);
/// A unit that a break has cut off once goes as a transfer from this size on. On a slow link that
/// often breaks, it might otherwise never arrive.
const SECOND_TRY_BYTES: u64 = 32 << 10;

/// One opening of a lane.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub(super) link: LinkId,
    /// Every frame of the round carries this, so that frames of earlier rounds can be ignored.
    pub(super) number: u32,
    /// The unit for which the round was opened, because it is too large to send unasked. It is
    /// cleared once the unit is in a batch.
    pub(super) announced: Option<Unit>,
}

/// Why the receiver has told a lane to wait.
#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) state: LaneState,
    pub(super) text: String,
}

/// Where a lane stands. Leaving a phase drops all that belongs to it.
pub(super) enum Phase {
    /// No round is open. A lane that has just backed off goes last in the line for a slot.
    Closed { has_backed_off: bool },
    /// `Open` has been sent.
    Opening(Round),
    /// The receiver has answered, and its marks are being checked.
    Answered(Round, Vec<Mark>, Answer),
    /// The receiver has said to wait, and will answer again when that changes.
    Parked(Round, Refusal),
    /// The receiver takes batches. Boxed, since a node can have very many closed lanes.
    Flowing(Round, Box<Flow>),
    /// The lane was parked, and had to give its slot to another. It still shows why it waits.
    BackingOff { refusal: Refusal, until: SteadyTime },
    /// This node cannot read the lane's messages.
    Failed { error: Error, until: SteadyTime },
}

impl Phase {
    const CLOSED: Self = Self::Closed { has_backed_off: false };

    /// The open round, if there is one.
    pub(super) fn round(&self) -> Option<Round> {
        match self {
            Self::Opening(round)
            | Self::Answered(round, ..)
            | Self::Parked(round, _)
            | Self::Flowing(round, _) => Some(*round),
            Self::Closed { .. } | Self::BackingOff { .. } | Self::Failed { .. } => None,
        }
    }

    /// The reason to wait that this phase stands for, if any.
    pub(super) fn obstacle(&self) -> Option<WaitReason> {
        match self {
            Self::Parked(_, refusal) | Self::BackingOff { refusal, .. } => {
                Some(WaitReason::Refused { state: refusal.state, text: refusal.text.clone() })
            }
            Self::Failed { error, .. } => {
                Some(WaitReason::Damaged { cause: error.message.clone() })
            }
            Self::Flowing(_, flow) => flow.obstacle(),
            _ => None,
        }
    }
}

/// What a lane has done in this run, for listings.
#[derive(Clone, Copy, Default)]
pub(crate) struct LaneActivity {
    /// When the lane last began to flow, was told to wait, or failed.
    pub(crate) since: Option<Timestamp>,
    /// When a delivered message last left the lane.
    pub(crate) last_progress: Option<Timestamp>,
    /// When an undelivered message last left the lane.
    pub(crate) last_given_up: Option<Timestamp>,
    /// How many messages the lane has delivered.
    pub(crate) delivered_total: u64,
    /// How far the lane's unfinished transfer has got, in this round or an earlier one.
    pub(crate) transfer: Option<TransferProgress>,
}

/// One outgoing lane.
///
/// Invariant: the lane's stored `maybe_sent` is [`MaybeSent::All`] exactly while it is `Flowing`.
/// That spares an fsync for each batch: whatever a crash interrupts, the next run already knows
/// that any of the messages may have left.
pub(super) struct LaneSender {
    id: BacklogId,
    phase: Phase,
    latest_round: u32,
    /// Outlives the round, since an ack stays true when the link fails.
    acked: Acked,
    /// Outlives the round, since a report stays true too.
    finished: FinishedRanges,
    /// What the receiver has told ahead of this round's answer.
    gaps: Gaps,
    /// The link on which the receiver's marks were last checked.
    compared_on: Option<LinkId>,
    /// Outlives the round, since the receiver's partial files do.
    offered: Option<Box<Offered>>,
    /// The messages below this position were on their way when a round ended.
    cut_off_below: Position,
    coalescer: Coalescer,
    /// Where the log ended after the latest removal from the lane.
    last_removal: LogOffset,
    /// How many bulk jobs keep the lane from sending.
    holds: u32,
    since: Option<Timestamp>,
    last_given_up: Option<Timestamp>,
}

impl LaneSender {
    pub(super) fn new(id: BacklogId) -> Self {
        Self {
            id,
            phase: Phase::CLOSED,
            latest_round: 0,
            acked: Acked::new(id),
            finished: FinishedRanges::default(),
            gaps: Gaps::default(),
            compared_on: None,
            offered: None,
            cut_off_below: Position::MIN,
            coalescer: Coalescer::default(),
            last_removal: LogOffset::MIN,
            holds: 0,
            since: None,
            last_given_up: None,
        }
    }

    pub(super) fn id(&self) -> BacklogId {
        self.id
    }

    pub(super) fn phase(&self) -> &Phase {
        &self.phase
    }

    pub(super) fn acked(&self) -> &Acked {
        &self.acked
    }

    pub(super) fn acked_mut(&mut self) -> &mut Acked {
        &mut self.acked
    }

    pub(super) fn finished_mut(&mut self) -> &mut FinishedRanges {
        &mut self.finished
    }

    /// Keeps the gaps that the receiver tells ahead of its answer.
    pub(super) fn on_gaps(&mut self, epoch: Epoch, ranges: Vec<(Position, Position)>) {
        if let Phase::Opening(_) = self.phase {
            self.gaps.set(epoch, ranges);
        }
    }

    /// Checks the `marks` of the receiver on `link`, whose store has the life `life`, and brings the
    /// lane in step with them. Safe to repeat after a wait.
    pub(super) fn reconcile(
        &mut self,
        link: LinkId,
        life: Option<Epoch>,
        marks: &[Mark],
        cx: &mut Cx,
    ) -> Step<Reconciled> {
        let lane = self.id;
        if marks::reconcile(lane, marks, life, &mut self.acked, cx)? == Reconciled::Renumbered {
            return Ok(Reconciled::Renumbered);
        }
        // Reports come first, so that nothing that is known to be finished is sent again.
        self.finished.remove_copies(lane, cx)?;
        kept::drop_if_renamed(lane, cx)?;
        kept::recall(lane, marks, &self.gaps, life.map(|_| link), cx)?;
        kept::note_receiver(lane, life, cx);
        self.gaps = Gaps::default();
        self.compared_on = Some(link);
        Ok(Reconciled::InStep)
    }

    pub(super) fn is_compared_on(&self, link: LinkId) -> bool {
        self.compared_on == Some(link)
    }

    /// Ends the current round, if any, and asks the receiver for its marks. An `announced` unit
    /// comes with the room to ask for.
    pub(super) fn open(
        &mut self,
        link: LinkId,
        announced: Option<(Unit, Need)>,
        links: &mut PeerLinks,
        cx: &mut Cx,
    ) {
        self.end_round(links, cx);
        let (announced, need) = announced.unzip();
        self.gaps = Gaps::default();
        self.latest_round = self.latest_round.wrapping_add(1);
        self.phase = Phase::Opening(Round { link, number: self.latest_round, announced });
        let state = cx.state();
        let frame = Frame::Open {
            lane: self.id.0,
            round: self.latest_round,
            queue: directory::lane_key(self.id, state).queue.clone(),
            epochs: state.progress[&self.id].epochs.iter().map(|(epoch, _)| *epoch).collect(),
            need: need.unwrap_or_default(),
        };
        cx.env.send_frame(link, frame);
        links.on_opening(link, self.id, &mut cx.env);
    }

    /// Keeps the receiver's answer for the lane's task. `Go` is final, so a flowing lane ignores it.
    pub(super) fn on_opened(
        &mut self,
        marks: Vec<Mark>,
        answer: Answer,
        links: &mut PeerLinks,
        env: &mut Env,
    ) {
        if let Phase::Opening(round) | Phase::Answered(round, ..) | Phase::Parked(round, _) =
            self.phase
        {
            self.phase = Phase::Answered(round, marks, answer);
            wake(self.id, env);
            links.on_answered(round.link, self.id, env);
        }
    }

    /// Follows a `Go`. The first batch waits until the log says that messages may have been sent.
    /// Otherwise a run after a crash could report a delivered message as certainly not delivered.
    pub(super) fn start_flowing(&mut self, window: Window, cx: &mut Cx) {
        let Phase::Answered(round, ..) = self.phase else { panic!("only an answer starts a flow") };
        messages::change_progress(self.id, |progress| progress.maybe_sent = MaybeSent::All, cx);
        self.phase = Phase::Flowing(round, Box::new(Flow::new(window, cx.storage.head())));
        self.since = Some(cx.env.now.wall);
        cx.storage.after_sync(Event::Run(Task::Lane(self.id)));
    }

    /// Follows a `Wait`.
    pub(super) fn park(&mut self, refusal: Refusal, now: Timestamp) {
        let Phase::Answered(round, ..) = self.phase else { panic!("only an answer parks a lane") };
        self.phase = Phase::Parked(round, refusal);
        self.since = Some(now);
    }

    /// Chooses the messages of the next batch, if the lane is flowing and has none in the making.
    pub(super) fn plan_batch(
        &mut self,
        limit: BatchLimit,
        links: &mut PeerLinks,
        cx: &mut Cx,
    ) -> Step<()> {
        let Phase::Flowing(round, flow) = &mut self.phase else { return Ok(()) };
        let synced = cx.storage.synced();
        if flow.is_building() || !flow.may_send(synced) {
            return Ok(());
        }
        let window = flow.window();
        let from = window.next_to_send();
        // Announcing takes a new round, which would put the batches in flight in doubt. And their
        // acks may yet bring enough credit.
        let may_announce = window.is_empty() && self.acked.is_empty();
        let link = round.link;
        let plan = if let Some(transfer) = flow.transfer() {
            let batch = transfer.batch();
            if !may_go_on(transfer, self.offered.as_deref(), cx) {
                return Ok(());
            }
            if let Some(need) = transfer.declined_need().filter(|_| may_announce) {
                self.open(link, Some((batch.units, need)), links, cx);
                return Ok(());
            }
            if transfer.is_sent() && limit.may_exceed { Plan::Send(batch) } else { Plan::Nothing }
        } else {
            let traffic = Traffic::of(self.id, window, cx.state());
            if let Some(until) = self.coalescer.wait_until(traffic, cx.env.now.steady) {
                cx.env.schedule.at(until, Task::Lane(self.id));
                return Ok(());
            }
            let usual = cx.env.config.tuning.body_file_bytes.min(UNANNOUNCED_BYTES);
            let is_second_try =
                from == Position::MIN && was_cut_off(self.id, self.cut_off_below, cx)?;
            let above = if is_second_try { usual.min(SECOND_TRY_BYTES) } else { usual };
            let bounds = Bounds {
                limit,
                credit_left: window.credit_left(),
                largest_body: window.largest_body(),
                announced: round.announced,
                clock: cx.storage.clock(),
                transfer_above: links.has(link, Capability::Transfers).then_some(above),
            };
            plan::next_batch(self.id, from, bounds, &mut cx.storage)?
        };
        match plan {
            Plan::Nothing => {}
            Plan::Announce(_) if !may_announce => {}
            Plan::Announce(unit) => self.open(link, Some((unit, unit.need)), links, cx),
            Plan::PeerTooOld(bytes) => {
                let host = directory::lane_key(self.id, cx.state()).host.clone();
                flow.set_obstacle(Some(WaitReason::PeerTooOld { host, bytes }));
                cx.env.schedule.now(Task::Watchers);
            }
            Plan::Transfer(batch, envelopes_go) => {
                round.announced = None;
                flow.begin_transfer(Transfer::new(self.id, batch, envelopes_go));
                let earlier = self.offered.take().map(|earlier| *earlier);
                self.offered = Some(Box::new(Offered::new(batch.units, earlier)));
            }
            // The batch skips positions whose messages have expired or been purged, so the
            // receiver's mark will pass them. If a power cut then undid their removal, the next
            // round would take them for delivered. The removal must be on disk first.
            Plan::Send(batch) if batch.units.leaves_gaps(from) && self.last_removal > synced => {
                cx.storage.after_sync(Event::Run(Task::Lane(self.id)));
            }
            Plan::Send(batch) => {
                round.announced = None;
                let numbering = Numbering::if_needed(self.id, &batch.units);
                flow.begin_batch(
                    self.id,
                    batch,
                    numbering.filter(|_| links.has(link, Capability::Kept)),
                );
                wake_siblings(self.id, cx);
            }
        }
        Ok(())
    }

    /// The offer or the next chunk of the lane's transfer, if it has one.
    pub(super) fn next_of_transfer(
        &mut self,
        limit: BatchLimit,
        routes: &mut ReceiptRoutes,
        cx: &mut Cx,
    ) -> Step<Option<Pieces>> {
        let Phase::Flowing(round, flow) = &mut self.phase else { return Ok(None) };
        let awaits_acks = !flow.window().is_empty();
        let transfer = flow.transfer_mut();
        let Some(transfer) = transfer.filter(|it| may_go_on(it, self.offered.as_deref(), cx))
        else {
            return Ok(None);
        };
        let parcel = transfer.next_parcel(round.number, limit, routes, cx);
        self.note_transfer_progress();
        match parcel {
            // Damage fails the lane only once the sound messages before it have been acked.
            Err(Stall::Refused(_)) if awaits_acks => Ok(None),
            parcel => parcel,
        }
    }

    /// Takes the receiver's answer to the lane's offer.
    pub(super) fn on_offer_answered(&mut self, answer: OfferAnswer, env: &mut Env) {
        if let Phase::Flowing(_, flow) = &mut self.phase
            && let Some(transfer) = flow.transfer_mut()
        {
            transfer.on_answer(answer);
            self.note_transfer_progress();
            wake(self.id, env);
        }
    }

    fn note_transfer_progress(&mut self) {
        if let (Phase::Flowing(_, flow), Some(offered)) = (&self.phase, &mut self.offered) {
            offered.note_progress(flow.transfer().and_then(Transfer::progress));
        }
    }

    /// If the offered unit has left the lane, ends its transfer and tells the receiver, which can then
    /// delete its partial files. Without a link, that is done once there is one.
    ///
    /// Only the lane's task may call this. A frame sent while the link asks for parcels would follow
    /// them, and so could withdraw the next offer.
    pub(super) fn withdraw_if_gone(&mut self, links: &mut PeerLinks, cx: &mut Cx) -> Step<()> {
        let Some(offered) = &mut self.offered else { return Ok(()) };
        if !offered.is_gone(self.id, &mut cx.storage)? {
            return Ok(());
        }
        if let Phase::Flowing(_, flow) = &self.phase
            && flow.transfer().is_some()
        {
            // A batch in flight may still need the files of an earlier transfer.
            if !flow.window().is_empty() {
                return Ok(());
            }
            self.end_round(links, cx);
        }
        let peer = directory::member(&directory::lane_key(self.id, cx.state()).host, cx);
        if let Some(link) = peer.and_then(|peer| links.link_to(&peer)) {
            if links.has(link, Capability::Transfers) {
                cx.env.send_frame(link, Frame::Withdraw { lane: self.id.0 });
            }
            self.offered = None;
        }
        Ok(())
    }

    /// Reads the planned batch, if there is one, and returns its parcel.
    pub(super) fn finish_batch(
        &mut self,
        routes: &mut ReceiptRoutes,
        cx: &mut Cx,
    ) -> Step<Option<Pieces>> {
        let Phase::Flowing(round, flow) = &mut self.phase else { return Ok(None) };
        flow.finish_batch(round.number, routes, cx)
    }

    /// Takes the ack of the oldest batch in flight. The lane's task then removes its messages.
    pub(super) fn on_stored(&mut self, credit: u64, cx: &mut Cx) {
        let Phase::Flowing(_, flow) = &mut self.phase else { return };
        let Some(batch) = flow.on_ack(credit) else { return };
        self.acked.add(batch.first..=batch.mark.position);
        // Losing this record costs nothing, because the next round's marks say the same.
        cx.with_lazy_sync(|cx| self.acked.record_mark(batch.mark, batch.first, cx));
        wake(self.id, &mut cx.env);
    }

    /// Closes the lane. Batches in flight are in doubt until the next round's marks come.
    pub(super) fn end_round(&mut self, links: &mut PeerLinks, cx: &mut Cx) {
        let has_backed_off =
            matches!(self.phase, Phase::BackingOff { .. } | Phase::Closed { has_backed_off: true });
        let ended = std::mem::replace(&mut self.phase, Phase::Closed { has_backed_off });
        if let Phase::Flowing(_, flow) = &ended {
            let past_transfer = flow.transfer().map(|transfer| transfer.batch().units.last + 1);
            let reached = past_transfer.unwrap_or(flow.window().next_to_send());
            self.cut_off_below = self.cut_off_below.max(reached);
            let maybe_sent = MaybeSent::Below(flow.window().next_to_send());
            messages::change_progress(self.id, |progress| progress.maybe_sent = maybe_sent, cx);
        }
        if let Some(round) = ended.round() {
            links.close_lane(round.link, self.id, &mut cx.env);
        }
    }

    /// Ends the round, and tries again after a pause.
    pub(super) fn fail(&mut self, error: Error, links: &mut PeerLinks, cx: &mut Cx) {
        self.end_round(links, cx);
        let until = cx.env.now.steady + PAUSE_AFTER_FAILURE;
        self.phase = Phase::Failed { error, until };
        self.since = Some(cx.env.now.wall);
        cx.env.schedule.at(until, Task::Lane(self.id));
    }

    /// Gives up the slot of a parked lane, which asks for one again at `until`.
    pub(super) fn back_off(&mut self, until: SteadyTime, links: &mut PeerLinks, cx: &mut Cx) {
        let Phase::Parked(_, refusal) = &self.phase else { panic!("only a parked lane backs off") };
        let refusal = refusal.clone();
        self.end_round(links, cx);
        self.phase = Phase::BackingOff { refusal, until };
        cx.env.schedule.at(until, Task::Lane(self.id));
    }

    /// Whether the lane must still wait after failing or giving up its slot. Sets the alarm if so,
    /// and closes the lane once the wait is over.
    pub(super) fn keeps_backing_off(&mut self, env: &mut Env) -> bool {
        let (Phase::BackingOff { until, .. } | Phase::Failed { until, .. }) = self.phase else {
            return false;
        };
        if env.now.steady < until {
            env.schedule.at(until, Task::Lane(self.id));
            return true;
        }
        let has_backed_off = matches!(self.phase, Phase::BackingOff { .. });
        self.phase = Phase::Closed { has_backed_off };
        false
    }

    pub(super) fn cut_back_off_short(&mut self) {
        if let Phase::BackingOff { until, .. } = &mut self.phase {
            *until = SteadyTime::MIN;
        }
    }

    /// Whether the lane is closed after a back-off. A back-off counts for one request for a slot.
    pub(super) fn take_has_backed_off(&mut self) -> bool {
        match &mut self.phase {
            Phase::Closed { has_backed_off } => std::mem::take(has_backed_off),
            _ => false,
        }
    }

    /// Whether an answer from the receiver is outstanding, or has yet to be acted on.
    pub(super) fn has_batches_in_flight(&self) -> bool {
        match &self.phase {
            Phase::Opening(_) | Phase::Answered(..) => true,
            Phase::Failed { .. } => false,
            Phase::Flowing(_, flow) if flow.is_building() || !flow.window().is_empty() => true,
            _ => !self.acked.is_empty(),
        }
    }

    pub(super) fn hold(&mut self) {
        self.holds += 1;
    }

    pub(super) fn release(&mut self) {
        self.holds = self.holds.checked_sub(1).expect("only a held lane is released");
    }

    pub(super) fn is_held(&self) -> bool {
        self.holds > 0
    }

    pub(super) fn note_removal(&mut self, log_head: LogOffset) {
        self.last_removal = log_head;
        if let Some(offered) = &mut self.offered {
            offered.note_removal();
        }
        if let Phase::Flowing(_, flow) = &mut self.phase {
            flow.set_obstacle(None);
        }
    }

    pub(super) fn note_given_up(&mut self, now: Timestamp) {
        self.last_given_up = Some(now);
    }

    pub(super) fn activity(&self) -> LaneActivity {
        LaneActivity {
            since: self.since,
            last_progress: self.acked.last_progress(),
            last_given_up: self.last_given_up,
            delivered_total: self.acked.delivered_total(),
            transfer: self.offered.as_ref().and_then(|offered| offered.progress()),
        }
    }

    pub(super) fn check_invariants(&self, state: &State) {
        let maybe_sent = state.progress.get(&self.id).map(|progress| progress.maybe_sent);
        assert_eq!(
            matches!(self.phase, Phase::Flowing(..)),
            maybe_sent == Some(MaybeSent::All),
            "all of a lane's messages count as maybe sent exactly while it flows"
        );
    }
}

/// Whether the transfer's unit is known to be whole, and has time left. If not, the lane's task or
/// the timers sort that out, and wake the lane.
fn may_go_on(transfer: &Transfer, offered: Option<&Offered>, cx: &Cx) -> bool {
    let offered = offered.expect("a transfer's unit is remembered");
    !offered.is_in_doubt() && transfer.batch().units.expires > cx.storage.clock()
}

/// Whether the lane's first message lies below `cut_off_below`.
fn was_cut_off(lane: BacklogId, cut_off_below: Position, cx: &mut Cx) -> Step<bool> {
    let first = cx.storage.entry_from(lane, Position::MIN)?;
    Ok(first.is_some_and(|entry| entry.position < cut_off_below))
}
