//! The description of a service, which its host publishes on its queue as JSON.
//!
//! `docs/contracts.md` is the format.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Error;

/// The operations that a service offers, and the types of their arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    /// The name of the service's trait or interface.
    pub name: String,
    /// Its documentation, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// How the service prefers calls to be written.
    #[serde(default)]
    pub encoding: Encoding,
    /// In the order in which the service declares them.
    pub operations: Vec<Operation>,
    /// The schemas that `$ref` names.
    #[serde(rename = "$defs", default, skip_serializing_if = "Map::is_empty")]
    pub definitions: Map<String, Value>,
}

/// One kind of call. It is one-way, so it has no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// What a call has as its label.
    pub name: String,
    /// Its documentation, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// In the order of the operation's signature.
    #[serde(default)]
    pub arguments: Vec<Argument>,
}

/// One member of a call's body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    /// A host matches it without regard to letter case and word separators.
    pub name: String,
    /// Whether a call that leaves it out cannot be read.
    pub required: bool,
    /// The JSON Schema of its value.
    pub schema: Value,
}

impl Contract {
    /// The operation that a call with this label reaches.
    pub fn operation(&self, label: &str) -> Option<&Operation> {
        let name = short_name(label);
        self.operations.iter().find(|operation| same_name(short_name(&operation.name), name))
    }

    /// Refuses names that a call could not tell apart.
    pub fn check(&self) -> Result<(), Error> {
        self.check_distinct(self.operations.iter().map(|operation| short_name(&operation.name)))?;
        self.operations.iter().try_for_each(|operation| {
            self.check_distinct(operation.arguments.iter().map(|argument| argument.name.as_str()))
        })
    }

    fn check_distinct<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        let mut seen = HashMap::new();
        for name in names {
            if let Some(earlier) = seen.insert(folded(name).collect::<String>(), name) {
                return Err(Error::invalid(format!(
                    "contract {} has both {earlier:?} and {name:?}, which are one name in a call; \
                     rename one",
                    self.name
                )));
            }
        }
        Ok(())
    }
}

/// How a call's arguments are written. A host reads both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// An object with a member for each argument.
    #[default]
    Json,
    /// A list of names and values in postcard, which is smaller and faster between Rust programs.
    Postcard,
}

impl Encoding {
    /// The `content_type` of a message whose body is in this encoding.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Postcard => "application/x-postcard",
        }
    }

    /// The encoding that a content type names. Parameters such as `charset` are ignored.
    pub fn of_content_type(content_type: &str) -> Option<Self> {
        let essence = content_type.split(';').next()?.trim();
        [Self::Json, Self::Postcard]
            .into_iter()
            .find(|encoding| essence.eq_ignore_ascii_case(encoding.content_type()))
    }
}

/// Whether two names differ only in letter case and word separators.
pub fn same_name(one: &str, other: &str) -> bool {
    one == other || folded(one).eq(folded(other))
}

/// An operation's name without its namespace and contract.
pub fn short_name(operation: &str) -> &str {
    operation.rsplit(['/', '.', ':']).next().unwrap_or(operation)
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !matches!(letter, '_' | '-' | ' ')).flat_map(char::to_lowercase)
}
