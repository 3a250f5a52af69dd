//! What can be set on a queue, and on a token.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{Error, MachineName, Period, QueueName};

/// A message gets `(retries + 1) * (retry_cycles + 1)` attempts before `on_error` applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueueSettings {
    /// A description for people.
    pub label: String,
    /// Further attempts that follow a failure at once.
    pub retries: u32,
    /// Times that a message rests in `;retry` and starts over.
    pub retry_cycles: u32,
    /// How long a message rests in `;retry`.
    pub retry_delay: Period,
    /// What becomes of a message that has failed every attempt.
    pub on_error: OnError,
    /// For the queue and its subqueues, without the journal. Senders wait; nothing is evicted.
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    pub quota_bytes: Option<u64>,
    /// Keep a copy of each settled message in `;journal`.
    pub journal: bool,
    /// The journal's oldest copies go when it is over this.
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    pub journal_bytes: Option<u64>,
    /// The journal's copies go when they are older than this.
    pub journal_age: Option<Period>,
    /// Every take is ordered, and a message in `;retry` holds back its group.
    pub ordered: bool,
    /// The other machines that may send to the queue.
    pub allow_send: Machines,
    /// The other machines that may receive and peek from the queue.
    pub allow_read: Machines,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            label: String::new(),
            retries: 5,
            retry_cycles: 2,
            retry_delay: Period::seconds(30 * 60),
            on_error: OnError::Move,
            quota_bytes: None,
            journal: false,
            journal_bytes: Some(ByteSize::gib(1).0),
            journal_age: None,
            ordered: false,
            allow_send: Machines::All,
            allow_read: Machines::Only(Vec::new()),
        }
    }
}

/// A change to [`QueueSettings`]: mostly a new value for the field that has the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    /// Sets [`QueueSettings::label`].
    Label(String),
    /// Sets [`QueueSettings::retries`].
    Retries(u32),
    /// Sets [`QueueSettings::retry_cycles`].
    RetryCycles(u32),
    /// Sets [`QueueSettings::retry_delay`].
    RetryDelay(Period),
    /// Sets [`QueueSettings::on_error`].
    OnError(OnError),
    /// Sets [`QueueSettings::quota_bytes`]; `None` lifts the quota.
    QuotaBytes(Option<u64>),
    /// Sets [`QueueSettings::journal`].
    Journal(bool),
    /// Sets [`QueueSettings::journal_bytes`]; `None` lifts the limit.
    JournalBytes(Option<u64>),
    /// Sets [`QueueSettings::journal_age`]; `None` lifts the limit.
    JournalAge(Option<Period>),
    /// Sets [`QueueSettings::ordered`].
    Ordered(bool),
    /// Replaces [`QueueSettings::allow_send`].
    AllowSend(Machines),
    /// Replaces [`QueueSettings::allow_read`].
    AllowRead(Machines),
    /// Adds to `allow_send`, and keeps those who are there.
    AddSenders(Vec<MachineName>),
    /// Adds to `allow_read`, and keeps those who are there.
    AddReaders(Vec<MachineName>),
}

impl QueueSettings {
    /// Applies `changes` in order. The result is not checked.
    pub fn with(mut self, changes: &[Setting]) -> Self {
        for change in changes.iter().cloned() {
            match change {
                Setting::Label(value) => self.label = value,
                Setting::Retries(value) => self.retries = value,
                Setting::RetryCycles(value) => self.retry_cycles = value,
                Setting::RetryDelay(value) => self.retry_delay = value,
                Setting::OnError(value) => self.on_error = value,
                Setting::QuotaBytes(value) => self.quota_bytes = value,
                Setting::Journal(value) => self.journal = value,
                Setting::JournalBytes(value) => self.journal_bytes = value,
                Setting::JournalAge(value) => self.journal_age = value,
                Setting::Ordered(value) => self.ordered = value,
                Setting::AllowSend(value) => self.allow_send = value,
                Setting::AllowRead(value) => self.allow_read = value,
                Setting::AddSenders(names) => self.allow_send.add(names),
                Setting::AddReaders(names) => self.allow_read.add(names),
            }
        }
        self
    }

    /// Refuses values that are out of range, or that would make the queue useless.
    pub fn check(&self) -> Result<(), Error> {
        let periods = [Some(self.retry_delay), self.journal_age];
        let cause = if self.label.chars().count() > 124 {
            "a queue's label has at most 124 characters"
        } else if self.retries > 10_000 || self.retry_cycles > 10_000 {
            "retries and retry cycles go up to 10000"
        } else if periods.into_iter().flatten().any(|period| period > Period::MAX) {
            "a retry delay or journal age goes up to 100 years"
        } else if self.quota_bytes == Some(0) {
            "a quota of 0 would refuse every message; give a size, or no quota"
        } else if self.journal_bytes == Some(0) || self.journal_age == Some(Period::ZERO) {
            "a journal limit of 0 would keep nothing; give a limit, or turn the journal off"
        } else {
            return Ok(());
        };
        Err(Error::invalid(cause))
    }
}

/// What becomes of a message that has failed every attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum OnError {
    /// To `;poison`.
    Move,
    /// Back to its sender's dead-letter queue.
    Reject,
    /// It stays, and the queue delivers nothing until it is moved, deleted or released.
    Fault,
    /// It is removed for good.
    Drop,
}

/// Which other machines may do something. Programs on the node's own machine always may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Machines {
    /// Every member of the network.
    All,
    /// These members. An empty list allows none.
    Only(Vec<MachineName>),
}

impl Machines {
    /// Whether `machine` is among them.
    pub fn allows(&self, machine: &MachineName) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(machine),
        }
    }

    fn add(&mut self, machines: Vec<MachineName>) {
        let Self::Only(names) = self else { return };
        for machine in machines {
            if !names.contains(&machine) {
                names.push(machine);
            }
        }
    }
}

/// What the holder of a token may do, besides seeing counts and states.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Rights {
    /// Send messages.
    pub send: bool,
    /// Receive, peek and settle.
    pub receive: bool,
    /// Create, change and delete, and move or purge messages.
    pub manage: bool,
    /// Only queues of these names, on any machine. `None` means every queue, and the node itself.
    pub queues: Option<Vec<QueueName>>,
}

/// The SHA-256 of a token's secret. The node never sees or stores the secret itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);
