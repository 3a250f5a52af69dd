//! The formats that people write and that programs exchange.
#![allow(clippy::unwrap_used)]

mod addresses;
