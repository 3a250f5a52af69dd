//! The optional settings file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use waypost_api::toml_text::{self, BACKSLASH_HINT};
use waypost_api::{
    Host, Limit, MachineName, Machines, OnError, Period, Priority, QueueName, QueueSettings, Rate,
    Term, Terms, limits,
};
use waypost_engine::io::{Config, DeclaredPeer};

use crate::files::read_up_to;
use crate::{ListenerSettings, NodeError, SiteTrust};

/// Read from the data folder, unless another file is named.
pub const SETTINGS_FILE: &str = "waypost.toml";
const LONGEST_FILE_BYTES: u64 = 4 << 20;

/// What the settings file can say. `None` leaves the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The machine's name, at the first start. By default the invitation's, else the host's.
    pub name: Option<MachineName>,
    /// Where peers reach the node. By default where it last listened, else port 18010.
    pub listen: Option<SocketAddr>,
    /// The largest body that the node takes.
    pub max_message_bytes: Option<u64>,
    /// The most bytes of messages that the node holds.
    pub max_store_bytes: Option<u64>,
    /// The most bytes of messages that wait for one other machine.
    pub max_outgoing_bytes: Option<u64>,
    /// The most bytes of copies that the node keeps of unfinished messages. With 0 it keeps none.
    pub keep_bytes: Option<u64>,
    /// How long the node remembers an idempotency key.
    pub key_window: Option<Period>,
    /// The most connections that each local interface takes.
    pub max_clients: Option<usize>,
    /// Whether QUIC hands the system several packets at a time, as by default it does.
    pub segmentation_offload: Option<bool>,
    /// Whether it passes streams between other members, as by default it does.
    pub relay: Option<bool>,
    /// The machines from which it takes orders. By default none, or its inviter after `invite --managed`.
    pub managed_by: Option<Vec<MachineName>>,
    /// A site's own certificates, in the place of invitations.
    pub trust: Option<SiteTrust>,
    /// By default on 127.0.0.1:18011 or, if that is taken, on a free port.
    pub http: ListenerSettings,
    /// Off unless it says where to listen.
    pub amqp: ListenerSettings,
    /// Created at each start and reload, or set to these settings.
    pub queues: BTreeMap<QueueName, QueueSettings>,
    /// Likewise, groups of machines with their members.
    pub groups: BTreeMap<MachineName, BTreeSet<MachineName>>,
    /// Likewise, other machines.
    pub peers: BTreeMap<MachineName, DeclaredPeer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<MachineName>,
    listen: Option<SocketAddr>,
    max_message_size: Option<Spanned<ByteSize>>,
    max_store_size: Option<Spanned<ByteSize>>,
    max_outgoing_size: Option<Spanned<ByteSize>>,
    keep_size: Option<Limit<ByteSize>>,
    key_window: Option<Spanned<Period>>,
    max_clients: Option<Spanned<usize>>,
    segmentation_offload: Option<bool>,
    relay: Option<bool>,
    managed_by: Option<Vec<MachineName>>,
    trust: Option<SiteTrust>,
    #[serde(default)]
    http: ListenerSettings,
    #[serde(default)]
    amqp: ListenerSettings,
    #[serde(default)]
    queues: BTreeMap<Spanned<String>, DeclaredQueue>,
    #[serde(default)]
    groups: BTreeMap<Spanned<String>, GroupTable>,
    #[serde(default)]
    peers: BTreeMap<Spanned<String>, PeerTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupTable {
    members: Spanned<BTreeSet<MachineName>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeerTable {
    address: Option<Host>,
    metered: Option<bool>,
    compress: Option<bool>,
    rate: Option<Limit<Rate>>,
    min_priority: Option<Limit<Priority>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeclaredQueue {
    label: Option<String>,
    retries: Option<u32>,
    retry_cycles: Option<u32>,
    retry_delay: Option<Period>,
    #[serde(default, deserialize_with = "on_error_in_any_case")]
    on_error: Option<OnError>,
    quota: Option<Limit<ByteSize>>,
    journal: Option<bool>,
    journal_size: Option<Limit<ByteSize>>,
    journal_age: Option<Limit<Period>>,
    ordered: Option<bool>,
    allow_send: Option<Spanned<Vec<String>>>,
    allow_read: Option<Spanned<Vec<String>>>,
}

fn on_error_in_any_case<'de, D: Deserializer<'de>>(file: D) -> Result<Option<OnError>, D::Error> {
    let word = String::deserialize(file)?.trim().to_lowercase();
    OnError::deserialize(word.into_deserializer()).map(Some)
}

/// What is wrong, and at which bytes of the file.
type Mistake = (Range<usize>, String);

impl Settings {
    /// From the data folder's settings file, or the defaults if it has none.
    pub fn of_folder(data: &Path) -> Result<Self, NodeError> {
        let path = data.join(SETTINGS_FILE);
        if path.exists() { Self::read(&path) } else { Ok(Self::default()) }
    }

    /// Reads a settings file. An error names the line.
    pub fn read(path: &Path) -> Result<Self, NodeError> {
        let bytes = read_up_to(path, LONGEST_FILE_BYTES)?;
        let text = String::from_utf8(bytes).map_err(|_| {
            NodeError::Invalid(format!("{} is not UTF-8 text; save it as UTF-8", path.display()))
        })?;
        let mut settings = Self::parse(&text).map_err(|(span, cause)| {
            let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
            NodeError::Invalid(format!("{}, line {line}: {cause}", path.display()))
        })?;
        let listeners = [&mut settings.http, &mut settings.amqp];
        let files = listeners.into_iter().flat_map(ListenerSettings::files);
        for file in files.chain(settings.trust.iter_mut().flat_map(SiteTrust::files)) {
            *file = beside(path, file)?;
        }
        Ok(settings)
    }

    /// `base`, with all that these settings say to the engine. A start and a reload both use this,
    /// so a key that is passed on here can be reloaded.
    pub(crate) fn configure(&self, base: Config) -> Config {
        let usual = Config::new(base.name.clone(), base.seed);
        Config {
            managed_by: self.managed_by.clone(),
            relays: self.relay.unwrap_or(usual.relays),
            queues: self.queues.clone(),
            groups: self.groups.clone(),
            peers: self.peers.clone(),
            max_message_bytes: self.max_message_bytes.unwrap_or(usual.max_message_bytes),
            max_store_bytes: self.max_store_bytes,
            max_outgoing_bytes: self.max_outgoing_bytes,
            keep_bytes: self.keep_bytes.unwrap_or(usual.keep_bytes),
            key_window: self.key_window.unwrap_or(usual.key_window),
            ..base
        }
    }

    fn parse(text: &str) -> Result<Self, Mistake> {
        let file: File = toml_text::parse(text)?;
        let mut queues = BTreeMap::new();
        for (text, declared) in file.queues {
            let mistake = |error: waypost_api::Error| (text.span(), error.message);
            let name: QueueName = text.get_ref().parse().map_err(mistake)?;
            let settings = declared.settings()?;
            settings.check().map_err(mistake)?;
            if name.is_system() {
                return Err((text.span(), format!("{name} is the node's own; leave it out")));
            }
            if queues.insert(name.clone(), settings).is_some() {
                let cause = format!("the queue {name} is declared twice; names ignore case");
                return Err((text.span(), cause));
            }
        }
        let fits = |size: &ByteSize| (1..=limits::LARGEST_UPLOAD_BYTES).contains(&size.0);
        let largest = ByteSize(limits::LARGEST_UPLOAD_BYTES);
        let rule = format!("max_message_size goes from 1 B to {largest}");
        let zero = "0 would allow nothing; give a limit, or leave the line out";
        let limit = |size| checked(size, |size: &ByteSize| size.0 > 0, zero);
        Ok(Self {
            name: file.name,
            listen: file.listen,
            max_message_bytes: checked(file.max_message_size, fits, &rule)?.map(|size| size.0),
            max_store_bytes: limit(file.max_store_size)?.map(|size| size.0),
            max_outgoing_bytes: limit(file.max_outgoing_size)?.map(|size| size.0),
            keep_bytes: file.keep_size.map(|limit| limit.0.map_or(0, |size| size.0)),
            key_window: checked(file.key_window, |window| *window > Period::ZERO, zero)?,
            max_clients: checked(file.max_clients, |count| *count > 0, zero)?,
            segmentation_offload: file.segmentation_offload,
            relay: file.relay,
            managed_by: file.managed_by,
            trust: file.trust,
            http: file.http,
            amqp: file.amqp,
            queues,
            groups: by_name("group", file.groups, GroupTable::members)?,
            peers: by_name("peer", file.peers, |table| Ok(table.peer()))?,
        })
    }
}

/// A path in the settings is relative to their folder.
fn beside(settings: &Path, file: &Path) -> Result<PathBuf, NodeError> {
    // "C:\tls\node.pem" is well-formed TOML, with a tab and a line end in it.
    if file.to_string_lossy().contains(char::is_control) {
        return Err(NodeError::Invalid(format!(
            "{}: the path {file:?} has a control character; {BACKSLASH_HINT}",
            settings.display()
        )));
    }
    Ok(settings.parent().unwrap_or(settings).join(file))
}

impl DeclaredQueue {
    fn settings(self) -> Result<QueueSettings, Mistake> {
        let usual = QueueSettings::default();
        let bytes = |limit: Limit<ByteSize>| limit.0.map(|size| size.0);
        Ok(QueueSettings {
            label: self.label.unwrap_or(usual.label),
            retries: self.retries.unwrap_or(usual.retries),
            retry_cycles: self.retry_cycles.unwrap_or(usual.retry_cycles),
            retry_delay: self.retry_delay.unwrap_or(usual.retry_delay),
            on_error: self.on_error.unwrap_or(usual.on_error),
            quota_bytes: self.quota.and_then(bytes),
            journal: self.journal.unwrap_or(usual.journal),
            journal_bytes: self.journal_size.map_or(usual.journal_bytes, bytes),
            journal_age: self.journal_age.and_then(|limit| limit.0),
            ordered: self.ordered.unwrap_or(usual.ordered),
            allow_send: self.allow_send.map_or(Ok(usual.allow_send), machines)?,
            allow_read: self.allow_read.map_or(Ok(usual.allow_read), machines)?,
        })
    }
}

impl GroupTable {
    fn members(self) -> Result<BTreeSet<MachineName>, Mistake> {
        if !(1..=limits::DESTINATIONS).contains(&self.members.get_ref().len()) {
            let rule = format!("a group has from 1 to {} members", limits::DESTINATIONS);
            return Err((self.members.span(), rule));
        }
        Ok(self.members.into_inner())
    }
}

impl PeerTable {
    fn peer(self) -> DeclaredPeer {
        let given = [
            self.metered.map(Term::Metered),
            self.compress.map(Term::Compress),
            self.rate.map(|limit| Term::Rate(limit.0)),
            self.min_priority.map(|limit| Term::MinPriority(limit.0)),
        ];
        let given: Vec<Term> = given.into_iter().flatten().collect();
        let terms = (!given.is_empty()).then(|| Terms::default().with(&given));
        DeclaredPeer { address: self.address, terms }
    }
}

/// Reads the tables of one `kind`, such as each `[peers.NAME]`.
fn by_name<Table, T>(
    kind: &str,
    tables: BTreeMap<Spanned<String>, Table>,
    read: impl Fn(Table) -> Result<T, Mistake>,
) -> Result<BTreeMap<MachineName, T>, Mistake> {
    let mut all = BTreeMap::new();
    for (text, table) in tables {
        let mistake = |error: waypost_api::Error| (text.span(), error.message);
        let name: MachineName = text.get_ref().parse().map_err(mistake)?;
        if all.insert(name.clone(), read(table)?).is_some() {
            let cause = format!("the {kind} {name} is declared twice; names ignore case");
            return Err((text.span(), cause));
        }
    }
    Ok(all)
}

fn machines(names: Spanned<Vec<String>>) -> Result<Machines, Mistake> {
    Machines::listed(names.get_ref().iter().map(String::as_str))
        .map_err(|error| (names.span(), error.message))
}

fn checked<T>(
    value: Option<Spanned<T>>,
    is_good: impl Fn(&T) -> bool,
    rule: &str,
) -> Result<Option<T>, Mistake> {
    match value {
        Some(value) if !is_good(value.get_ref()) => Err((value.span(), rule.to_owned())),
        _ => Ok(value.map(Spanned::into_inner)),
    }
}
