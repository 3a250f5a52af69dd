//! A queue's settings as people write them, alike in flags and in the settings file.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use crate::Error;
use crate::Machines;
use crate::text::{quoted, trimmed};

/// A value, or the word `none`.
#[derive(Clone, Debug)]
pub struct Limit<T>(pub Option<T>);

impl<T: FromStr<Err: Display>> FromStr for Limit<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if trimmed(text).eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        let value = trimmed(text).parse().map_err(|cause: T::Err| cause.to_string())?;
        Ok(Self(Some(value)))
    }
}

impl<'de, T: FromStr<Err: Display> + Deserialize<'de>> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LimitVisitor(PhantomData))
    }
}

struct LimitVisitor<T>(PhantomData<T>);

impl<'de, T: FromStr<Err: Display> + Deserialize<'de>> de::Visitor<'de> for LimitVisitor<T> {
    type Value = Limit<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a limit in quotes, or \"none\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Limit<T>, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Limit<T>, E> {
        T::deserialize(number.into_deserializer()).map(|value| Limit(Some(value)))
    }
}

impl Machines {
    /// Reads machines' names, or one of the words `all`, `*` and `none`.
    pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let names: Vec<&str> = names.into_iter().collect();
        let mut machines = Vec::new();
        for name in &names {
            match trimmed(name).to_lowercase().as_str() {
                word @ ("all" | "*" | "none") if names.len() > 1 => {
                    let cause = "cannot stand beside other names; give it alone, or leave it out";
                    return Err(Error::invalid(format!("{} {cause}", quoted(word))));
                }
                "all" | "*" => return Ok(Self::All),
                "none" => {}
                name => machines.push(name.parse()?),
            }
        }
        Ok(Self::Only(machines))
    }
}
