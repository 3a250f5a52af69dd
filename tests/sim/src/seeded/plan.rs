//! What one seed uses. Each leaves some features and faults out, so that the rest get more room.

use std::collections::BTreeMap;

use fastrand::Rng;
use waypost_api::{Command, MachineName, Machines, OnError, Period, QueueSettings, Terms};
use waypost_engine::io::DeclaredPeer;
use waypost_storage::Tuning;

use super::chaos::Fault;
use super::{pick, terms};
use crate::{Setup, World, millis, one_in};

/// One consumer, which completes in order.
pub(super) const FIFO: &str = "fifo";
/// Competing consumers, which also fail, reject and move messages.
pub(super) const WORK: &str = "work";
/// An ordered queue with competing consumers.
pub(super) const GROUPED: &str = "grouped";
/// Messages wait here to be looked up.
pub(super) const PARKED: &str = "parked";
/// It is created and deleted while messages come.
pub(super) const FLEETING: &str = "fleeting";
pub(super) const MONEY: &str = "money";
pub(super) const RECEIPTS: &str = "receipts";
/// An administration queue that no other machine may send to, until the faults have ended.
pub(super) const CLOSED: &str = "closed";
/// A dead-letter queue of the sender's choice.
pub(super) const DEAD: &str = "dead";
/// With [`Feature::BodyFiles`], a larger body goes into a file.
pub(super) const BODY_FILE_BYTES: u64 = 1000;
/// The group of all machines.
pub(super) const EVERYONE: &str = "everyone";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feature {
    Transactions,
    Failures,
    Groups,
    Timers,
    Delays,
    Receipts,
    Journals,
    Priorities,
    Quotas,
    FanOut,
    LookUps,
    RemoteRead,
    Keys,
    Money,
    Express,
    /// Purges, pauses and resends.
    Operator,
    FleetingQueue,
    /// Links start with terms, and operators change them.
    LinkTerms,
    LargeMessages,
    /// Producers upload bodies of a few kilobytes, and some consumers read them in ranges.
    BodyFiles,
    /// The disks fill during the run, and stay full until the nodes have been drained.
    SmallDisks,
}

use Feature::*;

const USUAL_FEATURES: [Feature; 19] = [
    BodyFiles,
    Transactions,
    Failures,
    Groups,
    Timers,
    Delays,
    Receipts,
    Journals,
    Priorities,
    Quotas,
    FanOut,
    LookUps,
    RemoteRead,
    Keys,
    Money,
    Express,
    Operator,
    FleetingQueue,
    LinkTerms,
];

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) names: Vec<MachineName>,
    features: Vec<Feature>,
    pub(super) faults: Vec<Fault>,
    /// The settings of [`WORK`], on every machine.
    pub(super) work: QueueSettings,
    /// Roughly the milliseconds between two things that a program does.
    pub(super) pace: u64,
    pub(super) duration: u64,
}

impl Plan {
    pub(super) fn draw(world: &mut World, random: &mut Rng) -> Self {
        let share = random.u32(1..=4);
        let mut features = USUAL_FEATURES.to_vec();
        features.retain(|_| random.u32(..4) < share);
        features.extend(one_in(random, 50).then_some(LargeMessages));
        let mut faults = Fault::HARMLESS.to_vec();
        faults.retain(|_| random.bool());
        if one_in(random, 6) {
            features.extend([SmallDisks, Failures, Journals, Receipts]);
            // These faults would free the disk again, or replace it.
            faults.retain(|fault| *fault != Fault::FullDisk);
        } else if one_in(random, 3) {
            faults.extend(Fault::FORGETFUL.into_iter().filter(|_| random.bool()));
        }
        let machines = if features.contains(&Money) { 3 } else { random.usize(2..=3) };
        let names = ["ship", "shore", "plant"][..machines].iter();
        let names = names.map(|name| name.parse().expect("a machine's name")).collect();
        let pace = pick(random, &[4, 20, 100, 500]);
        let work = QueueSettings {
            retries: random.u32(0..=2),
            retry_cycles: random.u32(0..=2),
            retry_delay: millis(random.u64(1..pace * 20)),
            on_error: pick(
                random,
                &[OnError::Move, OnError::Reject, OnError::Fault, OnError::Drop],
            ),
            quota_bytes: features.contains(&Quotas).then(|| random.u64(500..8000)),
            allow_read: Machines::All,
            ..QueueSettings::default()
        };
        let plan =
            Self { names, features, faults, work, pace, duration: pace * random.u64(20..120) };
        plan.build(world, random);
        plan
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// A length of time in this run's scale.
    pub(super) fn period(&self, random: &mut Rng, paces: u64) -> Period {
        millis(random.u64(1..=self.pace * paces))
    }

    fn build(&self, world: &mut World, random: &mut Rng) {
        world.set_network_delay(millis(pick(random, &[0, 0, self.pace / 4])));
        for (index, name) in self.names.iter().enumerate() {
            let node = world.add_with(name.as_str(), |setup| {
                self.draw_setup(setup, random);
                // Only the first machine, so that of any two at least one can dial the other.
                if index == 0 && self.names.len() == 2 && one_in(random, 4) {
                    setup.behind_nat = true;
                    setup.config.inviter =
                        Some((self.names[1].clone(), self.names[1].clone().into()));
                }
            });
            let name = EVERYONE.parse().expect("a group's name");
            world.call(node, Command::SetGroup { name, members: self.names.clone() });
            let closed =
                QueueSettings { allow_send: Machines::Only(Vec::new()), ..Default::default() };
            world.create_queue_with(node, CLOSED, closed);
        }
    }

    fn draw_setup(&self, setup: &mut Setup, random: &mut Rng) {
        let scale = if self.has(LargeMessages) { 16 } else { 1 };
        setup.segment_bytes = scale * pick(random, &[1 << 10, 3000, 8 << 10, 32 << 10]);
        if self.has(SmallDisks) {
            // The reserve is a few segments. As in a real node, it must be far more than what the
            // state can grow by once the disk is full.
            setup.segment_bytes = scale * pick(random, &[12 << 10, 32 << 10]);
        }
        setup.sync_time = millis(pick(random, &[0, 1, 1, self.pace / 2]));
        setup.disk_jitter = millis(pick(random, &[1, 3, self.pace * 2]));
        setup.udp_blocked = one_in(random, 10);
        let config = &mut setup.config;
        config.tuning = Tuning {
            page_entries: pick(random, &[2, 5, 16]),
            cached_pages: pick(random, &[1, 4, 64]),
            cached_bytes: pick(random, &[1 << 10, 8 << 10, 1 << 20]),
            checkpoint_bytes: pick(random, &[2 << 10, 8 << 10, 32 << 10]),
            checkpoint_entries: pick(random, &[32, 128, 1000]),
            checkpoint_keys: pick(random, &[2, 16]),
            lane_credit: pick(random, &[512, 4 << 10, 1 << 20]),
            promised_bytes: config.tuning.promised_bytes,
            body_file_bytes: match self.has(BodyFiles) {
                true => BODY_FILE_BYTES,
                false => config.tuning.body_file_bytes,
            },
            link_credit: 8 << 10,
            open_lanes: pick(random, &[6, 1000, 1000]),
            remembered_epochs: pick(random, &[1, 2, 16]),
        };
        if self.has(Quotas) {
            config.max_outgoing_bytes = one_in(random, 3).then(|| random.u64(2000..20_000));
            config.max_store_bytes = one_in(random, 5).then(|| random.u64(10_000..60_000));
            if one_in(random, 3) {
                config.max_message_bytes = 2000;
            }
        }
        if one_in(random, 5) {
            config.keep_bytes = pick(random, &[0, 1000, 10_000]);
        }
        config.queues = self.queues();
        if self.has(LinkTerms) {
            let terms = Terms::default().with(&[terms::draw_passable(random)]);
            let peer = DeclaredPeer { terms: Some(terms), address: None };
            config.peers.insert(pick(random, &self.names), peer);
        }
    }

    fn queues(&self) -> BTreeMap<waypost_api::QueueName, QueueSettings> {
        // However often a consumer dies, these never set a message aside.
        let patient = QueueSettings { retries: 10_000, ..QueueSettings::default() };
        let grouped = QueueSettings {
            ordered: true,
            on_error: OnError::Move,
            quota_bytes: None,
            ..self.work.clone()
        };
        let queues = [
            (FIFO, QueueSettings { journal: self.has(Journals), ..patient.clone() }),
            (WORK, self.work.clone()),
            (GROUPED, grouped),
            (PARKED, patient.clone()),
            (MONEY, patient.clone()),
            (RECEIPTS, patient.clone()),
            (DEAD, patient),
        ];
        queues.map(|(name, settings)| (name.parse().expect("a queue's name"), settings)).into()
    }
}
