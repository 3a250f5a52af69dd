//! A flag for each property of a message.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use waypost_client::{Address, Class, Period, Priority, Properties, QueueName, Receipts};

use crate::outcome::WrongCall;

#[derive(clap::Args)]
#[command(next_help_heading = "Properties")]
pub(crate) struct PropertyFlags {
    /// A description, of up to 249 characters
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// Store the message once, however often it is sent with this key. With --lines, each line's
    /// key is KEY#NUMBER
    #[arg(long)]
    key: Option<String>,
    /// 0 to 7; the highest goes first [default: 3]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    priority: Option<Priority>,
    /// Make it a dead letter unless it is received within this time
    #[arg(long, value_name = "D", visible_alias = "time-to-be-received")]
    ttl: Option<Period>,
    /// Make it a dead letter unless it reaches its queue within this time
    #[arg(long, value_name = "D")]
    time_to_reach_queue: Option<Period>,
    /// Hide it from consumers for this long
    #[arg(long, value_name = "D")]
    delay: Option<Period>,
    /// Its ordering group [default: this machine]
    #[arg(long, value_name = "TEXT")]
    order_group: Option<String>,
    /// By custom, the id of the message that this one answers
    #[arg(long, value_name = "TEXT")]
    correlation_id: Option<String>,
    /// Where an answer should go; a bare name means that queue on this machine
    #[arg(long, value_name = "ADDRESS")]
    reply_to: Option<Address>,
    /// The body's media type
    #[arg(long, value_name = "TYPE")]
    pub(crate) content_type: Option<String>,
    /// A header; repeat it for more, each with its own name
    #[arg(long, value_name = "NAME=VALUE", value_parser = read_header)]
    header: Vec<(String, String)>,
    /// A queue on this machine to use in place of the system's dead-letter queue
    #[arg(long, value_name = "QUEUE")]
    dead_letter_queue: Option<QueueName>,
    /// Keep a copy in "system$;journal" once it is handed over
    #[arg(long)]
    journal: bool,
    /// Where receipts go
    #[arg(long, value_name = "ADDRESS", requires = "receipts")]
    admin_queue: Option<Address>,
    /// The receipts to ask for, with commas between
    #[arg(long, value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    #[arg(requires = "admin_queue")]
    receipts: Vec<Receipt>,
    /// MSMQ's type tag for the body
    #[arg(long, value_name = "N")]
    body_type: Option<u32>,
    /// MSMQ's integer for the application's own use
    #[arg(long, value_name = "N")]
    app_specific: Option<u32>,
    /// MSMQ's bytes for the application's own use
    #[arg(long, value_name = "BASE64", value_parser = read_base64)]
    extension: Option<Bytes>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Receipt {
    Arrived,
    Received,
    NotArrived,
    NotReceived,
    All,
}

fn read_header(text: &str) -> Result<(String, String), &'static str> {
    let header = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = header.ok_or("a header needs a name and a value; write NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

fn distinct(given: Vec<(String, String)>) -> Result<BTreeMap<String, String>, WrongCall> {
    let mut headers = BTreeMap::new();
    for (name, value) in given {
        if headers.contains_key(&name) {
            return Err(WrongCall(format!("--header {name} is given twice; give it one value")));
        }
        headers.insert(name, value);
    }
    Ok(headers)
}

fn read_base64(text: &str) -> Result<Bytes, base64::DecodeError> {
    BASE64_STANDARD.decode(text.trim()).map(Bytes::from)
}

impl TryFrom<PropertyFlags> for Properties {
    type Error = WrongCall;

    fn try_from(flags: PropertyFlags) -> Result<Self, WrongCall> {
        let wants =
            |kind: Receipt| flags.receipts.iter().any(|asked| [kind, Receipt::All].contains(asked));
        let properties = Self {
            receipts: Receipts {
                arrived: wants(Receipt::Arrived),
                received: wants(Receipt::Received),
                not_arrived: wants(Receipt::NotArrived),
                not_received: wants(Receipt::NotReceived),
            },
            label: flags.label.unwrap_or_default(),
            priority: flags.priority.unwrap_or_default(),
            content_type: flags.content_type,
            headers: distinct(flags.header)?,
            correlation_id: flags.correlation_id,
            reply_to: flags.reply_to,
            group: flags.order_group,
            key: flags.key,
            time_to_reach_queue: flags.time_to_reach_queue,
            time_to_be_received: flags.ttl,
            delay: flags.delay,
            dead_letter_queue: flags.dead_letter_queue,
            journal: flags.journal,
            admin_queue: flags.admin_queue,
            body_type: flags.body_type.unwrap_or_default(),
            app_specific: flags.app_specific.unwrap_or_default(),
            extension: flags.extension.unwrap_or_default(),
            class: Class::Normal,
        };
        properties.check().map_err(|refusal| WrongCall(refusal.message))?;
        Ok(properties)
    }
}
