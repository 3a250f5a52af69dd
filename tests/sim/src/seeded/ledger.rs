//! What the programs were told, kept outside the nodes. Each sighting is checked as it comes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use waypost_api::{
    Class, Committed, Delivery, Error, ErrorCode, LeaseId, MachineName, Message, MessageId,
    Properties, Sent,
};

use super::Counts;
use crate::{address, is_flagged};

/// A letter's place in the ledger. Its body begins with it.
pub(super) type Serial = usize;
/// Rises with everything that a program does, so it orders the events of one millisecond too.
pub(super) type Tick = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Unknown,
    Accepted(MessageId, Tick),
    Refused,
}

/// A message that a program tried to send.
pub(super) struct Letter {
    pub(super) sender: MachineName,
    /// Letters of one stream must keep their order.
    pub(super) stream: u64,
    pub(super) message: Message,
    pub(super) queue: &'static str,
    pub(super) sent: Tick,
    /// On the world's clock.
    pub(super) sent_at: u64,
    pub(super) outcome: Outcome,
    /// The first letter of its transaction.
    pub(super) transaction: Option<Serial>,
    /// It was sent again under its key.
    pub(super) repeated: bool,
    /// An operator returned it from a dead-letter or poison queue.
    pub(super) resent: bool,
    /// Its worth, if it is money.
    pub(super) amount: u64,
    pub(super) source_journal_copies: usize,
    pub(super) copies: Vec<Copy>,
}

impl std::fmt::Debug for Letter {
    /// Without the body, which is long and says nothing.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { sender, queue, sent_at, outcome, transaction, repeated, resent, copies, .. } =
            self;
        let (serial, properties) = (serial_of(&self.message), self.message.properties());
        write!(
            formatter,
            "letter {serial:?} from {sender} to {queue} at {sent_at} ms, {outcome:?}, "
        )?;
        write!(formatter, "transaction {transaction:?}, repeated {repeated}, resent {resent}, ")?;
        write!(formatter, "{copies:?}\n{properties:?}")
    }
}

fn serial_of(message: &Message) -> Option<Serial> {
    str::from_utf8(message.body.split(|byte| *byte == b' ').next()?).ok()?.parse().ok()
}

/// A letter's fate at one of its destinations.
#[derive(Debug)]
pub(super) struct Copy {
    pub(super) host: MachineName,
    pub(super) arrived: bool,
    /// For each confirmed completion, when it was asked for and when it was confirmed.
    pub(super) completions: Vec<(Tick, Tick)>,
    /// It was completed in a subqueue, or discarded.
    pub(super) other_ends: usize,
    pub(super) dead_letters: usize,
    /// Of the completions, other ends and dead letters, those that were flagged as possibly doubled.
    pub(super) flagged_ends: usize,
    /// It became a dead letter, whether its outcome was known or not.
    pub(super) given_up: bool,
    /// A dead letter says with certainty that it did not reach its queue.
    pub(super) said_not_arrived: bool,
    /// Ends of which the node or the program said that they are not certain.
    pub(super) doubtful_ends: usize,
    /// Confirmed failed attempts.
    pub(super) failures: Vec<Tick>,
    pub(super) journal_copies: usize,
}

#[derive(Debug)]
pub(super) struct Receipt {
    pub(super) class: Class,
    /// The machine on which it was found.
    pub(super) host: MachineName,
    pub(super) from: MachineName,
}

/// Names a [`Copy`].
pub(super) type CopyId = (Serial, usize);

/// A machine lost its memory of the time from `since` to `until`.
#[derive(Debug)]
pub(super) struct Amnesia {
    pub(super) name: MachineName,
    pub(super) since: Tick,
    pub(super) until: Tick,
}

/// What a commit does, if it is stored.
#[derive(Clone, Debug, Default)]
pub(super) struct Effects {
    pub(super) asked: Tick,
    pub(super) letters: Vec<Serial>,
    pub(super) completes: Vec<(LeaseId, CopyId)>,
    pub(super) fails: Vec<(LeaseId, CopyId)>,
    /// Its confirmation promises nothing.
    pub(super) express: bool,
    /// It settles messages of another machine, where a repeat may find its leases gone.
    pub(super) remote: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) letters: Vec<Letter>,
    pub(super) tick: Tick,
    pub(super) amnesias: Vec<Amnesia>,
    /// The machine that was cloned.
    pub(super) twin: Option<MachineName>,
    /// The machines whose journals may have given way, for a limit or a disk that gave no space.
    pub(super) short_of_room: BTreeSet<MachineName>,
    /// The leases under which flagged messages were delivered.
    flagged_leases: BTreeSet<LeaseId>,
    /// Each sender with the queues that it has reported to have lost messages without copies.
    pub(super) reported_losses: BTreeSet<(MachineName, String)>,
    /// A clock stepped forward, perhaps while its node was off or about to crash.
    pub(super) clocks_stepped: bool,
    /// A clock leapt past the time for which keys are kept.
    pub(super) keys_forgotten: bool,
    /// By the id that they answer.
    pub(super) receipts: BTreeMap<String, Vec<Receipt>>,
    /// A node has reported that a backlog had no room for receipts.
    pub(super) receipts_dropped: bool,
    pub(super) money_minted: u64,
    pub(super) money_found: u64,
    pub(super) counts: Counts,
}

/// Whether a commit that got this error may have been stored all the same.
fn leaves_doubt(error: &Error) -> bool {
    matches!(
        error.code,
        ErrorCode::SessionExpired | ErrorCode::StoreFailed | ErrorCode::Unreachable
    )
}

impl Ledger {
    pub(super) fn tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }

    pub(super) fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    /// Enters a letter for `queue` on each of `hosts`.
    pub(super) fn write(
        &mut self,
        (sender, stream, now): (&MachineName, u64, u64),
        (hosts, queue): (&[MachineName], &'static str),
        length: usize,
        properties: Properties,
    ) -> Serial {
        let serial = self.letters.len();
        let mut body = format!("{serial} ").into_bytes();
        let start = body.len();
        body.resize(start + length, 0);
        fastrand::Rng::with_seed(serial as u64).fill(&mut body[start..]);
        let copy = |host: &MachineName| Copy {
            host: host.clone(),
            arrived: false,
            completions: Vec::new(),
            other_ends: 0,
            dead_letters: 0,
            flagged_ends: 0,
            given_up: false,
            said_not_arrived: false,
            doubtful_ends: 0,
            failures: Vec::new(),
            journal_copies: 0,
        };
        let letter = Letter {
            sender: sender.clone(),
            stream,
            message: Message::new(Bytes::from(body)).with_properties(properties),
            queue,
            sent: self.tick(),
            sent_at: now,
            outcome: Outcome::Unknown,
            transaction: None,
            repeated: false,
            resent: false,
            amount: 0,
            source_journal_copies: 0,
            copies: hosts.iter().map(copy).collect(),
        };
        self.letters.push(letter);
        serial
    }

    pub(super) fn copy(&mut self, (serial, index): CopyId) -> &mut Copy {
        &mut self.letters[serial].copies[index]
    }

    /// Enters the answer to a commit; `None` if the program died without one.
    pub(super) fn answer(&mut self, effects: &Effects, answer: Option<&Result<Committed, Error>>) {
        let confirmed = self.tick();
        match answer {
            Some(Ok(committed)) => {
                for (index, &serial) in effects.letters.iter().enumerate() {
                    match committed.outcome(index as u32) {
                        Ok(_) if effects.express => self.count("sends confirmed before the sync"),
                        outcome => self.answer_send(serial, outcome),
                    }
                }
                let refusal = |lease| committed.refused_settles.iter().find(|(of, _)| *of == lease);
                for &(lease, copy) in &effects.completes {
                    match refusal(lease) {
                        None => {
                            let was_flagged = self.flagged_leases.contains(&lease);
                            self.copy(copy).flagged_ends += usize::from(was_flagged);
                            self.copy(copy).completions.push((effects.asked, confirmed));
                        }
                        Some(_) if effects.remote => self.copy(copy).doubtful_ends += 1,
                        Some(_) => self.count("completions refused"),
                    }
                }
                for &(_, copy) in
                    effects.fails.iter().filter(|(lease, _)| refusal(*lease).is_none())
                {
                    let confirmed = self.tick();
                    self.copy(copy).failures.push(confirmed);
                    self.count("failed attempts");
                }
            }
            Some(Err(error)) if !leaves_doubt(error) => {
                for &serial in &effects.letters {
                    self.answer_send(serial, Err(error.clone()));
                }
            }
            Some(Err(_)) | None => {
                self.count("commits with an unknown outcome");
                effects.completes.iter().for_each(|(_, copy)| self.copy(*copy).doubtful_ends += 1);
            }
        }
    }

    fn answer_send(&mut self, serial: Serial, outcome: Result<Sent, Error>) {
        let letter = &self.letters[serial];
        let key_kept = !self.keys_forgotten && !self.forgot(&letter.sender, letter);
        let (event, outcome) = match (outcome, letter.outcome) {
            (Ok(sent), Outcome::Accepted(id, _)) => {
                let same = sent.duplicate && sent.id == id;
                assert!(same || !key_kept, "a repeated key gave a second message: {letter:?}");
                ("repeated keys recognised", letter.outcome)
            }
            (Ok(sent), _) => ("sends accepted", Outcome::Accepted(sent.id, self.tick)),
            (Err(error), earlier) => {
                let event = match error.code {
                    ErrorCode::DiskFull => "sends refused: disk full",
                    ErrorCode::QueueFull => "sends refused: queue full",
                    ErrorCode::KeyConflict => panic!("the same message conflicts: {letter:?}"),
                    _ => "sends refused: other",
                };
                let undecided = letter.repeated || leaves_doubt(&error);
                (event, if undecided { earlier } else { Outcome::Refused })
            }
        };
        self.letters[serial].outcome = outcome;
        self.count(event);
    }

    /// Whether `name` lost some of its memory after the letter was sent.
    pub(super) fn forgot(&self, name: &MachineName, letter: &Letter) -> bool {
        self.amnesias.iter().any(|amnesia| amnesia.name == *name && amnesia.until > letter.sent)
    }

    /// Whether `name` may have two histories of the letter.
    pub(super) fn is_split(&self, name: &MachineName, letter: &Letter) -> bool {
        self.forgot(name, letter) || self.twin.as_ref() == Some(name)
    }

    /// Whether a letter can come twice to `host` with no flag: if that machine was cloned, or lost the
    /// marks that keep its sender's clones apart.
    pub(super) fn may_double_unflagged(&self, host: &MachineName, letter: &Letter) -> bool {
        let is_twin = |name| self.twin.as_ref() == Some(name);
        is_twin(host) || is_twin(&letter.sender) && self.forgot(host, letter)
    }

    /// Whether the letter's sender has said that its queue on `host` has lost messages without copies.
    pub(super) fn is_reported_lost(&self, host: &MachineName, letter: &Letter) -> bool {
        let queue = address(&format!("{}@{host}", letter.queue)).to_string();
        self.reported_losses.contains(&(letter.sender.clone(), queue))
    }

    /// The letter that a message is, which it must match.
    pub(super) fn identify(&self, found: &Delivery) -> Serial {
        let serial = serial_of(&found.message);
        let Some(serial) = serial.filter(|serial| *serial < self.letters.len()) else {
            panic!("nobody sent this message: {found:?}");
        };
        let letter: &Letter = &self.letters[serial];
        assert_ne!(letter.outcome, Outcome::Refused, "a refused message was stored: {letter:?}");
        assert!(found.message.body == letter.message.body, "a body changed: {letter:?}");
        if !letter.resent {
            let (sent, arrived) = (letter.message.properties(), found.message.properties());
            assert_eq!(arrived, sent, "the properties changed");
            if let (Outcome::Accepted(id, _), false) = (letter.outcome, letter.repeated) {
                assert_eq!(found.id, id, "the id changed: {letter:?}");
            }
        }
        serial
    }

    /// Enters a message that is in its queue or a subqueue on `host`.
    pub(super) fn sight(&mut self, host: &MachineName, queue: &str, found: &Delivery) -> CopyId {
        let serial = self.identify(found);
        let letter = &self.letters[serial];
        let index = letter.copies.iter().position(|copy| copy.host == *host);
        let Some(index) = index.filter(|_| letter.queue == queue) else {
            panic!("a message went astray to {queue} on {host}: {letter:?}");
        };
        assert_eq!(found.from, letter.sender, "the sender changed: {letter:?}");
        let doubled = is_flagged(found);
        let has_cause = letter.resent || !self.amnesias.is_empty() || self.twin.is_some();
        assert!(has_cause || !doubled, "flagged as possibly doubled without cause: {letter:?}");
        if doubled {
            self.flagged_leases.extend(found.lease);
            self.count("flagged messages seen");
        }
        self.copy((serial, index)).arrived = true;
        (serial, index)
    }

    /// Checks a message that a take made at `asked` has leased from its queue.
    pub(super) fn check_lease(
        &self,
        (serial, index): CopyId,
        found: &Delivery,
        asked: Tick,
        now: u64,
    ) {
        let letter = &self.letters[serial];
        let copy = &letter.copies[index];
        if let (Some(delay), false) = (letter.message.properties().delay, self.clocks_stepped) {
            assert!(now >= letter.sent_at + delay.0, "delivered before its delay: {letter:?}");
        }
        let is_announced = is_flagged(found) && self.forgot(&copy.host, letter);
        if is_announced
            || self.may_double_unflagged(&copy.host, letter)
            || letter.resent
            || self.may_outlive_its_key(letter)
        {
            return;
        }
        let settled = copy.completions.iter().any(|(_, confirmed)| *confirmed < asked);
        assert!(!settled, "delivered again after its completion was confirmed: {letter:?}");
        // A remote reader's answer can be held up while others fail the message.
        let failures = copy.failures.iter().filter(|confirmed| **confirmed < asked).count();
        assert!(
            found.attempts as usize >= failures,
            "attempts were forgotten: {found:?} {letter:?}"
        );
    }

    pub(super) fn may_outlive_its_key(&self, letter: &Letter) -> bool {
        letter.repeated && self.keys_forgotten
    }
}
