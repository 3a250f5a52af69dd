//! Decides which losses mean congestion, and limits the window after those.
//!
//! Random loss stays the same when the sender slows down, and loss from congestion goes away. So
//! the loss of flights that cannot have overloaded the path is its background loss, and only what
//! exceeds that is congestion. This is the only sign of a policer, which drops without queueing.

use super::round::{Flight, Queue};

/// Loss counts as excess beyond the background loss times the first, plus the second.
const TOLERATED_LOSS: (f64, f64) = (1.25, 0.005);
/// This much more is tolerated until a limit is known, unless other flows crowd the path. The
/// background loss of a slow link rests on a few dozen packets, and can be wrong by that much.
const FIRST_TOLERATED_LOSS: f64 = 0.03;
/// The excess, in packets, that chance can explain on top of two standard deviations.
const TOLERATED_PACKETS: f64 = 4.0;
/// The same until a limit is known. A policer that is met at full speed drops far more than this,
/// and a cut by mistake costs a slow link many seconds.
const FIRST_TOLERATED_PACKETS: f64 = 12.0;
/// The background loss that is assumed until it has been measured.
const FIRST_GUESS: f64 = 0.04;
/// How many packets of evidence a guess, or a figure that is in doubt, is worth.
const WEAK_EVIDENCE: f64 = 20.0;
/// The background loss is an average over about this many packets.
const MOST_EVIDENCE: f64 = 300.0;
/// More loss than this is never put down to chance.
const MOST_BACKGROUND_LOSS: f64 = 0.2;
/// The same while other flows keep a queue on the path. Their overflow hits a slow flow too, and
/// if every flow took it for random loss, none would slow down.
const MOST_BACKGROUND_LOSS_IN_A_CROWD: f64 = 0.02;
/// The ceiling rises by the first after a round with room, and the second times as far each round.
const RISE: (f64, f64) = (0.01, 1.5);
/// The fastest rise below twice the known limit. A policer shows an overshoot only once its bucket
/// is empty, and all of the overshoot is lost.
const CAREFUL_RISE: f64 = 0.06;
/// After excess loss, the ceiling is this share of what got through.
const AFTER_EXCESS: f64 = 0.9;
/// After a queue has overflowed, it is this share of the flight, as in Cubic.
const AFTER_OVERFLOW: f64 = 0.7;
/// A brief outage looks like the worst congestion, so one cut leaves this share of the flight.
const AFTER_WORST: f64 = 0.5;
/// A cut is judged by this many packets that were sent after it.
const TRIAL_PACKETS: f64 = 20.0;
/// It was in vain, and is taken back, if more than this share of the loss has stayed.
const LOSS_THAT_STAYS: f64 = 0.4;
/// The least rise, so that a small ceiling does not take many rounds to admit one more packet.
const LEAST_RISE_PACKETS: f64 = 0.25;
/// A smaller ceiling would bound nothing, and only take longer to rise again.
const LEAST_PACKETS: f64 = 3.0;

/// Finds out whether a cut has made the loss go away.
#[derive(Clone, Copy)]
struct Trial {
    ceiling_before: f64,
    loss_before: f64,
    packets: f64,
    lost_packets: f64,
}

#[derive(Clone)]
pub(super) struct Ceiling {
    /// Infinite until congestion has been seen.
    bytes: f64,
    /// What got through of the flight that caused the last cut, or 0 if that says nothing.
    known_limit: f64,
    trial: Option<Trial>,
    next_rise: f64,
    /// The next flight was sent before the last cut, so its losses have been answered already.
    is_recovering: bool,
    /// Packets lost beyond the tolerated share, summed over rounds, since one round of a slow link
    /// has too few packets to tell. Never negative.
    excess_packets: f64,
    background_loss: f64,
    /// The packets on which `background_loss` rests.
    evidence: f64,
}

impl Ceiling {
    pub(super) fn new() -> Self {
        Self {
            bytes: f64::INFINITY,
            known_limit: 0.0,
            trial: None,
            next_rise: RISE.0,
            is_recovering: false,
            excess_packets: 0.0,
            background_loss: FIRST_GUESS,
            evidence: WEAK_EVIDENCE,
        }
    }

    pub(super) fn bytes(&self) -> f64 {
        self.bytes
    }

    pub(super) fn background_loss(&self) -> f64 {
        self.background_loss
    }

    /// Learns from a flight that was sent at less than the path's rate.
    pub(super) fn on_drained_flight(&mut self, flight: Flight) {
        if self.may_be_chance(flight) {
            self.learn(flight, flight.own_loss);
        }
        self.is_recovering = false;
    }

    /// Moves the ceiling after a flight that made use of the window.
    pub(super) fn on_flight(&mut self, flight: Flight) {
        if std::mem::take(&mut self.is_recovering) {
            return;
        }
        let excess = self.excess_in(flight);
        let may_be_chance = self.may_be_chance(flight);
        if flight.is_marked || (flight.queue == Queue::Long && flight.loss > 0.0) {
            // On a lossy link this loss may have been chance, so the cut leaves enough to fill it.
            self.cut(flight, (AFTER_OVERFLOW + 2.0 * self.background_loss).min(AFTER_EXCESS), 0.0);
        } else if let Some(trial) = self.trial.take().filter(|_| may_be_chance) {
            self.continue_trial(trial, flight);
        } else if may_be_chance && flight.queue == Queue::PartlyFull && !flight.is_crowded {
            self.learn(flight, flight.loss);
        } else {
            self.excess_packets = (self.excess_packets + excess).max(0.0);
            if self.excess_packets > self.chance_in(flight) {
                self.cut_to_what_got_through(flight);
            } else if flight.queue == Queue::Empty && excess <= 0.0 {
                self.rise(flight);
            }
        }
    }

    fn learn(&mut self, flight: Flight, loss: f64) {
        if (loss - self.background_loss).abs() * flight.packets > self.chance_in(flight) / 2.0 {
            self.evidence = self.evidence.min(WEAK_EVIDENCE);
        }
        let evidence = self.evidence + flight.packets;
        let change = (loss - self.background_loss) * flight.packets / evidence;
        let most =
            if flight.is_crowded { MOST_BACKGROUND_LOSS_IN_A_CROWD } else { MOST_BACKGROUND_LOSS };
        self.background_loss = (self.background_loss + change).min(most);
        self.evidence = evidence.min(MOST_EVIDENCE);
    }

    fn continue_trial(&mut self, mut trial: Trial, flight: Flight) {
        let loss = if trial.packets == 0.0 { flight.own_loss } else { flight.loss };
        self.learn(flight, loss);
        trial.packets += flight.packets;
        trial.lost_packets += flight.packets * loss;
        if trial.packets < TRIAL_PACKETS {
            self.trial = Some(trial);
        } else if trial.lost_packets / trial.packets > trial.loss_before * LOSS_THAT_STAYS
            && !flight.is_crowded
        {
            (self.bytes, self.known_limit) = (trial.ceiling_before, 0.0);
        }
    }

    fn rise(&mut self, flight: Flight) {
        self.bytes *= 1.0 + self.next_rise.max(LEAST_RISE_PACKETS / flight.packets);
        let fastest = if self.bytes < 2.0 * self.known_limit { CAREFUL_RISE } else { 1.0 };
        self.next_rise = (self.next_rise * RISE.1).min(fastest);
    }

    fn cut_to_what_got_through(&mut self, flight: Flight) {
        let (through, ceiling_before) = (1.0 - flight.loss, self.bytes);
        if through * AFTER_EXCESS >= AFTER_WORST {
            self.cut(flight, through * AFTER_EXCESS, through * flight.bytes);
            let loss_before = flight.loss;
            self.trial =
                Some(Trial { ceiling_before, loss_before, packets: 0.0, lost_packets: 0.0 });
        } else {
            self.cut(flight, AFTER_WORST, 0.0);
        }
    }

    fn cut(&mut self, flight: Flight, share: f64, known_limit: f64) {
        let bytes = flight.bytes * share.max(LEAST_PACKETS / flight.packets);
        (self.bytes, self.known_limit) = (self.bytes.min(bytes), known_limit);
        (self.next_rise, self.is_recovering, self.excess_packets) = (RISE.0, true, 0.0);
        self.trial = None;
    }

    fn knows_limit(&self) -> bool {
        self.known_limit > 0.0
    }

    /// The packets that the flight lost beyond the tolerated share. May be negative.
    fn excess_in(&self, flight: Flight) -> f64 {
        let usual = self.background_loss * TOLERATED_LOSS.0 + TOLERATED_LOSS.1;
        let is_wary = self.knows_limit() || flight.is_crowded;
        let tolerated = if is_wary { usual } else { usual + FIRST_TOLERATED_LOSS };
        (flight.loss - tolerated) * flight.packets
    }

    /// Whether the flight's loss could be random on a very bad link.
    fn may_be_chance(&self, flight: Flight) -> bool {
        let most = MOST_BACKGROUND_LOSS * flight.packets;
        flight.loss * flight.packets <= most + 2.0 * most.sqrt()
    }

    /// The excess that may be chance.
    fn chance_in(&self, flight: Flight) -> f64 {
        let tolerated =
            if self.knows_limit() { TOLERATED_PACKETS } else { FIRST_TOLERATED_PACKETS };
        tolerated + 2.0 * (self.background_loss * flight.packets).sqrt()
    }
}
