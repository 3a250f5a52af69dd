//! The rules. Each function returns one description for each violation.

use std::collections::{BTreeMap, BTreeSet};

use toml::Table;

use crate::modules::{Modules, Use};

const ENGINE: &str = "Engine";

/// For each part of a module: the parts that it uses, each with one example.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a Use>>;

fn describe(example: &Use) -> String {
    let used: Vec<&str> = example.owner.iter().chain(&example.name).map(String::as_str).collect();
    format!("{} uses {}", example.user.join("::"), used.join("::"))
}

pub(crate) fn cycles(uses: &[Use]) -> Vec<String> {
    // A use is an edge in the graph of the deepest module that holds both of its ends.
    let mut graphs: BTreeMap<&[String], Graph<'_>> = BTreeMap::new();
    for one in uses {
        let depth = one.user.iter().zip(&one.owner).take_while(|(a, b)| a == b).count();
        let [from, to] =
            [&one.user, &one.owner].map(|path| path.get(depth).map_or("self", String::as_str));
        let graph = graphs.entry(&one.user[..depth]).or_default();
        graph.entry(from).or_default().entry(to).or_insert(one);
    }
    let mut violations = Vec::new();
    for (parent, graph) in &graphs {
        let mut lines = String::new();
        for (from, edges) in graph {
            for (_, example) in edges.iter().filter(|(to, _)| reaches(graph, to, from)) {
                lines += &format!("\n    {}", describe(example));
            }
        }
        if !lines.is_empty() {
            violations.push(format!("the parts of {} form a cycle:{lines}", parent.join("::")));
        }
    }
    violations
}

fn reaches(graph: &Graph<'_>, start: &str, goal: &str) -> bool {
    let mut seen = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(part) = unvisited.pop() {
        if seen.insert(part) {
            unvisited.extend(graph.get(part).into_iter().flat_map(BTreeMap::keys));
        }
    }
    seen.contains(goal)
}

pub(crate) fn wrong_dependencies(manifest: &Table, may_use: &[(&str, &[&str])]) -> Vec<String> {
    let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
    let name = name.unwrap_or_default();
    let Some((_, allowed)) = may_use.iter().find(|(known, _)| *known == name) else {
        return vec![format!("MAY_USE does not list the crate {name}")];
    };
    let targets = manifest.get("target").and_then(toml::Value::as_table);
    let of_targets = targets.into_iter().flatten().map(|(_, target)| target.get("dependencies"));
    let tables = of_targets.chain([manifest.get("dependencies")]).flatten();
    let dependencies = tables.filter_map(toml::Value::as_table).flat_map(Table::keys);
    dependencies
        .filter(|other| other.starts_with("waypost") && !allowed.contains(&other.as_str()))
        .map(|other| format!("{name} must not depend on {other}"))
        .collect()
}

pub(crate) fn engine_violations(modules: &Modules, uses: &[Use], parts: &[&str]) -> Vec<String> {
    let Some(home) = modules.defining(ENGINE) else { return Vec::new() };
    let mut violations = BTreeSet::new();
    let impls = modules.count_inherent_impls(ENGINE);
    if impls != 1 {
        violations.insert(format!("there are {impls} `impl {ENGINE}` blocks instead of one"));
    }
    let part_of =
        |path: &[String]| parts.iter().find(|part| path.get(1).is_some_and(|top| top == *part));
    for one in uses {
        if one.owner == *home && one.name.as_deref() == Some(ENGINE) {
            violations.insert(format!("{}, which only its own module may name", describe(one)));
        }
        if part_of(&one.user).zip(part_of(&one.owner)).is_some_and(|(from, to)| from != to) {
            violations.insert(format!("{}, but only {ENGINE} connects parts", describe(one)));
        }
    }
    violations.into_iter().collect()
}
