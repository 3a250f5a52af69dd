//! What a node may ask of another, and the answers.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api as api;
use waypost_api::{
    Address, Command, Cursor, FleetCommand, FleetReply, Host, LeaseId, MachineName, MessageId,
    Period, QueueName, Subqueue, Timestamp,
};

use super::{
    Committed, Error, ErrorCode, Frozen, History, LaneState, Properties, frozen, numbered_enum,
};

numbered_enum! {
    /// A command for another machine.
    Call {
        0 => Commit(Commit),
        1 => Take(Take),
        2 => Peek(Peek),
        3 => Renew((Vec<LeaseId>, Period)),
        4 => Cancel(u64),
        27 => ReadContract(Address),
        35 => Ping((Host, Option<QueueName>)),
        64 => Inspect((String, String)),
    }
}

impl Call {
    /// `None` for a command that no machine may ask of another.
    pub(crate) fn of(command: &Command) -> Option<Self> {
        Some(match command {
            Command::Commit(commit) if commit.sends.is_empty() && commit.numbering.is_none() => {
                Self::Commit(Commit::freeze(commit))
            }
            Command::Take(take) => Self::Take(Take::freeze(take)),
            Command::Peek(peek) => {
                let api::Source::Queue(queue) = &peek.source else { return None };
                Self::Peek(Peek {
                    source: Source::Queue(queue.clone()),
                    after: peek.after,
                    max: peek.max,
                    wait: peek.wait,
                    filter: Filter::freeze(&peek.filter),
                    body_limit: peek.body_limit,
                })
            }
            Command::Renew { leases, lease } => Self::Renew((leases.clone(), *lease)),
            Command::Cancel { request } => Self::Cancel(*request),
            Command::ReadContract(address) => Self::ReadContract(address.clone()),
            Command::Ping { host, queue } => Self::Ping((host.clone(), queue.clone())),
            Command::Fleet(FleetCommand::Inspect { by, instruction }) => {
                Self::Inspect((by.clone(), instruction.0.clone()))
            }
            _ => return None,
        })
    }

    pub(crate) fn into_command(self) -> Command {
        match self {
            Self::Commit(commit) => Command::Commit(commit.thaw()),
            Self::Take(take) => Command::Take(take.thaw()),
            Self::Peek(peek) => {
                let Peek { source: Source::Queue(queue), after, max, wait, filter, body_limit } =
                    peek;
                let (source, filter) = (api::Source::Queue(queue), filter.thaw());
                Command::Peek(api::Peek {
                    after,
                    max,
                    wait,
                    filter,
                    body_limit,
                    ..api::Peek::first(source)
                })
            }
            Self::Renew((leases, lease)) => Command::Renew { leases, lease },
            Self::Cancel(request) => Command::Cancel { request },
            Self::ReadContract(address) => Command::ReadContract(address),
            Self::Ping((host, queue)) => Command::Ping { host, queue },
            Self::Inspect((by, json)) => {
                Command::Fleet(FleetCommand::Inspect { by, instruction: api::Instruction(json) })
            }
        }
    }
}

/// Another machine may only settle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Commit {
    numbering: Option<Never>,
    mode: CommitMode,
    express: bool,
    unawaited: bool,
    sends: Vec<Never>,
    settles: Vec<Settle>,
}

impl Frozen for Commit {
    type Live = api::Commit;

    fn freeze(live: &api::Commit) -> Self {
        Self {
            numbering: None,
            mode: CommitMode::freeze(&live.mode),
            express: live.confirm == api::Confirm::BeforeSync,
            unawaited: live.confirm == api::Confirm::AfterLazySync,
            sends: Vec::new(),
            settles: Frozen::freeze(&live.settles),
        }
    }

    fn thaw(self) -> api::Commit {
        let confirm = api::Confirm::with_express(self.express);
        api::Commit {
            mode: self.mode.thaw(),
            confirm: if self.unawaited { confirm.unawaited() } else { confirm },
            settles: self.settles.thaw(),
            ..api::Commit::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CommitMode {
    Each,
    InOrder,
    Transaction,
}

impl Frozen for CommitMode {
    type Live = api::CommitMode;

    fn freeze(live: &api::CommitMode) -> Self {
        match live {
            api::CommitMode::Each => Self::Each,
            api::CommitMode::InOrder => Self::InOrder,
            // The two differ only in their sends, and none crosses a link.
            api::CommitMode::Transaction | api::CommitMode::Atomic => Self::Transaction,
        }
    }

    fn thaw(self) -> api::CommitMode {
        match self {
            Self::Each => api::CommitMode::Each,
            Self::InOrder => api::CommitMode::InOrder,
            Self::Transaction => api::CommitMode::Transaction,
        }
    }
}

frozen! {
    struct Settle for api::Settle { lease: LeaseId, verdict: Verdict }
}

frozen! {
    enum Verdict for api::Verdict {
        Complete,
        Release,
        Fail { error: String },
        Poison { error: String },
        Reject { error: String },
        Move { subqueue: Option<Subqueue> },
    }
}

frozen! {
    struct Take for api::Take {
        queue: Address,
        max: u32,
        wait: Period,
        lease: Period,
        filter: Filter,
        ordered: bool,
        detached: bool,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Peek {
    source: Source,
    after: Option<Cursor>,
    max: u32,
    wait: Period,
    filter: Filter,
    body_limit: Option<u32>,
}

/// Another machine may not look into outgoing queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Source {
    Queue(Address),
}

frozen! {
    enum Filter for api::Filter {
        Any,
        Id(id: MessageId),
        CorrelationId(id: String),
        LookupId(position: u64),
        Label(text: String),
    }
}

/// The answer to a [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CallResult(Result<Reply, Error>);

numbered_enum! {
    Reply {
        0 => Done(()),
        2 => Committed(Committed),
        3 => Messages(Vec<Delivery>),
        4 => Lost(Vec<LeaseId>),
        11 => Contract(String),
        15 => Pong(Pong),
        64 => Findings(String),
    }
}

impl Frozen for CallResult {
    type Live = Result<api::Reply, api::Error>;

    fn freeze(live: &Result<api::Reply, api::Error>) -> Self {
        Self(match live {
            Ok(api::Reply::Done) => Ok(Reply::Done(())),
            Ok(api::Reply::Committed(done)) => Ok(Reply::Committed(Committed::freeze(done))),
            Ok(api::Reply::Messages(found)) => Ok(Reply::Messages(Frozen::freeze(found))),
            Ok(api::Reply::Lost(leases)) => Ok(Reply::Lost(leases.clone())),
            Ok(api::Reply::Contract(contract)) => Ok(Reply::Contract(contract.clone())),
            Ok(api::Reply::Pong(pong)) => Ok(Reply::Pong(Pong::freeze(pong))),
            Ok(api::Reply::Fleet(FleetReply::Findings(json))) => {
                Ok(Reply::Findings(json.0.clone()))
            }
            Ok(_) => Err(Error {
                code: ErrorCode::Protocol,
                message: "the answer to this request cannot be sent to another machine".into(),
            }),
            Err(error) => Err(Error::freeze(error)),
        })
    }

    fn thaw(self) -> Result<api::Reply, api::Error> {
        Ok(match self.0.map_err(Error::thaw)? {
            Reply::Done(()) => api::Reply::Done,
            Reply::Committed(done) => api::Reply::Committed(done.thaw()),
            Reply::Messages(found) => api::Reply::Messages(found.thaw()),
            Reply::Lost(leases) => api::Reply::Lost(leases),
            Reply::Contract(contract) => api::Reply::Contract(contract),
            Reply::Pong(pong) => api::Reply::Pong(pong.thaw()),
            Reply::Findings(json) => api::Reply::Fleet(FleetReply::Findings(api::Findings(json))),
        })
    }
}

frozen! {
    struct Pong for api::Pong {
        name: MachineName,
        version: String,
        now: Timestamp,
        obstacle: Option<(LaneState, String)>,
    }
}

frozen! {
    struct Delivery for api::Delivery {
        id: MessageId,
        from: MachineName,
        sent_at: Timestamp,
        arrived_at: Timestamp,
        attempts: u32,
        moves: u32,
        lease: Option<LeaseId>,
        alone: bool,
        size: u64,
        backlog: u32,
        position: u64,
        history: Option<Box<History>>,
        message: Message,
    }
    defaults { time_left }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Message {
    properties: Option<Box<Properties>>,
    body: Bytes,
}

impl Frozen for Message {
    type Live = waypost_api::Message;

    fn freeze(live: &waypost_api::Message) -> Self {
        let properties = live.properties.as_deref().map(|live| Box::new(Properties::freeze(live)));
        Self { properties, body: live.body.clone() }
    }

    fn thaw(self) -> waypost_api::Message {
        waypost_api::Message { properties: self.properties.thaw().map(Arc::from), body: self.body }
    }
}

/// Stands where the layout has room for something that no node sends. It never decodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Never {}
