//! What can be set on a queue, and on a token.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{Error, MachineName, Period, QueueName};

/// A message gets `(retries + 1) * (retry_cycles + 1)` attempts before `on_error` applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueueSettings {
    pub label: String,
    /// Further attempts that follow a failure at once.
    pub retries: u32,
    /// Times that a message rests in `;retry` and starts over.
    pub retry_cycles: u32,
    pub retry_delay: Period,
    pub on_error: OnError,
    /// For the queue and its subqueues, without the journal. Senders wait; nothing is evicted.
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    pub quota_bytes: Option<u64>,
    /// Keep a copy of each settled message in `;journal`.
    pub journal: bool,
    /// The journal's oldest copies go when it is over this.
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    pub journal_bytes: Option<u64>,
    pub journal_age: Option<Period>,
    /// Every take is ordered, and a message in `;retry` holds back its group.
    pub ordered: bool,
    pub allow_send: Machines,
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
    Label(String),
    Retries(u32),
    RetryCycles(u32),
    RetryDelay(Period),
    OnError(OnError),
    QuotaBytes(Option<u64>),
    Journal(bool),
    JournalBytes(Option<u64>),
    JournalAge(Option<Period>),
    Ordered(bool),
    AllowSend(Machines),
    AllowRead(Machines),
    /// Adds to `allow_send`, and keeps those who are there.
    AddSenders(Vec<MachineName>),
    /// Adds to `allow_read`, and keeps those who are there.
    AddReaders(Vec<MachineName>),
}

impl QueueSettings {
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
    Drop,
}

/// Which other machines may do something. Programs on the node's own machine always may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Machines {
    All,
    Only(Vec<MachineName>),
}

impl Machines {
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
    pub send: bool,
    /// Receive, peek and settle.
    pub receive: bool,
    pub manage: bool,
    /// Only queues of these names, on any machine. `None` means every queue, and the node itself.
    pub queues: Option<Vec<QueueName>>,
}

/// The SHA-256 of a token's secret. The node never sees or stores the secret itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);
