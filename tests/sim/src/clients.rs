//! Programs' connections to their nodes.

use std::collections::BTreeMap;

use waypost_api::{Caller, Command, Error, Reply};
use waypost_engine::io::{ClientId, Input};

use crate::{Node, World, minutes};

/// A connection to a node. It ends with that run of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client {
    pub node: Node,
    id: ClientId,
}

/// A request whose answer can be collected later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub client: Client,
    /// The id that `Command::Cancel` names.
    pub request: u64,
}

#[derive(Default)]
pub(crate) struct Clients {
    open: BTreeMap<ClientId, Node>,
    /// The connection that [`World::call`] uses.
    usual: BTreeMap<Node, Client>,
    /// `None` until the answer comes.
    answers: BTreeMap<(ClientId, u64), Option<Result<Reply, Error>>>,
    last_id: u64,
    /// Rises with each answer and each lost connection.
    pub(crate) news: u64,
}

impl Clients {
    pub(crate) fn answer(&mut self, client: ClientId, id: u64, result: Result<Reply, Error>) {
        if self.open.contains_key(&client) {
            let Some(answer @ None) = self.answers.get_mut(&(client, id)) else {
                panic!("request {id} was answered twice, or never made: {result:?}");
            };
            *answer = Some(result);
            self.news += 1;
        }
    }

    pub(crate) fn close_all(&mut self, node: Node) {
        self.open.retain(|_, at| *at != node);
        self.news += 1;
    }
}

impl World {
    /// A new connection of a local program.
    pub fn connect(&mut self, node: Node) -> Client {
        self.connect_as(node, Caller::Local("a test".to_owned()))
    }

    #[track_caller]
    pub fn connect_as(&mut self, node: Node, caller: Caller) -> Client {
        assert!(self.is_running(node), "{} is not running", self.name(node));
        self.clients.last_id += 1;
        let id = ClientId(self.clients.last_id);
        self.clients.open.insert(id, node);
        self.input(node, Input::ClientOpened { client: id, caller });
        Client { node, id }
    }

    /// As when the program dies.
    pub fn disconnect(&mut self, client: Client) {
        if self.clients.open.remove(&client.id).is_some() {
            self.input(client.node, Input::ClientClosed { client: client.id });
        }
    }

    pub fn is_connected(&self, client: Client) -> bool {
        self.clients.open.contains_key(&client.id)
    }

    /// The connection that the methods which take a [`Node`] use. It is made again when needed.
    #[track_caller]
    pub fn client(&mut self, node: Node) -> Client {
        match self.clients.usual.get(&node) {
            Some(&client) if self.is_connected(client) => client,
            _ => {
                let client = self.connect(node);
                self.clients.usual.insert(node, client);
                client
            }
        }
    }

    /// Makes a request without waiting.
    pub fn request(&mut self, client: Client, command: Command) -> Ticket {
        self.clients.last_id += 1;
        let id = self.clients.last_id;
        if self.is_connected(client) {
            self.clients.answers.insert((client.id, id), None);
            self.input(client.node, Input::Request { client: client.id, id, command });
        }
        Ticket { client, request: id }
    }

    /// Collects the answer, if it has come.
    pub fn poll(&mut self, ticket: Ticket) -> Option<Result<Reply, Error>> {
        let key = (ticket.client.id, ticket.request);
        self.clients.answers.get(&key)?.as_ref()?;
        self.clients.answers.remove(&key)?
    }

    /// Runs until the answer comes. `None` if the connection ends first, or ten minutes pass.
    pub fn try_wait(&mut self, ticket: Ticket) -> Option<Result<Reply, Error>> {
        let end = self.now + minutes(10).0;
        loop {
            let answer = self.poll(ticket);
            if answer.is_some() || !self.is_connected(ticket.client) || !self.step(end) {
                return answer;
            }
        }
    }

    #[track_caller]
    pub fn wait(&mut self, ticket: Ticket) -> Result<Reply, Error> {
        let Some(answer) = self.try_wait(ticket) else {
            let cause = if self.is_connected(ticket.client) { "in ten minutes" } else { "at all" };
            panic!("{} did not answer {cause}", self.name(ticket.client.node));
        };
        answer
    }

    /// Makes a request and runs until its answer.
    #[track_caller]
    pub fn call_on(&mut self, client: Client, command: Command) -> Result<Reply, Error> {
        let ticket = self.request(client, command);
        self.wait(ticket)
    }

    #[track_caller]
    pub fn try_call(&mut self, node: Node, command: Command) -> Result<Reply, Error> {
        let client = self.client(node);
        self.call_on(client, command)
    }

    #[track_caller]
    pub fn call(&mut self, node: Node, command: Command) -> Reply {
        self.try_call(node, command).expect("the command is accepted")
    }
}
