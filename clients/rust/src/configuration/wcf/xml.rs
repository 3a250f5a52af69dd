//! Elements and attributes that know their file, and whose names ignore letter case.

use std::ops::Range;

use roxmltree::{Document, Node};

use crate::configuration::Remark;
use crate::configuration::source::Source;

/// The parser copies all namespaces in scope for each element that declares one.
const MOST_NAMESPACES: usize = 1000;

/// Without a DTD, no entity is fetched or expanded.
pub(super) fn parse(source: &Source) -> Result<Document<'_>, Remark> {
    if let Some((at, _)) = source.text.match_indices("xmlns").nth(MOST_NAMESPACES) {
        let cause = format!("the file declares over {MOST_NAMESPACES} namespaces; remove some");
        return Err(source.remark(at, cause));
    }
    // A blank line before `<?xml` is a common slip. Offsets are made good in `Element::remark`.
    let text = source.text.trim_start();
    let skipped = source.text.len() - text.len();
    Document::parse(text).map_err(|error| match error {
        roxmltree::Error::DtdDetected => source.remark(
            source.text.find("<!DOCTYPE").unwrap_or(0),
            "a DOCTYPE is not read, because its entities could name other files; remove it",
        ),
        roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => source
            .remark(source.text.trim_end().len(), "the file ends before its last element does"),
        _ => {
            let mut remark =
                source.remark(skipped, format!("this is not well-formed XML: {error}"));
            remark.line = remark.line.map(|first| first + error.pos().row as usize - 1);
            remark
        }
    })
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    node: Node<'a, 'a>,
    pub(super) source: &'a Source,
}

#[derive(Clone, Copy)]
pub(super) struct Attribute<'a> {
    pub(super) name: &'a str,
    /// Without spaces around it.
    pub(super) value: &'a str,
    offset: usize,
    /// The start and end of the value as written, between its quotes.
    value_offsets: (usize, usize),
    pub(super) owner: Element<'a>,
}

impl<'a> Element<'a> {
    pub(super) fn root(document: &'a Document<'a>, source: &'a Source) -> Self {
        Self { node: document.root_element(), source }
    }

    pub(super) fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub(super) fn is(self, name: &str) -> bool {
        self.name().eq_ignore_ascii_case(name)
    }

    pub(super) fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    pub(super) fn named(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.children().filter(move |child| child.is(name))
    }

    /// The element and all inside it.
    pub(super) fn descendants(self) -> impl Iterator<Item = Self> {
        self.node.descendants().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// Without those of other vocabularies, such as `xdt:Transform`, and .NET's `lockItem` and kin.
    pub(super) fn attributes(self) -> impl Iterator<Item = Attribute<'a>> {
        let own = self.node.attributes().filter(|attribute| attribute.namespace().is_none());
        own.filter(|attribute| !attribute.name().starts_with("lock")).map(move |attribute| {
            let name = attribute.name();
            let value = attribute.value().trim();
            let Range { start, end } = attribute.range_value();
            Attribute {
                name,
                value,
                offset: attribute.range().start,
                value_offsets: (start, end),
                owner: self,
            }
        })
    }

    /// `None` also if it is empty.
    pub(super) fn attribute(self, name: &str) -> Option<Attribute<'a>> {
        self.attributes().find(|attribute| attribute.is(name) && !attribute.value.is_empty())
    }

    pub(super) fn value(self, name: &str) -> Option<&'a str> {
        self.attribute(name).map(|attribute| attribute.value)
    }

    /// Refuses an attribute that is not in `known`: it is most likely misspelled.
    pub(super) fn check_attributes(self, known: &[&str]) -> Result<(), Remark> {
        match self.attributes().find(|attribute| !attribute.is_among(known)) {
            Some(unknown) => Err(unknown.unknown()),
            None => Ok(()),
        }
    }

    pub(super) fn remark(self, text: impl Into<String>) -> Remark {
        self.remark_at(self.node.range().start, text)
    }

    fn remark_at(self, offset: usize, text: impl Into<String>) -> Remark {
        self.source.remark(self.skipped() + offset, text)
    }

    /// Where the whole element stands in its source's text.
    pub(super) fn range(self) -> Range<usize> {
        let Range { start, end } = self.node.range();
        self.skipped() + start..self.skipped() + end
    }

    /// The blank bytes at the start of the source, which the parser has not seen.
    fn skipped(self) -> usize {
        self.source.text.len() - self.node.document().input_text().len()
    }
}

impl Attribute<'_> {
    pub(super) fn is(self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub(super) fn is_among(self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    /// Where the value stands in its source's text.
    pub(super) fn value_range(self) -> Range<usize> {
        let (start, end) = self.value_offsets;
        self.owner.skipped() + start..self.owner.skipped() + end
    }

    /// The attribute as written, followed by `text`.
    pub(super) fn remark(self, text: &str) -> Remark {
        self.owner
            .remark_at(self.offset, format!("{:.80}=\"{:.200}\" {text}", self.name, self.value))
    }

    pub(super) fn no_effect(self, why: &str) -> Remark {
        self.remark(&format!("has no effect: {why}"))
    }

    pub(super) fn unknown(self) -> Remark {
        self.remark(&format!("is not an attribute of <{}>; check its spelling", self.owner.name()))
    }

    pub(super) fn read<T>(self, read: impl Fn(&str) -> Result<T, String>) -> Result<T, Remark> {
        read(self.value).map_err(|cause| self.remark(&format!("cannot be used: {cause}")))
    }
}
