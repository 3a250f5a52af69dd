//! Idempotency keys: one message for each key and destination, within the key window.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::text::quoted;
use waypost_api::{
    Address, Destination, Error, ErrorCode, Exception, Host, Message, MessageId, Sending, wire,
};
use waypost_storage::state::{Fact, FactKey};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Engine, Stall, Step};

/// The keys of one commit.
#[derive(Default)]
pub(super) struct Keys {
    /// By the message's index in the commit.
    of_message: BTreeMap<u32, FactKey>,
    known: BTreeMap<FactKey, Fact>,
    /// First used by the messages that the commit accepts.
    pub(super) new: Vec<(FactKey, Fact)>,
}

impl Engine {
    pub(super) fn look_up_keys(&mut self, sends: &[Sending]) -> Step<Keys> {
        let mut keys = Keys::default();
        let mut waiting = false;
        let mut indexes = 0..;
        for sending in sends {
            let mut scopes = None;
            for (message, index) in sending.messages.iter().zip(&mut indexes) {
                let Some(text) =
                    message.properties.as_ref().and_then(|properties| properties.key.as_ref())
                else {
                    continue;
                };
                let (scope, unaliased) = *scopes.get_or_insert_with(|| self.scopes(&sending.to));
                let [key, former] =
                    [scope, unaliased].map(|scope| FactKey::of(&("key", scope, text)));
                let fact = self.fact(&key).and_then(|fact| match fact {
                    None if former != key => self.fact(&former),
                    fact => Ok(fact),
                });
                match fact {
                    Ok(fact) => keys.known.extend(fact.map(|fact| (key, fact))),
                    Err(Stall::Wait) => waiting = true,
                    Err(refused) => return Err(refused),
                }
                keys.of_message.insert(index, key);
            }
        }
        if waiting { Err(Stall::Wait) } else { Ok(keys) }
    }

    /// What is the same for every spelling of a destination, and what it was before this spelling
    /// became an alias.
    fn scopes(&self, to: &Destination) -> (FactKey, FactKey) {
        let addresses = match to {
            Destination::One(address) => std::slice::from_ref(address),
            Destination::List(addresses) => addresses,
            Destination::Group { .. } => return (FactKey::of(to), FactKey::of(to)),
        };
        let scope = |spell: &dyn Fn(&Host) -> Host| {
            let spelled = addresses.iter().map(|Address { host, queue }| {
                (if self.is_here(host) { Host::local() } else { spell(host) }, queue)
            });
            FactKey::of(&spelled.collect::<BTreeSet<_>>())
        };
        (scope(&|host| self.lane_host(host)), scope(&Host::unaliased))
    }

    pub(super) fn forget_answers(&mut self, keys: &Keys) {
        keys.of_message.values().for_each(|key| self.forget_answer(key));
    }
}

impl Keys {
    /// What becomes of a message whose key has been used.
    pub(super) fn repeated(&self, index: u32, message: &Message) -> Option<Exception> {
        let Fact::Key { id, content, .. } = self.known.get(self.of_message.get(&index)?)? else {
            return None;
        };
        if *content == fingerprint(message) {
            return Some(Exception::Duplicate(*id));
        }
        let key = quoted(message.properties().key.as_deref().unwrap_or_default());
        let text = format!(
            "the key {key} was used for another message ({id}); give each message its own key"
        );
        Some(Exception::Refused(Error::new(ErrorCode::KeyConflict, text)))
    }

    pub(super) fn accept(&mut self, index: u32, message: &Message, id: MessageId, expires: u64) {
        if let Some(key) = self.of_message.get(&index) {
            let fact = Fact::Key { id, content: fingerprint(message), expires };
            self.known.insert(*key, fact);
            self.new.push((*key, fact));
        }
    }
}

/// Of the body and the label. Headers and timers may differ from one try to the next.
fn fingerprint(message: &Message) -> u64 {
    let mut label = Vec::new();
    wire::put(&mut label, &message.properties().label);
    xxh3_64_with_seed(&message.body, xxh3_64(&label))
}
