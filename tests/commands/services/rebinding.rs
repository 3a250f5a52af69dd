//! `waypost import --write`: the edit that moves a WCF program to Waypost's bindings.

use std::fs;

use crate::node::Node;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const EXTENSION: &str = "<add name=\"waypostBinding\" \
                         type=\"Waypost.Wcf.WaypostBindingCollectionElement, Waypost.Wcf\" />";

/// The edited text of a file whose `<system.serviceModel>` holds `sections`.
fn edited(sections: &str) -> String {
    let no_node = Node::new("none");
    let text = format!(
        "<configuration>\n<system.serviceModel>\n{sections}\n</system.serviceModel>\n</configuration>"
    );
    fs::write(no_node.path("a.config"), text).unwrap();
    no_node.ok("import a.config --write b.config");
    no_node.read("b.config")
}

#[test]
fn the_wcf_example_has_the_edited_files_of_the_first_example() {
    let no_node = Node::new("none");
    for (old, new) in [("client", "Client"), ("service", "Service")] {
        let original = format!("{ROOT}/examples/lock-messages/{old}/app.config");
        no_node.spawn(&format!("import --write {old}.config"), &[&original]).finish().exits(0);
        assert_eq!(
            fs::read_to_string(no_node.path(&format!("{old}.config"))).unwrap(),
            fs::read_to_string(format!("{ROOT}/examples/lock-messages-wcf/{new}/App.config"))
                .unwrap()
        );
    }
}

#[test]
fn each_case_keeps_its_endpoints_and_encoding_and_needs_no_second_edit() {
    let table = fs::read_to_string(format!("{ROOT}/tests/configs/expected.tsv")).unwrap();
    let mut names: Vec<&str> =
        table.lines().skip(1).filter_map(|row| row.split('\t').next()).collect();
    names.dedup();
    assert!(names.contains(&"utf-16.config") && names.contains(&"web.config"));
    for name in names {
        let no_node = Node::new("none");
        let original = format!("{ROOT}/tests/configs/{name}");
        let import = |options: &str| no_node.spawn(options, &[&original]).finish().exits(0);
        assert_eq!(
            import(&format!("import --json --write {name}")),
            import("import --json --dry-run")
        );

        let old = fs::read(&original).unwrap();
        let new = fs::read(no_node.path(name)).unwrap();
        let beyond_ascii = |bytes: &[u8]| -> Vec<u8> {
            bytes.iter().copied().filter(|byte| !byte.is_ascii()).collect()
        };
        assert_eq!(beyond_ascii(&new), beyond_ascii(&old), "{name}");
        let letters = String::from_utf8_lossy(&new).replace('\0', "").to_lowercase();
        assert!(
            letters.contains("waypost.wcf") && !letters.contains("=\"netmsmqbinding\""),
            "{letters}"
        );
        let again = no_node.run(&format!("import {name} --write {name}"));
        assert!(again.errors.contains("needs no change"), "{}", again.errors);
    }
}

#[test]
fn what_is_missing_is_added_where_wcf_looks_for_it() {
    let implied = "<services><service name='S'><host><baseAddresses>\
                   <add baseAddress='net.msmq://localhost/private/s'/></baseAddresses></host></service></services>";
    let text = edited(&format!("<!-- netMsmqBinding -->\n{implied}\n<extensions />"));
    let expected = format!(
        "<!-- netMsmqBinding -->\n{implied}\n\
         <extensions>\n  <bindingExtensions>\n    {EXTENSION}\n  </bindingExtensions>\n</extensions>\n\
         \x20 <protocolMapping>\n    <add scheme=\"net.msmq\" binding=\"waypostBinding\" />\n  </protocolMapping>\n"
    );
    assert!(text.contains(&expected), "{text}");

    let text = edited(
        "<extensions><bindingExtensions>\n\t<clear/>\n</bindingExtensions></extensions>\n\
         <bindings><msmqIntegrationBinding/></bindings>\n\
         <client><endpoint address='msmq.formatname:DIRECT=OS:hq\\private$\\a' binding=' MSMQIntegrationBinding' contract='I'/></client>",
    );
    assert!(text.contains("\t<clear/>\n\t<add name=\"waypostIntegrationBinding\" type=\"Waypost.Wcf.WaypostIntegration"), "{text}");
    assert!(text.contains("<waypostIntegrationBinding/>"), "{text}");
    assert!(text.contains("binding='waypostIntegrationBinding'"), "{text}");
}

#[test]
fn the_old_file_is_kept_and_settings_that_would_fail_the_opening_are_named() {
    let no_node = Node::new("none");
    let old = "<configuration><system.serviceModel><bindings><netMsmqBinding>\n\
               <binding useActiveDirectory='true' sendTimeout='00:00:05'>\n<security mode='Message'/></binding>\n\
               </netMsmqBinding></bindings><behaviors><behavior><transactedBatching/></behavior></behaviors>\n\
               <client><endpoint address='net.msmq://hq/private/a' binding='netMsmqBinding' contract='I'/></client>\n\
               </system.serviceModel></configuration>";
    fs::write(no_node.path("a.config"), old).unwrap();
    let ended = no_node.run("import a.config --write a.config");
    ended.exits(0);
    for note in [
        "useActiveDirectory=\"true\" cannot be honoured",
        "mode=\"Message\" cannot",
        "<transactedBatching> cannot",
    ] {
        assert!(ended.errors.contains(note), "{note} in {}", ended.errors);
    }
    assert!(!ended.errors.contains("no effect"), "{}", ended.errors);
    assert_eq!(no_node.read("a.config.bak"), old);

    fs::write(no_node.path("a.config"), old).unwrap();
    no_node.run("import a.config --write a.config").says(1, &["a.config.bak is in the way"]);
    assert_eq!(no_node.read("a.config"), old);
}

#[test]
fn an_included_file_changes_only_together_with_the_file_that_names_it() {
    let no_node = Node::new("none");
    fs::create_dir(no_node.path("parts")).unwrap();
    for name in ["web.config", "parts/bindings.config"] {
        fs::copy(format!("{ROOT}/tests/configs/{name}"), no_node.path(name)).unwrap();
    }
    let bindings = || no_node.read("parts/bindings.config");
    no_node
        .run("import web.config --write new.config")
        .says(1, &["bindings.config must change too"]);
    assert!(bindings().contains("<netMsmqBinding>") && no_node.read("new.config").is_empty());
    no_node.ok("import web.config --write web.config");
    assert!(bindings().contains("</waypostBinding>"));
}
