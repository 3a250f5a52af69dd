//! An ordered map for where there are very many maps, and most have one entry.
//!
//! A `BTreeMap` takes room for eleven entries with its first. A node with 100,000 short queues would
//! spend most of its memory on that room.

use std::collections::BTreeMap;
use std::ops::{Index, RangeBounds};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Its methods do what those of `BTreeMap` do, and it is stored as one.
///
/// Invariant: `first` has the lowest key, and is `None` only if `rest` is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SmallMap<K, V> {
    first: Option<Box<(K, V)>>,
    rest: BTreeMap<K, V>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self { first: None, rest: BTreeMap::new() }
    }
}

#[allow(missing_docs, reason = "`BTreeMap` describes each method")]
impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn first_key_value(&self) -> Option<(&K, &V)> {
        self.first.as_deref().map(|(key, value)| (key, value))
    }

    pub fn last_key_value(&self) -> Option<(&K, &V)> {
        self.rest.last_key_value().or_else(|| self.first_key_value())
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        match self.first.as_deref()? {
            (first, value) if first == key => Some(value),
            _ => self.rest.get(key),
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (first, value) = self.first.as_deref_mut()?;
        if first == key { Some(value) } else { self.rest.get_mut(key) }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.first_key_value().into_iter().chain(&self.rest)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let first = self.first_key_value().filter(|(key, _)| keys.contains(key));
        first.into_iter().chain(self.rest.range(keys))
    }

    /// The value of the highest key that is not above `key`.
    pub fn floor_mut(&mut self, key: &K) -> Option<&mut V> {
        let first = self.first.as_deref_mut().filter(|(first, _)| first <= key)?;
        Some(self.rest.range_mut(..=key).next_back().map_or(&mut first.1, |(_, value)| value))
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let Some(first) = self.first.as_deref_mut() else {
            self.first = Some(Box::new((key, value)));
            return None;
        };
        if first.0 == key {
            return Some(std::mem::replace(&mut first.1, value));
        }
        let entry = (key, value);
        let (key, value) = if entry.0 < first.0 { std::mem::replace(first, entry) } else { entry };
        self.rest.insert(key, value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let removed = if self.first.as_deref()?.0 == *key {
            let next = self.rest.pop_first().map(Box::new);
            std::mem::replace(&mut self.first, next).map(|first| first.1)
        } else {
            self.rest.remove(key)
        };
        if self.rest.is_empty() {
            // A `BTreeMap` that has been emptied keeps its room.
            self.rest = BTreeMap::new();
        }
        removed
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.first.map(|first| *first).into_iter().chain(self.rest)
    }
}

impl<K: Ord, V> Index<&K> for SmallMap<K, V> {
    type Output = V;

    #[track_caller]
    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the map has the key")
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for SmallMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        entries.into_iter().for_each(|(key, value)| drop(map.insert(key, value)));
        map
    }
}

impl<K: Ord + Serialize, V: Serialize> Serialize for SmallMap<K, V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<'de, K: Ord + Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for SmallMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::deserialize(from)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_and_is_stored_like_a_btree_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut small, mut tree) = (SmallMap::default(), BTreeMap::new());
        for value in 0..2000_u32 {
            let (key, probe) = (random.u8(..5), random.u8(..6));
            if random.bool() {
                assert_eq!(small.insert(key, value), tree.insert(key, value));
            } else {
                assert_eq!(small.remove(&key), tree.remove(&key));
            }
            assert_eq!((small.len(), small.get(&probe)), (tree.len(), tree.get(&probe)));
            assert_eq!(small.get_mut(&probe), tree.get_mut(&probe));
            assert_eq!(small.last_key_value(), tree.last_key_value());
            assert!(small.range(probe..).eq(tree.range(probe..)));
            assert!(small.range(..=probe).rev().eq(tree.range(..=probe).rev()));
            let floor = tree.range_mut(..=probe).next_back().map(|(_, value)| value);
            assert_eq!(small.floor_mut(&probe), floor);
            let bytes = postcard::to_stdvec(&tree).unwrap();
            assert_eq!(postcard::to_stdvec(&small).unwrap(), bytes);
            assert_eq!(postcard::from_bytes::<SmallMap<u8, u32>>(&bytes).unwrap(), small);
        }
    }
}
