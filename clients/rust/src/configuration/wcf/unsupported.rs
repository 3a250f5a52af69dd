//! The settings for which `Waypost.Wcf` refuses to open a host or a client.

use super::xml::Element;
use crate::configuration::Remark;

const REFUSAL: &str = "cannot be honoured, and fails the opening under Waypost.Wcf; remove it";

/// Attributes of a binding, or of an element inside it, with their refused values.
const ATTRIBUTES: &[(&str, &[&str])] = &[
    ("useActiveDirectory", &["true"]),
    ("useMsmqTracing", &["true"]),
    ("queueTransferProtocol", &["Srmp", "SrmpSecure"]),
    ("serializationFormat", &["Binary", "ActiveX"]),
    ("mode", &["Message", "Both"]),
    ("msmqAuthenticationMode", &["Certificate"]),
];
const BEHAVIORS: &[&str] =
    &["transactedBatching", "synchronousReceive", "dispatcherSynchronization"];

pub(super) fn in_binding(binding: Element<'_>) -> impl Iterator<Item = Remark> {
    let attributes = binding.descendants().flat_map(Element::attributes);
    attributes.filter_map(|attribute| {
        let (_, refused) = ATTRIBUTES.iter().find(|(name, _)| attribute.is(name))?;
        let is_refused = refused.iter().any(|value| value.eq_ignore_ascii_case(attribute.value));
        is_refused.then(|| attribute.remark(REFUSAL))
    })
}

pub(super) fn in_behaviors(section: Element<'_>) -> impl Iterator<Item = Remark> {
    let refused = section.descendants().filter(|one| BEHAVIORS.iter().any(|name| one.is(name)));
    refused.map(|one| one.remark(format!("on a queue's endpoint, <{}> {REFUSAL}", one.name())))
}
