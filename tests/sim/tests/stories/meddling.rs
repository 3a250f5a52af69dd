//! Operators, remote readers and restarts in a random order, with nobody waiting for anybody.
//!
//! The seeded runs check what becomes of each message, and so keep their queues and peers. Here
//! queues are deleted and peers are blocked while they are in use. The checks are that no invariant
//! breaks, and that each request is answered exactly once.

use fastrand::Rng;
use waypost_api::{
    Action, Command, Commit, Host, LeaseId, MachineName, Machines, Message, Outgoing, Period,
    Properties, QueueSettings, Receipts, Reply, Select, Sending, Settle, Source, Steer, Take,
    Verdict,
};
use waypost_sim::{Client, Ticket, World, address, destination, millis, minutes};

const MACHINES: [&str; 3] = ["ship", "shore", "port"];
const STEPS: usize = 1500;

struct Meddler {
    world: World,
    random: Rng,
    clients: Vec<Client>,
    unanswered: Vec<Ticket>,
    leases: Vec<(Client, LeaseId)>,
    messages_taken: usize,
}

impl Meddler {
    fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        let nodes = MACHINES.map(|name| world.add(name));
        let clients = nodes.iter().chain(&nodes).map(|node| world.connect(*node)).collect();
        let random = Rng::with_seed(seed);
        Self {
            world,
            random,
            clients,
            unanswered: Vec::new(),
            leases: Vec::new(),
            messages_taken: 0,
        }
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.random.choice(choices).unwrap()
    }

    fn machine(&mut self) -> MachineName {
        self.pick(MACHINES).parse().unwrap()
    }

    /// A machine, or a name that may be an alias.
    fn host(&mut self) -> Host {
        self.pick(["ship", "shore", "port", "harbour"]).parse().unwrap()
    }

    fn queue(&mut self) -> String {
        format!("orders@{}", self.host())
    }

    fn outgoing(&mut self) -> Outgoing {
        Outgoing { host: self.host(), queue: None }
    }

    fn brief_period(&mut self) -> Period {
        millis(self.pick([1, 50, 3000]))
    }

    fn settings(&mut self) -> QueueSettings {
        QueueSettings {
            retries: 0,
            retry_delay: self.brief_period(),
            journal: self.random.bool(),
            ordered: self.random.bool(),
            allow_read: Machines::All,
            ..QueueSettings::default()
        }
    }

    fn send(&mut self) -> Command {
        let properties = Properties {
            delay: (self.random.u8(..8) == 0).then(|| self.brief_period()),
            time_to_be_received: (self.random.u8(..8) == 0).then(|| minutes(1)),
            admin_queue: Some(address(&self.queue())),
            receipts: Receipts { not_received: true, ..Receipts::default() },
            ..Properties::default()
        };
        let properties = self.pick([Properties::default(), properties]);
        let messages =
            vec![Message::new("A").with_properties(properties); self.random.usize(1..30)];
        let sends = vec![Sending { to: destination(&self.queue()), messages }];
        Command::Commit(Commit { sends, ..Commit::default() })
    }

    fn take(&mut self) -> Command {
        Command::Take(Take {
            max: self.pick([1, 10]),
            wait: self.brief_period(),
            lease: self.brief_period(),
            detached: self.random.bool(),
            ..Take::one(address(&self.queue()))
        })
    }

    fn settle(&mut self, client: Client) -> Command {
        let held: Vec<_> = self.leases.extract_if(.., |(holder, _)| *holder == client).collect();
        let settle = |(_, lease)| {
            let error = String::from("no");
            let failures = [Verdict::Fail { error: error.clone() }, Verdict::Reject { error }];
            let failure = self.pick(failures);
            Settle { lease, verdict: self.pick([Verdict::Complete, Verdict::Release, failure]) }
        };
        let settles = held.into_iter().map(settle).collect();
        Command::Commit(Commit { settles, ..Commit::default() })
    }

    fn bulk_job(&mut self) -> Command {
        let local = self.pick(["orders", "orders;retry", "orders;journal", "system$;deadletter"]);
        let sources = [Source::Queue(address(local)), Source::Outgoing(self.outgoing())];
        let actions = [
            Action::Discard,
            Action::DeadLetter,
            Action::Resend,
            Action::Move(address(&self.queue())),
            Action::Redirect(self.host()),
        ];
        let source = self.pick(sources);
        Command::Transfer { source, select: Select::All, action: self.pick(actions) }
    }

    fn command(&mut self, client: Client) -> Command {
        let name = "orders".parse().unwrap();
        match self.random.u8(..40) {
            0..8 => self.send(),
            8..16 => self.take(),
            16..20 => self.settle(client),
            20 => {
                let leases = self.leases.iter().map(|(_, lease)| *lease).collect();
                Command::Renew { leases, lease: self.brief_period() }
            }
            21 => {
                let own = self.unanswered.iter().find(|ticket| ticket.client == client);
                Command::Cancel { request: own.map_or(0, |ticket| ticket.request) }
            }
            22..26 => Command::CreateQueue { name, settings: self.settings(), if_missing: true },
            26 => Command::DeleteQueue(name),
            27 => Command::ReleaseQueue(name),
            28 => Command::SetQueue { name, settings: self.settings() },
            29..32 => self.bulk_job(),
            32 => {
                let steer = self.pick([Steer::Pause, Steer::Resume, Steer::Resume, Steer::Retry]);
                Command::Steer { outgoing: self.outgoing(), steer }
            }
            33 | 34 => {
                Command::BlockPeer { name: self.machine(), blocked: self.random.u8(..5) == 0 }
            }
            35 => Command::RemovePeer(self.machine()),
            36 => {
                let name = self.random.bool().then(|| self.machine());
                Command::Alias { alias: self.host(), name }
            }
            37 => {
                let to = destination(&self.queue());
                Command::AwaitDelivery { to, wait: self.brief_period(), or_blocked: true }
            }
            _ => self.pick([Command::StatusReport, Command::ListPeers, Command::ShowQueue(name)]),
        }
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.clients.len());
        let node = self.clients[index].node;
        if !self.world.is_connected(self.clients[index]) {
            self.clients[index] = self.world.connect(node);
        }
        let client = self.clients[index];
        let other = self.random.choice(&self.clients).unwrap().node;
        match self.random.u8(..200) {
            0 => self.world.restart(node),
            1 => self.world.power_cycle(node),
            2..5 => self.world.reset_link(node, other),
            5..10 => self.world.disconnect(client),
            10..60 => {
                let pause = self.pick([1, 5, 20, 300]);
                self.world.run_for(millis(pause));
            }
            _ => {
                let command = self.command(client);
                self.unanswered.push(self.world.request(client, command));
            }
        }
        self.collect_answers();
    }

    fn collect_answers(&mut self) {
        self.unanswered.retain(|ticket| {
            let Some(answer) = self.world.poll(*ticket) else {
                return self.world.is_connected(ticket.client);
            };
            if let Ok(Reply::Messages(taken)) = answer {
                self.messages_taken += taken.len();
                self.leases
                    .extend(taken.iter().filter_map(|one| Some((ticket.client, one.lease?))));
            }
            false
        });
    }
}

#[test]
fn every_request_is_answered_once_whatever_happens_beside_it() {
    let first: u64 = std::env::var("WAYPOST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut messages_taken = 0;
    for seed in first..first + 4 {
        println!("WAYPOST_SEED={seed}");
        let mut meddler = Meddler::new(seed);
        (0..STEPS).for_each(|_| meddler.step());
        meddler.world.run_for(minutes(2));
        meddler.collect_answers();
        assert_eq!(meddler.unanswered, []);
        messages_taken += meddler.messages_taken;
    }
    assert!(messages_taken > 100, "only {messages_taken} were taken, so the queues were idle");
}
