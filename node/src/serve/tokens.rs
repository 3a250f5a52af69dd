//! Tokens' secrets. The engine keeps the hashes of those that operators create; the few that stand
//! for the local socket's rights are kept here, and end with the node's run.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tokio::time::Instant;
use waypost_api::{Caller, TokenHash};

use crate::files::without_byte_order_mark;
use crate::{NodeError, trust};

/// Lets scanners for leaked secrets know one.
const PREFIX: &str = "wp_";

/// A new token. Only its hash may be stored.
pub struct Token {
    /// What the holder sends. It is shown once, and never stored.
    pub secret: String,
    /// What the node stores, and compares a secret with.
    pub hash: TokenHash,
}

impl Token {
    /// Draws a new secret from the system's random numbers.
    pub fn generate() -> Result<Self, NodeError> {
        let secret = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(trust::random::<32>()?));
        Ok(Self { hash: hash(secret.as_bytes()), secret })
    }
}

/// A secret has 256 random bits, so a fast hash without salt is enough.
pub(crate) fn hash(secret: &[u8]) -> TokenHash {
    let secret = without_byte_order_mark(secret.trim_ascii());
    let digest = ring::digest::digest(&ring::digest::SHA256, secret);
    TokenHash(std::array::from_fn(|index| digest.as_ref()[index]))
}

/// Tokens with every right, for holders whom file permissions have let in.
#[derive(Default)]
pub(crate) struct LocalTokens(Mutex<BTreeMap<TokenHash, Holder>>);

struct Holder {
    name: String,
    /// `None` for as long as the node runs.
    until: Option<Instant>,
}

impl Holder {
    fn is_current(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() < until)
    }
}

impl LocalTokens {
    fn all(&self) -> MutexGuard<'_, BTreeMap<TokenHash, Holder>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the secret. `name` stands for its holder in logs and listings.
    pub(crate) fn issue(&self, name: String, life: Option<Duration>) -> Result<String, NodeError> {
        let token = Token::generate()?;
        let mut all = self.all();
        all.retain(|_, holder| holder.is_current());
        all.insert(token.hash, Holder { name, until: life.map(|life| Instant::now() + life) });
        Ok(token.secret)
    }

    /// Who holds the token with this hash. Only the engine knows whether a `Caller::Token` is good.
    pub(crate) fn caller(&self, hash: TokenHash) -> Caller {
        match self.all().get(&hash).filter(|holder| holder.is_current()) {
            Some(holder) => Caller::Local(holder.name.clone()),
            None => Caller::Token(hash),
        }
    }

    /// Ends a token that has a limited life. Returns its holder's name if it was still good.
    pub(crate) fn withdraw(&self, hash: TokenHash) -> Option<String> {
        let mut all = self.all();
        all.get(&hash)?.until?;
        all.remove(&hash).filter(Holder::is_current).map(|holder| holder.name)
    }
}
