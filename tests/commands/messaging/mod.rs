//! The commands that send, receive and manage messages, and the manual's examples of them.

mod bad_input;
mod large;
mod managing;
mod manual;
mod receiving;
mod sending;
mod terminal;
mod triggers;
