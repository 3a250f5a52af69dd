//! The frozen types that only the link uses, beside those that it shares with the store.

mod calls;
mod link;

pub(crate) use calls::{Call, CallResult};
pub(crate) use link::*;
pub(crate) use waypost_storage::format::*;
