//! The Waypost client.
