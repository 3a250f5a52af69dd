//! The identity of one run of a node.

use serde::{Deserialize, Serialize};

/// One run of a node, drawn at each start. Messages on a lane are numbered within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);
