//! The answer to a commit, as the log keeps it for a client that repeats the commit.

use waypost_api as api;
use waypost_api::{LeaseId, MessageId};

use super::frozen;

frozen! {
    struct Committed for api::Committed {
        first_id: MessageId,
        count: u32,
        exceptions: Vec<(u32, Exception)>,
        refused_settles: Vec<(LeaseId, Error)>,
    }
}

frozen! {
    enum Exception for api::Exception {
        Duplicate(id: MessageId),
        Refused(error: Error),
        RestRefused(error: Error),
    }
}

frozen! {
    struct Error for waypost_api::Error { code: ErrorCode, message: String }
}

frozen! {
    enum ErrorCode for waypost_api::ErrorCode {
        Invalid,
        BadAddress,
        QueueNotFound,
        QueueExists,
        QueueFull,
        TooLarge,
        DiskFull,
        KeyConflict,
        LeaseLost,
        NotFound,
        Forbidden,
        Unauthorized,
        Unreachable,
        EarlierRefused,
        SessionExpired,
        Damaged,
        StoreFailed,
        Protocol,
        Busy,
        QueueFaulted,
    }
}
