//! The order flow on three nodes.

use tokio::process::{Child, Command};
use waypost_testkit::{Cluster, Result};

fn program(cluster: &Cluster) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_order-flow"));
    command.current_dir(cluster.folder()).kill_on_drop(true);
    command
}

fn start(cluster: &Cluster, part: &str) -> Result<Child> {
    Ok(program(cluster).env("WAYPOST_DATA", cluster.data(part)?).arg(part).spawn()?)
}

async fn run(cluster: &Cluster, line: &str) -> Result<String> {
    let output = program(cluster).args(line.split(' ')).output().await?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn each_order_is_answered_once_though_the_outbox_is_sent_twice() -> Result {
    let cluster = Cluster::start(["hq", "shop", "warehouse"]).await?;
    for order in ["order tea 2", "order caviar 1", "order flour 10"] {
        run(&cluster, order).await?;
    }
    let (database, copy) = (cluster.folder().join("shop.db"), cluster.folder().join("copy.db"));
    std::fs::copy(&database, &copy)?;

    // The shop sends its outbox during an outage, and dies before the rows are deleted.
    cluster.cut("shop", "hq")?;
    let (mut shop, node) = (start(&cluster, "shop")?, cluster.client("shop").await?);
    cluster.wait_until("all are sent", async || Ok(node.status().await?.outgoing == 3)).await?;
    shop.kill().await?;
    std::fs::rename(&copy, &database)?;

    let _parts = [start(&cluster, "shop")?, start(&cluster, "hq")?, start(&cluster, "warehouse")?];
    cluster.heal("shop", "hq")?;
    let answered = async || Ok(!run(&cluster, "list").await?.contains("placed"));
    cluster.wait_until("each order is answered", answered).await?;
    assert_eq!(
        run(&cluster, "list").await?,
        "1: 2 tea, shipped for 9.00\n\
         2: 1 caviar, refused: there is no price for caviar\n\
         3: 10 flour, shipped for 9.00\n"
    );

    let rows = rusqlite::Connection::open(&database)?;
    let is_sent = async || Ok(!rows.prepare("SELECT 1 FROM outbox")?.exists([])?);
    cluster.wait_until("the outbox is empty", is_sent).await?;
    cluster.wait_for_delivery("shop").await?;
    assert_eq!(cluster.client("hq").await?.status().await?.totals.arrived, 3);
    Ok(())
}
