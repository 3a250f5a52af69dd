//! Typed calls that manage queues, outgoing queues, peers and groups.

use std::time::Duration;

use tokio::time::Instant;
use waypost_api::{
    Action, Command, FinishCounts, GroupView, KeptView, LaneReport, LaneView, NodeCommand,
    OutageView, Outgoing, PeerReport, PeerView, QueueView, Reply, Select, Setting, Sighting,
    Source, StatusReport, StatusView, Steer, Term, Whereabouts, limits,
};

use crate::{
    Address, Client, Destination, Error, Host, MachineName, MessageId, Priority, QueueName,
    QueueSettings, Result, Timestamp,
};

/// Calls the node, and gives the content of the reply that the command names.
macro_rules! expect {
    ($client:expr, $command:expr, $variant:ident) => {
        match $client.call($command).await? {
            Reply::$variant(content) => Ok(content),
            _ => Err(Error::unexpected_reply()),
        }
    };
}

impl Client {
    /// Refused if the queue exists.
    pub async fn create_queue(&self, name: QueueName, settings: QueueSettings) -> Result<()> {
        self.change(Command::CreateQueue { name, settings, if_missing: false }).await
    }

    /// Creates the queue, or leaves it as it is. Returns whether it was created.
    pub async fn ensure_queue(&self, name: QueueName, settings: QueueSettings) -> Result<bool> {
        let created =
            expect!(self, Command::CreateQueue { name, settings, if_missing: true }, Count);
        Ok(created? > 0)
    }

    /// Replaces all of the queue's settings.
    pub async fn set_queue(&self, name: QueueName, settings: QueueSettings) -> Result<()> {
        self.change(Command::SetQueue { name, settings }).await
    }

    /// Sets these and keeps the others. Returns whether that made a difference.
    pub async fn change_queue(&self, name: QueueName, changes: Vec<Setting>) -> Result<bool> {
        Ok(expect!(self, Command::ChangeQueue { name, changes }, Count)? > 0)
    }

    /// Returns how many messages went with it.
    pub async fn delete_queue(&self, name: QueueName) -> Result<u64> {
        expect!(self, Command::DeleteQueue(name), Count)
    }

    /// Ends the queue's leases, lifts a fault and makes its retries due.
    pub async fn release_queue(&self, name: QueueName) -> Result<u64> {
        expect!(self, Command::ReleaseQueue(name), Count)
    }

    /// The programs that have paused, because something that they need is down.
    pub async fn outages(&self) -> Result<Vec<OutageView>> {
        expect!(self, Command::ListOutages, Outages)
    }

    /// Discards all messages of a queue or a subqueue, and returns how many.
    pub async fn purge(&self, queue: Address) -> Result<u64> {
        self.transfer(Source::Queue(queue), Select::All, Action::Discard).await
    }

    /// One local queue's settings and counts, and the messages that it waits for.
    pub async fn queue(&self, name: QueueName) -> Result<QueueView> {
        expect!(self, Command::ShowQueue(name), Queues)?.pop().ok_or_else(Error::unexpected_reply)
    }

    /// Every local queue, `system$` among them.
    pub async fn queues(&self) -> Result<Vec<QueueView>> {
        expect!(self, Command::ListQueues, Queues)
    }

    /// Deletes, moves, resends or redirects messages, and returns how many.
    pub async fn transfer(&self, source: Source, select: Select, action: Action) -> Result<u64> {
        expect!(self, Command::Transfer { source, select, action }, Count)
    }

    /// Every place on this machine where the message lies.
    pub async fn trace(&self, id: MessageId) -> Result<Vec<Sighting>> {
        expect!(self, Command::Trace(id), Trace)
    }

    /// Like [`Self::trace`], and also finds a message that another machine has stored and not
    /// finished with.
    pub async fn locate(&self, id: MessageId) -> Result<Vec<(Sighting, Whereabouts)>> {
        expect!(self, Command::Locate(id), Located)
    }

    /// Every outgoing queue, with why its messages wait.
    pub async fn outgoing(&self) -> Result<Vec<LaneView>> {
        expect!(self, Command::ListOutgoing, Outgoing)
    }

    /// The outgoing queues to one machine, under any of its aliases, or to one queue on it.
    pub async fn outgoing_to(&self, outgoing: Outgoing) -> Result<Vec<LaneView>> {
        expect!(self, Command::ShowOutgoing(outgoing), Outgoing)
    }

    /// Like [`Self::outgoing`], with a stable word for each reason to wait, and with what the other
    /// machines have stored and not finished with.
    pub async fn outgoing_report(&self) -> Result<Vec<LaneReport>> {
        let lanes = expect!(self, Command::OutgoingReport, OutgoingReport)?;
        Ok(LaneReport::join(lanes, self.kept().await?))
    }

    /// For each outgoing queue, the copies that are kept until their receiver has finished.
    pub async fn kept(&self) -> Result<Vec<KeptView>> {
        expect!(self, Command::ListKept, Kept)
    }

    /// Pauses, resumes or retries outgoing queues, or forgets their copies. Returns how many queues.
    pub async fn steer(&self, outgoing: Outgoing, steer: Steer) -> Result<u64> {
        expect!(self, Command::Steer { outgoing, steer }, Count)
    }

    /// Waits until all that now waits for `to` has left, for at most `wait`; with `or_blocked`,
    /// only until it is known why the rest cannot.
    ///
    /// Returns the outgoing queues that have not finished, or that have given messages up.
    pub async fn await_delivery(
        &self,
        to: Destination,
        wait: Duration,
        or_blocked: bool,
    ) -> Result<Vec<LaneView>> {
        expect!(self, Command::AwaitDelivery { to, wait: wait.into(), or_blocked }, Outgoing)
    }

    /// Like [`Self::await_delivery`], but only for the messages of one priority.
    pub async fn await_delivery_at(
        &self,
        to: Destination,
        priority: Priority,
        wait: Duration,
        or_blocked: bool,
    ) -> Result<Vec<LaneView>> {
        let wait = wait.into();
        expect!(self, Command::AwaitDeliveryAt { to, priority, wait, or_blocked }, Outgoing)
    }

    /// Waits until the receivers at `to` have finished with these messages, for at most `wait`.
    /// They all have if the result's `finished` is the number of ids.
    ///
    /// The node remembers no finished message. So an id also counts as finished if it was never sent
    /// to `to`, or if its message was discarded here, or reported as lost, before the wait began.
    pub async fn await_finished(
        &self,
        to: &Destination,
        ids: &[MessageId],
        wait: Duration,
    ) -> Result<FinishCounts> {
        let begun = Instant::now();
        let mut total = FinishCounts::default();
        for ids in ids.chunks(limits::AWAITED_MESSAGES) {
            let wait = wait.saturating_sub(begun.elapsed()).into();
            let command = Command::AwaitFinished { to: to.clone(), ids: ids.to_vec(), wait };
            let FinishCounts { outgoing, stored, dead, unknown, finished } =
                expect!(self, command, Finished)?;
            total.outgoing += outgoing;
            total.stored += stored;
            total.dead += dead;
            total.unknown += unknown;
            total.finished += finished;
        }
        Ok(total)
    }

    /// Says where to dial a machine; with `None`, by its name.
    pub async fn set_peer(&self, name: MachineName, address: Option<Host>) -> Result<()> {
        self.change(Command::SetPeer { name, address }).await
    }

    /// Makes `alias` another spelling of `name`, or with `None` forgets it.
    pub async fn alias(&self, alias: Host, name: Option<MachineName>) -> Result<()> {
        self.change(Command::Alias { alias, name }).await
    }

    /// Refuses all links with a machine, or with `false` allows them again.
    pub async fn block_peer(&self, name: MachineName, blocked: bool) -> Result<()> {
        self.change(Command::BlockPeer { name, blocked }).await
    }

    /// Forgets a machine's address and aliases. Refused while messages wait for it.
    pub async fn remove_peer(&self, name: MachineName) -> Result<()> {
        self.change(Command::RemovePeer(name)).await
    }

    /// The machines that this node knows, and the state of its link to each.
    pub async fn peers(&self) -> Result<Vec<PeerView>> {
        expect!(self, Command::ListPeers, Peers)
    }

    /// Like [`Self::peers`], with the terms and the traffic of each link.
    pub async fn peer_report(&self) -> Result<Vec<PeerReport>> {
        let peers = expect!(self, Command::PeerReport, PeerReport)?;
        Ok(peers.into_iter().map(PeerReport::from).collect())
    }

    /// Sets these terms for the link to a machine, and keeps the others.
    pub async fn change_terms(&self, name: MachineName, changes: Vec<Term>) -> Result<()> {
        self.change(Command::ChangeTerms { name, changes }).await
    }

    /// Replaces a group's members; without any, deletes it.
    pub async fn set_group(&self, name: MachineName, members: Vec<MachineName>) -> Result<()> {
        self.change(Command::SetGroup { name, members }).await
    }

    /// Adds and removes members in one step, so that changes made at the same time all hold.
    pub async fn change_group(
        &self,
        name: MachineName,
        add: Vec<MachineName>,
        remove: Vec<MachineName>,
    ) -> Result<()> {
        self.change(Command::ChangeGroup { name, add, remove }).await
    }

    /// The groups of machines that a send can be addressed to.
    pub async fn groups(&self) -> Result<Vec<GroupView>> {
        expect!(self, Command::ListGroups, Groups)
    }

    /// The node's health, counts and peers, and anything that needs a person.
    pub async fn status(&self) -> Result<StatusView> {
        expect!(self, Command::Status, Status).map(|status| *status)
    }

    /// Like [`Self::status`], with the kind of each problem.
    pub async fn status_report(&self) -> Result<StatusReport> {
        expect!(self, Command::StatusReport, StatusReport).map(StatusReport::from)
    }

    /// Whether the node takes `host` for itself: its name, an alias of it, `localhost`, or a
    /// loopback address without another node's port.
    pub async fn is_this_machine(&self, host: &Host) -> Result<bool> {
        Ok(*host == Host::local() || expect!(self, Command::IsHere(host.clone()), Count)? > 0)
    }

    /// Clears the incidents from `through` or before, and returns how many.
    pub async fn dismiss_incidents(&self, through: Timestamp) -> Result<u64> {
        expect!(self, Command::DismissIncidents(through), Count)
    }

    /// Has the node read its settings file again. Returns the changed keys that need a restart.
    /// A bad file is refused, and changes nothing.
    pub async fn reload_settings(&self) -> Result<Vec<String>> {
        expect!(self, Command::Node(NodeCommand::Reload), Reloaded)
    }

    async fn change(&self, command: Command) -> Result<()> {
        self.call(command).await.map(drop)
    }
}
