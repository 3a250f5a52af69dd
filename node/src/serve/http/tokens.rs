//! Creating, listing and revoking tokens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use waypost_api::{Caller, Command, MachineName, Rights, TokenView};

use super::asker::{Asker, ask};
use super::extract::{Json, Path, object};
use super::problem::{Answer, json};
use crate::Token;

/// List the tokens, without their secrets
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens",
    responses((status = OK, description = "By name", body = Vec<TokenView>)))]
pub(super) async fn list_tokens(asker: Asker) -> Answer {
    json(&ask!(asker, Command::ListTokens, Tokens))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    name: String,
    #[serde(deserialize_with = "object")]
    rights: Rights,
}

#[derive(Serialize, ToSchema)]
struct Secret {
    token: String,
}

/// Create a token
#[utoipa::path(post, path = "/v1/tokens", tag = "tokens", request_body = NewToken,
    responses((status = OK, description = "Its secret, which is never shown again", body = Secret)))]
pub(super) async fn create_token(asker: Asker, Json(new): Json<NewToken>) -> Answer {
    let Token { secret, hash } = Token::generate()?;
    asker.call(Command::CreateToken { name: new.name, hash, rights: new.rights }).await?;
    json(&Secret { token: secret })
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "tokens", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn revoke_token(asker: Asker, Path(name): Path<String>) -> Answer {
    asker.done(Command::RevokeToken(name)).await
}

#[derive(Serialize, ToSchema)]
struct Welcome {
    machine: MachineName,
    max_message_bytes: u64,
    /// Null for the token in `http.json` and for the console's, which have every right.
    token: Option<TokenView>,
    /// Where `token` is null, who the node's log says is calling, such as `the console of ada`.
    local_caller: Option<String>,
}

/// Name the node, and say what the token may do
#[utoipa::path(get, path = "/v1/whoami", tag = "tokens",
    responses((status = OK, description = "The token is good", body = Welcome)))]
pub(super) async fn who_am_i(asker: Asker) -> Answer {
    let token = ask!(asker, Command::WhoAmI, Tokens).pop();
    let node = asker.node.welcome();
    let local_caller = match asker.caller {
        Caller::Local(name) => Some(name),
        Caller::Token(_) | Caller::Machine(_) => None,
    };
    let machine = node.machine;
    let max_message_bytes = node.max_message_bytes;
    json(&Welcome { machine, max_message_bytes, token, local_caller })
}
