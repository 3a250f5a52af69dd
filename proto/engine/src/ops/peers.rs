//! The operator's commands on the peer table and on aliases, and the problems of membership.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{
    Error, ErrorCode, Host, LaneState, LinkView, MachineName, NodeCommand, PeerView, Period,
    Problem, Reply, Term,
};
use waypost_storage::record::Change;
use waypost_storage::state::{PeerRecord, State};

use crate::cx::{Cx, Task};
use crate::directory;
use crate::links::{Links, change_peer};

/// How long before its certificate ends a node starts to report that.
const CERTIFICATE_WARNING: Period = Period::seconds(30 * 86_400);

/// Sets or clears the address at which a peer is dialled.
pub(crate) fn set(
    name: &MachineName,
    address: &Option<Host>,
    links: &mut Links,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    check_other_machine(name, cx.state())?;
    let declared = directory::declared_peer(name, cx).and_then(|peer| peer.address.as_ref());
    if declared.is_some() && declared != address.as_ref() {
        return Err(directory::refuse_declared(format!("the address of {name}")));
    }
    store_address(name, address.clone(), links, cx);
    Ok(Reply::Done)
}

/// Like [`set`], without its checks.
pub(super) fn store_address(
    name: &MachineName,
    address: Option<Host>,
    links: &mut Links,
    cx: &mut Cx,
) {
    let set_address = |record: &mut PeerRecord| {
        record.address = address;
        record.seen_at = None;
    };
    change_peer(name, set_address, cx);
    links.dial_afresh(name, cx);
}

/// Changes this node's terms for the link to a peer.
pub(crate) fn change_terms(
    name: &MachineName,
    changes: &[Term],
    links: &mut Links,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    check_other_machine(name, cx.state())?;
    let wanted = cx.state().terms_with(name).own.with(changes);
    let declared = directory::declared_peer(name, cx).and_then(|peer| peer.terms);
    if declared.is_some_and(|declared| declared != wanted) {
        return Err(directory::refuse_declared(format!("the link to {name}")));
    }
    links.set_terms(name, wanted, cx);
    Ok(Reply::Done)
}

/// Closes the link to a peer, and refuses its connections from now on.
pub(crate) fn block(name: &MachineName, links: &mut Links, cx: &mut Cx) -> Result<Reply, Error> {
    check_other_machine(name, cx.state())?;
    change_peer(name, |record| record.blocked = true, cx);
    links.shut_out(name, cx);
    cx.env.schedule.now(Task::Watchers);
    Ok(Reply::Done)
}

/// Undoes [`block`].
pub(crate) fn unblock(name: &MachineName, links: &mut Links, cx: &mut Cx) -> Result<Reply, Error> {
    check_other_machine(name, cx.state())?;
    change_peer(name, |record| record.blocked = false, cx);
    links.dial_afresh(name, cx);
    cx.env.schedule.now(Task::Watchers);
    Ok(Reply::Done)
}

/// Forgets a peer for which no messages wait.
pub(crate) fn remove(name: &MachineName, links: &mut Links, cx: &mut Cx) -> Result<Reply, Error> {
    let record = match cx.state().peers.get(name) {
        Some(record) => record.clone(),
        None if links.known_peers().any(|known| known == name) => PeerRecord::default(),
        None => {
            let text = format!("there is no peer {name}; see `waypost peer list`");
            return Err(Error::new(ErrorCode::NotFound, text));
        }
    };
    if directory::declared_peer(name, cx).is_some() {
        return Err(directory::refuse_declared(format!("peer {name}")));
    }
    if messages_waiting_for(name, cx.state()) > 0 {
        return Err(Error::invalid(format!(
            "messages wait for {name}; redirect or purge them first (`waypost outgoing`)"
        )));
    }
    if record.blocked {
        return Err(Error::invalid(format!(
            "{name} is blocked, and removing it would let it in again; unblock it first"
        )));
    }
    cx.storage.record(Change::Peer { name: name.clone(), record: None });
    // The generation is kept, so that a key that has been replaced stays shut out.
    if record.generation > 1 {
        change_peer(name, |kept| kept.generation = record.generation, cx);
    }
    links.forget_peer(name, cx);
    Ok(Reply::Done)
}

/// Makes `alias` another spelling of the machine `name`.
pub(crate) fn set_alias(
    alias: &Host,
    name: &MachineName,
    links: &mut Links,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    let alias = alias.with_port(alias.port());
    // Until now the alias may have been taken for a machine of its own.
    let former = directory::member(&alias, cx).filter(|_| alias.port().is_none());
    check_alias(&alias, former.as_ref(), name, cx.state())?;
    if let Some(former) = former.as_ref().filter(|it| directory::declared_peer(it, cx).is_some()) {
        return Err(directory::refuse_declared(format!("peer {former}")));
    }
    let is_peer = name != cx.state().name();
    if is_peer {
        check_other_machine(name, cx.state())?;
        change_peer(name, |_| {}, cx);
    }
    // An address and terms that were set under the alias are now the machine's.
    if let Some(former) = &former
        && let Some(record) = cx.state().peers.get(former)
    {
        let address = record.address.clone();
        let merged = cx.state().terms_with(former).own.stricter(cx.state().terms_with(name).own);
        let terms =
            directory::declared_peer(name, cx).and_then(|peer| peer.terms).unwrap_or(merged);
        cx.storage.record(Change::Peer { name: former.clone(), record: None });
        if is_peer {
            change_peer(name, |record| record.address = record.address.take().or(address), cx);
            links.set_terms(name, terms, cx);
        }
    }
    cx.storage.record(Change::Alias { alias, name: Some(name.clone()) });
    if let Some(former) = &former {
        links.forget_peer(former, cx);
    }
    for lane in cx.state().lanes_to(&name.clone().into(), None) {
        cx.env.schedule.now(Task::Lane(lane));
    }
    cx.env.schedule.now(Task::Watchers);
    Ok(Reply::Done)
}

/// Refuses an alias that is a real machine's name. `former` is the alias read as a peer's name.
fn check_alias(
    alias: &Host,
    former: Option<&MachineName>,
    name: &MachineName,
    state: &State,
) -> Result<(), Error> {
    let is_a_known_machine = former.is_some_and(|former| {
        let has_connected = state.peers.get(former).is_some_and(|record| record.run.is_some());
        has_connected || state.aliases.values().any(|target| target == former)
    });
    let is_an_own_name =
        [name.as_str(), state.name().as_str(), "localhost"].contains(&alias.name());
    if is_a_known_machine || is_an_own_name {
        return Err(Error::invalid(format!(
            "{alias} is a machine's own name, so it cannot be an alias; use `waypost outgoing redirect`"
        )));
    }
    Ok(())
}

/// Undoes [`set_alias`] for future sends.
pub(crate) fn remove_alias(alias: &Host, cx: &mut Cx) -> Result<Reply, Error> {
    let alias = alias.with_port(alias.port());
    if !cx.state().aliases.contains_key(&alias) {
        let text = format!("there is no alias {alias}; see `waypost peer list`");
        return Err(Error::new(ErrorCode::NotFound, text));
    }
    cx.storage.record(Change::Alias { alias, name: None });
    Ok(Reply::Done)
}

/// Refuses to invite a new machine under an alias, which would capture that machine's messages
/// until it first connects.
pub(crate) fn check_invited_name(command: &NodeCommand, state: &State) -> Result<(), Error> {
    let NodeCommand::Invite { name, replace: false, .. } = command else { return Ok(()) };
    match state.aliases.get(&Host::from(name.clone())) {
        Some(target) => Err(Error::invalid(format!(
            "{name} is an alias of {target}, which would get the new machine's messages; \
             choose another name, or first run `waypost peer alias {name} --remove`"
        ))),
        None => Ok(()),
    }
}

/// The peers in the peer table, and any others for which messages wait.
pub(crate) fn list(links: &Links, cx: &Cx) -> Vec<PeerView> {
    let state = cx.state();
    let recorded = state
        .peers
        .iter()
        .filter(|(name, record)| !is_removed(record) || state.terms.contains_key(*name));
    let awaited = links.known_peers().filter(|name| messages_waiting_for(name, state) > 0);
    let names: BTreeSet<&MachineName> = recorded.map(|(name, _)| name).chain(awaited).collect();
    let mut aliases: BTreeMap<&MachineName, Vec<Host>> = BTreeMap::new();
    for (alias, name) in &state.aliases {
        aliases.entry(name).or_default().push(alias.clone());
    }
    let view = |name| view(name, aliases.remove(name).unwrap_or_default(), links, cx);
    names.into_iter().map(view).collect()
}

/// Like [`list`], with the terms and the traffic of each link.
pub(crate) fn report(links: &Links, cx: &Cx) -> Vec<(PeerView, LinkView)> {
    let with_link = |peer: PeerView| {
        let terms = cx.state().terms_with(&peer.name);
        let traffic = links.traffic(&peer.name);
        let link = LinkView {
            terms: terms.in_force(),
            own_terms: terms.own,
            peer_terms: terms.theirs,
            sent_bytes: traffic.sent,
            received_bytes: traffic.received,
        };
        (peer, link)
    };
    list(links, cx).into_iter().map(with_link).collect()
}

/// Whether a record holds only the key generation that [`remove`] keeps.
fn is_removed(record: &PeerRecord) -> bool {
    let only_generation = PeerRecord { generation: record.generation, ..PeerRecord::default() };
    record.generation > 0 && *record == only_generation
}

fn view(name: &MachineName, aliases: Vec<Host>, links: &Links, cx: &Cx) -> PeerView {
    let state = cx.state();
    let record = state.peers.get(name).cloned().unwrap_or_default();
    let link = links.link_to(name);
    let opened = link.and_then(|link| links.opened(link));
    let problem = links.why_unlinked(name, state).filter(|reason| reason.state().is_blocked());
    PeerView {
        name: name.clone(),
        address: record.address.or(record.seen_at).or_else(|| links.address_hint(name).cloned()),
        aliases,
        blocked: record.blocked,
        transport: opened.map(|opened| opened.transport),
        remote: opened.map(|opened| opened.remote.to_string()),
        round_trip_ms: link.and_then(|link| links.round_trip(link)).map(|period| period.0),
        since: links.since(name),
        problem: problem.map(|reason| reason.to_string()),
        next_try: links.next_dial(name, None, cx),
        waiting: messages_waiting_for(name, state),
    }
}

/// What threatens this node's place in the network, for `status`.
pub(crate) fn problems(links: &Links, cx: &Cx) -> Vec<Problem> {
    [certificate_problem(cx), membership_problem(links, cx)].into_iter().flatten().collect()
}

/// A machine that its hub shuts out receives nothing, which matters even if it has nothing to send.
fn membership_problem(links: &Links, cx: &Cx) -> Option<Problem> {
    let (hub, _) = cx.env.config.inviter.as_ref()?;
    let reason = links.why_unlinked(hub, cx.state())?;
    (reason.state() == LaneState::Untrusted).then(|| Problem::ShutOut { hub: hub.clone(), reason })
}

/// A certificate from a site's own authority expires, and every link ends with it.
fn certificate_problem(cx: &Cx) -> Option<Problem> {
    let end = cx.env.config.certificate_end?;
    let now = cx.env.now.wall;
    if end <= now {
        Some(Problem::CertificateEnded { at: end })
    } else if end.0 - now.0 < CERTIFICATE_WARNING.0 {
        Some(Problem::CertificateEnding { at: end })
    } else {
        None
    }
}

/// Refuses a name that is this machine's or an alias.
pub(super) fn check_other_machine(name: &MachineName, state: &State) -> Result<(), Error> {
    if name == state.name() {
        return Err(Error::invalid(format!("{name} is this machine; name another")));
    }
    match state.aliases.get(&name.clone().into()) {
        Some(real) => Err(Error::invalid(format!(
            "{name} is an alias of {real}; name {real}, or remove the alias"
        ))),
        None => Ok(()),
    }
}

pub(super) fn messages_waiting_for(name: &MachineName, state: &State) -> u64 {
    let lanes = state.lanes_to(&name.clone().into(), None);
    lanes.iter().map(|lane| state.backlogs[lane].count).sum()
}

/// Follows a change of this node's own name, where `former` is the name of its last run.
pub(crate) fn note_rename(former: Option<MachineName>, cx: &mut Cx) {
    let name = cx.state().name().clone();
    let Some(former) = former.filter(|former| *former != name) else { return };
    // The former name may be a member's, so only an operator can make it an alias.
    tracing::warn!(
        "this node is now {name}, and {former} means another machine; if no member is named \
         {former}, `waypost peer alias {former} {name}` keeps its addresses working"
    );
    cx.storage.record(Change::Alias { alias: name.into(), name: None });
}
