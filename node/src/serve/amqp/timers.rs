//! Translates a message's time to live and its delay.

use fe2o3_amqp_types::definitions::AmqpError;
use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::primitives::Value;
use waypost_api::{Period, Properties, Timestamp};
use waypost_engine::io::Now;

use super::fault::{Fault, fault};
use super::sections::{Sections, text_of};

const DELAY: &str = "x-opt-delivery-delay";
/// Qpid JMS sends its delivery delay here, as a time. A JMS receiver reads it as `JMSDeliveryTime`.
const DELIVERY_TIME: &str = "x-opt-delivery-time";
/// A sender's `absolute-expiry-time` comes back unchanged if it is this close to the node's timer.
const EXPIRY_TOLERANCE_MS: u64 = 1000;
/// A greater gain of the wall clock on the steady clock is a step, and not a matter of rounding.
const STEP_MS: i64 = 250;

/// Puts one connection's delivery times on the steady clock, on which the engine measures delays.
///
/// The two clocks are rounded apart, so their difference wavers. Following it would let a message
/// fall due a millisecond before an earlier one with the same delivery time.
pub(super) struct Timeline {
    /// The least that the wall clock has been ahead of the steady clock since it last stepped.
    offset_ms: i64,
}

impl Timeline {
    pub(super) fn new(now: Now) -> Self {
        Self { offset_ms: now.wall.0.cast_signed() - now.steady.0.cast_signed() }
    }

    /// The steady clock's reading at `time`, rounded up so that no message is early.
    pub(super) fn steady_at(&mut self, time: Timestamp, now: Now) -> u64 {
        let latest = Self::new(now);
        if !(0..=STEP_MS).contains(&(latest.offset_ms - self.offset_ms)) {
            *self = latest;
        }
        time.0.saturating_add_signed(1 - self.offset_ms)
    }
}

/// Returns the message's delivery time, if that is what its delay lasts until.
pub(super) fn read(
    rest: &mut Sections,
    now: Timestamp,
    into: &mut Properties,
) -> Result<Option<Timestamp>, Fault> {
    let until = |moment: i64| u64::try_from(moment).unwrap_or(0).saturating_sub(now.0);
    // Some clients write 0 for "not set".
    let ttl = rest.header.ttl.take().filter(|ttl| *ttl > 0).map(u64::from);
    let expiry = rest.properties.absolute_expiry_time.as_ref().map(|end| end.milliseconds());
    let left = expiry.filter(|end| *end > 0).map(|end| until(end).max(1));
    into.time_to_be_received = ttl.or(left).map(Period).filter(|ttl| *ttl <= Period::MAX);

    let annotations = &mut rest.annotations.0;
    if annotations.is_empty() {
        return Ok(None);
    }
    let invalid = |name: &str, what: &str| fault(AmqpError::InvalidField, format!("{name} {what}"));
    let delay = match annotations.shift_remove(&OwnedKey::from(DELAY)) {
        Some(millis) => text_of(millis)
            .parse()
            .map_err(|_| invalid(DELAY, "must be a count of milliseconds"))?,
        None => 0,
    };
    let due = match annotations.get(&OwnedKey::from(DELIVERY_TIME)) {
        Some(Value::Timestamp(moment)) => moment.milliseconds(),
        Some(Value::Null) | None => 0,
        Some(millis) => text_of(millis.clone()).parse().map_err(|_| {
            invalid(DELIVERY_TIME, "must be a timestamp, or milliseconds since 1970")
        })?,
    };
    into.delay = Some(Period(until(due).max(delay))).filter(|delay| *delay > Period::ZERO);
    Ok((until(due) > delay).then(|| Timestamp(due.cast_unsigned())))
}

/// The node's timer is the truth: a dead letter has none, and a resent message has a new one. A
/// JMS client would discard either if it kept the expiry time that it was sent with.
pub(super) fn write(time_left: Option<Period>, now: Timestamp, into: &mut Sections) {
    // A ttl of 0 would mean that there is none.
    let left = time_left.map(|left| left.0.max(1));
    into.header.ttl = left.and_then(|left| left.try_into().ok());
    let stated = into.properties.absolute_expiry_time.take().map(|end| end.milliseconds());
    let stated = stated.and_then(|end| u64::try_from(end).ok()).filter(|end| *end > 0);
    into.properties.absolute_expiry_time = stated.zip(left).map(|(stated, left)| {
        let holds = stated > now.0 && stated.abs_diff(now.0 + left) <= EXPIRY_TOLERANCE_MS;
        let end = if holds { stated } else { now.0 + left };
        (end as i64).into()
    });
}

#[cfg(test)]
mod tests {
    use waypost_storage::SteadyTime;

    use super::*;

    const NOW: Timestamp = Timestamp(1_000_000);

    #[test]
    fn a_delivery_time_is_a_number_or_a_timestamp_and_a_past_one_delays_nothing() {
        for (time, expected) in [
            (Value::Long(1_005_000), Ok(Some(Period(5000)))),
            (Value::Timestamp(1_005_000.into()), Ok(Some(Period(5000)))),
            (Value::Long(999_000), Ok(None)),
            (Value::Long(-1), Ok(None)),
            (Value::String("soon".into()), Err(())),
        ] {
            let mut sections = Sections::default();
            let mut properties = Properties::default();
            sections.annotations.0.insert(DELIVERY_TIME.into(), time);
            let delay = read(&mut sections, NOW, &mut properties).map(|_| properties.delay);
            assert_eq!(delay.map_err(drop), expected);
        }
    }

    #[test]
    fn a_delivery_time_never_moves_earlier_unless_the_wall_clock_steps() {
        let at = |wall, steady| Now {
            wall: Timestamp(wall),
            steady: SteadyTime(steady),
            asleep: Period::ZERO,
        };
        let mut timeline = Timeline::new(at(1_000_000, 0));
        let due = Timestamp(1_060_000);
        let readings = [at(1_000_011, 10), at(1_000_019, 20), at(1_000_031, 30), at(1_050_040, 40)];
        let steady = readings.map(|now| timeline.steady_at(due, now));
        assert_eq!(steady, [60_001, 60_002, 60_002, 10_001]);
    }

    #[test]
    fn an_expiry_time_follows_the_timer() {
        for (stated, left, expected) in [
            (1_059_990, Some(60_000), (Some(60_000), Some(1_059_990))),
            (999_999, Some(60_000), (Some(60_000), Some(1_060_000))),
            (999_999, Some(0), (Some(1), Some(1_000_001))),
            (999_999, None, (None, None)),
        ] {
            let mut sections = Sections::default();
            sections.properties.absolute_expiry_time = Some(stated.into());
            write(left.map(Period), NOW, &mut sections);
            let expiry = sections.properties.absolute_expiry_time.map(|end| end.milliseconds());
            assert_eq!((sections.header.ttl, expiry), expected);
        }
    }
}
