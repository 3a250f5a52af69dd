//! One try to reach a peer, and the words for why it failed.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::AlertDescription;
use tokio::io::AsyncReadExt;
use tokio::sync::SemaphorePermit;
use tokio::time::{sleep, timeout};
use waypost_api::{DialFailure, Host, MachineName, PEER_PORT, Transport};
use waypost_engine::wire::LINK_ALPN;

use super::acceptor::{GREETING_BYTES, HANDSHAKE_TIME};
use super::race::{Follower, Lead, Races};
use super::stream::{Link, describe};
use super::{Duplex, Network, quic, tcp};
use crate::standing::Standing;

const RESOLVE_TIME: Duration = Duration::from_secs(20);
/// Both QUIC and TCP send their first packet three or four times in this.
const ANSWER_TIME: Duration = Duration::from_secs(8);
/// With the other limits, a try ends within about a minute.
const PROBE_TIME: Duration = Duration::from_secs(12);
/// A name's addresses are tried side by side, each this long after the one before.
const STAGGER: Duration = Duration::from_millis(500);
const MOST_ADDRESSES: usize = 8;

/// Calls other nodes. The engine decides when, and over which transport.
pub(crate) struct Dialer {
    pub(super) standing: Arc<Standing>,
    pub(crate) network: Arc<dyn Network>,
    /// The error says why UDP cannot be used.
    pub(super) quic: Result<quic::Endpoint, String>,
    pub(super) races: Races,
}

/// A dial's part in the race between QUIC and TCP.
enum Race {
    Leads(Lead),
    /// With the QUIC dial that was under way when this one began.
    Follows(Option<Follower>),
    Alone,
}

impl Dialer {
    /// Dials for a link. A TCP dial gives way to a QUIC dial that is getting through.
    pub(crate) async fn dial(
        &self,
        peer: &MachineName,
        host: &Host,
        transport: Transport,
    ) -> Result<Link, DialFailure> {
        let race = match transport {
            Transport::Quic => Race::Leads(self.races.lead(peer)),
            _ => Race::Follows(self.races.follow(peer)),
        };
        let link = self.call_host(peer, host, transport, &race).await?;
        if let Race::Leads(lead) = race {
            lead.on_connected();
        }
        Ok(link)
    }

    /// Tries one transport, whatever other dials are under way.
    pub(crate) async fn probe(
        &self,
        peer: &MachineName,
        host: &Host,
        transport: Transport,
    ) -> Result<Link, DialFailure> {
        self.call_host(peer, host, transport, &Race::Alone).await
    }

    async fn call_host(
        &self,
        peer: &MachineName,
        host: &Host,
        transport: Transport,
        race: &Race,
    ) -> Result<Link, DialFailure> {
        if let (Transport::Quic, Err(cause)) = (transport, &self.quic) {
            return Err(DialFailure::NoAnswer(format!("this node cannot use {cause}")));
        }
        let addresses = self.resolve(host).await?;
        let mut calls: FuturesUnordered<_> = (0..)
            .zip(addresses.into_iter().take(MOST_ADDRESSES))
            .map(|(place, to)| async move {
                sleep(STAGGER * place).await;
                let slot = self.wait_for_slot(to, transport).await?;
                // Boxed, so that a dial takes little memory while it waits for a slot.
                Box::pin(self.call(peer, to, transport, race, slot)).await
            })
            .collect();
        let mut failure = DialFailure::Unresolved(format!("{} has no address", host.name()));
        while let Some(result) = calls.next().await {
            match (result, &failure) {
                (Ok(link), _) => return Ok(link),
                // An answer says more than silence.
                (Err(_), DialFailure::Untrusted(_) | DialFailure::WrongName(_)) => {}
                (Err(newer), _) => failure = newer,
            }
        }
        Err(failure)
    }

    async fn resolve(&self, host: &Host) -> Result<Vec<SocketAddr>, DialFailure> {
        let name = host.name();
        let port = host.port().unwrap_or(PEER_PORT);
        if let Ok(ip) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(vec![SocketAddr::new(ip, port)]);
        }
        let found = within(RESOLVE_TIME, self.network.resolve(name.to_owned(), port)).await;
        found.map_err(|cause| DialFailure::Unresolved(cause.to_string()))
    }

    /// Only a QUIC call may need a slot.
    async fn wait_for_slot(
        &self,
        to: SocketAddr,
        transport: Transport,
    ) -> Result<Option<SemaphorePermit<'_>>, DialFailure> {
        let (Transport::Quic, Ok(endpoint)) = (transport, &self.quic) else { return Ok(None) };
        let slot = within(ANSWER_TIME, async { Ok(endpoint.call_slots.admit(to).await) }).await;
        slot.map_err(|error| explain(to, "no answer from", &error))
    }

    async fn call(
        &self,
        peer: &MachineName,
        to: SocketAddr,
        transport: Transport,
        race: &Race,
        slot: Option<SemaphorePermit<'_>>,
    ) -> Result<Link, DialFailure> {
        let tls = self.standing.tls();
        let (client, wrong_name) = tls.client();
        let explain = |stage: &str, error: io::Error| match wrong_name.get() {
            Some(name) => DialFailure::WrongName(name.clone()),
            None => explain(to, stage, &error),
        };
        let silent = |error| explain("no answer from", error);
        let greeted = match (transport, &self.quic) {
            (Transport::Quic, Ok(endpoint)) => {
                let answer = within(ANSWER_TIME, endpoint.call(client, peer, to)).await;
                let answer = answer.map_err(silent)?;
                drop(slot);
                if let Race::Leads(lead) = race {
                    lead.on_answered();
                }
                read_greeting(quic::finish_call(answer, tls)).await
            }
            _ => {
                let began = tokio::time::Instant::now();
                let stream = within(ANSWER_TIME, self.network.tcp(to)).await.map_err(silent)?;
                // After a link has broken, it is QUIC that begins a moment later.
                if let Race::Follows(earlier) = race
                    && let Some(follower) = self.races.follow(peer).or_else(|| earlier.clone())
                    && let Some(until_linked) = follower.stand_by(began.elapsed()).await
                {
                    drop(stream);
                    // Until its link is up, the engine would show this failure as why messages wait.
                    sleep(until_linked).await;
                    return Err(DialFailure::NoAnswer("QUIC has connected".into()));
                }
                read_greeting(tcp::finish_call(stream, client, peer, to, Arc::clone(&tls))).await
            }
        };
        let greeted = greeted.map_err(|error| explain("no full handshake with", error))?;
        let mut link = validate_greeting(peer, greeted)?;
        let probed = Box::pin(within(PROBE_TIME, link.probe())).await;
        probed.map_err(|error| explain("nothing but the handshake reaches", error))?;
        Ok(link)
    }

    /// Calls `peer` through a tunnel.
    pub(super) async fn call_through(
        &self,
        peer: &MachineName,
        relay: SocketAddr,
        stream: Box<dyn Duplex>,
    ) -> Result<Link, DialFailure> {
        let tls = self.standing.tls();
        let greeted =
            read_greeting(tcp::finish_call(stream, tls.client().0, peer, relay, tls)).await;
        let greeted =
            greeted.map_err(|error| explain(relay, "no full handshake through", &error))?;
        Ok(Link { transport: Transport::Relay, ..validate_greeting(peer, greeted)? })
    }
}

fn validate_greeting(
    peer: &MachineName,
    (link, greeting): (Link, String),
) -> Result<Link, DialFailure> {
    // A site's certificate can be good for several names, and only its first one counts.
    if link.peer.name != *peer {
        return Err(DialFailure::WrongName(link.peer.name));
    }
    let (protocol, outage) = greeting.split_once(' ').unwrap_or((&greeting, ""));
    if protocol.as_bytes() != LINK_ALPN && !link.speaks_our_protocol {
        let ours = LINK_ALPN.escape_ascii();
        return Err(DialFailure::Untrusted(format!(
            "{peer} speaks {protocol} and this node {ours}; upgrade the older one"
        )));
    }
    if !outage.is_empty() {
        return Err(DialFailure::NoAnswer(format!("{peer} takes no calls, because {outage}")));
    }
    Ok(link)
}

/// Boxed, so that the dials to dead peers, which never get this far, hold no room for a handshake.
fn read_greeting(
    handshake: impl Future<Output = io::Result<Link>>,
) -> impl Future<Output = io::Result<(Link, String)>> {
    Box::pin(within(HANDSHAKE_TIME, async {
        let mut link = handshake.await?;
        let mut line = Vec::new();
        // Byte by byte, since the frames that follow are the pump's.
        while line.len() < GREETING_BYTES {
            match link.reader.read_u8().await? {
                b'\n' => return Ok((link, String::from_utf8_lossy(&line).into_owned())),
                byte => line.push(if byte.is_ascii_control() { b' ' } else { byte }),
            }
        }
        Err(io::Error::other("its greeting has no end"))
    }))
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {} s", limit.as_secs()))
    };
    timeout(limit, work).await.map_err(late)?
}

fn explain(place: SocketAddr, stage: &str, error: &io::Error) -> DialFailure {
    let cause = describe(error);
    match quic::alert(error).or_else(|| tcp::alert(error)) {
        Some(AlertDescription::UnknownCA) => DialFailure::Untrusted(format!(
            "the node at {place} belongs to another network; admit one machine to the other's \
             with `waypost invite` and `waypost join`"
        )),
        Some(_) => DialFailure::Untrusted(format!(
            "the handshake with {place} was refused ({cause}); check that a member listens there"
        )),
        None => DialFailure::NoAnswer(format!("{stage} {place}, {cause}")),
    }
}
