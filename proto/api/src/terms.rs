//! The terms of a link: what a node does to spare a slow or costly network.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::{PeerView, Priority, Rate};

/// What one end asks of a link, or what is in force on it. By default there are no terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Terms {
    /// Bytes cost money: compress, keep an idle link quiet, and dial rarely.
    pub metered: bool,
    /// Compress messages. The length of a packet then tells something about its content.
    pub compress: bool,
    /// The cap on what each end sends.
    pub rate: Option<Rate>,
    /// Messages of a lower priority wait at their sender.
    pub min_priority: Option<Priority>,
}

/// A change to [`Terms`]: a new value for the field that has the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    /// Sets [`Terms::metered`].
    Metered(bool),
    /// Sets [`Terms::compress`].
    Compress(bool),
    /// Sets [`Terms::rate`]; `None` lifts the cap.
    Rate(Option<Rate>),
    /// Sets [`Terms::min_priority`]; `None` lets every priority pass.
    MinPriority(Option<Priority>),
}

impl Terms {
    /// Applies `changes` in order.
    pub fn with(mut self, changes: &[Term]) -> Self {
        for change in changes.iter().copied() {
            match change {
                Term::Metered(value) => self.metered = value,
                Term::Compress(value) => self.compress = value,
                Term::Rate(value) => self.rate = value,
                Term::MinPriority(value) => self.min_priority = value.filter(|it| it.get() > 0),
            }
        }
        self
    }

    /// The stricter of each term.
    pub fn stricter(self, other: Self) -> Self {
        Self {
            metered: self.metered || other.metered,
            compress: self.compress || other.compress,
            rate: self.rate.into_iter().chain(other.rate).min(),
            min_priority: self.min_priority.max(other.min_priority),
        }
    }

    /// Whether messages are compressed, as they also are on a metered link.
    pub fn compresses(self) -> bool {
        self.compress || self.metered
    }

    /// Whether no term is set.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl Display for Terms {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("none");
        }
        let terms = [
            self.metered.then(|| "metered".to_owned()),
            self.compress.then(|| "compress".to_owned()),
            self.rate.map(|rate| format!("rate {rate}")),
            self.min_priority.map(|priority| format!("min-priority {}", priority.get())),
        ];
        f.write_str(&terms.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// The terms of the link to a machine, and the bytes that the link has cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LinkView {
    /// The terms in force: the stricter of each of the two machines' terms, and of a relay's link.
    pub terms: Terms,
    /// The terms that are set on this machine.
    pub own_terms: Terms,
    /// The terms that the other machine had set when it was last linked.
    pub peer_terms: Terms,
    /// Bytes sent over the network since the node started.
    pub sent_bytes: u64,
    /// Bytes received over the network since the node started.
    pub received_bytes: u64,
}

/// Another machine, with the terms and the traffic of the link to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PeerReport {
    /// Where the machine is, and whether it is linked.
    #[serde(flatten)]
    pub peer: PeerView,
    /// The link's terms and traffic.
    #[serde(flatten)]
    pub link: LinkView,
}

impl From<(PeerView, LinkView)> for PeerReport {
    fn from((peer, link): (PeerView, LinkView)) -> Self {
        Self { peer, link }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(rate: &str, priority: &str) -> Terms {
        Terms::default()
            .with(&[Term::Rate(rate.parse().ok()), Term::MinPriority(priority.parse().ok())])
    }

    #[test]
    fn the_stricter_of_each_term_wins() {
        let ship = limits("64kbit", "2").with(&[Term::Metered(true)]);
        let both = ship.stricter(limits("1Mbit", "5"));
        assert_eq!(both.to_string(), "metered, rate 64kbit, min-priority 5");
        assert_eq!(Terms::default().stricter(ship), ship);
    }

    #[test]
    fn the_lowest_priority_is_no_term() {
        assert!(limits("none", "0").is_empty());
    }
}
