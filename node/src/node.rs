//! Starting and stopping a node.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;
use tracing::Instrument;
use waypost_api::{Caller, Command, Error, ErrorCode, MachineName, NodeCommand, Reply};
use waypost_engine::io::Config;
use waypost_storage::Tuning;

use crate::driver::{IdentityWorker, NodeParts, OpenStore, Reloads, drive};
use crate::folder::Folder;
use crate::handle::{Event, Handle};
use crate::link::{Acceptor, LinkOptions, Links, Port};
use crate::serve::http::{self, HttpAccess};
use crate::store::StoreOptions;
use crate::tasks::blocking;
use crate::trust::{self, Identity};
use crate::{
    Clock, Invitation, Network, NodeError, Settings, SettingsSource, SystemNetwork, platform, serve,
};

/// Open files that clients and links leave for the store and the node itself.
const RESERVED_DESCRIPTORS: usize = 128;
const DEFAULT_MAX_CLIENTS: usize = 10_000;

/// How to start a node.
#[derive(Clone)]
#[non_exhaustive]
pub struct NodeOptions {
    /// Made and set up at the first start.
    pub data: PathBuf,
    /// What the settings file would say.
    pub settings: Settings,
    /// Where a reload reads the settings again. Without one, a reload is refused.
    pub settings_source: Option<SettingsSource>,
    /// Without one, the first start makes a new network. It may be given at every start.
    pub invitation: Option<Invitation>,
    /// A test replaces this to move time.
    pub clock: Clock,
    /// A test replaces this to delay or lose packets.
    pub network: Arc<dyn Network>,
    /// The size of the log's segments, and a test's wrapper for the disk.
    pub store: StoreOptions,
    /// The engine's internal sizes and intervals, which tests shrink.
    pub tuning: Tuning,
}

impl NodeOptions {
    /// The defaults. [`Settings::of_folder`] reads the folder's settings file.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            settings: Settings::default(),
            settings_source: None,
            invitation: None,
            clock: Clock::default(),
            network: Arc::new(SystemNetwork),
            store: StoreOptions::default(),
            tuning: Tuning::default(),
        }
    }

    /// Finds the mistakes in the settings, and in the files that they name, that would stop a start.
    /// It changes nothing and binds no port, so the node may be running.
    pub fn check(&self) -> Result<(), NodeError> {
        let Settings { name, trust, http, amqp, .. } = &self.settings;
        http::tls(http)?;
        serve::amqp::tls(amqp)?;
        Identity::check(&self.data, trust.as_ref(), name.as_ref(), self.invitation.as_ref())
    }

    fn config(&self, name: MachineName, identity: &Identity, listen_port: u16) -> Config {
        self.settings.configure(Config {
            host_name: trust::host_name().ok(),
            inviter: identity.inviter.clone(),
            listen_port,
            tuning: self.tuning,
            ..Config::new(name, 0)
        })
    }
}

/// A node that runs on the caller's tokio runtime. Dropping it is a [crash](Self::crash).
pub struct Node {
    handle: Handle,
    data: PathBuf,
    listen_address: SocketAddr,
    http: Option<HttpAccess>,
    https_address: Option<SocketAddr>,
    amqp_address: Option<SocketAddr>,
    driver: Option<JoinHandle<Result<(), NodeError>>>,
    _crash_on_drop: DropGuard,
}

impl Node {
    /// Returns once the store is recovered, and programs and peers can connect.
    pub async fn start(options: NodeOptions) -> Result<Self, NodeError> {
        let data = options.data.clone();
        let folder = Arc::new(blocking(move || Folder::prepare(&data)).await?);
        // Before the identity is made, so that a first start that fails here leaves none.
        let before = folder.listen_address()?;
        let port = Port::bind(options.settings.listen, before)?;
        let listen_address = port.address;
        let http_sockets = http::Sockets::bind(&options.settings.http, &folder).await?;
        let amqp_listener = serve::amqp::bind(&options.settings.amqp).await?;
        let mut store = OpenStore::open(folder.clone(), options.store.clone()).await?;
        let markers =
            crate::backup::report_losses(&folder, before.is_some(), &mut store.recovered)?;
        let locked = folder.clone();
        let name = options.settings.name.clone();
        let invitation = options.invitation.clone();
        let site = options.settings.trust.clone();
        let (identity, tls, claim, revocations, invited_terms) = blocking(move || {
            let identity = match site {
                Some(site) => {
                    Identity::of_site(&locked, &site, name.as_ref(), invitation.as_ref())?
                }
                None => Identity::establish(&locked, name.as_ref(), invitation.as_ref())?,
            };
            let revocations = trust::revocations::load(&locked, identity.authority())?;
            if before != Some(listen_address) {
                locked.remember_listen_address(listen_address)?;
            }
            let tls = identity.tls()?;
            let claim = trust::claim(&locked, &identity, &tls);
            Ok::<_, NodeError>((identity, tls, claim, revocations, trust::invited_terms(&locked)?))
        })
        .await?;

        let config = options.config(tls.member.name.clone(), &identity, listen_address.port());
        let config = Config {
            claim,
            revocations,
            invited_terms,
            certificate_end: tls.certificate_end,
            ..config
        };
        let (handle, events) = Handle::new(tls, config.max_message_bytes);
        let crash_on_drop = handle.tasks.ended.clone().drop_guard();
        let spare = platform::descriptor_limit().saturating_sub(RESERVED_DESCRIPTORS);
        let share = (spare / (3 + usize::from(amqp_listener.is_some()))).max(8);
        let max_clients = options.settings.max_clients.unwrap_or(DEFAULT_MAX_CLIENTS).min(share);
        handle.tasks.spawn(handle.budget().clone().evict_stalled_clients());
        serve::native::start(&handle, folder.path(), max_clients)?;
        let reloads = Reloads::new(
            options.settings_source,
            Settings { listen: Some(listen_address), ..options.settings.clone() },
            http_sockets.as_ref().and_then(http::Sockets::certificate),
            amqp_listener.as_ref().and_then(|listener| listener.certificate.clone()),
        );
        let https_address = http_sockets.as_ref().and_then(http::Sockets::tls_address);
        let http = match http_sockets {
            Some(sockets) => Some(sockets.start(&handle, folder.clone(), max_clients).await?),
            None => None,
        };
        let amqp_address = amqp_listener.as_ref().map(|listener| listener.address);
        if let Some(listener) = amqp_listener {
            serve::amqp::start(listener, &handle, options.clock.clone(), max_clients);
        }
        let link_options = LinkOptions {
            network: options.network,
            reset_secret: identity.reset_secret,
            segmentation_offload: options.settings.segmentation_offload.unwrap_or(true),
            max_tcp_links: share.min(1 << 20),
        };
        let data = folder.path().to_owned();
        let inbox = handle.clone();
        let on_link = move |link| inbox.tell(Event::LinkAccepted(Box::new(link)));
        let acceptor = Acceptor::new(handle.tasks.clone(), handle.standing.clone(), on_link);
        let parts = NodeParts {
            node: handle.clone(),
            events,
            links: Links::start(acceptor, port, link_options),
            identity_worker: IdentityWorker::start(handle.clone(), folder.clone()),
            folder,
            clock: options.clock,
            config,
            reloads,
            store_options: options.store,
        };
        let driver = Some(tokio::spawn(drive_while_in_place(parts, store).in_current_span()));
        markers.clear(&handle).await?;
        Ok(Self {
            handle,
            data,
            listen_address,
            http,
            https_address,
            amqp_address,
            driver,
            _crash_on_drop: crash_on_drop,
        })
    }

    /// The machine's name, as its certificate gives it.
    pub fn name(&self) -> MachineName {
        self.handle.welcome().machine
    }

    /// The node's folder, through which a client connects.
    pub fn data(&self) -> &Path {
        &self.data
    }

    /// Where peers reach it, with the real port if 0 was asked for.
    pub fn listen_address(&self) -> SocketAddr {
        self.listen_address
    }

    /// The HTTP API's address on loopback, and a token with every right. `None` if it is off.
    pub fn http(&self) -> Option<&HttpAccess> {
        self.http.as_ref()
    }

    /// Where AMQP is served, if it is.
    pub fn amqp_address(&self) -> Option<SocketAddr> {
        self.amqp_address
    }

    /// Where the HTTP API is served over TLS, if it is.
    pub fn https_address(&self) -> Option<SocketAddr> {
        self.https_address
    }

    /// Runs one command with every right, without the socket.
    pub async fn call(&self, command: Command) -> Result<Reply, Error> {
        self.handle.call(Caller::Local("the node's own program".into()), command).await
    }

    /// For a watchdog, which must not hold the node.
    pub fn pulse(&self) -> Pulse {
        Pulse(self.handle.clone())
    }

    /// For a signal handler, which must not hold the node.
    pub fn reloader(&self) -> Reloader {
        Reloader(self.handle.clone())
    }

    /// Admits a new machine, which will call this node where it listens.
    pub async fn invite(&self, name: MachineName) -> Result<Invitation, Error> {
        let command = NodeCommand::Invite { name, via: None, replace: false };
        match self.call(Command::Node(command)).await? {
            Reply::Invitation(text) => Ok(Invitation::parse(&text)?),
            _ => Err(Error::new(ErrorCode::Protocol, "the node answered without an invitation")),
        }
    }

    /// Writes a checkpoint, tells peers and programs, and frees the folder, within 10 seconds.
    pub async fn stop(mut self) -> Result<(), NodeError> {
        self.handle.tell(Event::Stop);
        self.ended().await
    }

    /// Ends the node as a kill would: it writes nothing more, and tells no peer.
    pub async fn crash(mut self) -> Result<(), NodeError> {
        self.handle.tasks.ended.cancel();
        self.ended().await
    }

    /// Waits for the node to end, which by itself it does only on a bug or if its folder is deleted,
    /// moved or replaced. Safe to cancel.
    pub async fn ended(&mut self) -> Result<(), NodeError> {
        let Some(driver) = &mut self.driver else { return Ok(()) };
        let result = driver.await;
        self.driver = None;
        result.map_err(|cause| NodeError::Failed(format!("the node failed: {cause}")))?
    }
}

/// If the folder goes, the node ends as in a crash, so that it writes and confirms nothing more.
async fn drive_while_in_place(parts: NodeParts, store: OpenStore) -> Result<(), NodeError> {
    let placement = parts.folder.placement.clone();
    let crash = parts.node.tasks.ended.clone();
    let mut driving = pin!(drive(parts, store));
    tokio::select! {
        biased;
        cause = placement.watch() => {
            crash.cancel();
            driving.await.and(Err(cause))
        }
        result = &mut driving => result,
    }
}

/// Shows that a node's main task is not stuck.
pub struct Pulse(Handle);

impl Pulse {
    /// Returns once the node has answered. A refusal counts: a restart would not mend its disk.
    pub async fn beat(&self) {
        let _ = self.0.call(Caller::Local("the watchdog".into()), Command::WhoAmI).await;
    }
}

/// Has a node read its [`NodeOptions::settings_source`] again.
pub struct Reloader(Handle);

impl Reloader {
    /// Returns when the reload is over. The node logs how it went, and that it was asked `by` this.
    pub async fn reload(&self, by: &str) {
        match self.0.call(Caller::Local(by.into()), Command::Node(NodeCommand::Reload)).await {
            // The driver has logged a bad file. Any other refusal has not reached the driver.
            Err(cause) if cause.code != ErrorCode::Invalid => {
                tracing::error!(%cause, "could not reload the settings");
            }
            _ => {}
        }
    }
}
