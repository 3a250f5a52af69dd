//! The file from which a program on the node's machine learns the API's address and a token.

use std::error::Error;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use axum::http::Request;
use axum::http::header::{AUTHORIZATION, HOST};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::console::Ticket;
use crate::folder::{Folder, read_if_there};
use crate::{NodeError, platform};

/// In the data folder while the node runs.
pub const HTTP_FILE: &str = "http.json";
const PORT_FILE: &str = "http-port";
const TICKET_TIME: Duration = Duration::from_secs(10);

/// The content of [`HTTP_FILE`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpAccess {
    /// On loopback, without a closing slash.
    pub url: String,
    /// Has every right, as the local socket does. The node draws a new one at each start.
    pub token: String,
}

impl HttpAccess {
    /// `None` unless a node runs on `data` with HTTP on.
    pub fn of_folder(data: &Path) -> Result<Option<Self>, NodeError> {
        let path = data.join(HTTP_FILE);
        let parse = |text: String| {
            serde_json::from_str(&text).map_err(|_| {
                NodeError::Invalid(format!("{} is damaged; restart the node", path.display()))
            })
        };
        read_if_there(&path)?.map(parse).transpose()
    }

    /// A link that signs one browser in to the console, within two minutes. The node's log calls
    /// that console `user`'s.
    pub async fn console_link(&self, user: &str) -> Result<String, NodeError> {
        let url = &self.url;
        let cause = match timeout(TICKET_TIME, self.ask_for_ticket(user)).await {
            Ok(Ok(Ticket { ticket })) => return Ok(format!("{url}/#ticket={ticket}")),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "no answer".into(),
        };
        Err(NodeError::Failed(format!("cannot sign in at {url}: {cause}; see `waypost status`")))
    }

    async fn ask_for_ticket(&self, user: &str) -> Result<Ticket, Box<dyn Error + Send + Sync>> {
        let address: SocketAddr = self.url.trim_start_matches("http://").parse()?;
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let user = utf8_percent_encode(user, NON_ALPHANUMERIC);
        let request = Request::post(format!("/v1/console/tickets?user={user}"))
            .header(HOST, address.to_string())
            .header(AUTHORIZATION, format!("Bearer {}", self.token));
        let response = sender.send_request(request.body(String::new())?).await?;
        if !response.status().is_success() {
            return Err(response.status().to_string().into());
        }
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    }
}

impl fmt::Debug for HttpAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpAccess").field("url", &self.url).finish_non_exhaustive()
    }
}

/// Removes the file when it is dropped, so that programs do not call whoever has the port next.
pub(super) struct Published(PathBuf);

impl Drop for Published {
    fn drop(&mut self) {
        withdraw(&self.0);
    }
}

/// Never fails: a node must start on a full disk, so that it can be drained.
pub(super) fn publish(folder: &Folder, access: &HttpAccess, port: u16) -> Published {
    if last_port(folder) != Some(port) {
        let _ = folder.write(PORT_FILE, &format!("{port}\n"));
    }
    let path = folder.path().join(HTTP_FILE);
    let written = folder
        .write_secret(HTTP_FILE, &format!("{}\n", serde_json::json!(access)))
        .and_then(|()| platform::share_with_group(&path).map_err(NodeError::file("share", &path)));
    if let Err(cause) = written {
        tracing::error!(%cause, "programs need `waypost token create` to use HTTP in this run");
    }
    Published(folder.path().to_owned())
}

pub(super) fn withdraw(data: &Path) {
    // A file that stays holds a token that is no longer good.
    let _ = fs::remove_file(data.join(HTTP_FILE));
}

pub(super) fn last_port(folder: &Folder) -> Option<u16> {
    folder.read(PORT_FILE).ok()??.trim().parse().ok()
}
