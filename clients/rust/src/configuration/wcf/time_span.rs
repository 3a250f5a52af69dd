//! .NET's `TimeSpan`, as a WCF configuration reads it.

use std::time::Duration;

const DAY_SECONDS: u64 = 86_400;
/// `TimeSpan.MaxValue`, which means the same as `Infinite`.
const LONGEST: Duration = Duration::new(922_337_203_685, 477_580_700);

/// `Infinite` is `Duration::MAX`.
pub(super) fn read(text: &str) -> Result<Duration, String> {
    if text.eq_ignore_ascii_case("infinite") {
        return Ok(Duration::MAX);
    }
    match length(text).filter(|length| *length <= LONGEST) {
        Some(LONGEST) => Ok(Duration::MAX),
        Some(length) => Ok(length),
        None => Err("write [d.]hh:mm:ss, with hours up to 23 and minutes and seconds up to 59, \
                     or Infinite"
            .into()),
    }
}

/// The days in a text such as `5` or `24:00:00`, which does not look as if it began with days.
pub(super) fn hidden_days(text: &str) -> Option<u64> {
    let days = length(text)?.as_secs() / DAY_SECONDS;
    (days > 0 && !text.contains('.') && text.matches(':').count() < 3).then_some(days)
}

fn length(text: &str) -> Option<Duration> {
    let parts: Vec<&str> = text.splitn(5, ':').collect();
    let with_days = parts[0].split_once('.');
    let (days, hours, minutes, seconds) = match (with_days, &parts[..]) {
        (None, &[days]) => (days, "0", "0", "0"),
        (None, &[hours, minutes]) => ("0", hours, minutes, "0"),
        // .NET falls back on this reading when the hours would be out of range.
        (None, &[days, hours, minutes]) if number(days)? > 23 && !minutes.contains('.') => {
            (days, hours, minutes, "0")
        }
        (None, &[hours, minutes, seconds]) => ("0", hours, minutes, seconds),
        (None, &[days, hours, minutes, seconds]) => (days, hours, minutes, seconds),
        (Some((days, hours)), &[_, minutes]) => (days, hours, minutes, "0"),
        (Some((days, hours)), &[_, minutes, seconds]) => (days, hours, minutes, seconds),
        _ => return None,
    };
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let below = |text, limit| number(text).filter(|number| *number < limit);
    let whole = number(days)? * DAY_SECONDS
        + below(hours, 24)? * 3600
        + below(minutes, 60)? * 60
        + below(seconds, 60)?;
    let ticks = number(fraction)? * 10_u64.pow(7_usize.checked_sub(fraction.len())? as u32);
    Some(Duration::new(whole, ticks as u32 * 100))
}

fn number(text: &str) -> Option<u64> {
    text.parse::<u32>().ok().filter(|_| !text.starts_with('+')).map(u64::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_the_length_that_dotnet_gives_it() {
        for (text, millis) in [
            ("0", 0),
            ("0:0:7", 7_000),
            ("00:45", 2_700_000),
            ("00:00:01.25", 1_250),
            ("2.06:00", 194_400_000),
            ("2:06:00:01", 194_401_000),
            ("3", 259_200_000),
            ("23:00:00", 82_800_000),
            ("48:01:00", 4_150_800_000),
        ] {
            assert_eq!(read(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(read("INFINITE"), Ok(Duration::MAX));
        assert_eq!(read("10675199.02:48:05.4775807"), Ok(Duration::MAX));
    }

    #[test]
    fn what_dotnet_refuses_is_refused() {
        let too_long = "10675199.02:48:05.4775808";
        for text in ["", "-00:01", "00:60", "24:00", "1.24:00:00", "1.5", "30s", too_long] {
            assert!(read(text).is_err(), "{text}");
        }
        assert!(read("00:00:00.12345678").is_err());
    }
}
