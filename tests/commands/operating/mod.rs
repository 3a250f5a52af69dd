//! Running nodes: the process, its surroundings, its packages, and a network's membership.

mod deploying;
mod fleet;
mod membership;
mod reloading;
mod serving;
mod surroundings;
mod terms;
