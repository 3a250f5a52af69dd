//! Reads a contract's JSON Schemas into the model.

use std::collections::{HashMap, HashSet};

use anyhow::ensure;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use waypost_api::contract::{Contract, short_name};
use waypost_api::text::escaped;

use super::model::{Definition, Field, Identifiers, Model, Operation, Shape, Type, Variant};

const MOST_TYPES: usize = 2000;
/// What generated code uses unqualified.
const RESERVED: [&str; 8] =
    ["Box", "Call", "DateTime", "Option", "Result", "Self", "String", "Vec"];

impl Model {
    /// Fails for a contract that no client can be generated from.
    pub fn of(contract: &Contract) -> anyhow::Result<Self> {
        let mut names = Identifiers::reserving(RESERVED);
        let name = names.for_type(without_interface_prefix(short_name(&contract.name)));
        names.unique(&format!("{name}Client"));
        names.unique(&format!("{name}Dispatcher"));
        let defined = contract.definitions.keys().map(|key| (key.as_str(), names.for_type(key)));
        let mut reader = Reader { defined: defined.collect(), names, definitions: Vec::new() };

        for (key, schema) in &contract.definitions {
            let name = reader.defined[key.as_str()].clone();
            let shape = reader.shape(schema, &name);
            let shape = shape.unwrap_or_else(|| Shape::Wrapper(reader.kind(schema, &name)));
            reader.definitions.push(Definition { name, description: described(schema), shape });
        }
        let mut operations = Vec::new();
        for operation in &contract.operations {
            let name = short_name(&operation.name);
            let arguments = operation.arguments.iter();
            let arguments =
                arguments.map(|one| reader.field(&one.name, one.required, &one.schema, name));
            let description = one_line(operation.description.as_deref());
            operations.push(Operation {
                name: name.into(),
                description,
                arguments: arguments.collect(),
            });
        }
        let definitions = reader.definitions;
        ensure!(
            definitions.len() <= MOST_TYPES,
            "the contract has over {MOST_TYPES} types; split it"
        );
        Ok(Self {
            name,
            description: one_line(contract.description.as_deref()),
            operations,
            definitions,
        })
    }
}

/// `IOrders` is `Orders`.
fn without_interface_prefix(name: &str) -> &str {
    let mut letters = name.chars();
    match (letters.next(), letters.next(), letters.next()) {
        (Some('I'), Some('A'..='Z'), Some('a'..='z')) => &name[1..],
        _ => name,
    }
}

fn one_line(text: Option<&str>) -> String {
    escaped(&text.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "))
}

fn described(schema: &Value) -> String {
    one_line(schema["description"].as_str())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn alternatives(schema: &Value) -> &[Value] {
    items(schema.get("oneOf").unwrap_or(&schema["anyOf"]))
}

/// The other alternative, if there are two and one is `null`.
fn beside_null(schema: &Value) -> Option<&Value> {
    match alternatives(schema) {
        [inner, null] if null["type"] == "null" => Some(inner),
        [null, inner] if null["type"] == "null" => Some(inner),
        _ => None,
    }
}

/// The strings that a schema allows, if it allows nothing else but `null`.
fn constants(schema: &Value) -> Option<Vec<&str>> {
    let values = schema.get("const").map_or(items(&schema["enum"]), std::slice::from_ref);
    let texts = values.iter().filter(|value| !value.is_null()).map(Value::as_str);
    texts.collect::<Option<Vec<&str>>>().filter(|texts| !texts.is_empty())
}

fn types(schema: &Value) -> Vec<&str> {
    let listed = items(&schema["type"]).iter().chain([&schema["type"]]);
    listed.filter_map(Value::as_str).collect()
}

fn optional(kind: Type) -> Type {
    if matches!(kind, Type::Optional(_)) { kind } else { Type::Optional(kind.into()) }
}

struct Reader<'a> {
    /// The type for each key of `$defs`.
    defined: HashMap<&'a str, String>,
    names: Identifiers,
    definitions: Vec<Definition>,
}

impl Reader<'_> {
    /// A record or choice without a name of its own is named after `place`.
    fn kind(&mut self, schema: &Value, place: &str) -> Type {
        let mut types = types(schema);
        let nullable = types.contains(&"null");
        types.retain(|name| *name != "null");
        let kind = if let Some(shape) = self.shape(schema, place) {
            self.define(shape, place)
        } else if schema.get("properties").is_some() {
            Type::Any
        } else if let Some(reference) = schema["$ref"].as_str() {
            self.referred(reference).map_or(Type::Any, Type::Named)
        } else if let Some(inner) = beside_null(schema) {
            optional(self.kind(inner, place))
        } else if let [only] = types[..] {
            self.plain(only, schema, place)
        } else {
            Type::Any
        };
        if nullable { optional(kind) } else { kind }
    }

    fn referred(&self, reference: &str) -> Option<String> {
        let key = percent_decode_str(reference.strip_prefix("#/$defs/")?).decode_utf8().ok()?;
        self.defined.get(key.replace("~1", "/").replace("~0", "~").as_str()).cloned()
    }

    fn plain(&mut self, name: &str, schema: &Value, place: &str) -> Type {
        let format = schema["format"].as_str().unwrap_or_default();
        match name {
            "boolean" => Type::Boolean,
            "string" if format == "date-time" => Type::DateTime,
            "string" => Type::Text,
            "number" => Type::Float { bits: if format == "float" { 32 } else { 64 } },
            "integer" => {
                let bits = format.trim_start_matches(char::is_alphabetic).parse().ok();
                let bits = bits.filter(|bits| [8, 16, 32, 128].contains(bits)).unwrap_or(64);
                Type::Integer { signed: !format.starts_with("uint"), bits }
            }
            "array" => match items(&schema["prefixItems"]) {
                [] => Type::List(self.kind(&schema["items"], place).into()),
                parts @ [_, _, ..] if parts.len() <= 12 => {
                    Type::Tuple(parts.iter().map(|part| self.kind(part, place)).collect())
                }
                _ => Type::Any,
            },
            "object" if alternatives(schema).is_empty() => {
                Type::Map(self.kind(&schema["additionalProperties"], place).into())
            }
            _ => Type::Any,
        }
    }

    fn define(&mut self, shape: Shape, place: &str) -> Type {
        let name = self.names.for_type(place);
        self.definitions.push(Definition { name: name.clone(), description: String::new(), shape });
        Type::Named(name)
    }

    /// `None` unless it is a record or a choice.
    fn shape(&mut self, schema: &Value, place: &str) -> Option<Shape> {
        if constants(schema).is_some() {
            return self.choice(std::slice::from_ref(schema), place);
        }
        match (alternatives(schema), schema.get("properties")) {
            ([], Some(_)) if is_closed(schema) => {
                Some(Shape::Record(self.fields(schema, None, place)))
            }
            (alternatives @ [_, ..], None) => {
                self.tagged_choice(alternatives, place).or_else(|| self.choice(alternatives, place))
            }
            _ => None,
        }
    }

    fn fields(&mut self, schema: &Value, but: Option<&str>, place: &str) -> Vec<Field> {
        let required: HashSet<&str> =
            items(&schema["required"]).iter().filter_map(Value::as_str).collect();
        let members = schema["properties"].as_object().into_iter().flatten();
        let members = members.filter(|(name, _)| Some(name.as_str()) != but);
        members
            .map(|(name, one)| self.field(name, required.contains(name.as_str()), one, place))
            .collect()
    }

    fn field(&mut self, name: &str, required: bool, schema: &Value, place: &str) -> Field {
        let kind = self.kind(schema, &format!("{place:.100} {name}"));
        let kind = if required { kind } else { optional(kind) };
        Field { name: name.into(), description: described(schema), required, kind }
    }

    /// Strings, and objects with one member.
    fn choice(&mut self, alternatives: &[Value], place: &str) -> Option<Shape> {
        let mut found: Vec<(&str, Option<&Value>)> = Vec::new();
        for alternative in alternatives {
            if let Some(names) = constants(alternative) {
                found.extend(names.into_iter().map(|name| (name, None)));
            } else {
                let members = alternative["properties"].as_object().filter(|all| all.len() == 1)?;
                found.extend(members.iter().map(|(name, content)| (name.as_str(), Some(content))));
            }
        }
        let variants = found.into_iter().map(|(name, content)| Variant {
            name: name.into(),
            content: content.map(|content| self.kind(content, &format!("{place:.100} {name}"))),
        });
        Some(Shape::Choice { tag: None, variants: variants.collect() })
    }

    /// Objects that a constant member tells apart.
    fn tagged_choice(&mut self, alternatives: &[Value], place: &str) -> Option<Shape> {
        let names_under = |tag: &str| -> Option<Vec<&str>> {
            alternatives.iter().map(|one| one["properties"][tag]["const"].as_str()).collect()
        };
        let mut members = alternatives.first()?["properties"].as_object()?.keys();
        let (tag, names) = members.find_map(|tag| Some((tag, names_under(tag)?)))?;
        let variants = alternatives.iter().zip(names).map(|(alternative, name)| {
            let place = format!("{place:.100} {name}");
            let content = match alternative["$ref"].as_str() {
                Some(reference) => Some(self.referred(reference).map_or(Type::Any, Type::Named)),
                None if !is_closed(alternative) => Some(Type::Any),
                None => {
                    let fields = self.fields(alternative, Some(tag), &place);
                    (!fields.is_empty()).then(|| self.define(Shape::Record(fields), &place))
                }
            };
            Variant { name: name.into(), content }
        });
        Some(Shape::Choice { tag: Some(tag.clone()), variants: variants.collect() })
    }
}

/// Whether an object's `properties` are all that a sender may want to give.
fn is_closed(schema: &Value) -> bool {
    ["$ref", "allOf", "oneOf", "anyOf", "patternProperties"]
        .iter()
        .all(|key| schema.get(key).is_none())
        && schema.get("additionalProperties").is_none_or(|others| *others == false)
}
