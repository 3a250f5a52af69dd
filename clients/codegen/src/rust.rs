//! A contract as a Rust module: its types, and its trait under `#[contract]`.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};

use anyhow::ensure;
use heck::ToSnakeCase;
use waypost_api::contract::same_name;

use super::file::MARK;
use super::model::{Definition, Field, Identifiers, Model, Shape, Type, Variant};

/// Rust's keywords, and the generated client's own methods.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else \
    enum extern false final fn for gen if impl in let loop macro match mod move mut override priv \
    pub ref return self static struct super trait true try type typeof unsafe unsized use virtual \
    where while yield new with";

/// Writes the source file of a client in Rust.
pub fn source(model: &Model) -> anyhow::Result<String> {
    let mut out = format!("// {MARK} It needs only the crate waypost-client.\n\n");
    comment(&mut out, "", &model.description)?;
    writeln!(out, "#[waypost_client::contract]\npub trait {} {{", model.name)?;
    for operation in &model.operations {
        comment(&mut out, "    ", &operation.description)?;
        write!(out, "    async fn {}(&self", spelled(&operation.name)?)?;
        for Field { name, kind, .. } in &operation.arguments {
            write!(out, ", {}: {}", spelled(name)?, type_name(kind, &|_| false))?;
        }
        writeln!(out, ");")?;
    }
    writeln!(out, "}}")?;
    let holders = holders(model);
    for definition in &model.definitions {
        let around = all_around(&definition.name, &holders);
        define(&mut out, definition, &|name| around.contains(name))?;
    }
    Ok(out)
}

fn comment(out: &mut String, indent: &str, text: &str) -> fmt::Result {
    if text.is_empty() {
        return Ok(());
    }
    // A code block would be run as a documentation test.
    writeln!(out, "{indent}/// {}", text.replace("```", "").replace('~', "\\~"))
}

fn identifier(name: &str) -> String {
    let name = name.to_snake_case();
    if RESERVED.split(' ').any(|word| word == name) {
        format!("{name}_")
    } else if name.starts_with(char::is_alphabetic) {
        name
    } else {
        format!("_{name}{}", if name.is_empty() { "_" } else { "" })
    }
}

/// An identifier that a host takes for `name`.
fn spelled(name: &str) -> anyhow::Result<String> {
    let identifier = identifier(name);
    ensure!(
        same_name(&identifier, name),
        "{name:?} cannot be a name in Rust; rename it in the service, or use `waypost call`"
    );
    Ok(identifier)
}

/// Tells the types that would make a value hold itself.
type NeedsBox<'a> = &'a dyn Fn(&str) -> bool;

fn define(out: &mut String, definition: &Definition, needs_box: NeedsBox<'_>) -> fmt::Result {
    let Definition { name, description, shape } = definition;
    writeln!(out)?;
    comment(out, "", description)?;
    writeln!(out, "#[waypost_client::data_contract]\n#[derive(Clone, Debug, PartialEq)]")?;
    let mut taken = Identifiers::reserving(["Self"]);
    match shape {
        Shape::Wrapper(kind) => {
            return writeln!(out, "pub struct {name}(pub {});", type_name(kind, needs_box));
        }
        Shape::Record(fields) => {
            writeln!(out, "pub struct {name} {{")?;
            for Field { name, description, required, kind } in fields {
                let field = taken.unique(&identifier(name));
                comment(out, "    ", description)?;
                rename(out, &field, name)?;
                if !required {
                    writeln!(out, "    #[serde(skip_serializing_if = \"Option::is_none\")]")?;
                }
                writeln!(out, "    pub {field}: {},", type_name(kind, needs_box))?;
            }
        }
        Shape::Choice { tag, variants } => {
            tag.iter().try_for_each(|tag| writeln!(out, "#[serde(tag = {tag:?})]"))?;
            writeln!(out, "pub enum {name} {{")?;
            for Variant { name, content } in variants {
                let variant = taken.for_type(name);
                rename(out, &variant, name)?;
                let content =
                    content.as_ref().map(|kind| format!("({})", type_name(kind, needs_box)));
                writeln!(out, "    {variant}{},", content.unwrap_or_default())?;
            }
        }
    }
    writeln!(out, "}}")
}

fn rename(out: &mut String, identifier: &str, name: &str) -> fmt::Result {
    if identifier == name { Ok(()) } else { writeln!(out, "    #[serde(rename = {name:?})]") }
}

fn type_name(kind: &Type, needs_box: NeedsBox<'_>) -> String {
    let on_heap = |kind| type_name(kind, &|_| false);
    match kind {
        Type::Any => "waypost_client::serde_json::Value".into(),
        Type::Boolean => "bool".into(),
        Type::Integer { signed, bits } => format!("{}{bits}", if *signed { 'i' } else { 'u' }),
        Type::Float { bits } => format!("f{bits}"),
        Type::Text => "String".into(),
        Type::DateTime => "waypost_client::DateTime".into(),
        Type::Optional(kind) => format!("Option<{}>", type_name(kind, needs_box)),
        Type::List(kind) => format!("Vec<{}>", on_heap(kind)),
        Type::Map(kind) => format!("std::collections::BTreeMap<String, {}>", on_heap(kind)),
        Type::Tuple(kinds) => {
            let parts: Vec<String> = kinds.iter().map(|kind| type_name(kind, needs_box)).collect();
            format!("({})", parts.join(", "))
        }
        Type::Named(name) if needs_box(name) => format!("Box<{name}>"),
        Type::Named(name) => name.clone(),
    }
}

/// For each type, those that hold it other than on the heap.
fn holders(model: &Model) -> HashMap<&str, Vec<&str>> {
    let mut holders: HashMap<&str, Vec<&str>> = HashMap::new();
    for Definition { name: holder, shape, .. } in &model.definitions {
        let mut held: Vec<&Type> = match shape {
            Shape::Record(fields) => fields.iter().map(|field| &field.kind).collect(),
            Shape::Choice { variants, .. } => {
                variants.iter().flat_map(|one| &one.content).collect()
            }
            Shape::Wrapper(kind) => vec![kind],
        };
        while let Some(kind) = held.pop() {
            match kind {
                Type::Optional(kind) => held.push(kind),
                Type::Tuple(kinds) => held.extend(kinds),
                Type::Named(name) => holders.entry(name).or_default().push(holder),
                _ => {}
            }
        }
    }
    holders
}

/// The types that hold `name`, directly or through others.
fn all_around<'a>(name: &'a str, holders: &HashMap<&str, Vec<&'a str>>) -> HashSet<&'a str> {
    let mut found = HashSet::new();
    let mut open = vec![name];
    while let Some(name) = open.pop() {
        open.extend(
            holders.get(name).into_iter().flatten().filter(|holder| found.insert(**holder)),
        );
    }
    found
}
