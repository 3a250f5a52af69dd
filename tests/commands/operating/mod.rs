//! Running nodes: the process, its surroundings, its packages, and a network's membership.

mod deploying;
mod membership;
mod serving;
mod surroundings;
mod terms;
