//! The conversion between a live type and its frozen twin.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize, Serializer};
use waypost_api::{
    Address, Host, LeaseId, MachineName, MessageId, Period, Priority, QueueName, SessionId,
    Subqueue, Timestamp,
};

use crate::Few;
use crate::body::{BodyId, Content};
use crate::ids::{BacklogId, Epoch, LookupKey, Sender};
use crate::small_map::SmallMap;
use crate::units::{ClockShift, LogOffset, Position, TimerTime};

/// A type whose bytes never change, and which stands for the live type `Live` on a disk or a link.
pub trait Frozen: Sized {
    /// The type that the rest of the program works with.
    type Live;

    /// Converts from the live type.
    fn freeze(live: &Self::Live) -> Self;
    /// Converts to the live type.
    fn thaw(self) -> Self::Live;
}

/// With `#[serde(with = "As::<F>")]`, a field holds a live value and is written as `F`.
pub struct As<F>(PhantomData<F>);

impl<F: Frozen + Serialize + DeserializeOwned> As<F> {
    /// Writes `live` as `F`.
    pub fn serialize<S: Serializer>(live: &F::Live, to: S) -> Result<S::Ok, S::Error> {
        F::freeze(live).serialize(to)
    }

    /// Reads an `F`, and converts it.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<F::Live, D::Error> {
        F::deserialize(from).map(F::thaw)
    }
}

/// Declares a frozen type whose fields or variants match those of a live type by name.
///
/// The conversions name every field and variant, so they stop compiling when the live type grows.
/// A struct's `defaults` are live fields that are not stored. The field of a one-field tuple
/// variant needs a name, as in `Only(names: Vec<MachineName>)`.
#[macro_export]
macro_rules! frozen {
    (
        $(#[$doc:meta])*
        struct $name:ident for $live:ty { $($field:ident: $type:ty),* $(,)? }
        $(defaults { $($unstored:ident),* })?
    ) => {
        #[doc = concat!("The frozen twin of `", stringify!($live), "`.")]
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $(#[doc = "As in the live type."] pub $field: $type),*
        }

        impl $crate::format::Frozen for $name {
            type Live = $live;

            fn freeze(live: &$live) -> Self {
                Self { $($field: $crate::format::Frozen::freeze(&live.$field)),* }
            }

            fn thaw(self) -> $live {
                type Live = $live;
                Live {
                    $($field: $crate::format::Frozen::thaw(self.$field),)*
                    $($($unstored: Default::default(),)*)?
                }
            }
        }
    };
    (
        $(#[$doc:meta])*
        enum $name:ident for $live:ty {
            $(
                $variant:ident
                $(($item:ident: $item_type:ty))?
                $({ $($field:ident: $type:ty),* $(,)? })?
            ),* $(,)?
        }
    ) => {
        #[doc = concat!("The frozen twin of `", stringify!($live), "`.")]
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $(
                #[doc = "As in the live type."]
                $variant $(($item_type))? $({ $(#[doc = "As in the live type."] $field: $type),* })?
            ),*
        }

        impl $crate::format::Frozen for $name {
            type Live = $live;

            fn freeze(live: &$live) -> Self {
                type Live = $live;
                match live {
                    $(Live::$variant $(($item))? $({ $($field),* })? => Self::$variant
                        $(($crate::format::Frozen::freeze($item)))?
                        $({ $($field: $crate::format::Frozen::freeze($field)),* })?,)*
                }
            }

            fn thaw(self) -> $live {
                type Live = $live;
                match self {
                    $(Self::$variant $(($item))? $({ $($field),* })? => Live::$variant
                        $(($crate::format::Frozen::thaw($item)))?
                        $({ $($field: $crate::format::Frozen::thaw($field)),* })?,)*
                }
            }
        }
    };
}

/// Declares an enum whose variants have the given numbers, which need not be consecutive.
/// Postcard writes a variant as its number and then its content, exactly as it writes a pair.
#[macro_export]
macro_rules! numbered_enum {
    ($(#[$doc:meta])* $name:ident { $($number:literal => $variant:ident($type:ty)),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant($type)),*
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant(content) => <(u32, _)>::serialize(&($number, content), to)),*
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                struct Pair;

                impl<'de> serde::de::Visitor<'de> for Pair {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str("a variant's number and its content")
                    }

                    fn visit_seq<A: serde::de::SeqAccess<'de>>(
                        self,
                        mut pair: A,
                    ) -> Result<$name, A::Error> {
                        let value = match pair.next_element::<u32>()? {
                            $(Some($number) => pair.next_element()?.map($name::$variant),)*
                            _ => None,
                        };
                        value.ok_or_else(|| serde::de::Error::custom("an unknown variant"))
                    }
                }

                from.deserialize_tuple(2, Pair)
            }
        }
    };
}

/// Types that are written as one number, text or run of bytes, and are their own frozen twins.
macro_rules! single_values {
    ($($type:ty),*) => {$(
        impl Frozen for $type {
            type Live = Self;

            fn freeze(live: &Self) -> Self {
                live.clone()
            }

            fn thaw(self) -> Self {
                self
            }
        }
    )*};
}

single_values!(
    bool,
    u8,
    u16,
    u32,
    u64,
    i64,
    [u8; 32],
    [Position; 8],
    String,
    Bytes,
    BTreeSet<Position>
);
single_values!(BodyId, Content, ClockShift, LogOffset, Position, TimerTime);
single_values!(Address, Host, MachineName, QueueName, Subqueue, Period, Priority, Timestamp);
single_values!(waypost_api::OrderId);
single_values!(BacklogId, Epoch, LookupKey, LeaseId, MessageId, Sender, SessionId);

macro_rules! sequences {
    ($($sequence:ident),*) => {$(
        impl<F: Frozen> Frozen for $sequence<F> {
            type Live = $sequence<F::Live>;

            fn freeze(live: &Self::Live) -> Self {
                live.iter().map(F::freeze).collect()
            }

            fn thaw(self) -> Self::Live {
                self.into_iter().map(F::thaw).collect()
            }
        }
    )*};
}

sequences!(Vec, VecDeque, Few);

impl<K: Clone + Ord, F: Frozen> Frozen for BTreeMap<K, F> {
    type Live = BTreeMap<K, F::Live>;

    fn freeze(live: &Self::Live) -> Self {
        live.iter().map(|(key, value)| (key.clone(), F::freeze(value))).collect()
    }

    fn thaw(self) -> Self::Live {
        self.into_iter().map(|(key, value)| (key, value.thaw())).collect()
    }
}

impl<K: Clone + Ord, F: Frozen> Frozen for SmallMap<K, F> {
    type Live = SmallMap<K, F::Live>;

    fn freeze(live: &Self::Live) -> Self {
        live.iter().map(|(key, value)| (key.clone(), F::freeze(value))).collect()
    }

    fn thaw(self) -> Self::Live {
        self.into_entries().map(|(key, value)| (key, value.thaw())).collect()
    }
}

impl<F: Frozen + Clone> Frozen for Arc<F> {
    type Live = Arc<F::Live>;

    fn freeze(live: &Self::Live) -> Self {
        Self::new(F::freeze(live))
    }

    fn thaw(self) -> Self::Live {
        Arc::new(Self::unwrap_or_clone(self).thaw())
    }
}

impl<F: Frozen> Frozen for Option<F> {
    type Live = Option<F::Live>;

    fn freeze(live: &Self::Live) -> Self {
        live.as_ref().map(F::freeze)
    }

    fn thaw(self) -> Self::Live {
        self.map(F::thaw)
    }
}

impl<F: Frozen> Frozen for Box<F> {
    type Live = Box<F::Live>;

    fn freeze(live: &Self::Live) -> Self {
        Self::new(F::freeze(live))
    }

    fn thaw(self) -> Self::Live {
        Box::new(F::thaw(*self))
    }
}

impl<F: Frozen, E: Frozen> Frozen for Result<F, E> {
    type Live = Result<F::Live, E::Live>;

    fn freeze(live: &Self::Live) -> Self {
        live.as_ref().map(F::freeze).map_err(E::freeze)
    }

    fn thaw(self) -> Self::Live {
        self.map(F::thaw).map_err(E::thaw)
    }
}

impl<A: Frozen, B: Frozen> Frozen for (A, B) {
    type Live = (A::Live, B::Live);

    fn freeze(live: &Self::Live) -> Self {
        (A::freeze(&live.0), B::freeze(&live.1))
    }

    fn thaw(self) -> Self::Live {
        (self.0.thaw(), self.1.thaw())
    }
}
