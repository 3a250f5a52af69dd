//! Errors as AMQP carries them.

use std::fmt::Display;

use fe2o3_amqp_types::definitions::{AmqpError, ErrorCondition, LinkError};
use waypost_api::{Error, ErrorCode};

pub(super) type Fault = fe2o3_amqp_types::definitions::Error;

/// The shortest frame that a client may insist on holds this much text beside the rest.
const DESCRIPTION_BYTES: usize = 400;

pub(super) fn fault(condition: impl Into<ErrorCondition>, cause: impl Display) -> Fault {
    let mut text = cause.to_string();
    text.truncate(text.floor_char_boundary(DESCRIPTION_BYTES));
    Fault { condition: condition.into(), description: Some(text), info: None }
}

pub(super) fn undecodable(cause: impl Display) -> Fault {
    fault(AmqpError::DecodeError, cause)
}

pub(super) fn unsupported(cause: impl Display) -> Fault {
    fault(AmqpError::NotImplemented, cause)
}

/// A topic that acted as a queue would give each message to only one of its subscribers.
pub(super) fn no_topics() -> Fault {
    unsupported("topics are not supported; use a queue for each subscriber, and send to a list")
}

pub(super) fn refusal(error: Error) -> Fault {
    let condition: ErrorCondition = match error.code {
        ErrorCode::Invalid | ErrorCode::BadAddress => AmqpError::InvalidField.into(),
        ErrorCode::QueueNotFound | ErrorCode::NotFound => AmqpError::NotFound.into(),
        ErrorCode::QueueFull | ErrorCode::DiskFull | ErrorCode::Busy => {
            AmqpError::ResourceLimitExceeded.into()
        }
        ErrorCode::TooLarge => LinkError::MessageSizeExceeded.into(),
        ErrorCode::KeyConflict => AmqpError::PreconditionFailed.into(),
        ErrorCode::Forbidden | ErrorCode::Unauthorized => AmqpError::UnauthorizedAccess.into(),
        _ => AmqpError::InternalError.into(),
    };
    fault(condition, error)
}
