//! The commands that send, receive and manage messages, and the manual's examples of them.

mod bad_input;
mod finishing;
mod large;
mod managing;
pub(crate) mod manual;
mod receiving;
mod sending;
mod terminal;
mod triggers;
mod tutorial;
