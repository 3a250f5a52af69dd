//! A Waypost node.

pub mod store;
