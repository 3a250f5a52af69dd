//! Creating, listing and revoking the tokens of HTTP and AMQP clients.

use waypost_api::text::{quoted, trimmed};
use waypost_api::{Error, ErrorCode, Reply, Rights, TokenHash, TokenView};
use waypost_storage::record::Change;
use waypost_storage::state::State;

use crate::cx::Cx;

const TOKENS: usize = 10_000;
const NAME_CHARACTERS: usize = 124;

pub(crate) fn list(state: &State) -> Vec<TokenView> {
    let mut tokens: Vec<TokenView> = state.tokens.values().cloned().collect();
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    tokens
}

/// Stores a token. Only its hash reaches the node, so the store never holds a usable secret.
pub(crate) fn create(
    name: &str,
    hash: TokenHash,
    rights: &Rights,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    let name = trimmed(name);
    validate(name, hash, rights, cx.state()).map_err(Error::invalid)?;
    let token =
        TokenView { name: name.into(), rights: rights.clone(), created_at: cx.env.now.wall };
    cx.storage.record(Change::Token { hash, token: Some(token) });
    Ok(Reply::Done)
}

fn validate(name: &str, hash: TokenHash, rights: &Rights, state: &State) -> Result<(), String> {
    let length = name.chars().count();
    if !(1..=NAME_CHARACTERS).contains(&length) || name.chars().any(char::is_control) {
        return Err(format!(
            "a token's name has 1 to {NAME_CHARACTERS} characters, and no control characters"
        ));
    }
    if rights.queues.as_ref().is_some_and(Vec::is_empty) {
        return Err("this token would allow nothing; name a queue, or leave the list out".into());
    }
    if state.tokens.iter().any(|(known, token)| token.name == name || *known == hash) {
        return Err(format!(
            "there is a token named {}; revoke it, or choose another name",
            quoted(name)
        ));
    }
    if state.tokens.len() >= TOKENS {
        return Err(format!("a node keeps at most {TOKENS} tokens; revoke some"));
    }
    Ok(())
}

pub(crate) fn revoke(name: &str, cx: &mut Cx) -> Result<Reply, Error> {
    let found = cx.state().tokens.iter().find(|(_, token)| token.name == trimmed(name));
    let Some((&hash, _)) = found else {
        let text = format!("there is no token named {}", quoted(name));
        return Err(Error::new(ErrorCode::NotFound, text));
    };
    cx.storage.record(Change::Token { hash, token: None });
    Ok(Reply::Done)
}
