//! Keeping a copy of each delivered message until its receiver has finished with it.
//!
//! | step | what happens | where |
//! |---|---|---|
//! | 1 | An acked message's entry moves to the lane's backlog of copies, at the same position. | [`keeping`] |
//! | 2 | The receiver reports ranges as finished. Their copies are removed, and that is confirmed. | [`finished`] |
//! | 3 | On each new link the lane is opened, even if it is empty, in order to compare marks. | `opening` |
//! | 4 | Copies beyond a mark go back on the lane, and those in a repair's gaps go to its end. | [`recall`] |
//!
//! Step 4 is done before the round's first batch. So a mark never passes a message that the receiver
//! has lost and the sender has a copy of, and all that a report leaves out is really finished.
//!
//! A message without a copy is *unprotected*. Only its position is kept, so that a loss can be told.
//! The storage decides when copies give way.

mod finished;
mod keeping;
mod recall;
mod stretches;

pub(crate) use finished::forget_unfinished;
pub(super) use finished::{FinishedRanges, drop_if_renamed};
pub(super) use keeping::{begin_keeping, leave_lane, needs_epoch, note_receiver};
pub(super) use recall::{Gaps, recall};
