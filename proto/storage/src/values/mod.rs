//! The small values of which the state is made, besides backlogs. [`crate::state`] exports them.

mod body_files;
mod lanes;
mod lookup;
mod ordered_grants;
mod settings;
mod time;
mod usage;

pub use body_files::{BodyFiles, PartialBody};
pub use lanes::{DelayStart, Mark, Marks, MaybeSent, Progress};
pub use lookup::{LookupBlock, LookupRecord};
pub(crate) use lookup::{LookupStore, UnindexedRecords};
pub use ordered_grants::{OrderedGrant, OrderedGrants};
pub use settings::{LinkTerms, PeerRecord, Queue, Session};
pub use time::LogTime;
pub use usage::Usage;
