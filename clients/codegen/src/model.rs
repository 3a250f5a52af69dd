//! A contract in terms that every language has.
//!
//! It comes from another machine, so its text must not become code. Type names and identifiers hold
//! only letters, digits and `_`, and a description is one line. Other names are as they travel,
//! and belong in string literals.

use std::collections::HashSet;
use std::fmt;

use heck::ToUpperCamelCase;

pub struct Model {
    /// In upper camel case, like every type's name.
    pub name: String,
    pub description: String,
    pub operations: Vec<Operation>,
    pub definitions: Vec<Definition>,
}

pub struct Operation {
    /// Without its namespace.
    pub name: String,
    pub description: String,
    pub arguments: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub description: String,
    /// If not, the type is `Optional`, and no value is sent as no member.
    pub required: bool,
    pub kind: Type,
}

pub struct Definition {
    pub name: String,
    pub description: String,
    pub shape: Shape,
}

pub enum Shape {
    Record(Vec<Field>),
    /// With a `tag`, a value is an object whose member of that name holds the variant's name, beside
    /// the members of its content. Without, it is `"Name"` or `{"Name": content}`.
    Choice {
        tag: Option<String>,
        variants: Vec<Variant>,
    },
    /// A name for another type.
    Wrapper(Type),
}

pub struct Variant {
    pub name: String,
    pub content: Option<Type>,
}

pub enum Type {
    /// Any JSON: also what a schema says in a way that no other type here can.
    Any,
    Boolean,
    Integer {
        signed: bool,
        bits: u8,
    },
    Float {
        bits: u8,
    },
    Text,
    DateTime,
    Optional(Box<Type>),
    List(Box<Type>),
    /// With text as its keys.
    Map(Box<Type>),
    Tuple(Vec<Type>),
    /// One of the model's definitions.
    Named(String),
}

/// Gives out identifiers that differ from each other.
#[derive(Default)]
pub(crate) struct Identifiers(HashSet<String>);

impl Identifiers {
    pub(crate) fn reserving(taken: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(taken.into_iter().map(Into::into).collect())
    }

    /// `wanted`, with a number if that is taken.
    pub(crate) fn unique(&mut self, wanted: &str) -> String {
        let (mut name, mut number) = (wanted.to_owned(), self.0.len());
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}{number}");
        }
        name
    }

    /// In upper camel case.
    pub(crate) fn for_type(&mut self, name: &str) -> String {
        let name: String = name.to_upper_camel_case().chars().take(100).collect();
        let prefix = if name.starts_with(char::is_alphabetic) { "" } else { "Value" };
        self.unique(&format!("{prefix}{name}"))
    }
}

pub fn listed(items: &[impl fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.kind)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(fields) => write!(f, "{{{}}}", listed(fields)),
            Self::Wrapper(kind) => kind.fmt(f),
            Self::Choice { tag, variants } => {
                let shown = variants.iter().map(|Variant { name, content }| match (tag, content) {
                    (None, None) => format!("{name:?}"),
                    (None, Some(content)) => format!("{{{name}: {content}}}"),
                    (Some(tag), None) => format!("{{{tag}: {name:?}}}"),
                    (Some(tag), Some(content)) => format!("{{{tag}: {name:?}, ..{content}}}"),
                });
                f.write_str(&shown.collect::<Vec<_>>().join(" | "))
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Boolean => f.write_str("boolean"),
            Self::Integer { signed: true, bits } => write!(f, "int{bits}"),
            Self::Integer { signed: false, bits } => write!(f, "uint{bits}"),
            Self::Float { .. } => f.write_str("number"),
            Self::Text => f.write_str("string"),
            Self::DateTime => f.write_str("date-time"),
            Self::Optional(kind) => write!(f, "{kind}?"),
            Self::List(kind) => write!(f, "{kind}[]"),
            Self::Map(kind) => write!(f, "{{*: {kind}}}"),
            Self::Tuple(kinds) => write!(f, "[{}]", listed(kinds)),
            Self::Named(name) => f.write_str(name),
        }
    }
}
