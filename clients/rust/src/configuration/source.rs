//! A configuration file's text, and remarks that point into it.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

const LARGEST_FILE_BYTES: u64 = 1 << 20;

/// An error or a note about a configuration. `Debug` shows the same words, since that is what a
/// `main` that returns it prints.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    /// The configuration file that it is about.
    pub file: PathBuf,
    /// From 1. `None` if it is about the whole file.
    pub line: Option<usize>,
    /// The cause and, where there is one, the remedy.
    pub text: String,
}

impl Remark {
    pub(super) fn about(file: &Path, text: impl Into<String>) -> Self {
        Self { file: file.into(), line: None, text: text.into() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))?;
        write!(f, ": {}", self.text)
    }
}

impl fmt::Debug for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Remark {}

pub(super) struct Source {
    pub(super) path: PathBuf,
    pub(super) text: String,
    line_ends: Vec<usize>,
    encoding: &'static Encoding,
    has_byte_order_mark: bool,
}

impl Source {
    /// Decodes the file as its byte-order mark says, else as its XML declaration does, else as UTF-8.
    pub(super) fn read(path: &Path) -> Result<Self, Remark> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Remark::about(path, format!("cannot read it: {cause}")))?;
        if bytes.len() as u64 > LARGEST_FILE_BYTES {
            let cause = "it is over 1 MiB; put the endpoints in a file of their own";
            return Err(Remark::about(path, cause));
        }
        let declared = declared_encoding(&bytes)
            .map_err(|cause| Remark { line: Some(1), ..Remark::about(path, cause) })?;
        let (text, encoding, is_malformed) = declared.decode(&bytes);
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let has_byte_order_mark = Encoding::for_bom(&bytes).is_some();
        let source = Self {
            path: path.into(),
            text: text.into_owned(),
            line_ends,
            encoding,
            has_byte_order_mark,
        };
        match source.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(at) => {
                let cause = format!("this is not {}; save the file as UTF-8", encoding.name());
                Err(source.remark(at, cause))
            }
            None => Ok(source),
        }
    }

    /// Encodes an edited text as this file was encoded.
    pub(super) fn encode(&self, text: &str) -> Vec<u8> {
        let text = format!("{}{text}", if self.has_byte_order_mark { "\u{feff}" } else { "" });
        // encoding_rs reads UTF-16, and does not write it.
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            self.encoding.encode(&text).0.into_owned()
        }
    }

    /// About the line that holds byte `offset`.
    pub(super) fn remark(&self, offset: usize, text: impl Into<String>) -> Remark {
        let line = self.line_ends.partition_point(|end| *end < offset) + 1;
        Remark { line: Some(line), ..Remark::about(&self.path, text) }
    }
}

/// The encoding that a leading `<?xml ... encoding="NAME"?>` names, or else UTF-8.
fn declared_encoding(bytes: &[u8]) -> Result<&'static Encoding, String> {
    let text = String::from_utf8_lossy(bytes);
    let label = text.trim_start().strip_prefix("<?xml").and_then(|rest| {
        let (declaration, _) = rest.split_once("?>")?;
        declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)
    });
    let Some(label) = label else { return Ok(UTF_8) };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        format!("the encoding \"{label:.40}\" is not known; save and declare the file as UTF-8")
    })?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it claims.
    Ok(encoding.output_encoding())
}
