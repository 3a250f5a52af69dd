//! The document that a host publishes on its queue.

use std::collections::HashMap;

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use waypost_api::{Command, Reply};

use super::names::folded;
use super::reading::when_missing;
use super::{Encoding, same_name, short_name};
use crate::{Address, Client, Error, ErrorCode, QueueName, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default)]
    pub encoding: Encoding,
    pub operations: Vec<Operation>,
    /// The schemas that `$ref` names.
    #[serde(rename = "$defs", default, skip_serializing_if = "Map::is_empty")]
    pub definitions: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default)]
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub required: bool,
    pub schema: Value,
}

impl Contract {
    /// The operation that a call with this label reaches.
    pub fn operation(&self, label: &str) -> Option<&Operation> {
        let name = short_name(label);
        self.operations.iter().find(|operation| same_name(short_name(&operation.name), name))
    }

    /// Refuses names that a call could not tell apart.
    pub fn check(&self) -> Result<()> {
        self.check_distinct(self.operations.iter().map(|operation| short_name(&operation.name)))?;
        self.operations.iter().try_for_each(|operation| {
            self.check_distinct(operation.arguments.iter().map(|argument| argument.name.as_str()))
        })
    }

    fn check_distinct<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut seen = HashMap::new();
        for name in names {
            if let Some(earlier) = seen.insert(folded(name).collect::<String>(), name) {
                return Err(invalid(format!(
                    "contract {} has both {earlier:?} and {name:?}, which are one name in a call; \
                     rename one",
                    self.name
                )));
            }
        }
        Ok(())
    }
}

fn invalid(cause: String) -> Error {
    Error::refused(ErrorCode::Invalid, cause)
}

impl Client {
    /// The contract that a host has published, on this machine or on any member.
    pub async fn contract(&self, address: Address) -> Result<Contract> {
        let Reply::Contract(json) = self.call(Command::ReadContract(address.clone())).await? else {
            return Err(Error::unexpected_reply());
        };
        let contract: Contract = serde_json::from_str(&json).map_err(|cause| {
            invalid(format!("what is published on {address} is not a contract: {cause}"))
        })?;
        contract.check().map(|()| contract)
    }

    pub async fn publish_contract(&self, queue: QueueName, contract: &Contract) -> Result<()> {
        contract.check()?;
        let contract =
            serde_json::to_string(contract).map_err(|cause| invalid(cause.to_string()))?;
        self.call(Command::PublishContract { queue, contract }).await.map(drop)
    }
}

/// Builds a [`Contract`] from Rust types.
#[derive(Debug)]
pub struct Describer {
    contract: Contract,
    schemas: SchemaGenerator,
}

impl Describer {
    pub fn new(name: &str, documentation: &[&str], encoding: Encoding) -> Self {
        let description = joined(documentation);
        let contract = Contract { name: name.into(), description, encoding, ..Contract::default() };
        Self { contract, schemas: SchemaGenerator::default() }
    }

    #[must_use]
    pub fn operation(mut self, name: &str, documentation: &[&str]) -> Self {
        let (name, description) = (name.into(), joined(documentation));
        self.contract.operations.push(Operation { name, description, arguments: Vec::new() });
        self
    }

    /// Adds to the latest operation.
    #[must_use]
    pub fn argument<T: JsonSchema + DeserializeOwned>(mut self, name: &str) -> Self {
        let schema = self.schemas.subschema_for::<T>().into();
        let required = when_missing::<T>().is_none();
        if let Some(operation) = self.contract.operations.last_mut() {
            operation.arguments.push(Argument { name: name.into(), required, schema });
        }
        self
    }

    pub fn finish(mut self) -> Contract {
        Contract { definitions: self.schemas.take_definitions(true), ..self.contract }
    }
}

fn joined(documentation: &[&str]) -> Option<String> {
    let lines: Vec<&str> = documentation.iter().map(|line| line.trim()).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
