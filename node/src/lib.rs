//! A Waypost node, to run as a process or inside a program.
//!
//! ```
//! use waypost_node::{Node, NodeOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let mut options = NodeOptions::new(folder.path());
//! options.settings.name = Some("hq".parse()?);
//! options.settings.listen = Some("127.0.0.1:0".parse()?);
//! let node = Node::start(options).await?;
//!
//! let client = waypost_client::Client::connect(node.data()).await?;
//! client.create_queue("orders".parse()?, Default::default()).await?;
//! client.close().await;
//! node.stop().await?;
//! # Ok(()) }
//! ```

mod accepting;
pub mod backup;
mod budget;
mod clock;
mod driver;
mod error;
mod files;
mod folder;
mod framing;
mod handle;
mod link;
mod node;
mod placement;
pub mod platform;
mod serve;
#[cfg(windows)]
mod service_folder;
mod settings;
mod settings_source;
mod standing;
pub mod store;
mod tasks;
mod trust;

pub use clock::Clock;
pub use error::NodeError;
pub use files::read_within;
pub use link::{Duplex, Network, SystemNetwork};
pub use node::{Node, NodeOptions, Pulse, Reloader};
/// [`Network::udp`] speaks its types.
pub use quinn;
#[doc(hidden)]
pub use serve::amqp::fuzz_amqp;
pub use serve::http::{HTTP_FILE, HttpAccess, MessageView, SightingView};
pub use serve::settings::{Listen, ListenerSettings};
pub use serve::tokens::Token;
#[cfg(windows)]
pub use service_folder::give_folder_to;
pub use settings::{SETTINGS_FILE, Settings};
pub use settings_source::SettingsSource;
pub use trust::{Invitation, Keys, REVOKED_FILE, SiteTrust};
