//! The terms that the links of a seeded run are given.

use fastrand::Rng;
use waypost_api::{Priority, Rate, Term};

use super::pick;
use crate::one_in;

/// Any change of a term.
pub(super) fn draw(random: &mut Rng) -> Term {
    if !one_in(random, 4) {
        return draw_passable(random);
    }
    let lowest = Priority::try_from(random.u8(1..=7)).expect("a priority");
    Term::MinPriority(random.bool().then_some(lowest))
}

/// A change under which every message still passes.
pub(super) fn draw_passable(random: &mut Rng) -> Term {
    let is_set = !one_in(random, 3);
    let rate = Rate::clamped(pick(random, &[64_000, 1_000_000]));
    let terms = [Term::Metered(is_set), Term::Compress(is_set), Term::Rate(is_set.then_some(rate))];
    pick(random, &terms)
}
