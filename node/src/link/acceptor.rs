//! Answers the calls of other nodes, over any transport.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use waypost_engine::wire::LINK_ALPN;

use super::stream::{LINGER, Link, canonical, describe};
use crate::standing::Standing;
use crate::tasks::Tasks;

/// From the first answer to the greeting. Enough for several losses at a round trip of seconds.
pub(super) const HANDSHAKE_TIME: Duration = Duration::from_secs(25);

pub(super) const GREETING_BYTES: usize = 1024;

/// Anyone can fail a handshake, so the log notes only one in this time.
const REFUSAL_LOG_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Acceptor {
    pub(super) tasks: Tasks,
    pub(super) standing: Arc<Standing>,
    on_link: Box<dyn Fn(Link) + Send + Sync>,
    next_refusal_log: Mutex<Instant>,
}

impl Acceptor {
    /// `on_link` gets each link whose caller has been authenticated and greeted.
    pub(crate) fn new(
        tasks: Tasks,
        standing: Arc<Standing>,
        on_link: impl Fn(Link) + Send + Sync + 'static,
    ) -> Self {
        Self {
            tasks,
            standing,
            on_link: Box::new(on_link),
            next_refusal_log: Mutex::new(Instant::now()),
        }
    }

    /// Finishes a call from `remote`, and hands the link to the driver.
    pub(super) async fn admit(
        &self,
        remote: SocketAddr,
        handshake: impl Future<Output = io::Result<Link>>,
    ) {
        let greeted = async { self.greet(handshake.await?).await };
        match timeout(HANDSHAKE_TIME, greeted).await.map_err(io::Error::from).flatten() {
            Ok(link) => (self.on_link)(link),
            Err(cause) => self.log_refusal(canonical(remote), &describe(&cause)),
        }
    }

    async fn greet(&self, mut link: Link) -> io::Result<Link> {
        let outage = self.standing.outage();
        let mut line = LINK_ALPN.to_vec();
        if let Some(cause) = &outage {
            line.extend(format!(" {cause}").bytes().filter(|byte| *byte != b'\n'));
            line.truncate(GREETING_BYTES - 1);
        }
        line.push(b'\n');
        link.writer.write_all(&line).await?;
        link.writer.flush().await?;
        let cause = match outage {
            Some(cause) => cause,
            None if link.speaks_our_protocol => return link.echo().await.map(|()| link),
            None => format!("{} does not speak {}", link.peer.name, LINK_ALPN.escape_ascii()),
        };
        let _ = timeout(LINGER, link.finish()).await;
        Err(io::Error::other(cause))
    }

    fn log_refusal(&self, remote: SocketAddr, cause: &str) {
        let now = Instant::now();
        match self.next_refusal_log.lock() {
            Ok(mut next) if *next <= now => {
                *next = now + REFUSAL_LOG_PAUSE;
                tracing::warn!(%remote, cause, "a call to this node failed");
            }
            _ => tracing::debug!(%remote, cause, "a call to this node failed"),
        }
    }
}
