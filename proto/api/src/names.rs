//! Names of machines, queues and subqueues. All ignore case, and are kept in lower case.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use smol_str::SmolStr;

use crate::text::{quoted, serde_as_text, trimmed};
use crate::{Error, ErrorCode};

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(SmolStr);

        serde_as_text!($type);

        impl $type {
            /// The name in its one canonical spelling.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let name = match trimmed(text) {
                    name if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) => Cow::Borrowed(name),
                    name => Cow::Owned(name.to_lowercase()),
                };
                match $check(&name) {
                    Ok(()) => Ok(Self(SmolStr::new(name))),
                    Err(cause) => Err(Error::new(ErrorCode::BadAddress, cause)),
                }
            }
        }
    };
}

name!(
    /// A member of a network, as its certificate names it. A group of machines is named likewise.
    MachineName,
    check_machine
);
name!(
    /// A private queue's name, or `system$`.
    QueueName,
    |name| check_queue(name, "queue", 124)
);
name!(
    /// The part of an address after `;`.
    Subqueue,
    |name| check_queue(name, "subqueue", 32)
);

impl QueueName {
    /// The parent of the node's dead-letter queue and source journal.
    pub fn system() -> Self {
        Self("system$".into())
    }

    /// Whether it is `system$`, which holds the dead letters and the source journal.
    pub fn is_system(&self) -> bool {
        self.as_str() == "system$"
    }
}

impl Subqueue {
    /// Failed messages that wait for their next cycle.
    pub fn retry() -> Self {
        Self("retry".into())
    }

    /// Messages that failed every attempt.
    pub fn poison() -> Self {
        Self("poison".into())
    }

    /// Messages whose delay has not passed.
    pub fn delayed() -> Self {
        Self("delayed".into())
    }

    /// Copies of what was received or, under `system$`, sent.
    pub fn journal() -> Self {
        Self("journal".into())
    }

    /// The subqueue of `system$` that holds dead letters.
    pub fn dead_letter() -> Self {
        Self("deadletter".into())
    }
}

/// A DNS name, with the underscore that Windows machine names may have.
pub(crate) fn check_host_name(name: &str) -> Result<(), String> {
    let good_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.len() <= 253 && name.split('.').all(good_label) {
        return Ok(());
    }
    Err(format!(
        "{} is not a machine name; use letters, digits, '-' and '_', in parts of up to 63 joined by dots",
        quoted(name)
    ))
}

fn check_machine(name: &str) -> Result<(), String> {
    if name == "localhost" {
        return Err("\"localhost\" means this machine on every machine; choose another name".into());
    }
    // Certificates cannot hold a name whose last part is a number.
    let last = name.rsplit('.').next().unwrap_or(name);
    let numeric = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
    if numeric || name.contains(':') && name.parse::<IpAddr>().is_ok() {
        return Err(format!(
            "{} is a number or an IP address; a machine's name needs a letter",
            quoted(name)
        ));
    }
    check_host_name(name)
}

fn check_queue(name: &str, kind: &str, longest: usize) -> Result<(), String> {
    if name.is_empty() {
        return Err(format!("there is no {kind} name"));
    }
    if name.chars().count() > longest {
        return Err(format!("the {kind} name is too long; the limit is {longest} characters"));
    }
    match name.chars().find(|letter| letter.is_control() || "\\;+,\"".contains(*letter)) {
        Some(letter) => Err(format!(
            "the {kind} name has the forbidden character {letter:?}; leave out \\ ; + , \" and control characters"
        )),
        None => Ok(()),
    }
}
