//! Taking the next connection from a listener.

use std::io;
use std::time::Duration;

/// After a failure such as too many open files, which would otherwise repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

/// Tries until there is one.
pub(crate) async fn next_connection<T, F>(accept: impl Fn() -> F) -> T
where
    F: Future<Output = io::Result<T>>,
{
    loop {
        if let Ok(connection) = accept().await {
            return connection;
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
