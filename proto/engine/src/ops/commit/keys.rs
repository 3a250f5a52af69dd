//! Idempotency keys: one message for each key and destination, within the key window.

use std::collections::BTreeSet;

use waypost_api::text::quoted;
use waypost_api::{
    Address, Destination, Error, ErrorCode, Exception, Host, Message, MessageId, Sending, wire,
};
use waypost_storage::record::Change;
use waypost_storage::state::{LookupKey, LookupRecord};
use waypost_storage::{Map, Stall, Step, TimerTime};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::clients::UploadedBody;
use crate::cx::Cx;
use crate::directory;

/// The idempotency keys of one commit, and what is known about their earlier use.
#[derive(Default)]
pub(super) struct Keys {
    /// By the message's index in the commit.
    of_message: Map<u32, LookupKey>,
    /// The keys that have been used, by earlier commits or by earlier messages of this one.
    used: Map<LookupKey, LookupRecord>,
    /// The keys that this commit uses first, which are stored with it.
    new: Vec<(LookupKey, LookupRecord)>,
}

impl Keys {
    /// Looks up the key of each message. All look-ups are requested before any is waited for.
    pub(super) fn look_up(sends: &[Sending], cx: &mut Cx) -> Step<Self> {
        let mut keys = Self::default();
        let mut must_wait = false;
        let mut indexes = 0..;
        for sending in sends {
            let mut scope = None;
            for (message, index) in sending.messages.iter().zip(&mut indexes) {
                let properties = message.properties.as_ref();
                let Some(text) = properties.and_then(|properties| properties.key.as_ref()) else {
                    continue;
                };
                let scope = *scope.get_or_insert_with(|| Scope::of(&sending.to, cx));
                let key = LookupKey::of(&("key", scope.current, text));
                let found = match cx.storage.look_up(&key) {
                    Ok(None) if scope.before_aliases != scope.current => {
                        cx.storage.look_up(&LookupKey::of(&("key", scope.before_aliases, text)))
                    }
                    found => found,
                };
                match found {
                    Ok(record) => keys.used.extend(record.map(|record| (key, record))),
                    Err(Stall::Wait) => must_wait = true,
                    Err(refused) => return Err(refused),
                }
                keys.of_message.insert(index, key);
            }
        }
        if must_wait { Err(Stall::Wait) } else { Ok(keys) }
    }

    /// What becomes of message number `index` if its key has been used.
    pub(super) fn repeated(
        &self,
        index: u32,
        message: &Message,
        upload: Option<&UploadedBody>,
    ) -> Option<Exception> {
        let record = self.used.get(self.of_message.get(&index)?)?;
        let LookupRecord::Key { id, content, .. } = record else { return None };
        // Format 1 hashed the body itself, not the body's hash.
        let is_same_in_format_1 =
            || upload.is_none() && *content == with_label(&message.body, message);
        if *content == fingerprint(message, upload) || is_same_in_format_1() {
            return Some(Exception::Duplicate(*id));
        }
        let key = quoted(message.properties().key.as_deref().unwrap_or_default());
        let text = format!(
            "the key {key} was used for another message ({id}); give each message its own key"
        );
        Some(Exception::Refused(Error::new(ErrorCode::KeyConflict, text)))
    }

    /// Notes that message number `index` uses its key, if it has one, until `expires`.
    pub(super) fn accept(
        &mut self,
        index: u32,
        message: &Message,
        upload: Option<&UploadedBody>,
        id: MessageId,
        expires: TimerTime,
    ) {
        if let Some(key) = self.of_message.get(&index) {
            let record = LookupRecord::Key { id, content: fingerprint(message, upload), expires };
            self.used.insert(*key, record);
            self.new.push((*key, record));
        }
    }

    /// Lets the storage drop the results of the look-ups, which it keeps for a commit that waits.
    pub(super) fn forget_lookups(&self, cx: &mut Cx) {
        for key in self.of_message.values() {
            cx.storage.forget_lookup(key);
        }
    }

    /// Stores the keys of the accepted messages.
    pub(super) fn record(self, cx: &mut Cx) {
        for (key, record) in self.new {
            cx.storage.record(Change::LookupRecord { key, record });
        }
    }
}

/// Hashes of a destination. A key counts only within its destination.
#[derive(Clone, Copy)]
struct Scope {
    /// The same for every spelling of the destination.
    current: LookupKey,
    /// What `current` was before this spelling became an alias. A retry must still find a key that
    /// was stored then.
    before_aliases: LookupKey,
}

impl Scope {
    fn of(to: &Destination, cx: &Cx) -> Self {
        let addresses = match to {
            Destination::One(address) => std::slice::from_ref(address),
            Destination::List(addresses) => addresses,
            Destination::Group { .. } => {
                let hash = LookupKey::of(to);
                return Self { current: hash, before_aliases: hash };
            }
        };
        let hash = |spell: &dyn Fn(&Host) -> Host| {
            let spelled = addresses.iter().map(|Address { host, queue }| {
                (if directory::is_here(host, cx) { Host::local() } else { spell(host) }, queue)
            });
            LookupKey::of(&spelled.collect::<BTreeSet<_>>())
        };
        Self {
            current: hash(&|host| directory::lane_host(host, cx)),
            before_aliases: hash(&Host::unaliased),
        }
    }
}

/// A hash of the body and the label. Headers and timers may differ from one try to the next, and so
/// may the way in which the body was sent.
fn fingerprint(message: &Message, upload: Option<&UploadedBody>) -> u64 {
    let body = upload.map_or_else(|| xxh3_128(&message.body), |upload| upload.hash);
    with_label(&body.to_le_bytes(), message)
}

fn with_label(bytes: &[u8], message: &Message) -> u64 {
    let mut label = Vec::new();
    wire::put(&mut label, &message.properties().label);
    xxh3_64_with_seed(bytes, xxh3_64(&label))
}
