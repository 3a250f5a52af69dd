//! Matching a [`Filter`] in two steps: against the index entry, and only then against the message,
//! which may have to be read from the disk.

use waypost_api::{Delivery, Filter};
use waypost_storage::Position;
use waypost_storage::backlog::{Entry, text_hash};

/// What the engine asks of a [`Filter`].
pub(crate) trait Matching {
    /// False if the entry alone shows that its message does not match. `correlation` is the result
    /// of [`Self::correlation`], which the caller computes once for many entries.
    fn may_match(&self, entry: &Entry, correlation: Option<u32>) -> bool;
    /// The hash of the wanted correlation id, if the filter has one.
    fn correlation(&self) -> Option<u32>;
    /// Whether a message matches, given that its entry may.
    fn matches(&self, delivery: &Delivery) -> bool;
    /// Whether an index says which pages to read. Otherwise the backlog is scanned in order.
    fn is_look_up(&self) -> bool;
}

impl Matching for Filter {
    fn may_match(&self, entry: &Entry, correlation: Option<u32>) -> bool {
        match self {
            Self::Any | Self::Label(_) => true,
            Self::Id(id) => entry.id_digest == id.tag(),
            Self::CorrelationId(_) => entry.extra().correlation == correlation,
            Self::LookupId(position) => entry.position == Position(*position),
        }
    }

    fn correlation(&self) -> Option<u32> {
        if let Self::CorrelationId(text) = self { Some(text_hash(text)) } else { None }
    }

    fn matches(&self, delivery: &Delivery) -> bool {
        match self {
            Self::Any | Self::LookupId(_) => true,
            Self::Id(id) => delivery.id == *id,
            Self::CorrelationId(text) => {
                delivery.message.properties().correlation_id.as_ref() == Some(text)
            }
            Self::Label(text) => delivery.message.properties().label.contains(text),
        }
    }

    fn is_look_up(&self) -> bool {
        !matches!(self, Self::Any | Self::Label(_))
    }
}
