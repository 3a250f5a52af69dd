//! Reading TOML that a person has written. Both a node's settings and a program's
//! endpoints are such files.

use std::ops::Range;

use serde::de::DeserializeOwned;

/// For a Windows path, or MSMQ's `.\private$\orders`, in double quotes.
pub const BACKSLASH_HINT: &str =
    r"in double quotes a backslash starts an escape, so put a path in single quotes: 'C:\data'";

/// The error says at which bytes what is wrong, in one line.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, (Range<usize>, String)> {
    toml::from_str(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let cause = error.message();
        let before = text.get(..span.start).unwrap_or_default();
        let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next();
        let quoted = line.and_then(|line| line.split_once('"')).map_or("", |(_, rest)| rest);
        // A file that is well-formed has some other mistake on this line.
        if quoted.contains('\\') && text.parse::<toml::Table>().is_err() {
            return (span, format!("{cause}; {BACKSLASH_HINT}"));
        }
        (span, cause.to_owned())
    })
}
