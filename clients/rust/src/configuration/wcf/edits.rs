//! Changes to the text of XML files that leave every other byte as it was.

use std::ops::Range;

use super::xml::{Attribute, Element};
use crate::configuration::source::Source;

const USUAL_INDENT: &str = "  ";

#[derive(Default)]
pub(super) struct Edits<'a> {
    /// In the order in which they were made. Their ranges do not overlap.
    edits: Vec<Edit<'a>>,
}

struct Edit<'a> {
    source: &'a Source,
    range: Range<usize>,
    text: String,
}

impl<'a> Edits<'a> {
    pub(super) fn set_value(&mut self, attribute: Attribute<'a>, value: &str) {
        self.replace(attribute.owner, attribute.value_range(), value.into());
    }

    /// A namespace prefix stays.
    pub(super) fn rename(&mut self, element: Element<'a>, name: &str) {
        let name_bytes = written_name(element).len();
        let start_tag_name = element.range().start + "<".len();
        let end_tag_name = end_tag(element).map(|at| at + "</".len());
        for at in [start_tag_name].into_iter().chain(end_tag_name) {
            let end = at + name_bytes;
            self.replace(element, end - element.name().len()..end, name.into());
        }
    }

    /// Adds `tags` as the last content of `parent`, inside new elements named `wrappers`, outermost
    /// first. Each tag gets a line, with the file's own indent and line ends.
    pub(super) fn append(&mut self, parent: Element<'a>, wrappers: &[&str], tags: &[String]) {
        let file = &parent.source.text;
        let line_end = if file.contains("\r\n") { "\r\n" } else { "\n" };
        let margin = indent(parent);
        let step = parent.children().next().and_then(|child| indent(child).strip_prefix(margin));
        let step = step.filter(|step| !step.is_empty()).unwrap_or(USUAL_INDENT);
        let line =
            |depth: usize, tag: &str| format!("{line_end}{margin}{}{tag}", step.repeat(depth));

        let wrappers = wrappers.iter().enumerate();
        let depth = wrappers.len() + 1;
        let opening = wrappers.clone().map(|(at, name)| line(at + 1, &format!("<{name}>")));
        let closing = wrappers.rev().map(|(at, name)| line(at + 1, &format!("</{name}>")));
        let lines: String =
            opening.chain(tags.iter().map(|tag| line(depth, tag))).chain(closing).collect();
        if let Some(end_tag) = end_tag(parent) {
            let content_end = file[..end_tag].trim_end().len();
            self.replace(parent, content_end..content_end, lines);
        } else {
            let end = parent.range().end;
            let tag_end = file[..end - "/>".len()].trim_end().len();
            let end_tag = line(0, &format!("</{}>", written_name(parent)));
            self.replace(parent, tag_end..end, format!(">{lines}{end_tag}"));
        }
    }

    /// The text of `source` with the edits that were made to it.
    pub(super) fn apply(&self, source: &Source) -> String {
        let mut edits: Vec<&Edit<'_>> =
            self.edits.iter().filter(|edit| std::ptr::eq(edit.source, source)).collect();
        edits.sort_by_key(|edit| edit.range.start);
        let mut text = String::new();
        let mut copied = 0;
        for edit in edits {
            assert!(copied <= edit.range.start, "two edits overlap");
            text += &source.text[copied..edit.range.start];
            text += &edit.text;
            copied = edit.range.end;
        }
        text + &source.text[copied..]
    }

    fn replace(&mut self, element: Element<'a>, range: Range<usize>, text: String) {
        self.edits.push(Edit { source: element.source, range, text });
    }
}

/// With its namespace prefix.
fn written_name(element: Element<'_>) -> &str {
    let tag = &element.source.text[element.range().start + "<".len()..];
    tag.split([' ', '\t', '\r', '\n', '/', '>']).next().unwrap_or_default()
}

/// Where the end tag starts. `None` for an element written as `<name />`.
fn end_tag(element: Element<'_>) -> Option<usize> {
    let text = &element.source.text[..element.range().end];
    if text.ends_with("/>") { None } else { text.rfind("</") }
}

/// The blanks at the start of the element's first line.
fn indent(element: Element<'_>) -> &str {
    let before = &element.source.text[..element.range().start];
    let line = before.rsplit(['\r', '\n']).next().unwrap_or_default();
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}
