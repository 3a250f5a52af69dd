//! Runs the `console` examples of the manual's pages on queues, each page on two fresh nodes.
//!
//! `hq$ COMMAND` must succeed on that machine. The lines after it must be all that it prints, or,
//! if they have `…` for any text, appear in order among its output and notices.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::node::{Node, PROGRAM, Process};

#[test]
fn the_examples_on_queues_do_what_they_show() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/queues");
    let pages: Vec<_> = fs::read_dir(folder).unwrap().map(|page| page.unwrap().path()).collect();
    assert!(pages.len() > 5);
    std::thread::scope(|threads| {
        pages.iter().for_each(|page| drop(threads.spawn(|| run_page(page))))
    });
}

fn run_page(page: &Path) {
    let mut hq = Node::new("hq");
    hq.start(&[]);
    let shop = hq.invite("shop");
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
    let lines: Vec<&str> = blocks.flat_map(str::lines).filter(|line| !line.is_empty()).collect();
    assert!(!lines.is_empty(), "{} has no example", page.display());

    let mut variables = BTreeMap::new();
    let is_command = |line: &str| line.starts_with("hq$ ") || line.starts_with("shop$ ");
    for step in lines.chunk_by(|_, line| !is_command(line)) {
        let (machine, line) = step[0].split_once("$ ").unwrap();
        let assignment =
            line.split_once("=$(").map(|(name, rest)| (name, rest.strip_suffix(')').unwrap()));
        let path = format!(
            "{}:{}",
            Path::new(PROGRAM).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-c", assignment.map_or(line, |(_, command)| command)])
            .envs(&variables)
            .env("PATH", path);
        shell.env("WAYPOST_DATA", if machine == "hq" { hq.data() } else { shop.data() });
        let ended = Process(
            shell
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
        .finish();
        let context = format!(
            "{}: {line}\n{}{}",
            page.display(),
            ended.errors,
            String::from_utf8_lossy(&ended.output)
        );
        assert_eq!(ended.status, Some(0), "{context}");
        let output = ended.exits(0);
        variables.extend(assignment.map(|(name, _)| (name, output.trim().to_owned())));

        let expected = step[1..].join("\n");
        if expected.contains('…') {
            let printed = format!("{}{output}", ended.errors);
            let mut parts = expected.split(['…', '\n']);
            assert!(
                parts
                    .try_fold(printed.as_str(), |rest, part| Some(rest.split_once(part)?.1))
                    .is_some(),
                "{context}"
            );
        } else if !expected.is_empty() {
            assert_eq!(output.trim_end(), expected, "{context}");
        }
    }
}
