//! A link's terms, as the store, the link and an invitation hold them.

use serde::{Deserialize, Serialize};
use waypost_api as api;
use waypost_api::{Priority, Rate};

use super::{Frozen, frozen};
use crate::values;

/// The terms that are set, as a list, so that a new term is a new variant of [`Term`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms(Vec<Term>);

/// One term that is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are documented at the live `Terms`")]
pub enum Term {
    Metered,
    Compress,
    BitsPerSecond(u64),
    MinPriority(Priority),
}

impl Frozen for Terms {
    type Live = api::Terms;

    fn freeze(live: &api::Terms) -> Self {
        let api::Terms { metered, compress, rate, min_priority } = *live;
        let terms = [
            metered.then_some(Term::Metered),
            compress.then_some(Term::Compress),
            rate.map(|rate| Term::BitsPerSecond(rate.bits_per_second())),
            min_priority.map(Term::MinPriority),
        ];
        Self(terms.into_iter().flatten().collect())
    }

    fn thaw(self) -> api::Terms {
        let mut live = api::Terms::default();
        for term in self.0 {
            match term {
                Term::Metered => live.metered = true,
                Term::Compress => live.compress = true,
                Term::BitsPerSecond(bits) => live.rate = Some(Rate::clamped(bits)),
                Term::MinPriority(priority) => live.min_priority = Some(priority),
            }
        }
        live
    }
}

frozen! {
    struct LinkTerms for values::LinkTerms { own: Terms, theirs: Terms, inherited: Terms }
}
