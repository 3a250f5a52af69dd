//! Work that needs several parts. Each function or type names the parts that it uses.

pub(crate) mod bulk;
pub(crate) mod commit;
pub(crate) mod finish_waits;
pub(crate) mod fleet;
pub(crate) mod manage;
pub(crate) mod orders;
pub(crate) mod origins;
mod outages;
pub(crate) mod outgoing;
pub(crate) mod peers;
pub(crate) mod queries;
pub(crate) mod remote_calls;
pub(crate) mod settings;
pub(crate) mod status;
pub(crate) mod timers;
mod trace;
