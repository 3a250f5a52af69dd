//! Addresses, in every spelling that MSMQ, `System.Messaging` and WCF use.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, StrExt};

use crate::names::check_host_name;
use crate::text::{quoted, serde_as_text, trimmed};
use crate::{Error, ErrorCode, MachineName, QueueName, Subqueue};

const LONGEST_ADDRESS_BYTES: usize = 4096;
const MSMQ_PORT: u16 = 1801;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');
const PUBLIC_QUEUE: &str = "it names a public queue, which needs Active Directory; \
                            write net.msmq://MACHINE/private/QUEUE";

/// A queue on a machine. A bare name such as `orders` means that queue on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The machine that has the queue.
    pub host: Host,
    /// The queue or subqueue on that machine.
    pub queue: QueuePath,
}

/// The machine in an address: a name or an IP address, perhaps with a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    name: SmolStr,
    port: Option<u16>,
}

/// A queue or one of its subqueues, on whichever machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueuePath {
    /// The queue itself.
    pub name: QueueName,
    /// The part after `;`, or `None` for the queue itself.
    pub subqueue: Option<Subqueue>,
}

/// Where a send goes. Each queue gets a copy, and the sender stores the body once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    /// A single queue.
    One(Address),
    /// Each of these queues.
    List(Vec<Address>),
    /// The queue of this name on every machine of a group.
    Group {
        /// The group's name, as the sending node knows it.
        group: MachineName,
        /// The queue's name on each member.
        queue: QueueName,
    },
}

serde_as_text!(Address);
serde_as_text!(Host);

impl Address {
    /// The address of a queue on this machine.
    pub fn local(queue: QueuePath) -> Self {
        Self { host: Host::local(), queue }
    }
}

impl Host {
    /// `localhost`, which means whichever machine reads the address.
    pub fn local() -> Self {
        Self { name: "localhost".into(), port: None }
    }

    /// Without the port. An IPv6 address keeps its brackets.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The port to dial, unless the address leaves it out or gives MSMQ's own.
    pub fn port(&self) -> Option<u16> {
        self.port.filter(|port| *port != MSMQ_PORT)
    }

    /// Whether it is `localhost` or a loopback address. Only a node knows its machine's other
    /// names.
    pub fn is_local(&self) -> bool {
        matches!(self.name(), "localhost" | "127.0.0.1" | "[::1]")
    }

    /// Whether it is an IPv4 or IPv6 address instead of a name.
    pub fn is_ip_address(&self) -> bool {
        self.name.starts_with('[') || self.name.parse::<std::net::Ipv4Addr>().is_ok()
    }

    /// The spelling that its lanes are kept under while it is no alias. A port only tells IP
    /// addresses apart.
    pub fn unaliased(&self) -> Self {
        self.with_port(self.port().filter(|_| self.is_ip_address()))
    }

    /// The same machine with another port, or with none.
    pub fn with_port(&self, port: Option<u16>) -> Self {
        Self { name: self.name.clone(), port }
    }
}

impl QueuePath {
    /// The system's dead-letter queue, where undelivered messages return by default.
    pub fn dead_letter() -> Self {
        Self { name: QueueName::system(), subqueue: Some(Subqueue::dead_letter()) }
    }

    /// `system$;journal`, which keeps copies of sent messages that ask for one.
    pub fn source_journal() -> Self {
        Self { name: QueueName::system(), subqueue: Some(Subqueue::journal()) }
    }

    /// The subqueue `subqueue` of the same queue.
    pub fn sibling(&self, subqueue: Subqueue) -> Self {
        Self { name: self.name.clone(), subqueue: Some(subqueue) }
    }

    /// The same queue under its one spelling: `DeadXact` is the dead-letter queue.
    pub fn canonical(&self) -> Self {
        let dead_xact = self.subqueue.as_ref().is_some_and(|name| name.as_str() == "deadxact");
        if self.name.is_system() && dead_xact { Self::dead_letter() } else { self.clone() }
    }
}

impl Destination {
    /// This queue on every machine of `group`. `None` unless this is only a queue's name.
    pub fn across(self, group: MachineName) -> Option<Self> {
        match self {
            Self::One(Address { host, queue }) if host.is_local() && queue.subqueue.is_none() => {
                Some(Self::Group { group, queue: queue.name })
            }
            _ => None,
        }
    }
}

impl From<QueueName> for QueuePath {
    fn from(name: QueueName) -> Self {
        Self { name, subqueue: None }
    }
}

impl From<MachineName> for Host {
    fn from(name: MachineName) -> Self {
        Self { name: name.as_str().into(), port: None }
    }
}

impl From<Address> for Destination {
    fn from(address: Address) -> Self {
        Self::One(address)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Display for QueuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.subqueue.as_ref().map_or(Ok(()), |subqueue| write!(f, ";{subqueue}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.queue.name.is_system() { "/" } else { "/private/" };
        let name = utf8_percent_encode(self.queue.name.as_str(), ESCAPED);
        f.write_str("net.msmq://")?;
        self.host.fmt(f)?;
        f.write_str(path)?;
        name.fmt(f)?;
        match &self.queue.subqueue {
            Some(subqueue) => write!(f, ";{}", utf8_percent_encode(subqueue.as_str(), ESCAPED)),
            None => Ok(()),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        read_address(trimmed(text)).map_err(|cause| {
            Error::new(
                ErrorCode::BadAddress,
                format!("cannot use the address {}: {cause}", quoted(text)),
            )
        })
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        read_host(text).map_err(|cause| Error::new(ErrorCode::BadAddress, cause))
    }
}

impl FromStr for Destination {
    type Err = Error;

    /// One address, or several joined by commas.
    fn from_str(text: &str) -> Result<Self, Error> {
        if !text.contains(',') {
            return text.parse().map(Self::One);
        }
        // Otherwise a comma typed inside a queue's name would send to two wrong queues.
        let is_bare = |part: &str| !part.contains('\\') && !part.contains("://");
        if text.split(',').any(is_bare) {
            let cause =
                "a comma is a forbidden character in a queue name, and a list needs full addresses";
            let message = format!("cannot use the address {}: {cause}", quoted(text));
            return Err(Error::new(ErrorCode::BadAddress, message));
        }
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self::List)
    }
}

/// `text` without `prefix`, whatever its case.
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn read_address(text: &str) -> Result<Address, String> {
    if text.len() > LONGEST_ADDRESS_BYTES {
        return Err(format!("it is longer than {LONGEST_ADDRESS_BYTES} bytes"));
    }
    if let Some(rest) = after(text, "net.msmq://") {
        return read_uri(rest, "");
    }
    let format_name = after(text, "msmq.formatname:").or_else(|| after(text, "formatname:"));
    let text = format_name.map_or(text, str::trim_start);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| after(text, prefix).is_some());
    if let Some(direct) = after(text, "direct=") {
        read_direct(direct)
    } else if starts(&["public=", "private=", "machine=", "dl="]) {
        Err("a GUID format name needs a directory; name the machine and the queue instead".into())
    } else if starts(&["multicast="]) {
        Err("multicast is not supported; send to a group of machines (`waypost group`)".into())
    } else if starts(&["label:"]) {
        Err("look-up by label needs Active Directory; name the machine and the queue".into())
    } else if format_name.is_some() || text.contains("://") || starts(&["net.msmq:"]) {
        Err("it has another scheme or form; write net.msmq://MACHINE/private/QUEUE".into())
    } else if text.contains('\\') {
        read_path_name(text)
    } else {
        read_queue(text).map(Address::local)
    }
}

fn read_direct(text: &str) -> Result<Address, String> {
    if let Some(path) = after(text, "os:").or_else(|| after(text, "tcp:")) {
        read_path_name(path)
    } else if let Some(uri) = after(text, "http://").or_else(|| after(text, "https://")) {
        read_uri(&uri.replace('\\', "/"), "msmq/")
    } else {
        Err("it has another scheme; DIRECT= takes OS:, TCP:, HTTP:// or HTTPS://".into())
    }
}

/// `host/<root>private/name`, decoded once before it is split, as WCF does.
fn read_uri(text: &str, root: &str) -> Result<Address, String> {
    let (host, path) = text.split_once('/').unwrap_or((text, ""));
    let host = read_host(host)?;
    let path = percent_decode_str(path).decode_utf8().map_err(|_| "its % escapes are not UTF-8")?;
    let path = after(&path, root).ok_or("an HTTP format name needs /msmq/ after the machine")?;
    let (first, name) = path.split_once('/').unwrap_or((path, ""));
    let queue = if path.is_empty()
        || ["private", "private$"].iter().any(|word| first.eq_ignore_ascii_case(word))
    {
        read_queue(name)?
    } else if after(path, "system$").is_some_and(|rest| rest.is_empty() || rest.starts_with(';')) {
        read_queue(path)?
    } else {
        return Err(PUBLIC_QUEUE.into());
    };
    Ok(Address { host, queue })
}

/// `host\private$\name`, which is never decoded.
fn read_path_name(text: &str) -> Result<Address, String> {
    let (host, path) = text.split_once('\\').unwrap_or((text, ""));
    let host = read_host(host)?;
    let path = path.to_lowercase();
    let queue = match (path.as_str(), path.strip_prefix("private$\\")) {
        (_, Some(name)) => match name.strip_suffix("\\journal$") {
            Some(name) => read_queue(&format!("{name};journal")),
            None => read_queue(name),
        },
        ("" | "private$", _) => read_queue(""),
        ("deadletter$", _) => read_queue("system$;deadletter"),
        ("xactdeadletter$", _) => read_queue("system$;deadxact"),
        ("journal$", _) => read_queue("system$;journal"),
        _ if path == "system$" || path.starts_with("system$;") => read_queue(&path),
        _ => Err(PUBLIC_QUEUE.into()),
    }?;
    Ok(Address { host, queue })
}

fn read_queue(text: &str) -> Result<QueuePath, String> {
    let (name, subqueue) = match text.split_once(';') {
        Some((_, rest)) if rest.contains(';') => return Err("subqueues cannot be nested".into()),
        Some((_, rest)) if rest.trim().is_empty() => {
            return Err("the subqueue after ';' is empty".into());
        }
        Some((name, rest)) => {
            (name, Some(rest.parse::<Subqueue>().map_err(|error| error.message)?))
        }
        None => (text, None),
    };
    let name: QueueName = name.parse().map_err(|error: Error| error.message)?;
    let known = |name: &Subqueue| ["deadletter", "deadxact", "journal"].contains(&name.as_str());
    if name.is_system() && !subqueue.as_ref().is_some_and(known) {
        return Err(
            "unknown system queue; there are system$;DeadLetter, ;DeadXact and ;Journal".into()
        );
    }
    Ok(QueuePath { name, subqueue })
}

fn read_host(text: &str) -> Result<Host, String> {
    let text = trimmed(text).to_ascii_lowercase_smolstr();
    if text.contains(':')
        && let Ok(bare) = text.parse::<Ipv6Addr>()
    {
        return Ok(Host { name: format!("[{bare}]").into(), port: None });
    }
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => {
            let number = port.parse::<u16>().ok().filter(|number| *number != 0);
            (
                name,
                Some(number.ok_or_else(|| format!("bad port {}; use 1 to 65535", quoted(port)))?),
            )
        }
        _ => (text.as_str(), None),
    };
    let name = if name.is_empty() {
        return Err("there is no host; name a machine, or localhost".into());
    } else if name == "." {
        SmolStr::new_static("localhost")
    } else if let Some(inner) = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        let ip: Ipv6Addr =
            inner.parse().map_err(|_| format!("{} is not an IPv6 address", quoted(inner)))?;
        format!("[{ip}]").into()
    } else {
        let name = name.strip_suffix('.').unwrap_or(name);
        check_host_name(name)?;
        name.into()
    };
    Ok(Host { name, port })
}
