//! A NAT's filter: packets come in only on a flow that has sent one out lately.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const MEMORY: Duration = Duration::from_secs(30);

/// The protocol, the source port and the destination port.
type Flow = (u8, [u8; 2], [u8; 2]);

#[derive(Default)]
pub struct Nat {
    last_out: HashMap<Flow, Instant>,
}

impl Nat {
    pub fn note_outgoing(&mut self, now: Instant, packet: &[u8]) {
        self.last_out.extend(flow_of(packet).map(|flow| (flow, now)));
    }

    pub fn admits(&self, now: Instant, packet: &[u8]) -> bool {
        flow_of(packet)
            .and_then(|(protocol, from, to)| self.last_out.get(&(protocol, to, from)))
            .is_some_and(|last| now - *last < MEMORY)
    }
}

/// Of an IPv4 packet. TCP's and UDP's headers both begin with the two ports.
fn flow_of(packet: &[u8]) -> Option<Flow> {
    let header_bytes = usize::from(packet.first()? & 0x0f) * 4;
    let &[a, b, c, d] = packet.get(header_bytes..)?.first_chunk()?;
    Some((*packet.get(9)?, [a, b], [c, d]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn udp(from: u8, to: u8) -> [u8; 28] {
        let mut packet = [0; 28];
        (packet[0], packet[9], packet[21], packet[23]) = (0x45, 17, from, to);
        packet
    }

    #[test]
    fn admits_only_answers_and_forgets_them() {
        let (now, mut nat) = (Instant::now(), Nat::default());
        nat.note_outgoing(now, &udp(1, 2));
        assert!(nat.admits(now + MEMORY / 2, &udp(2, 1)));
        assert!(!nat.admits(now, &udp(3, 1)));
        assert!(!nat.admits(now + MEMORY, &udp(2, 1)));
    }
}
