//! Writes a call's arguments.

use serde::Serialize;

use super::Encoding;

/// A call's body in the making. The first argument that cannot be written spoils it.
#[derive(Debug)]
pub struct Writer(Result<Body, String>);

#[derive(Debug)]
enum Body {
    /// An object that is still open.
    Json(Vec<u8>),
    Postcard(Vec<(&'static str, bytes::Bytes)>),
}

impl Writer {
    /// Begins a body without arguments.
    pub fn new(encoding: Encoding) -> Self {
        Self(Ok(match encoding {
            Encoding::Json => {
                let mut json = Vec::with_capacity(512);
                json.push(b'{');
                Body::Json(json)
            }
            Encoding::Postcard => Body::Postcard(Vec::new()),
        }))
    }

    /// Adds an argument. A failure to write it is reported when the call is sent.
    #[must_use]
    pub fn argument(self, name: &'static str, value: &impl Serialize) -> Self {
        Self(self.0.and_then(|mut body| match body.add(name, value) {
            Ok(()) => Ok(body),
            Err(cause) => Err(format!("argument {name} cannot be written: {cause}")),
        }))
    }

    pub(super) fn finish(self) -> Result<(Encoding, Vec<u8>), String> {
        match self.0? {
            Body::Json(mut json) => {
                json.push(b'}');
                Ok((Encoding::Json, json))
            }
            Body::Postcard(pairs) => match postcard::to_stdvec(&pairs) {
                Ok(bytes) => Ok((Encoding::Postcard, bytes)),
                Err(cause) => Err(cause.to_string()),
            },
        }
    }
}

impl Body {
    fn add(
        &mut self,
        name: &'static str,
        value: &impl Serialize,
    ) -> Result<(), Box<dyn std::error::Error>> {
        match self {
            Self::Json(json) => {
                if json.len() > 1 {
                    json.push(b',');
                }
                serde_json::to_writer(&mut *json, name)?;
                json.push(b':');
                serde_json::to_writer(json, value)?;
            }
            Self::Postcard(pairs) => pairs.push((name, postcard::to_stdvec(value)?.into())),
        }
        Ok(())
    }
}
