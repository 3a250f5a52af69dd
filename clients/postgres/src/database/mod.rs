//! Finding the writable server among a URL's hosts, and opening a session there.

mod tls;
mod url;

use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::tls::TlsFiles;
use self::url::Server;
use crate::error::{self, Error, Result};

/// For each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A bridge settles what it has committed, so a commit must outlast a crash and a failover. The
/// timeouts keep a bridge that has stalled or vanished from holding its locks, and one that waits for
/// a lock from hanging.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') IN ('off', 'local');
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET lock_timeout = '30s';
    SET idle_in_transaction_session_timeout = '20s';
    SET tcp_keepalives_idle = 10;
    SET tcp_keepalives_interval = 3;
    SET tcp_keepalives_count = 3;
    SET jit = off";

/// Where the password comes from, if the URL has none.
pub enum Password {
    /// The password itself.
    Text(String),
    /// A file that holds only the password. It is read for each connection, so it can be changed.
    File(PathBuf),
}

/// A database, on one or more servers of which one at a time is the primary.
pub struct Database {
    servers: Vec<Server>,
    tls: TlsFiles,
    password: Option<Password>,
}

impl Database {
    /// Reads a URL as libpq's programs take it. Nothing is connected yet.
    pub fn new(url: &str, password: Option<Password>) -> Result<Self> {
        let (servers, tls) = url::parse(url)?;
        Ok(Self { servers, tls, password })
    }

    /// A session on the first server that takes writes.
    pub(crate) async fn connect(&self) -> Result<Client> {
        let password = self.password.as_ref().map(Password::read).transpose()?;
        let tls = self.tls.connector(self.servers.iter().any(Server::uses_tls))?;
        let mut causes = Vec::new();
        let mut all_need_person = true;
        for Server { name, config } in &self.servers {
            let mut config = config.clone();
            if let (None, Some(password)) = (config.get_password(), &password) {
                config.password(password);
            }
            // The driver's own timeout ends with the TCP handshake, which a frozen server completes.
            let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
            let (cause, needs_person) =
                match tokio::time::timeout(limit, open(&config, tls.clone())).await {
                    Ok(Ok(session)) => return Ok(session),
                    Ok(Err(error)) => (error::describe(&error), error::needs_person(&error)),
                    Err(_) => (format!("no answer in {} s", limit.as_secs()), false),
                };
            causes.push(format!("{name} ({cause})"));
            all_need_person &= needs_person;
        }
        let text = format!("cannot use PostgreSQL at {}", causes.join(" or "));
        Err(if all_need_person { Error::Setup(text) } else { Error::Unavailable(text) })
    }
}

async fn open(
    config: &Config,
    tls: MakeRustlsConnect,
) -> std::result::Result<Client, tokio_postgres::Error> {
    let (session, connection) = config.connect(tls).await?;
    // The task ends with the session, whose calls fail if the connection does.
    tokio::spawn(connection);
    session.batch_execute(SESSION_SETTINGS).await?;
    Ok(session)
}

impl Password {
    fn read(&self) -> Result<String> {
        let text = match self {
            Self::Text(password) => password.clone(),
            Self::File(path) => std::fs::read_to_string(path).map_err(|error| {
                Error::Setup(format!("cannot read the password from {}: {error}", path.display()))
            })?,
        };
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
    }
}
