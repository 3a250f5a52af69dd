//! The name of a table, which is safe to put into SQL.

use std::fmt;
use std::str::FromStr;

use waypost_api::text::{quoted, trimmed};

use crate::error::Error;

/// PostgreSQL cuts names at 63 bytes, and the names of companions need room for a suffix.
const LONGEST_NAME_BYTES: usize = 56;

/// A table's name, with or without its schema. Like SQL, it ignores the case of ASCII letters.
///
/// Invariant: both parts have only letters, digits and underscores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    schema: Option<String>,
    name: String,
}

impl Table {
    /// The name without the schema.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Another object in the same schema, named after this one.
    pub(crate) fn companion(&self, suffix: &str) -> Self {
        Self { schema: self.schema.clone(), name: format!("{}_{suffix}", self.name) }
    }

    /// The name as a statement has it. It is quoted, since it may be a keyword.
    pub(crate) fn sql(&self) -> String {
        format!("\"{}\"", self.to_string().replace('.', "\".\""))
    }
}

impl FromStr for Table {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let folded = trimmed(text).to_ascii_lowercase();
        let (schema, name) = folded.split_once('.').map_or((None, &*folded), |(s, n)| (Some(s), n));
        let is_plain = |part: &str| {
            (1..=LONGEST_NAME_BYTES).contains(&part.len())
                && part.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        };
        if !schema.into_iter().chain([name]).all(is_plain) {
            return Err(Error::Setup(format!(
                "cannot use the table {}; write NAME or SCHEMA.NAME, each of letters, digits and \
                 underscores, and of at most {LONGEST_NAME_BYTES} bytes",
                quoted(text)
            )));
        }
        Ok(Self { schema: schema.map(str::to_owned), name: name.to_owned() })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_folded_and_quoted() {
        let table: Table = "\u{feff} Sales.Order\r\n".parse().unwrap();
        assert_eq!(table.sql(), r#""sales"."order""#);
        assert_eq!(table.companion("memory").sql(), r#""sales"."order_memory""#);
    }

    #[test]
    fn a_name_that_could_be_more_than_a_name_is_refused() {
        for text in ["", "a.", ".a", "a.b.c", "a\"b", "a b", "a;b", "a'b", "a$$", &"a".repeat(57)] {
            assert!(text.parse::<Table>().is_err(), "{text}");
        }
    }
}
