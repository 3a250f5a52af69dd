//! `waypost contract`: what a service has published, and clients made from it.

use std::path::PathBuf;

use anyhow::Context as _;
use waypost_client::Address;
use waypost_client::contract::Contract;
use waypost_codegen::model::{self, Model};

use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Format, Table, write_out};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a service's operations and types; --json prints their JSON Schemas
    Show {
        /// The service's queue, on this machine or any member
        address: Address,
        #[command(flatten)]
        format: Format,
    },
    /// Write the source of a client
    Generate {
        /// The service's queue, on this machine or any member
        address: Address,
        /// The client's language
        #[arg(long, ignore_case = true, default_value = "rust")]
        lang: Language,
        /// Write this file, unless it holds something that was not generated [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Csharp,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    match arguments.action {
        Action::Show { address, format } => {
            let contract = client.contract(address).await?;
            let table = if format.json { Table::default() } else { outline(&contract)? };
            format.print(&contract, |_| table)
        }
        Action::Generate { address, lang, out } => {
            let model = Model::of(&client.contract(address).await?)?;
            let source = match lang {
                Language::Rust => waypost_codegen::rust_source(&model)?,
                Language::Csharp => waypost_codegen::csharp_source(&model)?,
            };
            let Some(out) = out else { return write_out(source.as_bytes()) };
            waypost_codegen::save(&source, &out)
                .with_context(|| format!("cannot write {}", out.display()))?;
            Ok(Outcome::Done)
        }
    }
}

fn outline(contract: &Contract) -> anyhow::Result<Table> {
    let model = Model::of(contract)?;
    let mut table = Table::default();
    table.row(&[&contract.name, &model.description]);
    let mut operations = Table::new("OPERATION DESCRIPTION");
    for operation in &model.operations {
        let arguments = model::listed(&operation.arguments);
        operations.row(&[&format!("{}({arguments})", operation.name), &operation.description]);
    }
    table.append(&operations);
    if !model.definitions.is_empty() {
        let mut types = Table::new("TYPE IS");
        for definition in &model.definitions {
            types.row(&[&definition.name, &definition.shape]);
        }
        table.append(&types);
    }
    Ok(table)
}
