//! The edit that moves a WCF program from MSMQ's bindings to those of `Waypost.Wcf`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::edits::Edits;
use super::kind::Kind;
use super::xml::{self, Element};
use super::{SECTIONS, is_whole_site, net_msmq_mapping, service_base_addresses, with_includes};
use crate::configuration::Remark;
use crate::configuration::source::Source;

/// A file's new content, in the encoding that it had.
#[derive(Clone, Debug)]
pub struct EditedFile {
    /// Where it was read.
    pub path: PathBuf,
    /// What to write.
    pub bytes: Vec<u8>,
}

/// Returns the file itself first, and then the files that its sections name with `configSource`.
pub(in crate::configuration) fn rebind(source: &Source) -> Result<Vec<EditedFile>, Remark> {
    let document = xml::parse(source)?;
    let root = Element::root(&document, source);

    // The sections of a whole site come first, since what is added must go among them.
    let (whole_site, subfolders): (Vec<_>, Vec<_>) =
        root.named("location").partition(is_whole_site);
    let site_models = models_in([vec![root], whole_site].concat());
    let other_models = models_in(subfolders);
    let Some(&model) = site_models.first() else {
        return Err(root.remark("there is no <system.serviceModel> to edit"));
    };
    let site_sections = sections_of(&site_models);
    let site_count = site_sections.len();

    with_includes(source, [site_sections, sections_of(&other_models)].concat(), |sections| {
        let mut rebinding = Rebinding { model, edits: Edits::default(), used: BTreeSet::new() };
        for &section in sections {
            rebinding.rename_bindings(section)?;
        }
        rebinding.map_default_endpoints(&sections[..site_count]);
        rebinding.register_extensions(&sections[..site_count]);

        let included =
            sections.iter().map(|section| section.source).filter(|one| one.path != source.path);
        let edited = |source: &Source| EditedFile {
            path: source.path.clone(),
            bytes: source.encode(&rebinding.edits.apply(source)),
        };
        Ok([source].into_iter().chain(included).map(edited).collect())
    })
}

fn models_in(places: Vec<Element<'_>>) -> Vec<Element<'_>> {
    places.into_iter().flat_map(|place| place.named("system.serviceModel")).collect()
}

fn sections_of<'a>(models: &[Element<'a>]) -> Vec<Element<'a>> {
    let may_change =
        |one: &Element<'_>| one.is("extensions") || SECTIONS.iter().any(|name| one.is(name));
    models.iter().flat_map(|model| model.children()).filter(may_change).collect()
}

struct Rebinding<'a> {
    /// The `<system.serviceModel>` that gets the sections which are missing.
    model: Element<'a>,
    edits: Edits<'a>,
    /// The bindings of `Waypost.Wcf` that the edited file names.
    used: BTreeSet<Kind>,
}

impl<'a> Rebinding<'a> {
    fn rename_bindings(&mut self, section: Element<'a>) -> Result<(), Remark> {
        let mut groups = BTreeSet::new();
        for group in section.children().filter(|_| section.is("bindings")) {
            let Some(kind) = Kind::of(group.name()).map(Kind::on_waypost) else { continue };
            if !groups.insert(kind) {
                let name = kind.name();
                return Err(group.remark(format!("<{name}> would be there twice; merge the two")));
            }
            self.edits.rename(group, kind.name());
        }
        self.used.extend(groups);
        for attribute in section.descendants().filter_map(|element| element.attribute("binding")) {
            if let Some(kind) = Kind::of(attribute.value).map(Kind::on_waypost) {
                self.edits.set_value(attribute, kind.name());
                self.used.insert(kind);
            }
        }
        Ok(())
    }

    /// WCF gives a service without endpoints one for each base address, by default on MSMQ.
    fn map_default_endpoints(&mut self, sections: &[Element<'a>]) {
        let is_implied = |service: Element<'_>| {
            service.named("endpoint").next().is_none()
                && service_base_addresses(service)
                    .any(|(_, address)| super::is_net_msmq(address.value))
        };
        let mut services = sections.iter().flat_map(|section| section.named("service"));
        if services.any(is_implied) && net_msmq_mapping(sections).is_none() {
            let tag = format!("<add scheme=\"net.msmq\" binding=\"{}\" />", Kind::Waypost.name());
            self.append(sections, &["protocolMapping"], &[tag]);
            self.used.insert(Kind::Waypost);
        }
    }

    fn register_extensions(&mut self, sections: &[Element<'a>]) {
        let lists = sections.iter().flat_map(|section| section.named("bindingExtensions"));
        let names = lists.flat_map(|list| list.named("add")).filter_map(|add| add.value("name"));
        let registered: BTreeSet<Kind> = names.filter_map(Kind::of).collect();
        let tag = |kind: &Kind| {
            format!("<add name=\"{}\" type=\"{}\" />", kind.name(), kind.extension_type())
        };
        let tags: Vec<String> = self.used.difference(&registered).map(tag).collect();
        if !tags.is_empty() {
            self.append(sections, &["extensions", "bindingExtensions"], &tags);
        }
    }

    /// Adds the tags to the element at `path` under the model, and makes what is missing of the path.
    fn append(&mut self, sections: &[Element<'a>], path: &[&str], tags: &[String]) {
        let mut parent = self.model;
        let mut children = sections.to_vec();
        let mut missing = path;
        while let [name, rest @ ..] = missing {
            let Some(&child) = children.iter().find(|child| child.is(name)) else { break };
            parent = child;
            children = child.children().collect();
            missing = rest;
        }
        self.edits.append(parent, missing, tags);
    }
}
