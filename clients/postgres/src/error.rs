//! What can stop a bridge, told apart by who can mend it.

use std::error::Error as _;
use std::{io, iter};

use tokio_postgres::error::{DbError, SqlState};
use waypost_client::ErrorCode;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a bridge cannot go on. No text holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A person must change the bridge's arguments, or the database's tables or rights.
    #[error("{0}")]
    Setup(String),
    /// Something is down, and may come back by itself.
    #[error("{0}")]
    Unavailable(String),
    /// The database or the connection to it has failed.
    #[error("PostgreSQL: {}", describe(.0))]
    Database(tokio_postgres::Error),
    /// The node has refused a request, or cannot be reached.
    #[error(transparent)]
    Node(#[from] waypost_client::Error),
}

// The text already has the causes, so this must not be the error's source as well.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error)
    }
}

impl Error {
    /// Whether waiting alone will not help.
    pub(crate) fn needs_person(&self) -> bool {
        match self {
            Self::Setup(_) => true,
            Self::Unavailable(_) => false,
            Self::Database(error) => needs_person(error),
            Self::Node(error) => !error.may_pass() && !self.is_lost_lease(),
        }
    }

    pub(crate) fn is_lost_lease(&self) -> bool {
        matches!(self, Self::Node(error) if error.code() == Some(ErrorCode::LeaseLost))
    }

    /// Whether a text cannot be converted between the database's encoding and UTF-8.
    pub(crate) fn is_untranslatable(&self) -> bool {
        let Self::Database(error) = self else { return false };
        let states = [SqlState::CHARACTER_NOT_IN_REPERTOIRE, SqlState::UNTRANSLATABLE_CHARACTER];
        error.code().is_some_and(|state| states.contains(state))
    }

    /// Whether the content of one of the messages that were being stored is the cause.
    pub(crate) fn is_fault_of_a_message(&self) -> bool {
        let error = match self {
            Self::Database(error) => error,
            Self::Node(error) => return error.code() == Some(ErrorCode::Damaged),
            Self::Setup(_) | Self::Unavailable(_) => return false,
        };
        error.as_db_error().is_some_and(|error| match class(error.code()) {
            // `RAISE` can give its error any code.
            _ if error.routine() == Some("exec_stmt_raise") => true,
            PLPGSQL_ERROR => true,
            DATA_EXCEPTION => *error.code() != SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
            // The trigger has put a value of the message into one of the application's tables.
            INTEGRITY_VIOLATION if is_from_trigger(error) => {
                error.constraint().is_some() || error.column().is_some()
            }
            // A new column without a default, or a missing partition, names no constraint. Like a
            // key that has been set back, it would refuse every message.
            INTEGRITY_VIOLATION => error.constraint().is_some_and(|name| !name.ends_with("_pkey")),
            _ => *error.code() == SqlState::PROGRAM_LIMIT_EXCEEDED,
        })
    }
}

const DATA_EXCEPTION: &str = "22";
const INTEGRITY_VIOLATION: &str = "23";
/// A failed `ASSERT`, or a `STRICT` query without exactly one row.
const PLPGSQL_ERROR: &str = "P0";
/// A refused login, an unknown database, an unknown schema, and a missing object or right.
const SETUP_CLASSES: [&str; 4] = ["28", "3D", "3F", "42"];

fn class(state: &SqlState) -> &str {
    state.code().get(..2).unwrap_or_default()
}

/// The bridges call no functions of their own, so one in an error's context belongs to the table.
fn is_from_trigger(error: &DbError) -> bool {
    error.where_().is_some_and(|context| context.contains("PL/pgSQL"))
}

pub(crate) fn needs_person(error: &tokio_postgres::Error) -> bool {
    if let Some(state) = error.code() {
        return SETUP_CLASSES.contains(&class(state));
    }
    // What is neither the server's word nor the network's is a missing password, or a lack of TLS.
    let is_driver = error.source().is_some_and(|cause| !cause.is::<io::Error>());
    is_driver || tls_error(error).is_some()
}

fn tls_error(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

/// One line with the causes. The server's details are left out, since they can repeat a row.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return error.message().to_owned();
    }
    if let Some(error @ rustls::Error::InvalidCertificate(_)) = tls_error(error) {
        return format!(
            "{error}; use the host name that the certificate has, and name its authority's file \
             with sslrootcert in the URL"
        );
    }
    let causes = iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
