//! `lock-service [APP.CONFIG]`: writes calls to `log.txt` and to the screen, until Ctrl-C.

use std::collections::HashSet;
use std::env;

use lock_messages::{LockService, LockServiceDispatcher};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use waypost_client::{Call, Client, Configuration, DateTime, Outcome, ServiceHost, location};

const APP_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/service/app.config");

struct Log {
    file: File,
    /// A call comes again if the service dies between writing it and settling it.
    written_ids: HashSet<String>,
}

struct Logger(Mutex<Log>);

impl LockService for Logger {
    async fn send_lock_message(&self, call: &Call, msg: String, send_date: DateTime) -> Outcome {
        let (mut log, id) = (self.0.lock().await, call.id().to_string());
        if !log.written_ids.contains(&id) {
            let (text, now) = (one_line(&msg), DateTime::now());
            let line = format!("{text}\treceived {now:.3}\tsent {send_date:.3}\t{id}\n");
            log.file.write_all(line.as_bytes()).await?;
            log.file.flush().await?;
            log.written_ids.insert(id);
        }
        Ok(log.file.sync_data().await?)
    }

    async fn send_to_output_window(&self, msg: String, send_date: DateTime) {
        println!("{}\tsent {send_date:.3}", one_line(&msg));
    }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let path = env::args_os().nth(1).unwrap_or(APP_CONFIG.into());
    let endpoint = Configuration::load(path)?.with_waypost_defaults().service("ILockService")?;

    let mut file = File::options().read(true).append(true).create(true).open("log.txt").await?;
    let mut lines = String::new();
    file.read_to_string(&mut lines).await?;
    let ids = lines.lines().filter_map(|line| line.rsplit('\t').next());
    let logger = Logger(Mutex::new(Log { file, written_ids: ids.map(Into::into).collect() }));

    let client = Client::connect(location::default_data()).await?;
    eprintln!("serving {}; Ctrl-C stops", endpoint.address);
    Ok(ServiceHost::new(client).serve(endpoint, LockServiceDispatcher(logger)).run().await?)
}
