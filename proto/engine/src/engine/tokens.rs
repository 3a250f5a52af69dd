//! Creating, listing and revoking tokens.

use waypost_api::text::quoted;
use waypost_api::{Error, ErrorCode, Reply, Rights, TokenHash, TokenView};
use waypost_storage::record::Change;

use super::Engine;

const TOKENS: usize = 10_000;

impl Engine {
    pub(super) fn list_tokens(&self) -> Vec<TokenView> {
        let mut tokens: Vec<TokenView> = self.state.tokens.values().cloned().collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    pub(super) fn create_token(
        &mut self,
        name: &str,
        hash: TokenHash,
        rights: &Rights,
    ) -> Result<Reply, Error> {
        let name = waypost_api::text::trimmed(name);
        let cause = if name.is_empty()
            || name.chars().count() > 124
            || name.chars().any(char::is_control)
        {
            "a token's name has 1 to 124 characters, and no control characters".into()
        } else if rights.queues.as_ref().is_some_and(Vec::is_empty) {
            "this token would allow nothing; name a queue, or leave the list out".into()
        } else if self
            .state
            .tokens
            .iter()
            .any(|(known, token)| token.name == name || *known == hash)
        {
            format!("there is a token named {}; revoke it, or choose another name", quoted(name))
        } else if self.state.tokens.len() >= TOKENS {
            format!("a node keeps at most {TOKENS} tokens; revoke some")
        } else {
            let token =
                TokenView { name: name.into(), rights: rights.clone(), created_at: self.now.wall };
            self.record(Change::Token { hash, token: Some(token) });
            return Ok(Reply::Done);
        };
        Err(Error::invalid(cause))
    }

    pub(super) fn revoke_token(&mut self, name: &str) -> Result<Reply, Error> {
        let found = self
            .state
            .tokens
            .iter()
            .find(|(_, token)| token.name == waypost_api::text::trimmed(name));
        let Some(hash) = found.map(|(hash, _)| *hash) else {
            return Err(Error::new(
                ErrorCode::NotFound,
                format!("there is no token named {}", quoted(name)),
            ));
        };
        self.record(Change::Token { hash, token: None });
        Ok(Reply::Done)
    }
}
