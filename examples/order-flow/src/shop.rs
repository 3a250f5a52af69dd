//! The shop: an outbox table in place of a transaction that spans the database and the queue.
//!
//! An order and its outbox row are written in one SQLite transaction. The relay sends each row under
//! its key and then deletes it. After a crash between the two it sends the row again, and the node
//! stores nothing new.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::Connection;
use waypost_client::{Address, Client, Configuration, Outcome, ServiceHost};

use crate::contracts::{Order, OrdersClient, Replies, RepliesDispatcher};

const RELAY_PAUSE: Duration = Duration::from_millis(200);
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (
        number INTEGER PRIMARY KEY, item TEXT NOT NULL, count INTEGER NOT NULL, state TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS outbox (key TEXT PRIMARY KEY, number INTEGER NOT NULL);";

pub(crate) struct Shop(Mutex<Connection>);

impl Shop {
    pub(crate) fn open() -> rusqlite::Result<Self> {
        let database = Connection::open("shop.db")?;
        database.execute_batch(TABLES)?;
        Ok(Self(Mutex::new(database)))
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn order(&self, item: &str, count: u32) -> anyhow::Result<()> {
        let mut database = self.database();
        let both = database.transaction()?;
        both.execute("INSERT INTO orders VALUES (NULL, ?, ?, 'placed')", (item, count))?;
        let number = both.last_insert_rowid();
        both.execute("INSERT INTO outbox VALUES (hex(randomblob(16)), ?)", [number])?;
        both.commit()?;
        println!("order {number} is placed");
        Ok(())
    }

    pub(crate) fn list(&self) -> anyhow::Result<()> {
        let database = self.database();
        let mut query = database.prepare(
            "SELECT format('%d: %d %s, %s', number, count, item, state) FROM orders ORDER BY number",
        )?;
        for line in query.query_map([], |row| row.get::<_, String>(0))? {
            println!("{}", line?.escape_debug());
        }
        Ok(())
    }

    fn outbox(&self) -> rusqlite::Result<Vec<(String, Order)>> {
        let database = self.database();
        let mut query = database.prepare(
            "SELECT key, number, item, count FROM outbox JOIN orders USING (number) ORDER BY number",
        )?;
        let rows = query.query_map([], |row| {
            Ok((row.get(0)?, Order { number: row.get(1)?, item: row.get(2)?, count: row.get(3)? }))
        });
        rows?.collect()
    }

    async fn relay(&self, hq: OrdersClient, replies: Address) -> anyhow::Result<()> {
        loop {
            for (key, order) in self.outbox()? {
                let keyed = hq.with(|call| {
                    call.key = Some(key.clone());
                    call.reply_to = Some(replies.clone());
                });
                match keyed.place(order).await {
                    Ok(_) => self.database().execute("DELETE FROM outbox WHERE key = ?", [key])?,
                    Err(error) if error.may_pass() => break,
                    Err(error) => return Err(error.into()),
                };
            }
            tokio::time::sleep(RELAY_PAUSE).await;
        }
    }

    /// Setting a state twice does no harm, so a reply may come again.
    fn set_state(&self, number: u32, state: &str) -> Outcome {
        self.database().execute("UPDATE orders SET state = ? WHERE number = ?", (state, number))?;
        println!("order {number}: {}", state.escape_debug());
        Ok(())
    }
}

impl Replies for Shop {
    async fn shipped(&self, number: u32, total_cents: u64) -> Outcome {
        let (whole, cents) = (total_cents / 100, total_cents % 100);
        self.set_state(number, &format!("shipped for {whole}.{cents:02}"))
    }

    async fn refused(&self, number: u32, reason: String) -> Outcome {
        self.set_state(number, &format!("refused: {reason}"))
    }
}

pub(crate) async fn run(client: Client, endpoints: &Configuration) -> anyhow::Result<()> {
    let hq = OrdersClient::new(client.clone(), endpoints.client("orders")?);
    let replies = endpoints.service("replies")?;
    let (outbox, reply_to) = (Shop::open()?, replies.address.clone());
    let host = ServiceHost::new(client).serve(replies, RepliesDispatcher(Shop::open()?));
    tokio::select! {
        stopped = host.run() => Ok(stopped?),
        failed = outbox.relay(hq, reply_to) => failed,
    }
}
