//! What holds messages up, as data. `Display` gives the sentence for a person, and `kind` a word
//! for a program to count by. A released kind never changes.
//!
//! These enums are not serialized: [`ProblemView`] carries a problem, so that a reader needs no
//! knowledge of kinds that are newer than itself.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use crate::text::{argument, escaped, quoted};
use crate::{Error, Host, MachineName, Period, Priority, QueueName, QueuePath, Rate, Timestamp};
use crate::{LaneState, OutageView, ProblemView, limits};

/// Something that holds messages up now, or needs a person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    /// The disk is full or cannot be written.
    DiskFull(Error),
    /// The messages have reached `max_store_size`.
    StoreLimit(Error),
    /// The look-up tables, which find messages by id and by key, cannot be used.
    TablesFailed(Error),
    /// Reported by the node around the engine. The topic is the kind.
    Node {
        /// A stable word, such as `udp`.
        topic: &'static str,
        /// The cause and the remedy, for a person.
        text: String,
    },
    /// The site's certificate for this node ends soon.
    CertificateEnding {
        /// When it ends.
        at: Timestamp,
    },
    /// The site's certificate for this node has ended, so peers refuse its links.
    CertificateEnded {
        /// When it ended.
        at: Timestamp,
    },
    /// This machine and its inviter do not accept each other, so it receives nothing.
    ShutOut {
        /// The inviter.
        hub: MachineName,
        /// Why the link to the inviter fails.
        reason: WaitReason,
    },
    /// A message has failed every attempt, and the queue's policy is to stop.
    QueueFaulted {
        /// The queue or subqueue that is stopped.
        queue: QueuePath,
    },
    /// Messages that cannot be handled have been set aside.
    Poison {
        /// The subqueue that holds them.
        queue: QueuePath,
        /// How many there are.
        messages: u64,
    },
    /// Undelivered messages have returned to the system's dead-letter queue.
    DeadLetters {
        /// How many there are.
        messages: u64,
    },
    /// Other machines have messages for a queue here, which this node has no room to take.
    NoRoom {
        /// The queue that the messages are for.
        queue: QueueName,
        /// One of the machines.
        sender: MachineName,
        /// How many more machines there are.
        other_senders: u64,
        /// The limit and the remedy, as the senders were told.
        reason: String,
    },
    /// A pause behind which nothing waits yet.
    Paused(Pause),
    /// Outgoing messages that wait for one host, for one reason.
    Waiting {
        /// The host that they are addressed to.
        host: Host,
        /// How many there are.
        messages: u64,
        /// How long the oldest has waited.
        oldest: Period,
        /// How long ago one was last delivered, if any was since the node started.
        last_delivery: Option<Period>,
        /// Why they wait.
        reason: WaitReason,
    },
    /// Copies have been given up of messages that their receiver has not finished with.
    Unprotected {
        /// The receiver.
        host: Host,
        /// How many such messages it holds.
        messages: u64,
    },
    /// There is a link to a host, and yet its messages get no further.
    Stalled {
        /// The host that they are addressed to.
        host: Host,
        /// How many there are.
        messages: u64,
        /// For how long they have had a link without progress.
        period: Period,
    },
    /// A program has paused, because something that it needs is down.
    Unavailable {
        /// The program, its queue and its reason.
        outage: OutageView,
        /// For how long it has paused.
        period: Period,
    },
}

impl Problem {
    /// A stable word for the kind of problem, such as `disk_full`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::DiskFull(_) => "disk_full",
            Self::StoreLimit(_) => "store_limit",
            Self::TablesFailed(_) => "tables_failed",
            Self::Node { topic, .. } => topic,
            Self::CertificateEnding { .. } => "certificate_ending",
            Self::CertificateEnded { .. } => "certificate_ended",
            Self::ShutOut { .. } => "shut_out",
            Self::QueueFaulted { .. } => "queue_faulted",
            Self::Poison { .. } => "poison",
            Self::DeadLetters { .. } => "dead_letters",
            Self::NoRoom { .. } => "no_room",
            Self::Paused(_) => "paused",
            Self::Unprotected { .. } => "unprotected",
            Self::Stalled { .. } => "stalled",
            Self::Unavailable { .. } => "unavailable",
            Self::Waiting { reason, .. } => reason.kind(),
        }
    }

    /// The problem in the form that a reply carries.
    pub fn view(&self) -> ProblemView {
        let (host, queue, messages) = match self {
            Self::ShutOut { hub, .. } => (Some(hub.clone().into()), None, None),
            Self::QueueFaulted { queue } => (None, Some(queue.name.clone()), None),
            Self::Poison { queue, messages } => (None, Some(queue.name.clone()), Some(*messages)),
            Self::DeadLetters { messages } => (None, None, Some(*messages)),
            Self::NoRoom { queue, sender, .. } => {
                (Some(sender.clone().into()), Some(queue.clone()), None)
            }
            Self::Paused(pause) => (Some(pause.host.clone()), pause.queue().cloned(), None),
            Self::Waiting { host, messages, .. }
            | Self::Unprotected { host, messages }
            | Self::Stalled { host, messages, .. } => (Some(host.clone()), None, Some(*messages)),
            Self::Unavailable { outage: OutageView { queue: Some(address), .. }, .. } => {
                let host = Some(address.host.clone()).filter(|host| !host.is_local());
                (host, Some(address.queue.name.clone()), None)
            }
            _ => (None, None, None),
        };
        ProblemView { kind: self.kind().into(), text: self.to_string(), host, queue, messages }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const RENEW: &str = "renew it and run `waypost reload`";
        match self {
            Self::DiskFull(error) | Self::StoreLimit(error) | Self::TablesFailed(error) => {
                f.write_str(&error.message)
            }
            Self::Node { text, .. } => f.write_str(text),
            Self::CertificateEnding { at } => {
                write!(f, "this node's certificate ends at {at}; {RENEW}")
            }
            Self::CertificateEnded { at } => {
                write!(f, "this node's certificate ended at {at}; {RENEW}")
            }
            Self::ShutOut { reason, .. } => reason.fmt(f),
            Self::QueueFaulted { queue } => {
                let name = argument(queue.name.as_str());
                write!(
                    f,
                    "{queue} is stopped by a message that failed every attempt; see it with \
                     `waypost queue show {name}`, then move or delete it, or run \
                     `waypost queue release {name}`, which also ends the queue's leases"
                )
            }
            Self::Poison { queue, messages } => set_aside(f, queue, *messages, "poison message"),
            Self::DeadLetters { messages } => {
                set_aside(f, &QueuePath::dead_letter(), *messages, "dead letter")
            }
            Self::NoRoom { queue, sender, other_senders, reason } => {
                write!(f, "messages for {queue} wait on {sender}")?;
                if *other_senders > 0 {
                    write!(f, " and {other_senders} more")?;
                }
                write!(f, " until there is room here: {reason}")
            }
            Self::Unprotected { host, messages } => write!(
                f,
                "{host} has not finished with {messages} of the messages whose copies were given \
                 up here for lack of room, and they would be lost with its disk; receive them \
                 there, and raise keep_size or make room here"
            ),
            Self::Paused(pause) => {
                write!(
                    f,
                    "forwarding to {} is paused; go on with `{}`",
                    pause.target(),
                    pause.remedy()
                )
            }
            Self::Stalled { host, period, .. } => write!(
                f,
                "messages for {host} have had a link for {period} and got no further; check the \
                 way with `waypost doctor {}`",
                argument(&host.to_string())
            ),
            Self::Unavailable { outage: OutageView { program, queue, reason, .. }, period } => {
                write!(f, "{} has paused", quoted(&escaped(program)))?;
                match queue {
                    Some(here) if here.host.is_local() => write!(f, " reading {}", here.queue)?,
                    Some(elsewhere) => write!(f, " reading {elsewhere}")?,
                    None => {}
                }
                let reason = reason.as_deref().filter(|reason| !reason.is_empty()).map(escaped);
                let reason = prefixed(": ", &reason);
                write!(f, " for {period}, because something that it needs is down{reason}")
            }
            Self::Waiting { host, messages, oldest, last_delivery, reason } => {
                let wait = if *messages == 1 { "message waits" } else { "messages wait" };
                write!(f, "{messages} {wait} for {host} (oldest {oldest}, ")?;
                match last_delivery {
                    Some(ago) => write!(f, "last delivery {ago} ago): {reason}"),
                    None => write!(f, "none delivered since the node started): {reason}"),
                }
            }
        }
    }
}

fn set_aside(f: &mut Formatter<'_>, queue: &QueuePath, count: u64, what: &str) -> fmt::Result {
    let plural = if count == 1 { "" } else { "s" };
    let typed = argument(&queue.to_string());
    write!(
        f,
        "{queue} has {count} {what}{plural}; see why with `waypost peek {typed} --json`, then \
         resend or delete"
    )
}

/// An operator's pause of forwarding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pause {
    /// The host to which nothing is forwarded.
    pub host: Host,
    /// Which of that host's queues are paused.
    pub scope: PauseScope,
}

/// How much of a host a pause covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PauseScope {
    /// One queue on the host.
    Queue(QueueName),
    /// The whole host.
    Host,
    /// The whole host, some of whose queues also have pauses of their own.
    HostOverQueues,
}

impl Pause {
    fn queue(&self) -> Option<&QueueName> {
        if let PauseScope::Queue(queue) = &self.scope { Some(queue) } else { None }
    }

    fn target(&self) -> String {
        self.queue().map_or(self.host.to_string(), |queue| format!("{}/{queue}", self.host))
    }

    /// The command that lifts this pause and no other.
    pub fn remedy(&self) -> String {
        let flag = if self.scope == PauseScope::HostOverQueues { " --host-only" } else { "" };
        format!("waypost outgoing resume {}{flag}", argument(&self.target()))
    }
}

/// Why the messages of an outgoing queue have not left yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitReason {
    /// No message waits.
    Idle,
    /// The link is up, and messages are on their way.
    Sending {
        /// The member that the messages are for.
        peer: MachineName,
    },
    /// The first try to reach the machine has not ended yet.
    Connecting {
        /// The member that the messages are for.
        peer: MachineName,
    },
    /// An operator has paused forwarding.
    Paused(Pause),
    /// The host has become a name of this machine since the messages were sent.
    HostIsLocal {
        /// The host as the address spells it.
        host: Host,
    },
    /// The host is neither a member's name nor an alias of one.
    UnknownHost {
        /// The host as the address spells it.
        host: Host,
    },
    /// An operator has blocked the member on this node.
    Blocked {
        /// The member that the messages are for.
        peer: MachineName,
    },
    /// `relay` says why no hub could pass the link on either.
    Unresolved {
        /// The member that the messages are for.
        peer: MachineName,
        /// Where it was called, if not by its name.
        address: Option<Host>,
        /// Why the name could not be looked up.
        cause: String,
        /// Why a relay did not help, if one was tried.
        relay: Option<String>,
    },
    /// With the cause for each way that has been tried.
    NoAnswer {
        /// The member that the messages are for.
        peer: MachineName,
        /// Where it was called, if not by its name.
        address: Option<Host>,
        /// Why QUIC failed, once it has.
        udp: Option<String>,
        /// Why TCP failed, once it has.
        tcp: Option<String>,
        /// Why a relay did not help, if one was tried.
        relay: Option<String>,
    },
    /// The machine answered, but one side does not accept the other.
    LinkRefused {
        /// The member that the messages are for.
        peer: MachineName,
        /// Where it was called, if not by its name.
        address: Option<Host>,
        /// Which side refused, and why.
        cause: String,
    },
    /// As `LinkRefused`, for a link through a relay.
    RelayedLinkRefused {
        /// The member that the messages are for.
        peer: MachineName,
        /// Which side refused, and why.
        cause: String,
    },
    /// Another member answers at the address.
    WrongMachine {
        /// The member that was called.
        peer: MachineName,
        /// Where it was called, if not by its name.
        address: Option<Host>,
        /// The member that answered.
        found: MachineName,
    },
    /// The other machine takes nothing for this queue now, and says why in its own words.
    Refused {
        /// The kind of refusal.
        state: LaneState,
        /// The other machine's explanation.
        text: String,
    },
    /// The next message cannot be read from this machine's disk.
    Damaged {
        /// Why the read failed.
        cause: String,
    },
    /// The next message is too large for the version of Waypost on the other machine.
    PeerTooOld {
        /// The other machine.
        host: Host,
        /// The size of the message's body.
        bytes: u64,
    },
    /// The link's terms let only higher priorities pass.
    BelowMinPriority {
        /// The member that the messages are for.
        peer: MachineName,
        /// The lowest priority that passes.
        min_priority: Priority,
        /// Where the term can be lifted.
        origin: TermOrigin,
    },
    /// Messages are on their way, no faster than the link's terms allow.
    RateCapped {
        /// The member that the messages are for.
        peer: MachineName,
        /// The cap in force.
        rate: Rate,
    },
}

/// Who has set a term of a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TermOrigin {
    /// This machine.
    Here,
    /// The other machine.
    Peer {
        /// This machine's name.
        here: MachineName,
    },
    /// This machine or the relay, for the link between them.
    Relay,
    /// The other end of a relayed link, which does not say whether it has the term from its link to
    /// the relay.
    RelayedPeer,
}

impl WaitReason {
    /// The state that an outgoing queue shows while it waits for this reason.
    pub fn state(&self) -> LaneState {
        self.classify().0
    }

    /// A stable word for the reason, finer than [`Self::state`].
    pub fn kind(&self) -> &'static str {
        self.classify().1
    }

    fn classify(&self) -> (LaneState, &'static str) {
        match self {
            Self::Idle => (LaneState::Idle, "idle"),
            Self::Sending { .. } => (LaneState::Sending, "sending"),
            Self::Connecting { .. } => (LaneState::Connecting, "connecting"),
            Self::Paused(_) => (LaneState::Paused, "paused"),
            Self::HostIsLocal { .. } => (LaneState::UnknownHost, "host_is_local"),
            Self::UnknownHost { .. } => (LaneState::UnknownHost, "unknown_host"),
            Self::Blocked { .. } => (LaneState::Blocked, "blocked"),
            Self::Unresolved { .. } => (LaneState::Unreachable, "unresolved"),
            Self::NoAnswer { .. } => (LaneState::Unreachable, "no_answer"),
            Self::LinkRefused { .. } | Self::RelayedLinkRefused { .. } => {
                (LaneState::Untrusted, "link_refused")
            }
            Self::WrongMachine { .. } => (LaneState::Untrusted, "wrong_machine"),
            Self::Damaged { .. } => (LaneState::Damaged, "damaged"),
            Self::PeerTooOld { .. } => (LaneState::Forbidden, "peer_too_old"),
            Self::BelowMinPriority { .. } => (LaneState::Paused, "min_priority"),
            Self::RateCapped { .. } => (LaneState::Sending, "rate_cap"),
            Self::Refused { state, .. } => match state {
                LaneState::QueueMissing => (*state, "queue_missing"),
                LaneState::QueueFull => (*state, "queue_full"),
                LaneState::Forbidden => (*state, "forbidden"),
                LaneState::DiskFull => (*state, "receiver_full"),
                _ => (*state, "refused"),
            },
        }
    }
}

impl Display for WaitReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let at = |address: &Option<Host>| prefixed(" at ", address);
        let set_address = |peer: &MachineName| format!("`waypost peer set {peer} HOST:PORT`");
        match self {
            Self::Idle => f.write_str("nothing waits"),
            Self::Sending { peer } => write!(f, "it is being sent to {peer}"),
            Self::Connecting { peer } => write!(f, "connecting to {peer}"),
            Self::Paused(pause) => write!(f, "it is paused; go on with `{}`", pause.remedy()),
            Self::HostIsLocal { host } => write!(
                f,
                "{host} is this machine now; deliver them here with \
                 `waypost outgoing redirect {} localhost`",
                argument(&host.to_string())
            ),
            Self::UnknownHost { host } => write!(
                f,
                "{host} is not a member's name; say which machine it is with \
                 `waypost peer alias {} NAME`",
                argument(&host.to_string())
            ),
            Self::Blocked { peer } => {
                write!(f, "{peer} is blocked here; let it in with `waypost peer unblock {peer}`")
            }
            Self::Unresolved { peer, address, cause, relay } => write!(
                f,
                "cannot resolve {peer}{} ({cause}{}); give its address with {}",
                at(address),
                prefixed("; relay: ", relay),
                set_address(peer)
            ),
            Self::NoAnswer { peer, address, udp, tcp, relay } => {
                let [udp, tcp] = [udp, tcp].map(|way| way.as_deref().unwrap_or("no answer yet"));
                write!(
                    f,
                    "{peer} cannot be reached{} (UDP: {udp}; TCP: {tcp}{}); messages go by \
                     themselves once its node runs and that port is open",
                    at(address),
                    prefixed("; relay: ", relay)
                )
            }
            Self::LinkRefused { peer, address, cause } => {
                write!(f, "the link to {peer}{} was refused: {cause}", at(address))
            }
            Self::RelayedLinkRefused { peer, cause } => {
                write!(f, "the relayed link to {peer} was refused: {cause}")
            }
            Self::WrongMachine { peer, address, found } => write!(
                f,
                "{found} answers{}, not {peer}; correct the address with {}, or if they are one \
                 machine, run `waypost peer alias {peer} {found}`",
                at(address),
                set_address(peer)
            ),
            Self::PeerTooOld { host, bytes } => write!(
                f,
                "the next message has {}, and the version of Waypost on {host} takes up to {}; \
                 upgrade it, or remove the message with `waypost outgoing purge`",
                ByteSize(*bytes),
                ByteSize(limits::WHOLE_BODY_BYTES)
            ),
            Self::Refused { text, .. } | Self::Damaged { cause: text } => f.write_str(text),
            Self::BelowMinPriority { peer, min_priority, origin } => {
                let lift = |name| format!("`waypost peer set {name} --min-priority none`");
                let remedy = match origin {
                    TermOrigin::Here => format!("lift that with {}", lift(peer)),
                    TermOrigin::Peer { here } => format!("lift that on {peer} with {}", lift(here)),
                    TermOrigin::RelayedPeer => format!(
                        "that is a term of {peer}'s link to this machine or to the relay, see \
                         `waypost peer list` there"
                    ),
                    TermOrigin::Relay => {
                        "that is a term of the link to its relay, see `waypost peer list`".into()
                    }
                };
                let lowest = min_priority.get();
                write!(f, "the link to {peer} takes only priority {lowest} and above; {remedy}")
            }
            Self::RateCapped { peer, rate } => {
                write!(f, "it is being sent to {peer}, on a link whose terms cap it at {rate}/s")
            }
        }
    }
}

/// `value` after `prefix`, or nothing.
fn prefixed(prefix: &str, value: &Option<impl Display>) -> String {
    value.as_ref().map_or(String::new(), |value| format!("{prefix}{value}"))
}
