//! What can happen to a stored message, whichever part asks for it.
//!
//! A message is admitted ([`admission`]) and added to a backlog ([`enqueue`]), either by a program
//! here ([`local`]) or by another machine ([`forwarded`]). Later it may be looked at ([`find`]),
//! moved or made a dead letter ([`moves`]), copied ([`journals`]) and reported on ([`receipts`]).
//!
//! These are free functions that own no state. Those that return a `Step` may have to wait for the
//! disk, and have changed no message if they do. The others cannot fail: their caller has already
//! loaded the message and reserved the space.

mod admission;
mod backlogs;
mod delivery_batch;
mod enqueue;
mod file_bodies;
mod find;
mod forwarded;
mod journals;
mod loaded;
mod local;
mod matching;
mod moves;
mod receipts;
mod size;
#[cfg(test)]
mod tests;

pub(crate) use admission::{
    Allowances, LARGEST_TRANSACTION_BYTES, Room, admit_forwarded, admit_move, check_body_size,
    check_upload_size, credit,
};
pub(crate) use backlogs::{Timing, change_progress, create_backlog, open_queue, open_target};
pub(crate) use delivery_batch::DeliveryBatch;
pub(crate) use enqueue::{StoredEnvelope, append_entry, enqueue};
pub(crate) use file_bodies::{FileBodies, read_range};
pub(crate) use find::{locate, locate_recorded, pages_matching, peek};
pub(crate) use forwarded::{BatchSource, Numbered, sender_number, store_forwarded};
pub(crate) use journals::{journal, journal_sent, trim_journal, trim_journals};
pub(crate) use loaded::{ENTRY_CHANGE_BYTES, LoadedMessage, load, load_to_move};
pub(crate) use local::{TransactionStarts, store_local};
pub(crate) use matching::Matching;
pub(crate) use moves::{
    Outcome, amend, dead_letter, discard, flag_as_doubled, give_up_outgoing, move_to, remove,
    take_out,
};
pub(crate) use receipts::report_fate;
pub(crate) use size::stored_bytes;
