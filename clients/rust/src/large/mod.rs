//! Bodies that are too large to hold in memory, which pass to and from the node in pieces.

mod reader;
mod sending;
mod source;
mod upload;

pub use self::reader::BodyReader;
pub use self::source::BodySource;
