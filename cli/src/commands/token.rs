//! `waypost token`: the secrets that let programs in over HTTP and AMQP.

use anyhow::bail;
use serde_json::json;
use waypost_api::{Command, QueueName, Reply, Rights, TokenView};
use waypost_node::Token;

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, Table, joined, relative};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tokens and their rights
    List,
    /// Print a new token; the node keeps only its hash
    Create {
        /// Stands for its holder in the log
        name: String,
        /// What it may do, with commas between
        #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "send,receive")]
        rights: Vec<Right>,
        /// Only queues of these names, on any machine [default: every queue, and the node itself]
        #[arg(long, visible_alias = "queue", value_name = "NAMES", value_delimiter = ',')]
        queues: Option<Vec<QueueName>>,
    },
    /// End a token at once
    Revoke { name: String },
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Right {
    /// Send messages
    Send,
    /// Receive, peek and settle
    Receive,
    /// Change queues and their messages; without --queues also peers, members and tokens
    Manage,
    /// See counts, states and metrics, as every token may
    Monitor,
    /// All of these
    All,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let format = arguments.format;
    match arguments.action.unwrap_or(Action::List) {
        Action::List => match client.call(Command::ListTokens).await? {
            Reply::Tokens(tokens) => format.print(tokens.as_slice(), list),
            _ => bail!("the node answered without tokens; use matching versions"),
        },
        Action::Create { name, rights, queues } => {
            let has = |right| rights.contains(&right) || rights.contains(&Right::All);
            let [send, receive, manage] = [Right::Send, Right::Receive, Right::Manage].map(has);
            let rights = Rights { send, receive, manage, queues };
            let (may, queues) = described(&rights);
            let Token { secret, hash } = Token::generate()?;
            client.call(Command::CreateToken { name, hash, rights }).await?;
            notice(format!("the token is shown only now; rights: {may}; queues: {queues}"));
            format.print(&json!({ "token": secret }), |_| Table::line(&secret))
        }
        Action::Revoke { name } => {
            client.call(Command::RevokeToken(name.clone())).await?;
            format.print_count(1, format!("revoked the token {name}"))
        }
    }
}

/// The rights, and the queues.
fn described(rights: &Rights) -> (String, String) {
    let named = [(rights.send, "send"), (rights.receive, "receive"), (rights.manage, "manage")];
    let held: Vec<&str> = named.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect();
    let may = if held.is_empty() { "monitor".into() } else { joined(&held) };
    (may, rights.queues.as_deref().map_or("all".into(), joined))
}

fn list(tokens: &[TokenView]) -> Table {
    let mut table = Table::new("TOKEN RIGHTS QUEUES CREATED");
    for token in tokens {
        let (may, queues) = described(&token.rights);
        table.row(&[&token.name, &may, &queues, &relative(Some(token.created_at))]);
    }
    table
}
