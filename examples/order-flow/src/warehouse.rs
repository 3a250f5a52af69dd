//! The warehouse: it answers a shop that it has never been told about.

use waypost_client::{Call, Client, Configuration, Outcome, ServiceHost};

use crate::contracts::{Order, Picks, PicksDispatcher, RepliesClient};

struct Shipping;

impl Picks for Shipping {
    async fn pick(&self, call: &Call, order: Order, total_cents: u64) -> Outcome {
        println!("shipping {} of {:?} for order {}", order.count, order.item, order.number);
        Ok(RepliesClient::new(call, call.reply_to()?).shipped(order.number, total_cents)?)
    }
}

pub(crate) async fn run(client: Client, endpoints: &Configuration) -> anyhow::Result<()> {
    let picks = endpoints.service("picks")?;
    Ok(ServiceHost::new(client).serve(picks, PicksDispatcher(Shipping)).run().await?)
}
