//! Making a lane's next batch. The envelopes go out as they lie in the log, or packed.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytes::Buf;
use waypost_api::History;
use waypost_api::wire::{self, Pieces};
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::record::Change;
use waypost_storage::state::{Mark, Sender};

use super::outbound::{Flight, Phase};
use crate::engine::{Engine, Stall, Step, Task};
use crate::io::LinkId;
use crate::log::AfterSync;
use crate::wire::link::{Batch, Need, Parcel, UNANNOUNCED_BYTES};
use crate::wire::packing::Packer;

/// More than a batch takes besides its envelopes and histories.
pub(crate) const BATCH_OVERHEAD_BYTES: usize = 128;

/// One transaction's messages on a lane, or one message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Unit {
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) need: Need,
    count: u64,
    /// Of the last message's id.
    tag: u32,
    /// When the first of them expires.
    expires: u64,
}

/// A batch whose messages are being read.
pub(super) struct Building {
    flight: Flight,
    /// The next position to read.
    position: u64,
    count: u32,
    histories: Vec<(u32, History)>,
    envelopes: Pieces,
    packer: Option<Packer>,
}

impl Unit {
    fn of(entry: &Entry) -> Self {
        let bytes = entry.spans().map(|span| u64::from(span.len)).sum();
        let (need, expires) = (
            Need { bytes, largest_body: entry.body_len.into() },
            entry.extra().expires.unwrap_or(u64::MAX),
        );
        Self {
            first: entry.position,
            last: entry.position,
            need,
            count: 1,
            tag: entry.tag,
            expires,
        }
    }

    fn joined(self, next: Self) -> Self {
        let need = Need {
            bytes: self.need.bytes + next.need.bytes,
            largest_body: self.need.largest_body.max(next.need.largest_body),
        };
        Self {
            first: self.first,
            need,
            count: self.count + next.count,
            expires: self.expires.min(next.expires),
            ..next
        }
    }
}

impl Engine {
    /// Shows `visit` each whole unit that is on disk from `position` on, until it returns false.
    fn visit_units(
        &mut self,
        lane: BacklogId,
        mut position: u64,
        mut visit: impl FnMut(Unit) -> bool,
    ) -> Step<()> {
        let mut open: Option<(u64, Unit)> = None;
        while let Some(key) = self.load_from(lane, position)? {
            let backlog = &self.state.backlogs[&lane];
            for entry in backlog.pages[&key].entries_from(position) {
                if !backlog.is_visible(entry.position) {
                    open.filter(|(id, _)| *id != entry.unit()).map(|(_, unit)| visit(unit));
                    return Ok(());
                }
                open = Some(match open {
                    Some((id, unit)) if id == entry.unit() => (id, unit.joined(Unit::of(entry))),
                    Some((_, unit)) if !visit(unit) => return Ok(()),
                    _ => (entry.unit(), Unit::of(entry)),
                });
            }
            position = backlog.pages[&key].last + 1;
        }
        open.map(|(_, unit)| visit(unit));
        Ok(())
    }

    pub(super) fn unit_from(&mut self, lane: BacklogId, position: u64) -> Step<Option<Unit>> {
        let mut first = None;
        self.visit_units(lane, position, |unit| first.replace(unit).is_some())?;
        Ok(first)
    }

    /// A lane to the same queue that must send first: one of a higher priority, or an older one
    /// that an alias has led here.
    pub(super) fn lane_ahead(&self, lane: BacklogId) -> Option<BacklogId> {
        self.siblings(lane).take_while(|other| *other != lane).find(|other| {
            let (backlog, outbound) = (&self.state.backlogs[other], self.lanes.outbound.get(other));
            if self.key_of(*other).priority == self.key_of(lane).priority {
                return backlog.count > 0;
            }
            let has_failed =
                outbound.is_some_and(|outbound| matches!(outbound.phase, Phase::Failed(..)));
            let is_unsent = |(_, page): (&u64, &waypost_storage::backlog::Page)| {
                page.last >= outbound.map_or(0, |outbound| outbound.next)
            };
            !has_failed && backlog.pages.last_key_value().is_some_and(is_unsent)
        })
    }

    pub(super) fn is_next_to_send(&self, lane: BacklogId) -> bool {
        self.may_start_batch(lane) && self.lane_ahead(lane).is_none()
    }

    /// The lane's next parcel, of about `size` bytes. It is larger only if `may_be_large`.
    pub(crate) fn next_batch(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        size: u64,
        may_be_large: bool,
    ) -> Step<Option<Pieces>> {
        let made =
            self.plan_batch(link, lane, size, may_be_large).and_then(|()| self.fill_batch(lane));
        Ok(Stall::sift(made)?.unwrap_or_else(|error| {
            self.fail_lane(lane, error);
            None
        }))
    }

    fn plan_batch(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        size: u64,
        may_be_large: bool,
    ) -> Step<()> {
        let may_start = self.is_next_to_send(lane);
        if !may_start && self.outbound(lane).announced.is_some() {
            // To withdraw the announcement.
            self.wake_lane(lane);
        }
        let synced = self.tail.synced;
        let outbound = self.outbound(lane);
        let Phase::Flowing { credit, largest_body, after } = outbound.phase else { return Ok(()) };
        if outbound.building.is_some()
            || !may_start
            || after > synced
            || outbound.link != Some(link)
        {
            return Ok(());
        }
        let in_flight = outbound.flights.iter().map(|flight| flight.bytes).sum();
        let room = credit.saturating_sub(in_flight);
        let (announced, is_quiet, next) = (
            outbound.announced,
            outbound.flights.is_empty() && outbound.stored.is_empty(),
            outbound.next,
        );
        if self.gathers(lane, in_flight) {
            return Ok(());
        }
        let (clock, progress) = (self.time.clock(), self.state.progress[&lane].clone());
        let epoch_of = |position: u64| progress.ranges().find(|(_, range)| position < range.end);

        let (mut batch, mut unfit): (Option<(Unit, u64)>, _) = (None, None);
        let visited = self.visit_units(lane, next, |unit| {
            let whole = batch.map_or(unit, |(batch, _)| batch.joined(unit));
            let fits = whole.need.bytes <= room.min(UNANNOUNCED_BYTES)
                && unit.need.largest_body <= largest_body;
            match batch {
                // The timers remove it first.
                _ if unit.expires <= clock => return false,
                Some((_, end)) if !fits || whole.need.bytes > size || unit.first >= end => {
                    return false;
                }
                Some((_, end)) => batch = Some((whole, end)),
                None if unit.need.bytes > size && !may_be_large => return false,
                None if fits || announced == Some(unit) => {
                    batch = Some((unit, epoch_of(unit.first).map_or(0, |(_, range)| range.end)))
                }
                None => unfit = Some(unit),
            }
            batch.is_some()
        });
        let Some((batch, _)) = batch else {
            if let Some(unit) = unfit.filter(|_| is_quiet) {
                self.open_lane(lane, link, Some(unit));
            }
            return visited;
        };
        // The receiver's mark will pass the skipped positions. If a power cut then brought their
        // messages back, they would be taken for delivered.
        if batch.last + 1 - next != batch.count && self.outbound(lane).removed_at > synced {
            self.after_sync(AfterSync::Run(Task::Lane(lane)));
            return Ok(());
        }
        let epoch = epoch_of(batch.first).map_or(self.state.epoch(), |(epoch, _)| epoch);
        let flight = Flight {
            first: batch.first,
            mark: Mark { epoch, position: batch.last, tag: batch.tag },
            bytes: batch.need.bytes,
        };
        let histories = Vec::new();
        let envelopes = Pieces::with_room_for(batch.count as usize, batch.need.bytes as usize);
        let packer = Packer::for_batch(batch.count, batch.need.bytes);
        let outbound = self.outbound(lane);
        (outbound.announced, outbound.next) = (None, batch.last + 1);
        outbound.building = Some(Building {
            flight,
            position: batch.first,
            count: 0,
            histories,
            envelopes,
            packer,
        });
        self.wake_siblings(lane);
        Ok(())
    }

    fn fill_batch(&mut self, lane: BacklogId) -> Step<Option<Pieces>> {
        let Some(mut building) = self.outbound(lane).building.take() else { return Ok(None) };
        if let Err(stall) = self.read_batch(lane, &mut building) {
            self.read_ahead(lane, building.position, usize::MAX);
            // What was read before a damaged message is sent, if it is whole transactions.
            if let (Stall::Refused(_), Some(mark)) = (&stall, self.mark_before(lane, &building)) {
                building.flight.mark = mark;
                self.outbound(lane).next = mark.position + 1;
            } else if matches!(stall, Stall::Refused(_)) && !self.outbound(lane).flights.is_empty()
            {
                self.outbound(lane).next = building.flight.first;
                return Ok(None);
            } else {
                self.outbound(lane).building = Some(building);
                return Err(stall);
            }
        }
        let Building { flight, histories, mut envelopes, packer, .. } = building;
        let clock = self.time.clock();
        let outbound = self.outbound(lane);
        let previous = flight.mark.supersede_in(&mut outbound.marks).map(|mark| mark.position);
        let mut parcel = Pieces::with_room_for(1, BATCH_OVERHEAD_BYTES + envelopes.remaining());
        wire::put(
            parcel.end(),
            &Parcel::Batch(Batch {
                round: outbound.round,
                previous,
                mark: flight.mark,
                clock,
                histories,
                is_packed: packer.is_some(),
            }),
        );
        outbound.flights.push_back(flight);
        parcel.take_from(&mut envelopes, usize::MAX);
        Ok(Some(parcel))
    }

    fn mark_before(&self, lane: BacklogId, building: &Building) -> Option<Mark> {
        let backlog = &self.state.backlogs[&lane];
        let (before, stuck) =
            (backlog.entry(building.position - 1)?, backlog.entry(building.position)?);
        (building.count > 0 && before.unit() != stuck.unit()).then_some(Mark {
            position: before.position,
            tag: before.tag,
            ..building.flight.mark
        })
    }

    /// Notes the administration queues on other machines that these messages of page `key` name.
    /// They wait for that note's sync, since their receipts may come back to be sent on.
    fn record_receipt_routes(
        &mut self,
        lane: BacklogId,
        key: u64,
        positions: RangeInclusive<u64>,
    ) -> Step<()> {
        let host = self.key_of(lane).host.clone();
        let mut reader = self.reader();
        let entries = reader.state.backlogs[&lane].pages[&key].entries_from(*positions.start());
        let watched = entries
            .take_while(|entry| entry.position <= *positions.end())
            .filter(|entry| entry.extra().watched && entry.from == Sender::LOCAL);
        let mut named = BTreeSet::new();
        for entry in watched {
            // The batch ends before a damaged message, which it finds by itself.
            let Ok((envelope, _)) = Stall::sift(reader.envelope(entry))? else { break };
            named.extend(envelope.properties().admin_queue.clone());
        }
        named.retain(|admin_queue| !self.is_here(&admin_queue.host));
        if named.is_empty() {
            return Ok(());
        }
        for admin_queue in named {
            if !self.state.receipt_routes.contains(&(host.clone(), admin_queue.clone())) {
                self.record(Change::ReceiptRoute { host: host.clone(), admin_queue });
                self.lanes.routes_recorded = self.tail.head();
                self.after_sync(AfterSync::Run(Task::Lane(lane)));
            }
        }
        if self.lanes.routes_recorded > self.tail.synced { Err(Stall::Wait) } else { Ok(()) }
    }

    fn read_batch(&mut self, lane: BacklogId, building: &mut Building) -> Step<()> {
        let (last, doubled_below) =
            (building.flight.mark.position, self.state.progress[&lane].doubled_below);
        while building.position <= last {
            let Some(key) = self.load_from(lane, building.position)? else { break };
            self.record_receipt_routes(lane, key, building.position..=last)?;
            let mut reader = self.reader();
            for entry in reader.state.backlogs[&lane].pages[&key].entries_from(building.position) {
                if entry.position > last {
                    return Ok(());
                }
                let (opened, history) = (reader.sealed(entry), reader.history(entry));
                let (bytes, mut history) = (opened?, history?);
                if entry.position < doubled_below {
                    history.get_or_insert_default().possibly_doubled = true;
                }
                if let Some(mut history) = history {
                    history.withhold_handler_errors();
                    building.histories.push((building.count, *history));
                }
                match &mut building.packer {
                    Some(packer) => packer.pack(&bytes, building.envelopes.end()),
                    None => building.envelopes.push(&bytes),
                }
                (building.count, building.position) = (building.count + 1, entry.position + 1);
            }
        }
        Ok(())
    }
}
