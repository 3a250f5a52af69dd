//! How a command ends: its exit status, and one line if it failed.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use tracing::Level;
use waypost_api::text::escaped;

use crate::journal;

pub(crate) const EXIT_STATUSES: &str = "Exit status: 0 done, 1 failed, 2 wrong call, \
    3 not there in time (fewer messages than asked for, not yet delivered or finished, \
    or ordered for a machine that is off).";
pub(crate) const FAILED: u8 = 1;
const WRONG_CALL: u8 = 2;
const NOT_IN_TIME: u8 = 3;

/// The end of a command that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// Fewer messages than asked for, not yet delivered or finished, or not yet answered by another machine.
    NotInTime,
}

/// Arguments that contradict each other in a way that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct WrongCall(pub(crate) String);

/// Writes one line to standard error, with control characters escaped.
pub(crate) fn notice(text: impl AsRef<str>) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", escaped(text.as_ref()));
}

pub(crate) fn report(result: anyhow::Result<Outcome>) -> ExitCode {
    match result {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::NotInTime) => NOT_IN_TIME.into(),
        Err(error) => {
            notice(format!("{}error: {error:#}", journal::prefix(Level::ERROR)));
            if error.is::<WrongCall>() { WRONG_CALL } else { FAILED }.into()
        }
    }
}

/// Help and the version are printed whole, and a bad value as one line.
pub(crate) fn report_wrong_call(error: &clap::Error) -> ExitCode {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    // The parser would suggest `--data`, which names a folder on this machine.
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(option @ ("--at" | "--at-group" | "--expires-in")) = argument.as_deref()
    {
        notice(format!("error: put {option} before the command, as in `waypost --at NAME status`"));
        return WRONG_CALL.into();
    }
    match std::error::Error::source(error) {
        Some(cause) if error.kind() == ErrorKind::ValueValidation => {
            let argument = argument.map(|name| format!("{name}: ")).unwrap_or_default();
            notice(format!("error: {argument}{cause}"));
            WRONG_CALL.into()
        }
        _ => error.exit(),
    }
}
