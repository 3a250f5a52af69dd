//! Runs the `console` examples of the manual's pages on queues and commands, each page on two fresh nodes.
//!
//! `hq$ COMMAND` must succeed on that machine. The lines after it must be all that it prints, or,
//! if they have `…` for any text, appear in order among its output and notices.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::node::{Ended, Node, PROGRAM, Process, wait_until};

/// These show what another machine has answered, so they are asked until it has.
const QUESTIONS: [&str; 4] =
    ["waypost trace", "waypost outgoing", "waypost peer list", "waypost peek"];

#[test]
fn the_manuals_examples_do_what_they_show() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let on_queues = fs::read_dir(docs.join("queues")).unwrap().map(|page| page.unwrap().path());
    let others =
        ["addresses.md", "command-line.md", "fleet-view.md", "slow-links.md", "triggers.md"]
            .map(|page| docs.join(page));
    let pages: Vec<_> = on_queues.chain(others).collect();
    assert!(pages.len() > 10);
    std::thread::scope(|threads| {
        pages.iter().for_each(|page| drop(threads.spawn(|| run_page(page))))
    });
}

fn run_page(page: &Path) {
    let mut hq = Node::new("hq");
    hq.start(&[]);
    let shop = hq.invite("shop");
    run_examples(page, &fs::read_to_string(page).unwrap(), &mut hq, &shop);
}

/// Runs the examples in `text`, a part of `page`. All run in the folder that holds the data of
/// `hq`, so that a file which one machine writes is there for the other.
pub(crate) fn run_examples(page: &Path, text: &str, hq: &mut Node, shop: &Node) {
    let blocks = text.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
    let lines: Vec<&str> = blocks.flat_map(str::lines).filter(|line| !line.is_empty()).collect();
    assert!(!lines.is_empty(), "{} has no example", page.display());

    let mut variables = BTreeMap::new();
    let is_command = |line: &str| line.starts_with("hq$ ") || line.starts_with("shop$ ");
    for step in lines.chunk_by(|_, line| !is_command(line)) {
        let (machine, line) = step[0].split_once("$ ").unwrap();
        if let Some(options) = step[0].strip_prefix("hq$ waypost serve") {
            // `start` gives the name itself.
            hq.start(&options.replace("--name hq", "").split_whitespace().collect::<Vec<_>>());
            continue;
        }
        let assignment =
            line.split_once("=$(").map(|(name, rest)| (name, rest.strip_suffix(')').unwrap()));
        let (command, expected) = (assignment.map_or(line, |(_, it)| it), step[1..].join("\n"));
        let node = if machine == "hq" { &*hq } else { shop };
        let run = || shell(node, hq.folder.path(), command, &variables);
        if expected.contains('…') && QUESTIONS.iter().any(|start| line.starts_with(start)) {
            wait_until(&format!("{line} shows {expected}"), || shows(&run(), &expected));
        }
        let ended = run();
        let output = String::from_utf8_lossy(&ended.output);
        let context = format!("{}: {line}\n{}{output}", page.display(), ended.errors);
        assert!(shows(&ended, &expected), "{context}");
        variables.extend(assignment.map(|(name, _)| (name, output.trim().to_owned())));
    }
}

fn shell(node: &Node, folder: &Path, command: &str, variables: &BTreeMap<&str, String>) -> Ended {
    let programs = Path::new(PROGRAM).parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).envs(variables).env("PATH", path).env("WAYPOST_DATA", node.data());
    shell.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Process(shell.spawn().unwrap()).finish()
}

fn shows(ended: &Ended, expected: &str) -> bool {
    let output = String::from_utf8_lossy(&ended.output);
    let fits = if expected.contains('…') {
        let printed = format!("{}{output}", ended.errors);
        let mut parts = expected.split(['…', '\n']);
        parts.try_fold(printed.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
    } else {
        expected.is_empty() || output.trim_end() == expected
    };
    fits && ended.status == Some(0)
}
