//! Names that each language spells in its own way.

/// Whether two names differ only in letter case and word separators.
pub fn same_name(one: &str, other: &str) -> bool {
    one == other || folded(one).eq(folded(other))
}

/// An operation's name without its namespace and contract.
pub fn short_name(operation: &str) -> &str {
    operation.rsplit(['/', '.', ':']).next().unwrap_or(operation)
}

pub(super) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !matches!(letter, '_' | '-' | ' ')).flat_map(char::to_lowercase)
}

/// Most calls spell a name as the host does, and need no folding.
pub(super) fn position(names: &[&str], name: &str) -> Option<usize> {
    let exact = names.iter().position(|known| *known == name);
    exact.or_else(|| names.iter().position(|known| same_name(known, name)))
}
