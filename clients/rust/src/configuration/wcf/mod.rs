//! `<system.serviceModel>`: finds the endpoints on queues, and gives each its binding.

mod binding;
mod time_span;
mod xml;

use std::collections::HashMap;
use std::path::{Component, Path};

use self::binding::Binding;
use self::xml::{Attribute, Element};
use super::source::Source;
use super::{Entry, Remark, Role};
use crate::Address;

const NET_MSMQ: &str = "netMsmqBinding";
const INTEGRATION: &str = "msmqIntegrationBinding";
const SECTIONS: [&str; 4] = ["bindings", "protocolMapping", "services", "client"];
const ENDPOINT_ATTRIBUTES: &[&str] =
    &["name", "address", "listenUri", "contract", "binding", "bindingConfiguration"];
const IDLE_ENDPOINT_ATTRIBUTES: &[&str] = &[
    "behaviorConfiguration",
    "bindingName",
    "bindingNamespace",
    "endpointConfiguration",
    "isSystemEndpoint",
    "kind",
    "listenUriMode",
];
const NOT_READ: &str = "only addresses and queued bindings are read";

pub(super) fn read(source: &Source) -> Result<(Vec<Entry>, Vec<Remark>), Remark> {
    let document = xml::parse(source)?;
    let root = Element::root(&document, source);
    if !root.is("configuration") {
        let cause = format!("the root is <{}>; give a file with <configuration>", root.name());
        return Err(root.remark(cause));
    }
    let is_whole_site = |place: &Element<'_>| matches!(place.value("path"), None | Some("."));
    let mut reader = Reader::default();
    let mut sections: Vec<Element<'_>> = Vec::new();
    let places = [root].into_iter().chain(root.named("location").filter(is_whole_site));
    for section in
        places.flat_map(|place| place.named("system.serviceModel")).flat_map(Element::children)
    {
        if !SECTIONS.iter().any(|name| section.is(name)) {
            reader.ignore(section);
        } else if sections.iter().any(|earlier| earlier.is(section.name())) {
            return Err(section.remark(format!("<{}> is there twice; merge them", section.name())));
        } else {
            sections.push(section);
        }
    }

    let mut included = Vec::new();
    for (index, section) in sections.iter().enumerate() {
        if let Some(name) = section.attribute("configSource") {
            included.push((index, include(source, name)?));
        }
    }
    let documents: Vec<_> =
        included.iter().map(|(_, source)| xml::parse(source)).collect::<Result<_, _>>()?;
    for ((index, source), document) in included.iter().zip(&documents) {
        let root = Element::root(document, source);
        let name = sections[*index].name();
        if !root.is(name) {
            return Err(root.remark(format!("the root of this file must be <{name}>")));
        }
        sections[*index] = root;
    }
    reader.read(&sections)
}

/// As in .NET, the file must lie in the configuration's folder or below it.
fn include(source: &Source, name: Attribute<'_>) -> Result<Source, Remark> {
    let relative = name.value.replace('\\', "/");
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(&relative).components().all(stays) {
        return Err(name.remark("leaves the configuration's folder; move the file into it"));
    }
    Source::read(&source.path.with_file_name(relative)).map_err(|remark| match remark.line {
        Some(_) => remark,
        None => name.remark(&format!("cannot be used: {}", remark.text)),
    })
}

#[derive(Default)]
struct Reader<'a> {
    /// By kind and lower-case name. The unnamed one of each kind has the empty name.
    bindings: HashMap<(&'static str, String), Binding<'a>>,
    /// What `<protocolMapping>` names for `net.msmq`.
    mapped_binding: Option<Attribute<'a>>,
    entries: Vec<Entry>,
    notes: Vec<Remark>,
}

/// What an endpoint is made from, once its address is whole.
struct Declared<'a> {
    role: Role,
    element: Element<'a>,
    kind: &'static str,
    binding: Option<Attribute<'a>>,
    address: String,
    /// Those that are there of its name, its contract and its service.
    names: [Option<&'a str>; 3],
}

impl<'a> Reader<'a> {
    fn read(mut self, sections: &[Element<'a>]) -> Result<(Vec<Entry>, Vec<Remark>), Remark> {
        let inside = |name: &'static str| {
            sections.iter().filter(move |one| one.is(name)).flat_map(|one| one.children())
        };
        for group in inside("bindings") {
            self.read_bindings(group)?;
        }
        let is_ours = |add: &Element<'_>| {
            add.value("scheme").is_some_and(|scheme| scheme.eq_ignore_ascii_case("net.msmq"))
        };
        let mapping = inside("protocolMapping").filter(is_ours).last();
        self.mapped_binding = mapping.and_then(|add| add.attribute("bindingConfiguration"));
        for section in sections.iter().filter(|one| one.is("services") || one.is("client")) {
            for child in section.children() {
                if child.is("service") {
                    self.read_service(child)?;
                } else if child.is("endpoint") && section.is("client") {
                    self.read_endpoint(Role::Client, child, None, None)?;
                } else {
                    self.ignore(child);
                }
            }
        }
        self.notes.extend(self.bindings.values().flat_map(Binding::notes));
        self.notes.sort();
        Ok((self.entries, self.notes))
    }

    fn ignore(&mut self, element: Element<'_>) {
        self.notes.push(element.remark(format!("<{}> has no effect: {NOT_READ}", element.name())));
    }

    fn read_bindings(&mut self, group: Element<'a>) -> Result<(), Remark> {
        let Some(kind) = queued_kind(group.name()) else {
            self.ignore(group);
            return Ok(());
        };
        for element in group.named("binding") {
            let name = element.value("name").unwrap_or_default();
            if self.bindings.insert((kind, name.to_lowercase()), Binding::read(element)?).is_some()
            {
                return Err(
                    element.remark(format!("a second {kind} is named {name:?}; rename one"))
                );
            }
        }
        Ok(())
    }

    fn read_service(&mut self, service: Element<'a>) -> Result<(), Remark> {
        let name = service.value("name");
        self.notes
            .extend(service.attribute("behaviorConfiguration").map(|one| one.no_effect(NOT_READ)));
        let mut base = None;
        let lists = service.named("host").flat_map(|host| host.named("baseAddresses"));
        for add in lists.flat_map(|list| list.named("add")) {
            let Some(address) = add.attribute("baseAddress") else { continue };
            if !is_net_msmq(address.value) {
                self.notes.push(address.no_effect("it is not a queue's address"));
            } else if base.replace((add, address.value)).is_some() {
                return Err(address.remark("is the service's second net.msmq base; keep one"));
            }
        }
        for endpoint in service.named("endpoint") {
            self.read_endpoint(Role::Service, endpoint, name, base.map(|(_, address)| address))?;
        }
        match base.filter(|_| service.named("endpoint").next().is_none()) {
            Some((element, address)) => self.add(Declared {
                role: Role::Service,
                element,
                kind: NET_MSMQ,
                binding: self.mapped_binding,
                address: address.into(),
                names: [None, None, name],
            }),
            None => Ok(()),
        }
    }

    fn read_endpoint(
        &mut self,
        role: Role,
        element: Element<'a>,
        service: Option<&'a str>,
        base: Option<&str>,
    ) -> Result<(), Remark> {
        let written = element.value("listenUri").or(element.value("address")).unwrap_or_default();
        let Some(kind) = element.value("binding").and_then(queued_kind) else {
            if is_net_msmq(written) {
                let cause = "an endpoint on a queue needs binding=\"netMsmqBinding\"; others, \
                             such as customBinding, are not read";
                return Err(element.remark(cause));
            }
            self.notes.push(element.remark(
                if element.value("contract") == Some("IMetadataExchange") {
                    "the mex endpoint has no effect: `waypost contract show` reads the contract"
                } else {
                    "this endpoint has no effect: its binding is not a queued one"
                },
            ));
            return Ok(());
        };
        element.check_attributes(&[ENDPOINT_ATTRIBUTES, IDLE_ENDPOINT_ATTRIBUTES].concat())?;
        let idle = element.attributes().filter(|one| one.is_among(IDLE_ENDPOINT_ATTRIBUTES));
        self.notes.extend(idle.map(|attribute| attribute.no_effect(NOT_READ)));
        self.notes.extend(element.children().map(|child| {
            let why =
                if child.is("identity") { "certificates name the machines" } else { NOT_READ };
            child.remark(format!("<{}> has no effect: {why}", child.name()))
        }));
        let address = match base.filter(|_| kind == NET_MSMQ) {
            _ if written.contains(':') => written.into(),
            Some(base) if written.is_empty() => base.into(),
            Some(base) => {
                format!(
                    "{}/{}",
                    base.trim_end_matches('/'),
                    written.trim_start_matches(['/', '\\'])
                )
            }
            None => {
                return Err(element.remark(format!(
                    "the address {written:?} is relative, and there is no net.msmq base address \
                     to join it to; write net.msmq://MACHINE/private/QUEUE"
                )));
            }
        };
        let binding = element.attribute("bindingConfiguration");
        let names = [element.value("name"), element.value("contract"), service];
        self.add(Declared { role, element, kind, binding, address, names })
    }

    fn add(&mut self, declared: Declared<'a>) -> Result<(), Remark> {
        let Declared { role, element, kind, binding, address: written_address, names } = declared;
        let address = written_address.parse::<Address>();
        let address = address.map_err(|error| element.remark(error.message))?;
        let binding = match binding {
            None => self.bindings.entry((kind, String::new())).or_default(),
            Some(name) => {
                self.bindings.get_mut(&(kind, name.value.to_lowercase())).ok_or_else(|| {
                    name.remark(&format!("names no binding under <{kind}>; add it, or correct it"))
                })?
            }
        };
        let name = names.into_iter().flatten().next();
        let name = name.ok_or_else(|| element.remark("the endpoint needs a name or a contract"))?;
        // Each entry copies its names, so their length bounds the memory.
        if names.into_iter().flatten().any(|name| name.len() > 1024) {
            return Err(element.remark("a name of this endpoint is over 1024 bytes; shorten it"));
        }
        self.entries.push(Entry {
            role,
            name: name.into(),
            other_names: names[1..].iter().flatten().map(|name| (*name).into()).collect(),
            written_address,
            endpoint: binding.endpoint(role, address)?,
        });
        Ok(())
    }
}

fn queued_kind(name: &str) -> Option<&'static str> {
    [NET_MSMQ, INTEGRATION].into_iter().find(|kind| kind.eq_ignore_ascii_case(name))
}

fn is_net_msmq(address: &str) -> bool {
    address.split_once(':').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("net.msmq"))
}
