//! An order goes from the shop to headquarters and the warehouse, and its answer back to the shop.

mod contracts;
mod hq;
mod shop;
mod warehouse;

use std::path::PathBuf;

use clap::Parser;
use waypost_client::{Client, Configuration, location};

use crate::shop::Shop;

/// One machine's part in the order flow
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/endpoints.toml"))]
    endpoints: PathBuf,
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Write an order to shop.db; needs no node
    Order { item: String, count: u32 },
    /// Print the orders in shop.db
    List,
    /// Send the shop's outbox, and take replies
    Shop,
    /// Price orders, and answer those that fail
    Hq,
    /// Ship orders
    Warehouse,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let Arguments { endpoints, part } = Arguments::parse();
    let endpoints = Configuration::load(endpoints)?;
    let connect = || Client::connect(location::default_data());
    match part {
        Part::Order { item, count } => Shop::open()?.order(&item, count),
        Part::List => Shop::open()?.list(),
        Part::Shop => shop::run(connect().await?, &endpoints).await,
        Part::Hq => hq::run(connect().await?, &endpoints).await,
        Part::Warehouse => warehouse::run(connect().await?, &endpoints).await,
    }
}
