//! A cluster's nodes: adding, stopping and reaching them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::{self, Runtime};
use waypost_api::{Command, MachineName, NodeCommand, Reply};
use waypost_client::{Client, QueueSettings};
use waypost_node::{Clock, HttpAccess, Invitation, Keys, Listen, Node, NodeError, NodeOptions};

use crate::network::Plug;
use crate::wires::Wires;
use crate::{Error, HeldPort, Result, lock};

/// Small, so that a node takes little disk and starts quickly.
const SEGMENT_BYTES: u64 = 1 << 20;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

/// Named nodes of one network, which reach each other by name. The first invites the others.
///
/// They run on a thread of their own. Dropping the cluster ends them and deletes their folders.
pub struct Cluster {
    members: Mutex<BTreeMap<MachineName, Member>>,
    founder: Mutex<Option<MachineName>>,
    held_ports: Mutex<BTreeMap<SocketAddr, HeldPort>>,
    pub(crate) wires: Arc<Mutex<Wires>>,
    pub(crate) clock: Clock,
    pub(crate) patience: Duration,
    runtime: Option<Runtime>,
    handle: runtime::Handle,
    folder: TempDir,
}

struct Member {
    options: NodeOptions,
    node: Option<Node>,
}

impl Cluster {
    /// Starts a node for each name. The first makes the network, and invites and manages the others.
    pub async fn start(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let cluster = Self::empty()?;
        for name in names {
            cluster.add(name.as_ref()).await?;
        }
        Ok(cluster)
    }

    /// A cluster without nodes, to [`add_with`](Self::add_with).
    pub fn empty() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("waypost-").tempdir()?;
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self {
            members: Mutex::default(),
            founder: Mutex::default(),
            held_ports: Mutex::default(),
            wires: Arc::default(),
            clock: Clock::default(),
            patience: DEFAULT_PATIENCE,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            folder,
        })
    }

    /// Invites and starts one more node.
    pub async fn add(&self, name: &str) -> Result {
        self.add_with(name, |_| {}).await
    }

    /// Like [`add`](Self::add), with settings of its own.
    pub async fn add_with(&self, name: &str, adjust: impl FnOnce(&mut NodeOptions)) -> Result {
        let machine: MachineName = name.parse()?;
        if lock(&self.members).contains_key(&machine) {
            return Err(Error(format!("the cluster already has a node {machine}")));
        }
        let mut options = NodeOptions::new(self.folder.path().join(machine.as_str()));
        options.settings.name = Some(machine.clone());
        options.settings.listen = Some((Ipv4Addr::LOCALHOST, 0).into());
        options.settings.http.listen = Some(Listen::At((Ipv4Addr::LOCALHOST, 0).into()));
        // Else the first node would bridge a cut between two others.
        options.settings.relay = Some(false);
        options.clock = self.clock.clone();
        options.network = Arc::new(Plug { name: machine.clone(), wires: self.wires.clone() });
        options.store.segment_bytes = SEGMENT_BYTES;
        let founder = lock(&self.founder).get_or_insert(machine.clone()).clone();
        if founder != machine {
            options.invitation = Some(self.invite(&founder, machine.clone()).await?);
        }
        adjust(&mut options);
        lock(&self.members).insert(machine, Member { options, node: None });
        self.restart(name).await
    }

    async fn invite(&self, founder: &MachineName, name: MachineName) -> Result<Invitation> {
        // By name, so that it is found even if it has to take another port.
        let command =
            NodeCommand::Invite { name, via: Some(founder.clone().into()), replace: false };
        let reply = match self.is_running(founder.as_str())? {
            true => self.client(founder.as_str()).await?.call(Command::Node(command)).await?,
            false => Keys::of_node(&self.data(founder.as_str())?)?.call(command)?,
        };
        match reply {
            Reply::Invitation(text) => Ok(Invitation::parse(&text)?.managed()),
            other => Err(Error(format!("{founder} answered {other:?} instead of an invitation"))),
        }
    }

    /// Stops a node cleanly, as SIGTERM does. One that is not running stays so.
    pub async fn stop(&self, name: &str) -> Result {
        self.end(name, Node::stop).await
    }

    /// Ends a node at once, as SIGKILL does: it writes nothing more and tells no peer.
    pub async fn crash(&self, name: &str) -> Result {
        self.end(name, Node::crash).await
    }

    async fn end<Ending>(&self, name: &str, how: fn(Node) -> Ending) -> Result
    where
        Ending: Future<Output = std::result::Result<(), NodeError>>,
    {
        let Some(node) = self.member(name, |member| member.node.take())? else { return Ok(()) };
        let http = node.http().and_then(|http| http.url.strip_prefix("http://")?.parse().ok());
        let addresses = [node.listen_address()].into_iter().chain(http);
        let ended = how(node).await;
        let held = addresses.map(|address| (address, HeldPort::new(address)));
        lock(&self.held_ports).extend(held);
        Ok(ended?)
    }

    /// Starts a node on its folder again. If it is running, it is stopped first.
    pub async fn restart(&self, name: &str) -> Result {
        self.restart_with(name, |_| {}).await
    }

    /// Like [`restart`](Self::restart), with settings changed from now on.
    pub async fn restart_with(&self, name: &str, adjust: impl FnOnce(&mut NodeOptions)) -> Result {
        self.stop(name).await?;
        let mut options = self.member(name, |member| member.options.clone())?;
        adjust(&mut options);
        let wires = self.wires.clone();
        let machine = name.parse()?;
        let chosen = options.clone();
        let start = async move {
            let node = Node::start(chosen).await?;
            // Before this task yields, and so before the node sends anything.
            let addresses = &mut lock(&wires).addresses;
            addresses.retain(|_, address| *address != node.listen_address());
            addresses.insert(machine, node.listen_address());
            Result::Ok(node)
        };
        let node = Some(self.handle.spawn(start).await??);
        self.member(name, |member| *member = Member { options, node })
    }

    /// Whether the node is up: started, and neither stopped nor crashed since.
    pub fn is_running(&self, name: &str) -> Result<bool> {
        self.member(name, |member| member.node.is_some())
    }

    /// A program's connection to the node. It reconnects by itself after a restart.
    pub async fn client(&self, name: &str) -> Result<Client> {
        Ok(Client::connect(self.data(name)?).await?)
    }

    /// Creates a queue with the default settings, unless it is there.
    pub async fn create_queue(&self, name: &str, queue: &str) -> Result {
        self.client(name).await?.ensure_queue(queue.parse()?, QueueSettings::default()).await?;
        Ok(())
    }

    /// The node's folder, for `WAYPOST_DATA` or `--data`.
    pub fn data(&self, name: &str) -> Result<PathBuf> {
        self.member(name, |member| member.options.data.clone())
    }

    /// Where the node listens for peers, or last did.
    pub fn address(&self, name: &str) -> Result<SocketAddr> {
        let name = self.known(name)?;
        let address = lock(&self.wires).addresses.get(&name).copied();
        address.ok_or_else(|| Error(format!("{name} has no address; start it")))
    }

    /// The node's HTTP address, and a token with every right that lasts until the node stops.
    pub fn http(&self, name: &str) -> Result<HttpAccess> {
        let http = self.member(name, |member| member.node.as_ref()?.http().cloned())?;
        http.ok_or_else(|| Error(format!("{name} serves no HTTP; start it, with HTTP on")))
    }

    /// In alphabetical order.
    pub fn names(&self) -> Vec<MachineName> {
        lock(&self.members).keys().cloned().collect()
    }

    /// The temporary folder that holds those of the nodes.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn known(&self, name: &str) -> Result<MachineName> {
        self.member(name, |_| ())?;
        Ok(name.parse()?)
    }

    fn member<T>(&self, name: &str, work: impl FnOnce(&mut Member) -> T) -> Result<T> {
        let name: MachineName = name.parse()?;
        let mut members = lock(&self.members);
        members.get_mut(&name).map(work).ok_or_else(|| {
            let names: Vec<&str> = members.keys().map(MachineName::as_str).collect();
            Error(format!("the cluster has no node {name}; it has {}", names.join(", ")))
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waits for the stores to close before their folders go, which a runtime's thread may not.
        let runtime = self.runtime.take();
        let _ = std::thread::spawn(move || drop(runtime)).join();
    }
}
