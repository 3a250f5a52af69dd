//! The fleet's state, and the report that a member sends.

use std::collections::BTreeMap;

use waypost_api as api;
use waypost_api::{MachineName, Period, Timestamp};

use super::frozen;
use crate::values;

frozen! {
    enum FleetChange for values::FleetChange {
        Member { name: MachineName, record: Box<MemberRecord> },
        RollCall(at: Timestamp),
        Expected { target: FleetTarget, within: Option<Period> },
    }
}

frozen! {
    struct MemberRecord for values::MemberRecord {
        linked: bool,
        last_seen: Timestamp,
        report: Option<(Timestamp, Health)>,
    }
}

frozen! {
    struct Health for api::Health {
        version: String,
        queued: u64,
        outgoing: u64,
        oldest_outgoing_at: Option<Timestamp>,
        poison: u64,
        dead_letters: u64,
        message_bytes: u64,
        free_disk_bytes: Option<u64>,
        problems: BTreeMap<String, u64>,
        managed: bool,
    }
}

frozen! {
    enum FleetTarget for api::FleetTarget { Machine(name: MachineName), Group(name: MachineName) }
}
