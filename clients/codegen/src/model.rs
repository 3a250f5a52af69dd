//! A contract in terms that every language has.
//!
//! It comes from another machine, so its text must not become code. Type names and identifiers hold
//! only letters, digits and `_`, and a description is one line. Other names are as they travel,
//! and belong in string literals.

use std::collections::HashSet;
use std::fmt;

use heck::ToUpperCamelCase;

/// A whole contract.
pub struct Model {
    /// In upper camel case, like every type's name.
    pub name: String,
    /// One line for a doc comment, which may be empty.
    pub description: String,
    /// In the contract's order.
    pub operations: Vec<Operation>,
    /// The named types that the operations' arguments use.
    pub definitions: Vec<Definition>,
}

/// One method of the generated client.
pub struct Operation {
    /// Without its namespace.
    pub name: String,
    /// One line for a doc comment, which may be empty.
    pub description: String,
    /// In the order in which the service declares them.
    pub arguments: Vec<Field>,
}

/// An argument of an operation, or a member of a record.
pub struct Field {
    /// As it is spelled in JSON.
    pub name: String,
    /// One line for a doc comment, which may be empty.
    pub description: String,
    /// If not, the type is `Optional`, and no value is sent as no member.
    pub required: bool,
    /// The type of its value.
    pub kind: Type,
}

/// A type that gets a declaration of its own in the generated source.
pub struct Definition {
    /// An identifier that no other definition has.
    pub name: String,
    /// One line for a doc comment, which may be empty.
    pub description: String,
    /// What the declaration says.
    pub shape: Shape,
}

/// The kinds of declaration.
pub enum Shape {
    /// A struct or class with these members.
    Record(Vec<Field>),
    /// With a `tag`, a value is an object whose member of that name holds the variant's name, beside
    /// the members of its content. Without, it is `"Name"` or `{"Name": content}`.
    Choice {
        /// The member that holds the variant's name.
        tag: Option<String>,
        /// The alternatives, of which a value is exactly one.
        variants: Vec<Variant>,
    },
    /// A name for another type.
    Wrapper(Type),
}

/// One alternative of a [`Shape::Choice`].
pub struct Variant {
    /// As it is spelled in JSON.
    pub name: String,
    /// `None` for a variant that is only a name.
    pub content: Option<Type>,
}

/// The type of a value, which each language spells in its own way.
pub enum Type {
    /// Any JSON: also what a schema says in a way that no other type here can.
    Any,
    /// `true` or `false`.
    Boolean,
    /// A whole number.
    Integer {
        /// Whether it can be negative.
        signed: bool,
        /// Its width.
        bits: u8,
    },
    /// A floating-point number.
    Float {
        /// Its width.
        bits: u8,
    },
    /// A string.
    Text,
    /// A moment, written as RFC 3339.
    DateTime,
    /// A value of the inner type, or null.
    Optional(Box<Type>),
    /// An array whose items have one type.
    List(Box<Type>),
    /// With text as its keys.
    Map(Box<Type>),
    /// An array of fixed length, with a type for each place.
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
        let mut name = wanted.to_owned();
        let mut number = self.0.len();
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

/// The items, separated by commas.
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
