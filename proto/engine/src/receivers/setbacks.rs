//! The lanes whose transfer has just failed here.
//!
//! Admission cannot foresee that the disk will refuse a file, or that a file will fail its checksum.
//! Without a pause, such a lane would be told `Go`, fail and open again without end, and its sender
//! would never learn why.

use std::collections::BTreeMap;

use waypost_api::{Error, ErrorCode, LaneState, MachineName, Period, Terms};
use waypost_storage::SteadyTime;

use super::waiting::InboundId;
use crate::wire::link::Answer;

const PAUSE: Period = Period::seconds(5);
/// Each try costs some packets, and a disk can stay full for days.
const METERED_PAUSE: Period = Period::seconds(60);

/// The answer that each such lane gets in place of `Go`, and until when.
#[derive(Default)]
pub(super) struct Setbacks(BTreeMap<InboundId, (Answer, SteadyTime)>);

impl Setbacks {
    pub(super) fn add(&mut self, id: InboundId, wait: Answer, terms: Terms, now: SteadyTime) {
        let pause = if terms.metered { METERED_PAUSE } else { PAUSE };
        self.0.insert(id, (wait, now + pause));
    }

    pub(super) fn answer_for(&self, id: InboundId) -> Option<Answer> {
        self.0.get(&id).map(|(wait, _)| wait.clone())
    }

    /// Forgets the pauses that are over. Returns whether there were any.
    pub(super) fn end_due(&mut self, now: SteadyTime) -> bool {
        let before = self.0.len();
        self.0.retain(|_, (_, until)| *until > now);
        self.0.len() < before
    }

    pub(super) fn next_end(&self) -> Option<SteadyTime> {
        self.0.values().map(|(_, until)| *until).min()
    }
}

/// Tells a sender that a file of its transfer has failed on the machine `here`.
pub(super) fn wait_after(failure: &Error, here: &MachineName) -> Answer {
    if failure.code == ErrorCode::DiskFull {
        return Answer::Wait {
            state: LaneState::DiskFull,
            reason: format!("on {here}, {failure}"),
        };
    }
    let reason = format!("the part that {here} had received was not sound, so it is sent again");
    Answer::Wait { state: LaneState::Sending, reason }
}
