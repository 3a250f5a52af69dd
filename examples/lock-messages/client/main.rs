//! `lock-client [APP.CONFIG]`: calls both operations for each line typed.

use std::{env, io};

use lock_messages::LockServiceClient;
use waypost_client::{Configuration, DateTime, blocking, location};

const APP_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/client/app.config");

fn main() -> anyhow::Result<()> {
    let path = env::args_os().nth(1).unwrap_or(APP_CONFIG.into());
    let endpoint = Configuration::load(path)?.with_waypost_defaults().client("ILockService")?;
    let client = blocking::Client::connect(location::default_data())?;
    eprintln!("type lines for {}", endpoint.address);

    let service = LockServiceClient::new(client, endpoint);
    for line in io::stdin().lines() {
        let (line, now) = (line?, DateTime::now());
        service.send_lock_message(line.clone(), now)?;
        service.send_to_output_window(line, now)?;
    }
    Ok(())
}
