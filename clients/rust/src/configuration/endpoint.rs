//! An address, with the settings of those who call it or listen on it.

use std::num::NonZeroU16;
use std::str::FromStr;
use std::time::Duration;

use waypost_api::{OnError, Setting};

use crate::{Address, Period, Priority, Properties, QueueName, QueueSettings, Refusal};

const WCF_TIME_TO_LIVE: Duration = Duration::from_secs(86_400);
const WCF_MESSAGE_BYTES: u64 = 64 << 10;
/// The most retries and cycles that a queue takes. WCF files write 2147483647 for "always".
pub(super) const MOST_RETRIES: u32 = 10_000;

/// A setting that is `None` has its default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The queue that a client calls or a host listens on.
    pub address: Address,
    /// Handlers that a host runs at once.
    pub concurrency: NonZeroU16,
    /// A host handles each sender's calls one after another.
    pub ordered: bool,
    /// An ordered endpoint does not make the queue that it creates ordered, so other consumers of
    /// that queue may pass a call that rests in `;retry`. The endpoint itself never does.
    pub overtake_retries: bool,
    /// A host gives its queue these each time it starts.
    pub retry: Retry,
    /// A host moves a larger message to `;poison`.
    pub max_message_bytes: Option<u64>,
    /// Of a client's calls. `Duration::MAX` is no limit.
    pub time_to_live: Option<Duration>,
    /// The priority of a client's calls.
    pub priority: Priority,
    /// The queue on the client's machine that gets its undelivered calls, in place of the system's.
    pub dead_letter_queue: Option<QueueName>,
    /// A client's calls are copied to the source journal.
    pub journal: bool,
    /// The defaults are WCF's: Fault, one day to live, and 64 KiB.
    pub wcf_defaults: bool,
}

/// The retry settings that an endpoint states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    /// Further attempts that follow a failure at once.
    pub retries: Option<u32>,
    /// How often a message waits in `;retry` and then starts its attempts over.
    pub cycles: Option<u32>,
    /// How long a message waits in `;retry`.
    pub delay: Option<Duration>,
    /// What becomes of a message that has failed every attempt.
    pub on_error: Option<OnError>,
}

impl Retry {
    /// One for each setting that is stated.
    pub fn changes(&self) -> Vec<Setting> {
        let stated = [
            self.retries.map(|count| Setting::Retries(count.min(MOST_RETRIES))),
            self.cycles.map(|count| Setting::RetryCycles(count.min(MOST_RETRIES))),
            self.delay.map(|delay| Setting::RetryDelay(delay.into())),
            self.on_error.map(Setting::OnError),
        ];
        stated.into_iter().flatten().collect()
    }
}

impl Endpoint {
    /// Lets a host handle one sender's calls side by side.
    #[must_use]
    pub fn unordered(self) -> Self {
        Self { ordered: false, ..self }
    }

    /// Zero counts as one.
    #[must_use]
    pub fn with_concurrency(self, handlers: u16) -> Self {
        Self { concurrency: NonZeroU16::new(handlers).unwrap_or(NonZeroU16::MIN), ..self }
    }

    /// The settings with which the endpoint's queue is created.
    pub fn queue_settings(&self) -> QueueSettings {
        let mut settings = QueueSettings::default();
        if self.address.queue.subqueue.is_some() {
            return settings;
        }
        settings.ordered = self.ordered && !self.overtake_retries;
        settings.on_error = self.effective_on_error();
        settings.with(&self.retry.changes())
    }

    /// The stated policy for a message that fails every attempt, or else the default that applies.
    pub fn effective_on_error(&self) -> OnError {
        let default = if self.wcf_defaults { OnError::Fault } else { OnError::Move };
        self.retry.on_error.unwrap_or(default)
    }

    /// `None` is no limit.
    pub fn effective_time_to_live(&self) -> Option<Duration> {
        let limit = self.time_to_live.or(self.wcf_defaults.then_some(WCF_TIME_TO_LIVE));
        limit.filter(|limit| *limit != Duration::MAX)
    }

    /// `None` leaves it to the node's own limit.
    pub fn effective_max_message_bytes(&self) -> Option<u64> {
        self.max_message_bytes.or(self.wcf_defaults.then_some(WCF_MESSAGE_BYTES))
    }

    /// The properties of a message to this endpoint.
    pub fn properties(&self) -> Properties {
        Properties {
            time_to_be_received: self.effective_time_to_live().map(Period::from),
            priority: self.priority,
            dead_letter_queue: self.dead_letter_queue.clone(),
            journal: self.journal,
            ..Properties::default()
        }
    }
}

impl From<Address> for Endpoint {
    fn from(address: Address) -> Self {
        Self {
            address,
            concurrency: const { NonZeroU16::new(16).expect("not zero") },
            ordered: true,
            overtake_retries: false,
            retry: Retry::default(),
            max_message_bytes: None,
            time_to_live: None,
            priority: Priority::default(),
            dead_letter_queue: None,
            journal: false,
            wcf_defaults: false,
        }
    }
}

impl FromStr for Endpoint {
    type Err = Refusal;

    fn from_str(address: &str) -> Result<Self, Refusal> {
        address.parse::<Address>().map(Self::from)
    }
}

/// The policy that both formats call `Move`, `Reject`, `Fault` or `Drop`.
pub(super) fn read_on_error(text: &str) -> Result<OnError, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "move" => Ok(OnError::Move),
        "reject" => Ok(OnError::Reject),
        "fault" => Ok(OnError::Fault),
        "drop" => Ok(OnError::Drop),
        _ => Err("write Move, Reject, Fault or Drop".into()),
    }
}
