//! Values that only the link's frames hold.

use bytes::Bytes;
use waypost_api as api;
use waypost_api::MachineName;

use super::frozen;
use crate::io;

frozen! {
    enum LaneState for api::LaneState {
        Idle, Sending, Connecting, Unreachable, Untrusted, UnknownHost, Blocked, Paused,
        QueueMissing, QueueFull, Forbidden, DiskFull, Damaged,
    }
}

frozen! {
    enum TunnelPiece for io::TunnelPiece { Data(bytes: Bytes), Room(bytes: u32), End(cause: String) }
}

frozen! {
    struct Revocation for io::Revocation { name: MachineName, below: u64, signature: Bytes }
}
