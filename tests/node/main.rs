//! Whole nodes, on real sockets and real folders.

#![allow(clippy::unwrap_used)]

mod impostor;
mod links;
mod local;
mod membership;
mod support;
