//! Checks encoded values before `serde_amqp` reads them.
//!
//! That decoder trusts the lengths that it is told and recurses without limit, so one frame could
//! exhaust the memory or the stack. After this check, both are bounded by the frame's size.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_amqp::format_code::EncodingCodes;

use super::fault::{Fault, undecodable};

const DEEPEST: usize = 32;
const DESCRIBED: u8 = 0;

/// Reads the value at the start of `bytes`, and returns it with its length.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, usize), Fault> {
    let mut walk = Walk { bytes, at: 0, look_inside: true, empty_arrays: Vec::new() };
    walk.value(0)?;
    let mut value = Cow::Borrowed(&bytes[..walk.at]);
    if !walk.empty_arrays.is_empty() {
        // The decoder goes by counts, so the sizes around them need no mending.
        let mut mended = Vec::new();
        let mut from = 0;
        for array in &walk.empty_arrays {
            mended.extend_from_slice(&bytes[from..array.start]);
            mended.push(EncodingCodes::Null as u8);
            from = array.end;
        }
        mended.extend_from_slice(&bytes[from..walk.at]);
        value = mended.into();
    }
    Ok((serde_amqp::from_slice(&value).map_err(undecodable)?, walk.at))
}

/// A described value, of which only the outline has been checked.
pub(super) struct Outline {
    pub(super) descriptor: Range<usize>,
    /// The format code of the value.
    pub(super) code: u8,
    /// For a string or binary, its bytes. The described value ends where this does.
    pub(super) content: Range<usize>,
}

/// Outlines the described value at `at`.
pub(super) fn outline(bytes: &[u8], at: usize) -> Result<Outline, Fault> {
    let mut walk = Walk { bytes, at, look_inside: false, empty_arrays: Vec::new() };
    if walk.byte()? != DESCRIBED {
        return Err(undecodable("a message section has no descriptor"));
    }
    walk.value(1)?;
    let descriptor = at + 1..walk.at;
    let code = bytes.get(walk.at).copied().unwrap_or_default();
    Ok(Outline { descriptor, code, content: walk.value(1)? })
}

struct Walk<'a> {
    bytes: &'a [u8],
    at: usize,
    look_inside: bool,
    /// They are read as null: `serde_amqp` neither skips their element type nor writes one.
    empty_arrays: Vec<Range<usize>>,
}

impl Walk<'_> {
    fn skip(&mut self, count: usize) -> Result<Range<usize>, Fault> {
        if count > self.bytes.len() - self.at {
            return Err(undecodable("a value is longer than the frame or message around it"));
        }
        self.at += count;
        Ok(self.at - count..self.at)
    }

    fn byte(&mut self) -> Result<u8, Fault> {
        Ok(self.bytes[self.skip(1)?.start])
    }

    /// A size or count, whose width follows from the format code.
    fn number(&mut self, code: u8) -> Result<usize, Fault> {
        let digits = self.skip(if code & 0x10 == 0 { 1 } else { 4 })?;
        Ok(self.bytes[digits].iter().fold(0, |number, digit| number << 8 | usize::from(*digit)))
    }

    fn value(&mut self, depth: usize) -> Result<Range<usize>, Fault> {
        if depth > DEEPEST {
            return Err(undecodable(format!("values are nested over {DEEPEST} deep")));
        }
        let start = self.at;
        let code = self.byte()?;
        if code == DESCRIBED {
            self.value(depth + 1)?;
            return self.value(depth + 1);
        }
        let content = self.content(code)?;
        if code >= 0xc0 && self.look_inside {
            self.at = content.start;
            self.elements(code, start..content.end, depth)?;
            if self.at != content.end {
                return Err(undecodable("the size of a list, map or array is wrong"));
            }
        }
        Ok(content)
    }

    /// The upper half of a format code gives the width of its values.
    fn content(&mut self, code: u8) -> Result<Range<usize>, Fault> {
        let length = match code >> 4 {
            0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa..=0xf => self.number(code)?,
            _ => return Err(undecodable(format!("{code:#04x} is not a format code"))),
        };
        self.skip(length)
    }

    fn elements(&mut self, code: u8, whole: Range<usize>, depth: usize) -> Result<(), Fault> {
        let count = self.number(code)?;
        if count > whole.end.saturating_sub(self.at) {
            return Err(undecodable("a list, map or array has more elements than bytes"));
        }
        if code & 0xef == EncodingCodes::Map8 as u8 && count % 2 == 1 {
            return Err(undecodable("a map has a key without a value"));
        }
        if code < 0xe0 {
            return (0..count).try_for_each(|_| self.value(depth + 1).map(drop));
        }
        if count == 0 {
            self.at = self.at.max(whole.end);
            self.empty_arrays.push(whole);
            return Ok(());
        }
        let element = self.byte()?;
        if element == DESCRIBED || element >= 0xc0 {
            return Err(undecodable("outside a body, an array can hold only simple values"));
        }
        (0..count).try_for_each(|_| self.content(element).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_amqp::Value;

    use super::*;

    #[test]
    fn a_value_after_an_empty_array_is_read_from_its_own_start() {
        let list = [0xc0, 7, 2, 0xe0, 2, 0, 0xb0, 0x52, 9];
        let expected = Value::List(vec![Value::Null, Value::Uint(9)]);
        assert_eq!(decode::<Value>(&list).unwrap(), (expected, list.len()));
    }

    #[test]
    fn deep_nesting_and_false_lengths_are_refused() {
        let nested = [0, 0x53, 1].repeat(100_000);
        for bytes in [&nested[..], &[0xb0, 0xff, 0xff, 0xff, 0xff], &[0xc0, 0, 0], &[0xe0, 1, 1]] {
            assert!(decode::<Value>(bytes).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 50_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_bytes_make_the_decoder_panic_or_overrun(
            bytes in prop::collection::vec(
                prop_oneof![0..6u8, prop::sample::select(vec![0x40, 0x53, 0xa1, 0xc0, 0xc1, 0xe0])],
                0..24,
            )
        ) {
            if let Ok((_, length)) = decode::<Value>(&bytes) {
                prop_assert!(length <= bytes.len());
            }
        }
    }
}
