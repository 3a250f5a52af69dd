//! What crosses a socket. On every stream a frame is a little-endian `u32` length and that many
//! bytes of postcard.

pub mod client;
mod pieces;

use std::fmt::Display;

pub use pieces::Pieces;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode};

/// Appends `value` to `buffer`, with its length before it.
pub fn put_frame(buffer: &mut Vec<u8>, value: &impl Serialize) {
    begin_frame(buffer, value, 0);
}

/// Like [`put_frame`], for a frame that goes on for `following_bytes` after `value`.
pub fn begin_frame(buffer: &mut Vec<u8>, value: &impl Serialize, following_bytes: usize) {
    let start = buffer.len();
    buffer.extend_from_slice(&[0; 4]);
    put(buffer, value);
    let length = (buffer.len() - start - 4 + following_bytes) as u32;
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Reads a frame's content, which comes without its length.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok(_) => Err(malformed("bytes follow its end")),
        Err(cause) => Err(malformed(cause)),
    }
}

/// The error for a frame that cannot be read.
pub fn malformed(cause: impl Display) -> Error {
    Error::new(ErrorCode::Protocol, format!("malformed frame: {cause}"))
}

/// Appends `value` to `buffer` as postcard, without a length.
pub fn put(buffer: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, buffer).expect("every Waypost type encodes, and a vector takes it");
}
