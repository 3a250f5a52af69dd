//! What operators set, and what the node reports to them: queues, tokens, peers and incidents.

use serde::{Deserialize, Serialize};
use waypost_api as api;
use waypost_api::{Host, MachineName, Period, QueueName, Timestamp};

use super::{Frozen, frozen};
use crate::ids::Epoch;
use crate::values;

/// A queue's settings as a list, so that a new setting is a new variant of [`Setting`]. A setting
/// that the list lacks has its default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSettings(pub(super) Vec<Setting>);

impl Frozen for QueueSettings {
    type Live = api::QueueSettings;

    /// Defaults are written too, so that a changed default leaves existing queues as they are.
    fn freeze(live: &api::QueueSettings) -> Self {
        let api::QueueSettings {
            label,
            retries,
            retry_cycles,
            retry_delay,
            on_error,
            quota_bytes,
            journal,
            journal_bytes,
            journal_age,
            ordered,
            allow_send,
            allow_read,
        } = live;
        Self(vec![
            Setting::Label(label.clone()),
            Setting::Retries(*retries),
            Setting::RetryCycles(*retry_cycles),
            Setting::RetryDelay(*retry_delay),
            Setting::OnError(OnError::freeze(on_error)),
            Setting::QuotaBytes(*quota_bytes),
            Setting::Journal(*journal),
            Setting::JournalBytes(*journal_bytes),
            Setting::JournalAge(*journal_age),
            Setting::Ordered(*ordered),
            Setting::AllowSend(Machines::freeze(allow_send)),
            Setting::AllowRead(Machines::freeze(allow_read)),
        ])
    }

    fn thaw(self) -> api::QueueSettings {
        let mut live = api::QueueSettings::default();
        for setting in self.0 {
            match setting {
                Setting::Label(value) => live.label = value,
                Setting::Retries(value) => live.retries = value,
                Setting::RetryCycles(value) => live.retry_cycles = value,
                Setting::RetryDelay(value) => live.retry_delay = value,
                Setting::OnError(value) => live.on_error = value.thaw(),
                Setting::QuotaBytes(value) => live.quota_bytes = value,
                Setting::Journal(value) => live.journal = value,
                Setting::JournalBytes(value) => live.journal_bytes = value,
                Setting::JournalAge(value) => live.journal_age = value,
                Setting::Ordered(value) => live.ordered = value,
                Setting::AllowSend(value) => live.allow_send = value.thaw(),
                Setting::AllowRead(value) => live.allow_read = value.thaw(),
            }
        }
        live
    }
}

/// One setting of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are documented at the live `QueueSettings`")]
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
}

frozen! {
    enum OnError for api::OnError { Move, Reject, Fault, Drop }
}

frozen! {
    enum Machines for api::Machines { All, Only(names: Vec<MachineName>) }
}

frozen! {
    struct Token for api::TokenView { name: String, rights: Rights, created_at: Timestamp }
}

frozen! {
    struct Rights for api::Rights {
        send: bool,
        receive: bool,
        manage: bool,
        queues: Option<Vec<QueueName>>,
    }
}

frozen! {
    struct PeerRecord for values::PeerRecord {
        address: Option<Host>,
        seen_at: Option<Host>,
        blocked: bool,
        inviter: bool,
        generation: u64,
        run: Option<(u64, Epoch)>,
    }
}

frozen! {
    struct Incident for api::Incident { at: Timestamp, kind: IncidentKind, text: String }
}

frozen! {
    enum IncidentKind for api::IncidentKind { Clone, Rollback, Fork, DataLost, Damage, StoreFailure, ReceiptsDropped }
}
