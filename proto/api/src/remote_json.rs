//! Writes commands for other machines, and their replies, as JSON, and reads them back.
//!
//! A command can hold an [`Instruction`], so the conversions stand above both.

use crate::{Command, Error, ErrorCode, Findings, Instruction, Reply};

impl Instruction {
    /// The instruction to carry out `command`.
    pub fn new(command: &Command) -> Self {
        Self(serde_json::to_string(command).expect("a command can be written as JSON"))
    }

    /// The command, if this version of Waypost knows it.
    pub fn command(&self) -> Result<Command, Error> {
        serde_json::from_str(&self.0).map_err(|cause| unreadable("command", &cause))
    }
}

impl Findings {
    /// The findings that `reply` holds.
    pub fn new(reply: &Reply) -> Self {
        Self(serde_json::to_string(reply).expect("a reply can be written as JSON"))
    }

    /// The reply, if this version of Waypost knows it.
    pub fn reply(&self) -> Result<Reply, Error> {
        serde_json::from_str(&self.0).map_err(|cause| unreadable("answer", &cause))
    }
}

fn unreadable(what: &str, cause: &serde_json::Error) -> Error {
    let version = env!("CARGO_PKG_VERSION");
    let cause = crate::text::one_line(&cause.to_string());
    let text = format!("Waypost {version} cannot read the {what}; upgrade it ({cause})");
    Error::new(ErrorCode::Protocol, text)
}
