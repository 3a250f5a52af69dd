//! Real QUIC connections that share a simulated link, in virtual time. So the pacing, acks and
//! loss detection under test are quinn's own.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::{
    ClientConfig, Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, EndpointConfig,
    Event, ServerConfig, Side, StreamId, TransportConfig,
};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::bottleneck::{Bottleneck, Shape};

/// No socket is opened; quinn only needs a name for the other end.
const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
const WINDOW_BYTES: u32 = 32 << 20;
static DATA: [u8; 1 << 16] = [0; 1 << 16];

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Ours,
    /// quinn's own, standing in for TCP's.
    Cubic,
}

/// One end of a flow. The client sends without end, and the server reads.
struct End {
    endpoint: Endpoint,
    connection: Option<(ConnectionHandle, Connection)>,
    read_bytes: u64,
}

impl End {
    fn new(server: Option<ServerConfig>, seed: u8) -> Self {
        let config = Arc::new(EndpointConfig::default());
        let endpoint = Endpoint::new(config, server.map(Arc::new), true, Some([seed; 32]));
        Self { endpoint, connection: None, read_bytes: 0 }
    }

    fn receive(&mut self, now: Instant, packet: &[u8]) {
        let reply = &mut Vec::new();
        let event = self.endpoint.handle(now, ADDRESS, None, None, packet.into(), reply);
        match (event, &mut self.connection) {
            (Some(DatagramEvent::NewConnection(incoming)), _) => {
                self.connection = self.endpoint.accept(incoming, now, reply, None).ok();
            }
            (Some(DatagramEvent::ConnectionEvent(_, event)), Some((_, connection))) => {
                connection.handle_event(event);
            }
            _ => {}
        }
    }

    fn next_timeout(&mut self) -> Option<Instant> {
        self.connection.as_mut()?.1.poll_timeout()
    }

    /// Does all that is due, and passes each packet to `send`.
    fn drive(&mut self, now: Instant, mut send: impl FnMut(Vec<u8>)) {
        let Some((handle, connection)) = &mut self.connection else { return };
        connection.handle_timeout(now);
        while let Some(event) = connection.poll_endpoint_events() {
            if let Some(answer) = self.endpoint.handle_event(*handle, event) {
                connection.handle_event(answer);
            }
        }
        while let Some(event) = connection.poll() {
            match event {
                Event::ConnectionLost { reason } => panic!("the connection was lost: {reason}"),
                Event::Connected if connection.side().is_client() => {
                    connection.streams().open(Dir::Uni).expect("the server allows a stream");
                }
                _ => {}
            }
        }
        let stream = StreamId::new(Side::Client, Dir::Uni, 0);
        if connection.side().is_client() {
            let mut stream = connection.send_stream(stream);
            while stream.write_chunks(&mut [Bytes::from_static(&DATA)]).is_ok() {}
        } else if let Ok(mut chunks) = connection.recv_stream(stream).read(false) {
            while let Ok(Some(chunk)) = chunks.next(usize::MAX) {
                self.read_bytes += chunk.bytes.len() as u64;
            }
            let _ = chunks.finalize();
        }
        let mut packet = Vec::new();
        while connection.poll_transmit(now, 1, &mut packet).is_some() {
            send(std::mem::take(&mut packet));
        }
    }
}

/// What happened during one call of [`Simulation::run`].
#[derive(Debug)]
pub(super) struct Outcome {
    /// For each flow, its data as a share of the link's rate.
    pub(super) shares: Vec<f64>,
    /// Bytes on the link, both ways, for each byte of data.
    pub(super) cost: f64,
    /// The first flow's smoothed round trip at the end.
    pub(super) round_trip: Duration,
}

pub(super) struct Simulation {
    pub(super) shape: Shape,
    now: Instant,
    /// The client and the server of each flow.
    flows: Vec<[End; 2]>,
    /// From the clients, and from the servers.
    directions: [Bottleneck; 2],
}

impl Simulation {
    pub(super) fn new(shape: Shape, first_flow: Algorithm) -> Self {
        let now = Instant::now();
        let directions = [1, 2].map(|seed| Bottleneck::new(now, seed));
        let mut simulation = Self { shape, now, flows: Vec::new(), directions };
        simulation.add_flow(first_flow);
        simulation
    }

    pub(super) fn add_flow(&mut self, algorithm: Algorithm) {
        let (client_config, server_config) = configs(algorithm).expect("TLS can be set up");
        let seed = self.flows.len() as u8;
        let mut client = End::new(None, seed);
        let connection = client.endpoint.connect(self.now, client_config, ADDRESS, "server");
        client.connection = Some(connection.expect("the settings are valid"));
        self.flows.push([client, End::new(Some(server_config), !seed)]);
        self.drive(self.flows.len() - 1, 0);
    }

    pub(super) fn run(&mut self, seconds: u64) -> Outcome {
        let end = self.now + Duration::from_secs(seconds);
        self.flows.iter_mut().for_each(|[_, server]| server.read_bytes = 0);
        self.directions.iter_mut().for_each(|direction| direction.offered_bytes = 0);
        while self.now < end {
            self.step(end);
        }
        let read = || self.flows.iter().map(|[_, server]| server.read_bytes as f64);
        let offered: u64 = self.directions.iter().map(|direction| direction.offered_bytes).sum();
        let capacity = self.shape.bytes_per_second * seconds as f64;
        Outcome {
            shares: read().map(|bytes| bytes / capacity).collect(),
            cost: offered as f64 / read().sum::<f64>(),
            round_trip: self.flows[0][0].connection.as_ref().expect("it has dialled").1.rtt(),
        }
    }

    /// Moves the clock to the next arrival or timeout, and handles it.
    fn step(&mut self, end: Instant) {
        let timeouts = self.flows.iter_mut().flatten().filter_map(End::next_timeout);
        let arrivals = self.directions.iter().filter_map(Bottleneck::next_arrival);
        // Rounding can leave quinn's pacer a timeout that has passed, so the clock always moves.
        let next = timeouts.chain(arrivals).fold(end, Instant::min);
        self.now = next.max(self.now + Duration::from_micros(10));
        for side in 0..2 {
            while let Some((flow, packet)) = self.directions[1 - side].receive(self.now) {
                self.flows[flow][side].receive(self.now, &packet);
                self.drive(flow, side);
            }
            for flow in 0..self.flows.len() {
                if self.flows[flow][side].next_timeout().is_some_and(|due| due <= self.now) {
                    self.drive(flow, side);
                }
            }
        }
    }

    fn drive(&mut self, flow: usize, side: usize) {
        let send = |packet| self.directions[side].send(self.now, &self.shape, flow, packet);
        self.flows[flow][side].drive(self.now, send);
    }
}

fn configs(
    algorithm: Algorithm,
) -> Result<(ClientConfig, ServerConfig), Box<dyn std::error::Error>> {
    let mut transport = TransportConfig::default();
    transport.stream_receive_window(WINDOW_BYTES.into()).send_window(WINDOW_BYTES.into());
    if let Algorithm::Ours = algorithm {
        super::super::configure(&mut transport);
    }
    let transport = Arc::new(transport);

    // With Ed25519 and a fixed serial number, the handshake has the same length in every run.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
    let mut parameters = rcgen::CertificateParams::new(["server".to_owned()])?;
    parameters.serial_number = Some(1.into());
    let certificate = parameters.self_signed(&key)?.der().clone();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate.clone())?;
    let mut client = ClientConfig::with_root_certificates(Arc::new(roots))?;
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut server = ServerConfig::with_single_cert(vec![certificate], key.into())?;
    client.transport_config(transport.clone());
    server.transport_config(transport);
    Ok((client, server))
}
