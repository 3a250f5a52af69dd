//! The TOML format: a table `[service.NAME]` or `[client.NAME]` for each endpoint.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use bytesize::ByteSize;
use serde::Deserialize;
use toml::Spanned;
use waypost_api::toml_text;

use super::endpoint::{MOST_RETRIES, read_on_error};
use super::source::Source;
use super::{Endpoint, Entry, Remark, Retry, Role};
use crate::{Period, Priority, QueueName};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    service: BTreeMap<String, Service>,
    client: BTreeMap<String, Client>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    address: Spanned<String>,
    concurrency: Option<NonZeroU16>,
    ordered: Option<bool>,
    retries: Option<Spanned<u32>>,
    retry_cycles: Option<Spanned<u32>>,
    retry_delay: Option<Period>,
    on_error: Option<Spanned<String>>,
    max_message_size: Option<Spanned<ByteSize>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Client {
    address: Spanned<String>,
    time_to_live: Option<Period>,
    #[serde(default)]
    priority: Priority,
    dead_letter_queue: Option<QueueName>,
    #[serde(default)]
    journal: bool,
}

pub(super) fn read(source: &Source) -> Result<Vec<Entry>, Remark> {
    let file: File =
        toml_text::parse(&source.text).map_err(|(span, cause)| source.remark(span.start, cause))?;
    let mut by_offset = BTreeMap::new();
    for (name, service) in file.service {
        let mut entry = entry(source, Role::Service, name, &service.address)?;
        let offset = service.address.span().start;
        service.apply(source, &mut entry.endpoint)?;
        by_offset.insert(offset, entry);
    }
    for (name, client) in file.client {
        let mut entry = entry(source, Role::Client, name, &client.address)?;
        let Client { address, time_to_live, priority, dead_letter_queue, journal } = client;
        let time_to_live = time_to_live.map(Into::into);
        entry.endpoint =
            Endpoint { time_to_live, priority, dead_letter_queue, journal, ..entry.endpoint };
        by_offset.insert(address.span().start, entry);
    }
    Ok(by_offset.into_values().collect())
}

fn entry(
    source: &Source,
    role: Role,
    name: String,
    address: &Spanned<String>,
) -> Result<Entry, Remark> {
    let written = address.get_ref().trim();
    let endpoint = written.parse::<Endpoint>();
    let endpoint = endpoint.map_err(|error| source.remark(address.span().start, error.message))?;
    Ok(Entry { role, name, other_names: Vec::new(), written_address: written.into(), endpoint })
}

impl Service {
    fn apply(self, source: &Source, endpoint: &mut Endpoint) -> Result<(), Remark> {
        let count = |count: Spanned<u32>| match *count.get_ref() {
            fitting @ ..=MOST_RETRIES => Ok(fitting),
            _ => Err(source.remark(count.span().start, format!("the most is {MOST_RETRIES}"))),
        };
        let policy = |policy: Spanned<String>| {
            read_on_error(policy.get_ref()).map_err(|remedy| {
                source.remark(policy.span().start, format!("unknown on_error; {remedy}"))
            })
        };
        let bytes = |size: Spanned<ByteSize>| match size.get_ref().0 {
            0 => Err(source.remark(
                size.span().start,
                "0 would move every call to ;poison; give a limit, or leave the line out",
            )),
            bytes => Ok(bytes),
        };
        endpoint.retry = Retry {
            retries: self.retries.map(count).transpose()?,
            cycles: self.retry_cycles.map(count).transpose()?,
            delay: self.retry_delay.map(Into::into),
            on_error: self.on_error.map(policy).transpose()?,
        };
        endpoint.concurrency = self.concurrency.unwrap_or(endpoint.concurrency);
        endpoint.ordered = self.ordered.unwrap_or(endpoint.ordered);
        endpoint.max_message_bytes = self.max_message_size.map(bytes).transpose()?;
        Ok(())
    }
}
