//! The repository keeps the rules, and each rule can fail.

use std::fs;

use super::{check, checked_folders};

/// Checks a crate named `waypost-engine` that consists of `source`.
fn check_source(source: &str, dependencies: &str) -> anyhow::Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let manifest = format!("[package]\nname = 'waypost-engine'\n{dependencies}");
    fs::write(folder.path().join("Cargo.toml"), manifest)?;
    fs::create_dir(folder.path().join("src"))?;
    fs::write(folder.path().join("src/lib.rs"), source)?;
    check(folder.path())
}

#[test]
fn the_repository_keeps_the_rules() -> anyhow::Result<()> {
    let mut violations = Vec::new();
    for folder in checked_folders() {
        violations.extend(check(&folder)?.iter().map(|it| format!("{}: {it}", folder.display())));
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
    Ok(())
}

#[test]
fn a_cycle_is_found_however_its_last_edge_is_written() -> anyhow::Result<()> {
    let last_edges = [
        "use crate::outer::a::A;",
        "use crate::{Renamed as Again};",
        "use super::a;",
        "use super::*; fn f(_: A) {}",
        "fn f() { use crate::outer::A; }",
        "fn f() { println!(\"{:?}\", super::a::A); }",
        "mod deeper { impl super::super::a::A {} }",
        "pub use super::a::A;",
    ];
    let source = |edge: &str| {
        format!(
            "pub use outer::A as Renamed;
             mod outer {{
                 pub use a::*;
                 mod a {{ pub struct A(super::b::B); }}
                 mod b {{ pub struct B(crate::outer::c::C); }}
                 mod c {{ pub struct C; {edge} }}
             }}"
        )
    };
    for edge in last_edges {
        let violations = check_source(&source(edge), "")?;
        let [violation] = &violations[..] else { panic!("{edge}: {violations:?}") };
        assert!(violation.starts_with("the parts of crate::outer form a cycle"), "{violation}");
    }
    for harmless in ["", "use super::*;", "#[cfg(test)] mod tests { use crate::Renamed; }"] {
        assert_eq!(check_source(&source(harmless), "")?, [""; 0], "{harmless}");
    }
    Ok(())
}

#[test]
fn a_parent_may_use_its_child_or_be_used_by_it_but_not_both() -> anyhow::Result<()> {
    let child = "pub use child::Child; mod child { pub struct Child(super::Parent); }";
    assert!(check_source(&format!("{child} struct Parent;"), "")?.is_empty());
    assert_eq!(check_source(&format!("{child} struct Parent(Child);"), "")?.len(), 1);
    Ok(())
}

#[test]
fn a_crate_depends_only_downwards() -> anyhow::Result<()> {
    let allowed = "[dependencies]\nwaypost-api = '1'\n[dev-dependencies]\nwaypost-node = '1'";
    assert!(check_source("", allowed)?.is_empty());
    for table in ["dependencies", "target.'cfg(unix)'.dependencies"] {
        let violations = check_source("", &format!("[{table}]\nwaypost-node = '1'"))?;
        assert_eq!(violations, ["waypost-engine must not depend on waypost-node"]);
    }
    Ok(())
}

#[test]
fn the_engine_is_one_impl_above_parts_that_do_not_know_each_other() -> anyhow::Result<()> {
    let violations = |engine: &str, links: &str| {
        let source = format!(
            "pub use engine::Engine;
             mod engine {{ pub struct Engine(crate::queues::Queues); impl Engine {{}} {engine} }}
             mod queues {{ pub struct Queues; }}
             mod links {{ {links} }}"
        );
        check_source(&source, "").map(|violations| violations.join("\n"))
    };
    assert_eq!(violations("impl Drop for Engine {}", "")?, "");
    assert!(violations("impl Engine {}", "")?.contains("2 `impl Engine` blocks"));
    assert!(violations("", "fn f(_: &crate::Engine) {}")?.contains("only its own module"));
    assert!(violations("", "use crate::queues::Queues;")?.contains("only Engine connects parts"));
    Ok(())
}
