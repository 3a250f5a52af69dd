//! The peer table and aliases: from an address to where its messages go.

use std::collections::BTreeSet;

use waypost_api::{
    Address, Destination, Error, ErrorCode, Host, MachineName, PeerView, QueueName, Reply, limits,
};
use waypost_storage::Few;
use waypost_storage::record::Change;
use waypost_storage::state::PeerRecord;

use super::groups::no_group;
use crate::engine::Engine;

/// A destination under its one spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Queue(QueueName),
    Lane { host: Host, queue: QueueName, port: Option<u16> },
}

impl Target {
    pub(crate) fn address(&self) -> Address {
        match self {
            Self::Queue(queue) => Address::local(queue.clone().into()),
            Self::Lane { host, queue, .. } => {
                Address { host: host.clone(), queue: queue.clone().into() }
            }
        }
    }

    /// Its address as other machines would write it, if this one is `here`.
    pub(crate) fn address_on(&self, here: &MachineName) -> Address {
        match self {
            Self::Queue(queue) => {
                Address { host: here.clone().into(), queue: queue.clone().into() }
            }
            Self::Lane { .. } => self.address(),
        }
    }
}

/// A host's name, its first label, and that label as Windows cuts it for NetBIOS.
fn spellings(host_name: &str) -> [&str; 3] {
    const NETBIOS_NAME_LENGTH: usize = 15;
    let label = host_name.split_once('.').map_or(host_name, |(label, _)| label);
    [host_name, label, label.get(..NETBIOS_NAME_LENGTH).unwrap_or(label)]
}

impl Engine {
    /// The one spelling of `host` that its lanes are kept under.
    pub(crate) fn lane_host(&self, host: &Host) -> Host {
        let (with_port, bare) = (host.with_port(host.port()), host.with_port(None));
        match self.state.aliases.get(&with_port).or_else(|| self.state.aliases.get(&bare)) {
            Some(name) => name.clone().into(),
            None => host.unaliased(),
        }
    }

    pub(crate) fn is_here(&self, host: &Host) -> bool {
        let named = |host: &Host| {
            host.name() == self.state.name().as_str() || self.is_own_host_name(host.name())
        };
        // Another port on the loopback address is another node.
        let is_loopback = |host: &Host| {
            host.is_local()
                && (!host.is_ip_address()
                    || host.port().is_none_or(|port| port == self.config.listen_port))
        };
        if self.state.aliases.is_empty() {
            return is_loopback(host) || named(host);
        }
        let host = self.lane_host(host);
        is_loopback(&host) || named(&host)
    }

    /// Whether `name` is the host's name in a form that .NET's `Environment.MachineName` gives.
    /// A member that this node knows under that name keeps it.
    fn is_own_host_name(&self, name: &str) -> bool {
        self.config.host_name.as_ref().is_some_and(|own| spellings(own.as_str()).contains(&name))
            && name.parse::<MachineName>().is_ok_and(|name| !self.state.peers.contains_key(&name))
    }

    /// The other machine that a lane's host names, if it is a name.
    pub(crate) fn member(&self, host: &Host) -> Option<MachineName> {
        let name = host.name().parse().ok().filter(|name| name != self.state.name());
        name.filter(|_| !self.is_own_host_name(host.name()))
    }

    pub(crate) fn route(&self, host: &Host, queue: &QueueName) -> Target {
        if self.is_here(host) {
            return Target::Queue(queue.clone());
        }
        Target::Lane { host: self.lane_host(host), queue: queue.clone(), port: host.port() }
    }

    /// Where a send to `address` goes, if one can.
    pub(crate) fn target(&self, address: &Address) -> Result<Target, Error> {
        if address.queue.subqueue.is_some() || address.queue.name.is_system() {
            let text = format!(
                "cannot send to {}: messages get into a subqueue or a system queue only by a move",
                address.queue
            );
            return Err(Error::new(ErrorCode::BadAddress, text));
        }
        let target = self.route(&address.host, &address.queue.name);
        if let Target::Queue(name) = &target {
            self.queue(name)?;
        }
        Ok(target)
    }

    /// Each queue once, however often it is named.
    pub(crate) fn targets(&self, to: &Destination) -> Result<Few<Target>, Error> {
        let of_group: Vec<Address>;
        let addresses = match to {
            Destination::One(address) => return Ok([self.target(address)?].into()),
            Destination::List(addresses) => addresses,
            Destination::Group { group, queue } => {
                let members = self.state.groups.get(group).ok_or_else(|| no_group(group))?;
                of_group = members
                    .iter()
                    .map(|name| Address { host: name.clone().into(), queue: queue.clone().into() })
                    .collect();
                &of_group
            }
        };
        if !(1..=limits::DESTINATIONS).contains(&addresses.len()) {
            return Err(Error::new(
                ErrorCode::BadAddress,
                format!("a send goes to 1 to {} queues", limits::DESTINATIONS),
            ));
        }
        let mut targets =
            addresses.iter().map(|address| self.target(address)).collect::<Result<Few<_>, _>>()?;
        targets.sort();
        targets.dedup_by_key(|target| target.address());
        Ok(targets)
    }

    pub(super) fn change_peer(&mut self, name: &MachineName, change: impl FnOnce(&mut PeerRecord)) {
        let mut record = self.state.peers.get(name).cloned().unwrap_or_default();
        change(&mut record);
        if self.state.peers.get(name) != Some(&record) {
            self.record(Change::Peer { name: name.clone(), record: Some(record) });
        }
    }

    fn check_other(&self, name: &MachineName) -> Result<(), Error> {
        if name == self.state.name() {
            return Err(Error::invalid(format!("{name} is this machine; name another")));
        }
        match self.state.aliases.get(&name.clone().into()) {
            Some(real) => Err(Error::invalid(format!(
                "{name} is an alias of {real}; name {real}, or remove the alias"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn set_peer(
        &mut self,
        name: &MachineName,
        address: &Option<Host>,
    ) -> Result<Reply, Error> {
        self.check_other(name)?;
        self.change_peer(name, |record| (record.address, record.seen_at) = (address.clone(), None));
        self.dial_afresh(name);
        Ok(Reply::Done)
    }

    pub(crate) fn block_peer(&mut self, name: &MachineName, blocked: bool) -> Result<Reply, Error> {
        self.check_other(name)?;
        self.change_peer(name, |record| record.blocked = blocked);
        if blocked {
            self.shut_out(name)
        } else {
            self.dial_afresh(name)
        }
        self.wake_watchers();
        Ok(Reply::Done)
    }

    pub(crate) fn remove_peer(&mut self, name: &MachineName) -> Result<Reply, Error> {
        let Some(record) = self.state.peers.get(name).cloned().or(self
            .peers
            .known
            .get(name)
            .map(|_| PeerRecord::default()))
        else {
            return Err(Error::new(
                ErrorCode::NotFound,
                format!("there is no peer {name}; see `waypost peer list`"),
            ));
        };
        if self.waiting_for(name) > 0 {
            return Err(Error::invalid(format!(
                "messages wait for {name}; redirect or purge them first (`waypost outgoing`)"
            )));
        }
        if record.blocked {
            return Err(Error::invalid(format!(
                "{name} is blocked, and removing it would let it in again; unblock it first"
            )));
        }
        self.record(Change::Peer { name: name.clone(), record: None });
        // A key that has been replaced stays shut out.
        if record.generation > 1 {
            self.change_peer(name, |kept| kept.generation = record.generation);
        }
        self.forget_peer(name);
        Ok(Reply::Done)
    }

    pub(crate) fn set_alias(
        &mut self,
        alias: &Host,
        name: &Option<MachineName>,
    ) -> Result<Reply, Error> {
        let alias = alias.with_port(alias.port());
        let Some(name) = name else {
            if !self.state.aliases.contains_key(&alias) {
                return Err(Error::new(
                    ErrorCode::NotFound,
                    format!("there is no alias {alias}; see `waypost peer list`"),
                ));
            }
            self.record(Change::Alias { alias, name: None });
            return Ok(Reply::Done);
        };
        let former = self.member(&alias).filter(|_| alias.port().is_none());
        let has_connected = former
            .as_ref()
            .and_then(|former| self.state.peers.get(former))
            .is_some_and(|record| record.run.is_some());
        let names_itself = alias.name() == name.as_str()
            || alias.name() == self.state.name().as_str()
            || alias.name() == "localhost";
        if has_connected
            || names_itself
            || self.state.aliases.values().any(|target| Some(target) == former.as_ref())
        {
            return Err(Error::invalid(format!(
                "{alias} is a machine's own name, so it cannot be an alias; use `waypost outgoing redirect`"
            )));
        }
        if name != self.state.name() {
            self.check_other(name)?;
            self.change_peer(name, |_| {});
        }
        // What was set for the other spelling now says where the machine is.
        if let Some((former, record)) =
            former.as_ref().and_then(|former| self.state.peers.get_key_value(former))
        {
            let (former, address) = (former.clone(), record.address.clone());
            self.record(Change::Peer { name: former, record: None });
            if name != self.state.name() {
                self.change_peer(name, |record| record.address = record.address.take().or(address));
            }
        }
        self.record(Change::Alias { alias, name: Some(name.clone()) });
        former.iter().for_each(|former| self.forget_peer(former));
        self.state
            .lanes_to(&name.clone().into(), None)
            .into_iter()
            .for_each(|lane| self.wake_lane(lane));
        self.wake_watchers();
        Ok(Reply::Done)
    }

    fn waiting_for(&self, name: &MachineName) -> u64 {
        self.state
            .lanes_to(&name.clone().into(), None)
            .iter()
            .map(|lane| self.state.backlogs[lane].count)
            .sum()
    }

    pub(crate) fn aliases_of(&self, name: &MachineName) -> Vec<Host> {
        let aliases = self.state.aliases.iter().filter(|(_, target)| *target == name);
        aliases.map(|(alias, _)| alias.clone()).collect()
    }

    pub(crate) fn list_peers(&self) -> Vec<PeerView> {
        let is_only_a_shut_key = |record: &PeerRecord| {
            record.generation > 0
                && PeerRecord { generation: 0, ..record.clone() } == PeerRecord::default()
        };
        let recorded = self
            .state
            .peers
            .iter()
            .filter(|(_, record)| !is_only_a_shut_key(record))
            .map(|(name, _)| name);
        let names: BTreeSet<&MachineName> = recorded
            .chain(self.peers.known.keys().filter(|name| self.waiting_for(name) > 0))
            .collect();
        let view = |name: &MachineName| {
            let record = self.state.peers.get(name).cloned().unwrap_or_default();
            let session = self.link_to(name).and_then(|link| self.peers.links.get(&link));
            let (since, next_try) = (self.peer_since(name), self.next_dial(name, None));
            PeerView {
                name: name.clone(),
                address: record
                    .address
                    .or(record.seen_at)
                    .or_else(|| self.peers.known.get(name)?.told.clone()),
                aliases: self.aliases_of(name),
                blocked: record.blocked,
                transport: session.map(|session| session.opened.transport),
                remote: session.map(|session| session.opened.remote.to_string()),
                round_trip_ms: session.and_then(|session| session.channel.round_trip),
                since,
                problem: self
                    .why_unlinked(name)
                    .filter(|reason| reason.state().is_blocked())
                    .map(|reason| reason.to_string()),
                next_try,
                waiting: self.waiting_for(name),
            }
        };
        names.into_iter().map(view).collect()
    }
}
