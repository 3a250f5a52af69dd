//! Headquarters: a service, and a poison handler for the orders that it cannot take.

use waypost_client::{Call, Client, Configuration, Endpoint, Outcome, ServiceHost};

use crate::contracts::{Order, Orders, OrdersDispatcher, PicksClient, RepliesClient};

const PRICES_CENTS: [(&str, u64); 3] = [("apples", 120), ("flour", 90), ("tea", 450)];

struct Pricing {
    warehouse: Endpoint,
}

impl Orders for Pricing {
    async fn place(&self, call: &Call, order: Order) -> Outcome {
        let listed = PRICES_CENTS.iter().find(|(item, _)| *item == order.item);
        let (_, price) = listed.ok_or_else(|| format!("there is no price for {}", order.item))?;
        let total = price * u64::from(order.count);
        // Sent through `call`, the pick is stored together with the order's completion.
        PicksClient::new(call, self.warehouse.clone())
            .with(|pick| pick.reply_to.clone_from(&call.properties().reply_to))
            .pick(order, total)?;
        Ok(())
    }
}

/// The same contract on `orders;poison`.
struct Apologies;

impl Orders for Apologies {
    async fn place(&self, call: &Call, order: Order) -> Outcome {
        let reason = call.last_error().unwrap_or("it was set aside").to_owned();
        Ok(RepliesClient::new(call, call.reply_to()?).refused(order.number, reason)?)
    }
}

pub(crate) async fn run(client: Client, endpoints: &Configuration) -> anyhow::Result<()> {
    let pricing = Pricing { warehouse: endpoints.client("picks")? };
    let host = ServiceHost::new(client)
        .serve(endpoints.service("orders")?, OrdersDispatcher(pricing))
        .serve(endpoints.service("failed-orders")?, OrdersDispatcher(Apologies));
    Ok(host.run().await?)
}
