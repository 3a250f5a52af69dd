//! Working out where each message of a batch lay on its sender's lane.

use waypost_api::Error;
use waypost_api::wire::malformed;
use waypost_storage::{Few, Position};

use crate::wire::kept::Stretch;
use crate::wire::link::Batch;

/// The stretches of a batch of `count` messages. They must rise from behind the previous mark to the
/// batch's own, or messages would be reported as finished under the positions of others.
pub(super) fn stretches_of(batch: &Batch, count: usize) -> Result<Few<Stretch>, Error> {
    let (last, count) = (batch.mark.position, count as u32);
    let mut stretches = Few::from_slice(&batch.stretches);
    if stretches.is_empty() {
        let first = last.saturating_sub(u64::from(count) - 1);
        stretches.push(Stretch { first, count, has_reached: false });
    }
    let mut reached = batch.previous.unwrap_or(Position::MIN);
    let mut left = count;
    for stretch in &stretches {
        if stretch.first <= reached || stretch.first > last || !(1..=left).contains(&stretch.count)
        {
            return Err(malformed("a batch's positions are out of order"));
        }
        reached = stretch.first.saturating_add(u64::from(stretch.count) - 1);
        left -= stretch.count;
    }
    if left > 0 || reached != last || last == Position::MAX {
        return Err(malformed("a batch's positions do not add up"));
    }
    Ok(stretches)
}

#[cfg(test)]
mod tests {
    use waypost_storage::state::Mark;
    use waypost_storage::{Epoch, TimerTime};

    use super::*;

    /// The first positions of the stretches of a batch that leads from position 10 to 20.
    fn firsts(count: usize, stretches: &[(u64, u32)]) -> Option<Vec<u64>> {
        let stretch =
            |&(first, count)| Stretch { first: Position(first), count, has_reached: false };
        let batch = Batch {
            round: 1,
            previous: Some(Position(10)),
            mark: Mark { epoch: Epoch(1), position: Position(20), id_digest: 0 },
            clock: TimerTime(0),
            histories: Vec::new(),
            is_packed: false,
            stretches: stretches.iter().map(stretch).collect(),
        };
        Some(stretches_of(&batch, count).ok()?.iter().map(|it| it.first.0).collect())
    }

    #[test]
    fn a_batch_without_stretches_ends_at_its_mark_without_gaps() {
        assert_eq!(firsts(3, &[]), Some(vec![18]));
        assert_eq!(firsts(11, &[]), None);
    }

    #[test]
    fn stretches_must_rise_and_add_up() {
        assert_eq!(firsts(3, &[(11, 1), (19, 2)]), Some(vec![11, 19]));
        for wrong in
            [[(19, 2), (11, 1)], [(10, 1), (19, 2)], [(11, 1), (18, 2)], [(11, 0), (18, 3)]]
        {
            assert_eq!(firsts(3, &wrong), None, "{wrong:?}");
        }
        assert_eq!(firsts(4, &[(11, 1), (19, 2)]), None);
    }
}
