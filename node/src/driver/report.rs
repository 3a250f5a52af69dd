//! How the work that an engine has asked for reports back to that engine's event loop.

use tokio::sync::mpsc;
use waypost_api::{DialFailure, Error, Reply};
use waypost_engine::io::{
    ClientId, DialId, Input, LinkId, Revocation, RevocationSource, TunnelId, TunnelPiece,
};
use waypost_storage::io::StoreEvent;

use super::reload::Checked;
use crate::NodeError;
use crate::link::Link;
use crate::link::pump::Arrival;
use crate::store::StoreError;

pub(super) type Reports = mpsc::UnboundedSender<Report>;

/// The results of work that this engine asked for. The next engine never sees them.
pub(super) enum Report {
    Store(Result<StoreEvent, StoreError>),
    Dialled(DialId, Result<Box<Link>, DialFailure>),
    Link(LinkId, Arrival),
    Tunnel(TunnelId, TunnelPiece),
    Revoked(Vec<Revocation>, RevocationSource),
    Input(Input),
    /// It is time to measure the free disk space and the links' traffic again.
    MeasurementsDue,
    /// The settings have been read again, for this request.
    SettingsRead(ClientId, u64, Result<Box<Checked>, NodeError>),
    Answer(ClientId, u64, Result<Reply, Error>),
}
