//! A `<binding>`: the attributes that have an effect here, and why the others have none.

use std::time::Duration;

use super::kind::Kind;
use super::xml::{Attribute, Element};
use super::{time_span, unsupported};
use crate::api::OnError;
use crate::configuration::endpoint::{MOST_RETRIES, read_on_error};
use crate::configuration::{Endpoint, Remark, Retry, Role};
use crate::{Address, QueueName};

const FOR_SERVICES: &[&str] = &[
    "receiveRetryCount",
    "maxRetryCycles",
    "retryCycleDelay",
    "receiveErrorHandling",
    "maxReceivedMessageSize",
];
const RETRY_POLICY: &[&str] = FOR_SERVICES.split_at(4).0;
const FOR_CLIENTS: &[&str] =
    &["timeToLive", "deadLetterQueue", "customDeadLetterQueue", "useSourceJournal"];
const WITHOUT_EFFECT: &[(&[&str], &str)] = &[
    (&["exactlyOnce", "durable"], "every call is durable and forwarded exactly once"),
    (&["useMsmqTracing"], "`waypost trace` finds any message"),
    (&["queueTransferProtocol"], "nodes have one protocol"),
    (&["useActiveDirectory"], "names come from the peer table and DNS"),
    (&["receiveContextEnabled", "validityDuration"], "a call is leased while its handler runs"),
    (
        &["openTimeout", "closeTimeout", "sendTimeout", "receiveTimeout"],
        "a program waits for its node as its client's options say",
    ),
    (&["maxBufferPoolSize"], "there is no buffer pool"),
    (&["serializationFormat"], "a handler gets the body's bytes"),
];

#[derive(Default)]
pub(super) struct Binding<'a> {
    /// `None` for the defaults.
    element: Option<Element<'a>>,
    retry: Retry,
    max_message_bytes: Option<u64>,
    time_to_live: Option<Duration>,
    wants_custom_dead_letters: bool,
    /// `exactlyOnce="false"` has replaced Fault, stated or by default, with Move.
    fault_replaced: bool,
    journal: bool,
    uses: Uses,
}

/// The kinds of endpoint that have chosen a binding.
#[derive(Default)]
struct Uses {
    queue: bool,
    subqueue: bool,
    client: bool,
}

impl<'a> Binding<'a> {
    pub(super) fn read(element: Element<'a>) -> Result<Self, Remark> {
        let mut binding = Self { element: Some(element), ..Self::default() };
        let mut exactly_once = true;
        for attribute in element.attributes() {
            let retry = &mut binding.retry;
            match attribute.name.to_ascii_lowercase().as_str() {
                "receiveretrycount" => retry.retries = Some(attribute.read(count)?),
                "maxretrycycles" => retry.cycles = Some(attribute.read(count)?),
                "retrycycledelay" => retry.delay = Some(attribute.read(time_span::read)?),
                "receiveerrorhandling" => retry.on_error = Some(attribute.read(read_on_error)?),
                "maxreceivedmessagesize" => binding.max_message_bytes = Some(attribute.read(size)?),
                "timetolive" => binding.time_to_live = Some(attribute.read(time_span::read)?),
                "usesourcejournal" => binding.journal = attribute.read(boolean)?,
                "deadletterqueue" => {
                    binding.wants_custom_dead_letters = attribute.read(is_custom)?
                }
                "exactlyonce" => exactly_once = attribute.read(boolean)?,
                "name" | "customdeadletterqueue" => {}
                // The rest have no effect, but a value that WCF would refuse is still a mistake.
                _ if attribute.value.is_empty() && why_without_effect(attribute).is_some() => {}
                "durable" | "usemsmqtracing" | "useactivedirectory" | "receivecontextenabled" => {
                    attribute.read(boolean)?;
                }
                "validityduration" | "opentimeout" | "closetimeout" | "sendtimeout"
                | "receivetimeout" => {
                    attribute.read(time_span::read)?;
                }
                "maxbufferpoolsize" => attribute.read(pool_size)?,
                "queuetransferprotocol" => {
                    attribute.read(|text| choice(text, &["Native", "Srmp", "SrmpSecure"]))?;
                }
                "serializationformat" => {
                    let formats = ["Xml", "Binary", "ActiveX", "ByteArray", "Stream"];
                    attribute.read(|text| choice(text, &formats))?;
                }
                _ => return Err(attribute.unknown()),
            }
        }
        // WCF handles poison messages only in transactions, so without them it never faults. It
        // loses the failed call instead, which Move keeps.
        if !exactly_once && matches!(binding.retry.on_error, None | Some(OnError::Fault)) {
            binding.retry.on_error = Some(OnError::Move);
            binding.fault_replaced = true;
        }
        match element.children().find(|child| !child.is("security") && !child.is("readerQuotas")) {
            Some(child) => Err(child.remark(format!(
                "<{}> cannot stand in a binding, which holds <security> and <readerQuotas>",
                child.name()
            ))),
            None => Ok(binding),
        }
    }

    pub(super) fn endpoint(&mut self, role: Role, address: Address) -> Result<Endpoint, Remark> {
        match role {
            Role::Client => self.uses.client = true,
            Role::Service if address.queue.subqueue.is_some() => self.uses.subqueue = true,
            Role::Service => self.uses.queue = true,
        }
        let dead_letter_queue = match role {
            Role::Client => self.dead_letter_queue()?,
            Role::Service => None,
        };
        Ok(Endpoint {
            retry: self.retry,
            max_message_bytes: self.max_message_bytes,
            time_to_live: self.time_to_live,
            dead_letter_queue,
            journal: self.journal,
            overtake_retries: true,
            wcf_defaults: true,
            ..address.into()
        })
    }

    /// As in WCF, only a client's use of the binding checks its two dead-letter attributes.
    fn dead_letter_queue(&self) -> Result<Option<QueueName>, Remark> {
        let Some(element) = self.element else { return Ok(None) };
        match (self.wants_custom_dead_letters, element.attribute("customDeadLetterQueue")) {
            (true, Some(queue)) => queue.read(queue_name).map(Some),
            (true, None) => {
                Err(element.remark("a Custom deadLetterQueue needs customDeadLetterQueue"))
            }
            (false, Some(queue)) => Err(queue.remark("needs deadLetterQueue=\"Custom\"")),
            (false, None) => Ok(None),
        }
    }

    /// To be asked once every endpoint is made.
    pub(super) fn notes(&self, kind: Kind) -> Vec<Remark> {
        let Some(element) = self.element else { return Vec::new() };
        if !(self.uses.queue || self.uses.subqueue || self.uses.client) {
            return vec![element.remark("this binding has no effect: no endpoint chooses it")];
        }
        let mut notes: Vec<Remark> =
            element.attributes().filter_map(|one| self.note(one, kind)).collect();
        if kind.is_waypost() {
            notes.extend(unsupported::in_binding(element));
            return notes;
        }
        for child in element.children() {
            let why = if child.is("security") {
                "links are always mutually authenticated and encrypted"
            } else {
                "calls are not XML"
            };
            let attributes = child.descendants().flat_map(Element::attributes);
            notes.extend(attributes.map(|attribute| attribute.no_effect(why)));
        }
        notes
    }

    fn note(&self, attribute: Attribute<'_>, kind: Kind) -> Option<Remark> {
        let Uses { queue, subqueue, client } = self.uses;
        let why = if attribute.is_among(FOR_CLIENTS) && !client {
            "it is for clients, and none uses this binding"
        } else if attribute.is_among(FOR_SERVICES) && !queue && !subqueue {
            "it is for services, and none uses this binding"
        } else if attribute.is_among(RETRY_POLICY) && !queue {
            "a subqueue follows its queue's retry settings"
        } else if attribute.is("deadLetterQueue") && attribute.value.eq_ignore_ascii_case("none") {
            "dead letters are always kept"
        } else if attribute.is("exactlyOnce") && self.fault_replaced && queue {
            let effect = "means that the queue never faults: a call that fails every attempt moves \
                          to ;poison";
            return Some(attribute.remark(effect));
        } else if let Some(why) = why_without_effect(attribute).filter(|_| !kind.is_waypost()) {
            why
        } else if attribute.is_among(&["timeToLive", "retryCycleDelay"]) {
            let days = time_span::hidden_days(attribute.value)?;
            return Some(attribute.remark(&format!("counts as days ({days}), as in WCF")));
        } else {
            let is_count = attribute.is_among(&["receiveRetryCount", "maxRetryCycles"]);
            let is_cut = is_count && count(attribute.value).is_ok_and(|count| count > MOST_RETRIES);
            return is_cut
                .then(|| attribute.remark(&format!("counts as {MOST_RETRIES}, the most")));
        };
        Some(attribute.no_effect(why))
    }
}

fn why_without_effect(attribute: Attribute<'_>) -> Option<&'static str> {
    WITHOUT_EFFECT.iter().find(|(names, _)| attribute.is_among(names)).map(|(_, why)| *why)
}

fn count(text: &str) -> Result<u32, String> {
    let count = text.parse::<i32>().ok().and_then(|count| count.try_into().ok());
    count.ok_or_else(|| format!("write a whole number from 0 to {}", i32::MAX))
}

fn size(text: &str) -> Result<u64, String> {
    text.parse().ok().filter(|size| *size > 0).ok_or_else(|| "write a number of bytes".into())
}

fn pool_size(text: &str) -> Result<(), String> {
    if text.parse() == Ok(0_u64) { Ok(()) } else { size(text).map(drop) }
}

fn choice(text: &str, names: &[&str]) -> Result<(), String> {
    let is_known = names.iter().any(|name| name.eq_ignore_ascii_case(text));
    is_known.then_some(()).ok_or_else(|| format!("write one of {}", names.join(", ")))
}

fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "write true or false".into())
}

fn is_custom(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "custom" => Ok(true),
        "none" | "system" => Ok(false),
        _ => Err("write None, System or Custom".into()),
    }
}

fn queue_name(text: &str) -> Result<QueueName, String> {
    let queue = text.parse::<Address>().map_err(|error| error.message)?.queue;
    match queue.subqueue {
        None => Ok(queue.name),
        Some(_) => Err("name a private queue, without a subqueue".into()),
    }
}
