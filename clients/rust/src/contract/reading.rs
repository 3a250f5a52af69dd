//! Finds a call's operation and reads its arguments, in one pass over the body.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::UnitDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Encoding, same_name, short_name};
use crate::{Call, Poison};

/// The place of the call's operation among `operations`.
pub fn operation_of(call: &Call, operations: &[&str]) -> Result<usize, Poison> {
    let label = call.operation();
    position(operations, short_name(label)).ok_or_else(|| {
        let known = operations.join(", ");
        Poison(format!("unknown operation {label:?} in the label; the service has {known}"))
    })
}

/// The call's arguments, as nested pairs in the order of `names`.
pub fn arguments_of<S: Slots>(call: &Call, names: &[&str]) -> Result<S::Values, Poison> {
    let message = &call.delivery().message;
    let mut reader = Reader { slots: S::default(), names, at: None };
    let content_type = message.properties().content_type.as_deref();
    let read = match content_type.map_or(Some(Encoding::Json), Encoding::of_content_type) {
        Some(Encoding::Json) => reader.json(&message.body).map_err(|cause| cause.to_string()),
        Some(Encoding::Postcard) => reader.postcard(&message.body),
        None => Err(format!("its content type is {:?}, not JSON", content_type.unwrap_or(""))),
    };
    let Reader { slots, at, .. } = reader;
    read.and_then(|()| slots.finish(names)).map_err(|cause| {
        let place = at.map(|index| format!("argument {}: ", names[index])).unwrap_or_default();
        Poison(format!("cannot read the call of {}: {place}{cause}", call.operation()))
    })
}

/// What an argument of this type is when a call leaves it out: `None` for an `Option`.
pub(super) fn when_missing<T: DeserializeOwned>() -> Option<T> {
    T::deserialize(UnitDeserializer::<de::value::Error>::new()).ok()
}

/// A place for each argument: `(Option<A>, (Option<B>, ()))`.
pub trait Slots: Default {
    /// `(A, (B, ()))`
    type Values;

    /// Reads the value of argument number `index`. Fails if the call has given it before.
    fn fill<'de, D: Deserializer<'de>>(&mut self, index: usize, value: D) -> Result<(), D::Error>;

    /// Returns the values, or says which required argument is missing.
    fn finish(self, names: &[&str]) -> Result<Self::Values, String>;
}

impl Slots for () {
    type Values = ();

    fn fill<'de, D: Deserializer<'de>>(&mut self, _: usize, _: D) -> Result<(), D::Error> {
        Err(de::Error::custom("it has a name but no slot"))
    }

    fn finish(self, _: &[&str]) -> Result<(), String> {
        Ok(())
    }
}

impl<T: DeserializeOwned, Rest: Slots> Slots for (Option<T>, Rest) {
    type Values = (T, Rest::Values);

    fn fill<'de, D: Deserializer<'de>>(&mut self, index: usize, value: D) -> Result<(), D::Error> {
        if index > 0 {
            return self.1.fill(index - 1, value);
        }
        match self.0.replace(T::deserialize(value)?) {
            None => Ok(()),
            Some(_) => Err(de::Error::custom("it is given twice")),
        }
    }

    fn finish(self, names: &[&str]) -> Result<Self::Values, String> {
        let (name, rest) = names.split_first().ok_or("a slot has no name")?;
        let value = self.0.or_else(when_missing);
        Ok((value.ok_or_else(|| format!("argument {name} is missing"))?, self.1.finish(rest)?))
    }
}

struct Reader<'a, S> {
    slots: S,
    names: &'a [&'a str],
    /// The argument that is being read.
    at: Option<usize>,
}

impl<S: Slots> Reader<'_, S> {
    fn json(&mut self, body: &[u8]) -> serde_json::Result<()> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if body.trim_ascii().is_empty() {
            return Ok(());
        }
        let mut json = serde_json::Deserializer::from_slice(body);
        json.deserialize_map(self)?;
        json.end()
    }

    fn postcard(&mut self, body: &[u8]) -> Result<(), String> {
        let pairs: Vec<(&str, &[u8])> =
            postcard::from_bytes(body).map_err(|cause| cause.to_string())?;
        for (name, bytes) in pairs {
            self.at = position(self.names, name);
            let Some(index) = self.at else { continue };
            let mut value = postcard::Deserializer::from_bytes(bytes);
            self.slots.fill(index, &mut value).map_err(|cause| cause.to_string())?;
            if value.finalize() != Ok(&[]) {
                return Err("bytes are left over, so it was written as another type".into());
            }
        }
        self.at = None;
        Ok(())
    }
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, S: Slots> Visitor<'de> for &mut Reader<'_, S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a member for each argument")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(Name(name)) = members.next_key()? {
            self.at = position(self.names, &name);
            members.next_value_seed(&mut *self)?;
            self.at = None;
        }
        Ok(())
    }
}

impl<'de, S: Slots> DeserializeSeed<'de> for &mut Reader<'_, S> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        match self.at {
            Some(index) => self.slots.fill(index, value),
            None => IgnoredAny::deserialize(value).map(drop),
        }
    }
}

/// Most calls spell a name as the host does, and need no folding.
fn position(names: &[&str], name: &str) -> Option<usize> {
    let exact = names.iter().position(|known| *known == name);
    exact.or_else(|| names.iter().position(|known| same_name(known, name)))
}
