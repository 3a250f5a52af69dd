//! `<system.serviceModel>`: finds the endpoints on queues, and gives each its binding.

mod binding;
mod edits;
mod kind;
mod rebind;
mod time_span;
mod unsupported;
mod xml;

use std::collections::HashMap;
use std::path::{Component, Path};

use self::binding::Binding;
use self::kind::Kind;
pub use self::rebind::EditedFile;
pub(super) use self::rebind::rebind;
use self::xml::{Attribute, Element};
use super::source::Source;
use super::{Entry, Remark, Role};
use crate::Address;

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
    let mut sections: Vec<Element<'_>> = Vec::new();
    let mut others = Vec::new();
    let places = [root].into_iter().chain(root.named("location").filter(is_whole_site));
    for section in
        places.flat_map(|place| place.named("system.serviceModel")).flat_map(Element::children)
    {
        if !SECTIONS.iter().any(|name| section.is(name)) {
            others.push(section);
        } else if sections.iter().any(|earlier| earlier.is(section.name())) {
            return Err(section.remark(format!("<{}> is there twice; merge them", section.name())));
        } else {
            sections.push(section);
        }
    }
    with_includes(source, sections, |sections| Reader::default().read(sections, &others))
}

fn is_whole_site(location: &Element<'_>) -> bool {
    matches!(location.value("path"), None | Some("."))
}

/// Runs `work` on the sections, with the root of another file in place of each `configSource`.
fn with_includes<T>(
    source: &Source,
    sections: Vec<Element<'_>>,
    work: impl FnOnce(&[Element<'_>]) -> Result<T, Remark>,
) -> Result<T, Remark> {
    let mut included = Vec::new();
    for (index, section) in sections.iter().enumerate() {
        if let Some(name) = section.attribute("configSource") {
            included.push((index, include(source, name)?));
        }
    }
    let documents: Vec<_> =
        included.iter().map(|(_, source)| xml::parse(source)).collect::<Result<_, _>>()?;
    let mut sections = sections;
    for ((index, source), document) in included.iter().zip(&documents) {
        let root = Element::root(document, source);
        let name = sections[*index].name();
        if !root.is(name) {
            return Err(root.remark(format!("the root of this file must be <{name}>")));
        }
        sections[*index] = root;
    }
    work(&sections)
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
    bindings: HashMap<(Kind, String), Binding<'a>>,
    /// The entry of `<protocolMapping>` for `net.msmq`.
    mapping: Option<Element<'a>>,
    /// An endpoint has a binding of `Waypost.Wcf`, so WCF itself runs the rest of the file.
    runs_under_wcf: bool,
    entries: Vec<Entry>,
    notes: Vec<Remark>,
}

/// What an endpoint is made from, once its address is whole.
struct Declared<'a> {
    role: Role,
    element: Element<'a>,
    kind: Kind,
    binding: Option<Attribute<'a>>,
    address: String,
    /// Those that are there of its name, its contract and its service.
    names: [Option<&'a str>; 3],
}

impl<'a> Reader<'a> {
    fn read(
        mut self,
        sections: &[Element<'a>],
        others: &[Element<'a>],
    ) -> Result<(Vec<Entry>, Vec<Remark>), Remark> {
        others.iter().for_each(|section| self.ignore(*section));
        for group in sections.iter().filter(|one| one.is("bindings")).flat_map(|one| one.children())
        {
            self.read_bindings(group)?;
        }
        self.mapping = net_msmq_mapping(sections);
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
        if self.runs_under_wcf {
            // The notes so far are about behaviours and other endpoints, which then do have an effect.
            self.notes =
                others.iter().flat_map(|section| unsupported::in_behaviors(*section)).collect();
        }
        self.notes
            .extend(self.bindings.iter().flat_map(|((kind, _), binding)| binding.notes(*kind)));
        self.notes.sort();
        Ok((self.entries, self.notes))
    }

    fn ignore(&mut self, element: Element<'_>) {
        self.notes.push(element.remark(format!("<{}> has no effect: {NOT_READ}", element.name())));
    }

    fn read_bindings(&mut self, group: Element<'a>) -> Result<(), Remark> {
        let Some(kind) = Kind::of(group.name()) else {
            self.ignore(group);
            return Ok(());
        };
        for element in group.named("binding") {
            let name = element.value("name").unwrap_or_default();
            if self.bindings.insert((kind, name.to_lowercase()), Binding::read(element)?).is_some()
            {
                return Err(element
                    .remark(format!("a second {} is named {name:?}; rename one", kind.name())));
            }
        }
        Ok(())
    }

    fn read_service(&mut self, service: Element<'a>) -> Result<(), Remark> {
        let name = service.value("name");
        self.notes
            .extend(service.attribute("behaviorConfiguration").map(|one| one.no_effect(NOT_READ)));
        let mut base = None;
        for (add, address) in service_base_addresses(service) {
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
                kind: self
                    .mapping
                    .and_then(|add| Kind::of(add.value("binding")?))
                    .unwrap_or(Kind::NetMsmq),
                binding: self.mapping.and_then(|add| add.attribute("bindingConfiguration")),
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
        let Some(kind) = element.value("binding").and_then(Kind::of) else {
            if is_net_msmq(written) {
                let cause = "an endpoint on a queue needs binding=\"netMsmqBinding\" or \
                             \"waypostBinding\"; others, such as customBinding, are not read";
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
        let address = match base.filter(|_| !kind.is_integration()) {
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
                    name.remark(&format!(
                        "names no binding under <{}>; add it, or correct it",
                        kind.name()
                    ))
                })?
            }
        };
        let name = names.into_iter().flatten().next();
        let name = name.ok_or_else(|| element.remark("the endpoint needs a name or a contract"))?;
        // Each entry copies its names, so their length bounds the memory.
        if names.into_iter().flatten().any(|name| name.len() > 1024) {
            return Err(element.remark("a name of this endpoint is over 1024 bytes; shorten it"));
        }
        self.runs_under_wcf |= kind.is_waypost();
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

fn net_msmq_mapping<'a>(sections: &[Element<'a>]) -> Option<Element<'a>> {
    let is_ours = |add: &Element<'_>| {
        add.value("scheme").is_some_and(|scheme| scheme.eq_ignore_ascii_case("net.msmq"))
    };
    let mappings = sections.iter().filter(|section| section.is("protocolMapping"));
    mappings.flat_map(|section| section.named("add")).filter(is_ours).last()
}

/// Each `<add>` with its `baseAddress`.
fn service_base_addresses(
    service: Element<'_>,
) -> impl Iterator<Item = (Element<'_>, Attribute<'_>)> {
    let lists = service.named("host").flat_map(|host| host.named("baseAddresses"));
    lists
        .flat_map(|list| list.named("add"))
        .filter_map(|add| Some((add, add.attribute("baseAddress")?)))
}

fn is_net_msmq(address: &str) -> bool {
    address.split_once(':').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("net.msmq"))
}
