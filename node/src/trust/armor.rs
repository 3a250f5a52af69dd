//! A value as text that survives mail and editors: between two marker lines, the base64 of a
//! version byte, the value's postcard, and the CRC-32 of both.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::NodeError;
use crate::folder::Folder;

const VERSION: u8 = 1;
const LINE_CHARS: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("it has no line \"BEGIN WAYPOST {0}\"")]
    NoStart(&'static str),
    #[error("its end is cut off")]
    NoEnd,
    #[error("it holds more than one")]
    Several,
    #[error("its text has been changed")]
    Damaged,
    #[error("it is in format {0}, and this version of Waypost reads format {VERSION}")]
    Version(u8),
}

pub(super) fn write(kind: &str, value: &impl Serialize) -> String {
    let mut bytes = postcard::to_extend(value, vec![VERSION]).expect("keys and names encode");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let mut text = format!("-----BEGIN WAYPOST {kind}-----\n");
    for line in bytes.chunks(LINE_CHARS / 4 * 3) {
        STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text + &format!("-----END WAYPOST {kind}-----\n")
}

pub(super) fn read<T: DeserializeOwned>(kind: &'static str, text: &[u8]) -> Result<T, Flaw> {
    // Only visible ASCII has meaning, so spaces, line ends and byte-order marks fall away.
    let text: String =
        text.iter().filter(|byte| byte.is_ascii_graphic()).map(|byte| char::from(*byte)).collect();
    let start = format!("-----BEGINWAYPOST{kind}-----");
    let (_, rest) = text.split_once(&start).ok_or(Flaw::NoStart(kind))?;
    if rest.contains(&start) {
        return Err(Flaw::Several);
    }
    let (body, _) = rest.split_once(&format!("-----ENDWAYPOST{kind}-----")).ok_or(Flaw::NoEnd)?;
    let bytes = STANDARD.decode(body).map_err(|_| Flaw::Damaged)?;
    let (content, sum) = bytes.split_last_chunk().ok_or(Flaw::Damaged)?;
    match content {
        _ if crc32fast::hash(content) != u32::from_le_bytes(*sum) => Err(Flaw::Damaged),
        [VERSION, value @ ..] => waypost_api::wire::decode(value).map_err(|_| Flaw::Damaged),
        [version, ..] => Err(Flaw::Version(*version)),
        [] => Err(Flaw::Damaged),
    }
}

/// The value in one of the folder's files, or `None` if the file is not there.
pub(super) fn read_file<T: DeserializeOwned>(
    folder: &Folder,
    file: &str,
    kind: &'static str,
) -> Result<Option<T>, NodeError> {
    let Some(text) = folder.read(file)? else { return Ok(None) };
    read(kind, text.as_bytes()).map(Some).map_err(|flaw| {
        let path = folder.path().join(file);
        NodeError::Invalid(format!("cannot use {}: {flaw}; restore or delete it", path.display()))
    })
}
