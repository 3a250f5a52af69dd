//! Where a send goes.

use waypost_api::{Address, Destination, Error, ErrorCode, Host, MachineName, QueueName, limits};
use waypost_storage::Few;

use super::groups::members_of;
use super::hosts::{is_here, lane_host};
use super::queues::queue;
use crate::cx::Cx;

/// A destination with its aliases resolved, so that two spellings of one queue compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// A queue on this machine.
    Queue(QueueName),
    /// A queue on another machine. `port` is the one that the sender wrote, if any.
    Lane { host: Host, queue: QueueName, port: Option<u16> },
}

impl Target {
    /// The target's address as a program on this machine would write it.
    pub(crate) fn address(&self) -> Address {
        match self {
            Self::Queue(queue) => Address::local(queue.clone().into()),
            Self::Lane { host, queue, .. } => {
                Address { host: host.clone(), queue: queue.clone().into() }
            }
        }
    }

    /// The target's address as other machines would write it, if this machine is named `here`.
    pub(crate) fn address_on(&self, here: &MachineName) -> Address {
        match self {
            Self::Queue(queue) => {
                Address { host: here.clone().into(), queue: queue.clone().into() }
            }
            Self::Lane { .. } => self.address(),
        }
    }
}

/// Resolves `host`, without checking that the queue exists or may be sent to.
pub(crate) fn route(host: &Host, queue: &QueueName, cx: &Cx) -> Target {
    if is_here(host, cx) {
        return Target::Queue(queue.clone());
    }
    Target::Lane { host: lane_host(host, cx), queue: queue.clone(), port: host.port() }
}

/// Where a send to `address` goes. A local queue must exist; a remote one need not yet.
pub(crate) fn target(address: &Address, cx: &Cx) -> Result<Target, Error> {
    if address.queue.subqueue.is_some() || address.queue.name.is_system() {
        let text = format!(
            "cannot send to {}: messages get into a subqueue or a system queue only by a move",
            address.queue
        );
        return Err(Error::new(ErrorCode::BadAddress, text));
    }
    let target = route(&address.host, &address.queue.name, cx);
    if let Target::Queue(name) = &target {
        queue(name, cx)?;
    }
    Ok(target)
}

/// Where a send to one or many queues goes. Each queue is listed once, however often it is named.
pub(crate) fn targets(to: &Destination, cx: &Cx) -> Result<Few<Target>, Error> {
    match to {
        Destination::One(address) => Ok([target(address, cx)?].into()),
        Destination::List(addresses) => distinct_targets(addresses, cx),
        Destination::Group { group, queue } => {
            let on_member = |name: &MachineName| Address {
                host: name.clone().into(),
                queue: queue.clone().into(),
            };
            let addresses: Vec<Address> =
                members_of(group, cx.state())?.iter().map(on_member).collect();
            distinct_targets(&addresses, cx)
        }
    }
}

fn distinct_targets(addresses: &[Address], cx: &Cx) -> Result<Few<Target>, Error> {
    if !(1..=limits::DESTINATIONS).contains(&addresses.len()) {
        let text = format!("a send goes to 1 to {} queues", limits::DESTINATIONS);
        return Err(Error::new(ErrorCode::BadAddress, text));
    }
    let mut targets: Few<Target> =
        addresses.iter().map(|address| target(address, cx)).collect::<Result<_, _>>()?;
    targets.sort();
    targets.dedup_by_key(|target| target.address());
    Ok(targets)
}
