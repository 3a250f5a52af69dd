//! The Waypost client.

pub mod location;
