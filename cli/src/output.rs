//! Results on standard output: tables and lines for people, JSON for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use bytesize::ByteSize;
use serde::Serialize;
use tabwriter::TabWriter;
use waypost_api::text::escaped;
use waypost_client::{Period, Timestamp};

use crate::outcome::Outcome;
use crate::printing;

/// The `--json` of a listing.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints `value` as JSON, or what `for_people` makes of it.
    pub(crate) fn print<T: Serialize + ?Sized>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> Table,
    ) -> anyhow::Result<Outcome> {
        if self.json {
            write_out(format!("{}\n", serde_json::to_string(value)?).as_bytes())
        } else {
            write_out(&for_people(value).aligned()?)
        }
    }

    /// Says what a change did: as a line, or as an object with the count.
    pub(crate) fn print_count(self, count: u64, line: String) -> anyhow::Result<Outcome> {
        self.print(&serde_json::json!({ "count": count }), |_| Table::line(line))
    }
}

/// Rows whose cells line up. Every cell is escaped.
#[derive(Default)]
pub(crate) struct Table(String);

impl Table {
    /// With headings, given as one text with a space between them.
    pub(crate) fn new(headings: &str) -> Self {
        Self(headings.replace(' ', "\t") + "\n")
    }

    pub(crate) fn line(text: impl Display) -> Self {
        let mut table = Self::default();
        table.row(&[&text]);
        table
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        let cells: Vec<String> = cells.iter().map(|cell| escaped(&cell.to_string())).collect();
        self.0.push_str(cells.join("\t").trim_end());
        self.0.push('\n');
    }

    /// Adds `other` after an empty line, with columns of its own.
    pub(crate) fn append(&mut self, other: &Self) {
        self.0.push('\n');
        self.0.push_str(&other.0);
    }

    pub(crate) fn aligned(&self) -> anyhow::Result<Vec<u8>> {
        let mut aligned = TabWriter::new(Vec::new());
        aligned.write_all(self.0.as_bytes())?;
        Ok(aligned.into_inner()?)
    }
}

/// For output that changes nothing: a reader that has seen enough, such as `head`, is no failure.
pub(crate) fn write_out(bytes: &[u8]) -> anyhow::Result<Outcome> {
    match printing::print(|output| output.write_all(bytes)) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(cause).context("cannot write to standard output"))
        }
        _ => Ok(Outcome::Done),
    }
}

/// `1 message`, `2 messages`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub(crate) fn joined(values: &[impl ToString]) -> String {
    let texts: Vec<String> = values.iter().map(ToString::to_string).collect();
    or_dash((!texts.is_empty()).then(|| texts.join(",")))
}

pub(crate) fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// A value of an enum as JSON names it, with spaces between its words.
pub(crate) fn word(value: impl Serialize) -> String {
    let json = serde_json::to_value(value).unwrap_or_default();
    json.as_str().unwrap_or("-").replace('_', " ")
}

pub(crate) fn now() -> Timestamp {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp(since_1970.as_millis() as u64)
}

/// `5m 3s ago` or `in 20s`.
pub(crate) fn relative(moment: Option<Timestamp>) -> String {
    or_dash(moment.map(|moment| {
        let now = now();
        let seconds = now.0.abs_diff(moment.0) / 1000;
        let distance = Period::seconds(if seconds < 3600 { seconds } else { seconds / 60 * 60 });
        if moment > now { format!("in {distance}") } else { format!("{distance} ago") }
    }))
}
