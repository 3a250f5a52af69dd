//! Which machine a host name means.

use waypost_api::{Host, MachineName};
use waypost_storage::state::State;

use crate::cx::Cx;

/// The one spelling of `host` under which its lanes are kept, with aliases resolved.
pub(crate) fn lane_host(host: &Host, cx: &Cx) -> Host {
    let aliases = &cx.state().aliases;
    let with_port = host.with_port(host.port());
    let without_port = host.with_port(None);
    match aliases.get(&with_port).or_else(|| aliases.get(&without_port)) {
        Some(name) => name.clone().into(),
        None => host.unaliased(),
    }
}

/// Whether `host` means this node.
pub(crate) fn is_here(host: &Host, cx: &Cx) -> bool {
    if cx.state().aliases.is_empty() {
        names_this_node(host, cx)
    } else {
        names_this_node(&lane_host(host, cx), cx)
    }
}

fn names_this_node(host: &Host, cx: &Cx) -> bool {
    if host.is_local() {
        // Another port on the loopback address is another node.
        let has_own_port = host.port().is_none_or(|port| port == cx.env.config.listen_port);
        if has_own_port || !host.is_ip_address() {
            return true;
        }
    }
    host.name() == cx.state().name().as_str() || is_own_host_name(host.name(), cx)
}

/// The other machine that a lane's host names. It is `None` for an IP address and for this machine.
pub(crate) fn member(host: &Host, cx: &Cx) -> Option<MachineName> {
    let name: MachineName = host.name().parse().ok()?;
    let is_another = name != *cx.state().name() && !is_own_host_name(host.name(), cx);
    is_another.then_some(name)
}

/// The other names that stand for the machine `name`.
pub(crate) fn aliases_of(name: &MachineName, state: &State) -> Vec<Host> {
    let aliases = state.aliases.iter().filter(|(_, target)| *target == name);
    aliases.map(|(alias, _)| alias.clone()).collect()
}

/// Whether `name` is the operating system's name for this machine, in a form that .NET's
/// `Environment.MachineName` gives. A member that this node knows under that name keeps the name.
fn is_own_host_name(name: &str, cx: &Cx) -> bool {
    let Some(host_name) = &cx.env.config.host_name else { return false };
    spellings(host_name.as_str()).contains(&name)
        && name.parse::<MachineName>().is_ok_and(|name| !cx.state().peers.contains_key(&name))
}

/// A host's name, its first label, and that label as Windows cuts it for NetBIOS.
fn spellings(host_name: &str) -> [&str; 3] {
    const NETBIOS_NAME_LENGTH: usize = 15;
    let label = host_name.split_once('.').map_or(host_name, |(label, _)| label);
    [host_name, label, label.get(..NETBIOS_NAME_LENGTH).unwrap_or(label)]
}
