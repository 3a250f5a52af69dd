//! The frozen types: everything that is stored or sent to another node has its bytes defined here.
//!
//! postcard writes fields by their order and variants by their index, with no tags. A stored live
//! type would therefore make old data unreadable with each new field. So each live type has a
//! frozen twin of the same name, and the two are converted at the edge.
//!
//! The rule for a frozen type that has been released: add variants at the end of an enum, and
//! change nothing else. A new field in a live type breaks the conversion at compile time, and its
//! value then goes into a new variant. Names, addresses, ids and times are written as single
//! values, and serve as their own frozen types.
//!
//! The store and the link share some of these types. A new variant of one may be sent only to a
//! peer that has the capability for it.

mod answers;
mod checkpoint;
mod convert;
mod fleet;
mod index;
mod kept;
mod messages;
pub(crate) mod migration;
mod orders;
mod record;
mod settings;
mod terms;

pub use crate::{frozen, numbered_enum};
pub use answers::*;
pub use checkpoint::*;
pub use convert::{As, Frozen};
pub use fleet::*;
pub use index::*;
pub use kept::*;
pub use messages::*;
pub use orders::*;
pub use record::*;
pub use settings::*;
pub use terms::*;
