//! Making, publishing and reading the description of a service's contract.

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use waypost_api::{Command, Reply};

use super::reading::when_missing;
use super::{Argument, Contract, Encoding, Operation};
use crate::{Address, Client, Error, ErrorCode, QueueName, Result};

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
        contract.check()?;
        Ok(contract)
    }

    /// Stores a contract with a local queue, in place of any earlier one, for callers to read.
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
    /// Begins a contract without operations. `documentation` is the lines of its doc comment.
    pub fn new(name: &str, documentation: &[&str], encoding: Encoding) -> Self {
        let description = joined(documentation);
        let contract = Contract { name: name.into(), description, encoding, ..Contract::default() };
        Self { contract, schemas: SchemaGenerator::default() }
    }

    /// Adds an operation, which the following calls of [`Self::argument`] belong to.
    #[must_use]
    pub fn operation(mut self, name: &str, documentation: &[&str]) -> Self {
        let name = name.into();
        let description = joined(documentation);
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

    /// Returns the contract, with the schemas of all named types that its arguments use.
    pub fn finish(mut self) -> Contract {
        Contract { definitions: self.schemas.take_definitions(true), ..self.contract }
    }
}

fn joined(documentation: &[&str]) -> Option<String> {
    let lines: Vec<&str> = documentation.iter().map(|line| line.trim()).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}
