//! A Waypost node.
