//! A bad link between two network namespaces, for any program and any protocol.
//!
//! The sender's machine, `a`, is behind a NAT that forgets a flow after 30 seconds. The hub, `b`,
//! has the address [`HUB`]. A thread carries the IP packets between their two devices.

mod namespace;
mod nat;
mod wire;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::namespace::Namespace;
use self::nat::Nat;
pub use self::wire::{Shape, Wire};

pub const HUB: &str = "10.0.0.2";
const SENDER: &str = "10.0.0.1";
/// A TUN device's MTU.
pub const LARGEST_PACKET_BYTES: usize = 1500;
/// Packets that are due within this long of each other are delivered together, to spare the CPU.
const TICK: Duration = Duration::from_micros(500);
/// How soon an idle link's thread notices that the link has been dropped.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    is_cut: AtomicBool,
    offered_bytes: AtomicU64,
}

pub struct ShapedLink {
    pub a: Namespace,
    pub b: Namespace,
    shared: Arc<Shared>,
}

impl ShapedLink {
    /// Leaves the calling thread in the hub's namespace, so give each link a thread of its own.
    pub fn new(shape: Shape) -> anyhow::Result<Self> {
        let (a, device_a) = Namespace::create(SENDER)?;
        let (b, device_b) = Namespace::create(HUB)?;
        let shared = Arc::<Shared>::default();
        let ends = [device_a, device_b].map(|device| End {
            device,
            wire: Wire::new(Instant::now()),
            under_way: VecDeque::new(),
        });
        let carrier = Carrier { shape, ends, nat: Nat::default(), shared: shared.clone() };
        thread::spawn(|| carrier.run().inspect_err(|cause| eprintln!("a link failed: {cause}")));
        Ok(Self { a, b, shared })
    }

    /// While the link is cut nothing passes, and neither side is told.
    pub fn set_cut(&self, is_cut: bool) {
        self.shared.is_cut.store(is_cut, Relaxed);
    }

    /// The IP bytes that both sides have sent so far, whether or not they arrived.
    pub fn offered_bytes(&self) -> u64 {
        self.shared.offered_bytes.load(Relaxed)
    }

    pub fn set_tcp_algorithm(&self, algorithm: &str) -> anyhow::Result<()> {
        self.a.set_tcp_algorithm(algorithm)?;
        self.b.set_tcp_algorithm(algorithm)
    }
}

/// One side's device, and the packets that it has sent.
struct End {
    device: File,
    wire: Wire,
    under_way: VecDeque<(Instant, Vec<u8>)>,
}

struct Carrier {
    shape: Shape,
    /// The sender's, then the hub's.
    ends: [End; 2],
    nat: Nat,
    shared: Arc<Shared>,
}

impl Carrier {
    /// Returns when the [`ShapedLink`] has been dropped.
    fn run(mut self) -> io::Result<()> {
        while Arc::strong_count(&self.shared) > 1 {
            self.wait()?;
            for from in 0..2 {
                self.take(from)?;
                self.deliver(from)?;
            }
        }
        Ok(())
    }

    fn wait(&self) -> io::Result<()> {
        let due = self.ends.iter().filter_map(|end| Some(end.under_way.front()?.0)).min();
        let pause = due.map_or(LONGEST_SLEEP, |due| (due - Instant::now()).max(TICK));
        let mut devices = self.ends.each_ref().map(|end| PollFd::new(&end.device, PollFlags::IN));
        let pause = Timespec::try_from(pause).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut devices, Some(&pause)))?;
        Ok(())
    }

    fn take(&mut self, from: usize) -> io::Result<()> {
        let (end, mut buffer) = (&mut self.ends[from], [0; LARGEST_PACKET_BYTES]);
        loop {
            let bytes = match end.device.read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                result => result?,
            };
            let (now, packet) = (Instant::now(), &buffer[..bytes]);
            self.shared.offered_bytes.fetch_add(bytes as u64, Relaxed);
            if from == 0 {
                self.nat.note_outgoing(now, packet);
            }
            let arrival = end.wire.arrival(&self.shape, now, bytes);
            end.under_way.extend(arrival.map(|due| (due, packet.to_vec())));
        }
    }

    fn deliver(&mut self, from: usize) -> io::Result<()> {
        let now = Instant::now();
        while let Some((_, packet)) = self.ends[from].under_way.pop_front_if(|(due, _)| *due <= now)
        {
            if !self.shared.is_cut.load(Relaxed) && (from == 0 || self.nat.admits(now, &packet)) {
                self.ends[1 - from].device.write_all(&packet)?;
            }
        }
        Ok(())
    }
}
