//! Where a machine's node keeps its data, and how a program reaches it there.

use std::io;
use std::path::Path;

use interprocess::local_socket::GenericFilePath;
use interprocess::local_socket::tokio::prelude::*;
pub use waypost_api::location::*;

/// A connection to a node: a Unix socket or a named pipe.
pub type Stream = interprocess::local_socket::tokio::Stream;

/// Connects to the node that runs on `data`.
///
/// `NotFound` and `ConnectionRefused` mean that none runs there.
pub async fn connect(data: &Path) -> io::Result<Stream> {
    let socket = Socket::of(data)?;
    Stream::connect(socket.path().to_fs_name::<GenericFilePath>()?).await
}
