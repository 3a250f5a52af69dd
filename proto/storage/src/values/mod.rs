//! The small values of which the state is made, besides backlogs. [`crate::state`] exports them.

mod body_files;
mod fleet;
mod inflows;
mod keeping;
mod lanes;
mod lineage;
mod lookup;
mod ordered_grants;
mod orders;
mod runs;
mod settings;
mod time;
mod usage;

pub use body_files::{BodyFiles, PartialBody};
pub use fleet::{FleetChange, FleetState, MemberRecord};
pub use inflows::{Inflow, InflowKey, Inflows};
pub use keeping::{CopyStep, Keeping, Reporting};
pub use lanes::{DelayStart, Mark, Marks, MaybeSent, Progress};
pub use lineage::Lineage;
pub use lookup::{LookupBlock, LookupRecord};
pub(crate) use lookup::{LookupStore, UnindexedRecords};
pub use ordered_grants::{OrderedGrant, OrderedGrants};
pub use orders::{GivenOrder, OrderChange, OrderOutcome, OrderStage, Orders, TakenOrders};
pub(crate) use runs::Run;
pub use runs::Runs;
pub use settings::{LinkTerms, PeerRecord, Queue, Session};
pub use time::LogTime;
pub use usage::Usage;
