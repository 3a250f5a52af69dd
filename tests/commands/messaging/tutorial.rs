//! Follows the manual's tutorial from its first command to its last.

use std::fs;
use std::path::Path;

use super::manual::run_examples;
use crate::node::Node;

/// Ids, ages and the listening address differ from run to run.
fn varies(word: &str) -> bool {
    let is_age = word.strip_suffix('s').is_some_and(|seconds| seconds.parse::<u32>().is_ok());
    is_age || word.matches('-').count() == 4 || word == "[::]:18010"
}

/// Turns a line of output into a pattern for `run_examples`, which allows other column widths and
/// other values for the words that vary.
fn loosen(line: &str) -> String {
    if line.starts_with("hq$ ") || line.starts_with("shop$ ") {
        return format!("{line}\n");
    }
    let words: Vec<_> = line.split_whitespace().filter(|word| !varies(word)).collect();
    format!("{}…\n", words.join("…"))
}

#[test]
fn the_tutorial_does_what_it_shows() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/tutorial.md");
    let page = fs::read_to_string(&path).unwrap();
    let (mut hq, mut shop) = (Node::new("hq"), Node::new("shop"));

    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language == "sh" {
            fs::write(hq.path("book.sh"), text).unwrap();
            continue;
        }
        // A node has a terminal of its own, so each start and stop has a block of its own.
        let (machine, command) = text.lines().next().unwrap().split_once("$ ").unwrap();
        if command.contains("--invite") {
            fs::copy(hq.path("shop.invitation"), shop.path("shop.invitation")).unwrap();
        }
        let node = if machine == "hq" { &mut hq } else { &mut shop };
        if command == "^C" {
            node.stop();
        } else if let Some(options) = command.strip_prefix("waypost serve") {
            // `start` gives the name itself.
            node.start(&options.replace("--name hq", "").split_whitespace().collect::<Vec<_>>());
            let shown = text.lines().nth(1).unwrap().split_whitespace();
            let mut printed = node.ready.split_whitespace();
            for word in shown.filter(|word| !varies(word) && *word != "…") {
                assert!(printed.any(|it| it == word), "{word} in {}", node.ready);
            }
        } else {
            let steps: String =
                text.replace("hq.example.com", &hq.listen).lines().map(loosen).collect();
            run_examples(&path, &format!("```console\n{steps}"), &mut hq, &shop);
        }
    }
    assert_eq!(hq.count("orders", "messages"), 0);
    hq.run("peek orders;poison").exits(3);
}
