//! Validating a transfer command, and finding the messages that it means.

use waypost_api::{Action, Error, ErrorCode, MessageId, Select, Source, Subqueue};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{Position, Step};

use super::ranges::Ranges;
use crate::cx::Cx;
use crate::ops::outgoing;
use crate::{directory, messages};

/// How many messages one command may name by their ids.
const MAX_IDS: usize = 10_000;

/// The messages that a transfer applies to.
pub(super) struct Selection {
    pub(super) ranges: Ranges,
    /// The lanes of the source, if the source is outgoing.
    pub(super) lanes: Vec<BacklogId>,
    /// What the command does, for the log.
    pub(super) description: String,
}

impl Selection {
    pub(super) fn new(
        source: &Source,
        select: &Select,
        action: &Action,
        cx: &mut Cx,
    ) -> Step<Self> {
        let is_outgoing = matches!(source, Source::Outgoing(_));
        let (backlogs, name) = match source {
            Source::Queue(address) => {
                let path = directory::local_path(address, cx)?;
                let mut paths = Vec::new();
                if *select == Select::All && *action == Action::Discard && path.subqueue.is_none() {
                    // What waits for a retry or is delayed would otherwise come back after a purge.
                    paths.push(path.sibling(Subqueue::retry()));
                    paths.push(path.sibling(Subqueue::delayed()));
                }
                let name = path.to_string();
                paths.push(path);
                (paths.iter().filter_map(|path| cx.state().backlog_of(path)).collect(), name)
            }
            Source::Outgoing(lanes) => {
                (outgoing::lanes_of(lanes, cx), format!("outgoing {}", lanes.host))
            }
        };
        let verb = validate_action(source, action, cx)?;
        let (ranges, which) = match select {
            Select::All => (everything(&backlogs, cx), "all messages".into()),
            Select::SentTo(_) if is_outgoing => {
                return Err(Error::invalid("outgoing messages are chosen by their queue").into());
            }
            // The job reads each message's history to see where it was sent.
            Select::SentTo(host) => (everything(&backlogs, cx), format!("messages for {host}")),
            Select::Ids(ids) => {
                (find_ids(ids, &backlogs, &name, cx)?, format!("{} messages", ids.len()))
            }
        };
        let lanes = if is_outgoing { backlogs } else { Vec::new() };
        Ok(Self { ranges, lanes, description: format!("{verb}: {which} of {name}") })
    }
}

fn everything(backlogs: &[BacklogId], cx: &Cx) -> Ranges {
    let mut ranges = Ranges::default();
    for backlog in backlogs {
        ranges.add_all(*backlog, cx.state());
    }
    ranges
}

/// Every copy of the messages `ids`. If one is missing from `backlogs`, nothing is selected.
fn find_ids(ids: &[MessageId], backlogs: &[BacklogId], source: &str, cx: &mut Cx) -> Step<Ranges> {
    if ids.len() > MAX_IDS {
        let text = format!("name at most {MAX_IDS} messages at a time");
        return Err(Error::new(ErrorCode::TooLarge, text).into());
    }
    // All look-ups are requested before any is waited for.
    let found: Vec<_> = ids.iter().map(|id| messages::locate(*id, Some(backlogs), cx)).collect();
    let mut places = Vec::new();
    for (id, copies) in ids.iter().zip(found) {
        let copies = copies?;
        if copies.is_empty() {
            let text = format!(
                "there is no message {id} in {source}; `waypost trace {id}` says where it is"
            );
            return Err(Error::new(ErrorCode::NotFound, text).into());
        }
        places.extend(copies.iter().map(|copy| (BacklogId(copy.backlog), Position(copy.position))));
    }
    // The messages keep their order, in whichever order they were named.
    places.sort_unstable();
    let mut ranges = Ranges::default();
    for (backlog, position) in places {
        ranges.add_one(backlog, position);
    }
    Ok(ranges)
}

/// Checks that `action` suits `source`, and returns the words for it in the log.
fn validate_action(source: &Source, action: &Action, cx: &Cx) -> Result<String, Error> {
    match (action, source) {
        (Action::Discard, _) => Ok("discard".into()),
        (Action::DeadLetter, Source::Queue(address)) if address.queue.name.is_system() => {
            Err(Error::invalid(
                "messages in a system queue cannot become dead letters; resend or delete them",
            ))
        }
        (Action::DeadLetter, _) => Ok("make dead letters".into()),
        (Action::Resend, Source::Outgoing(_)) => {
            Err(Error::invalid("outgoing messages are sent by themselves; see `waypost outgoing`"))
        }
        (Action::Resend, Source::Queue(_)) => Ok("resend".into()),
        (Action::Redirect(_), Source::Queue(_)) => {
            Err(Error::invalid("only outgoing messages can be redirected; move these"))
        }
        (Action::Redirect(host), Source::Outgoing(_)) => Ok(format!("redirect to {host}")),
        (Action::Move(to), _) if directory::is_here(&to.host, cx) => {
            directory::check_move_target(&directory::local_path(to, cx)?, cx)?;
            Ok(format!("move to {}", to.queue))
        }
        (Action::Move(to), _) => directory::target(to, cx).map(|_| format!("move to {to}")),
    }
}
