//! The walk through `docs/services.md`, in a crate outside the workspace.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::node::{Node, Process, wait_until};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PAGE: &str = include_str!("../../../docs/services.md");
const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/manual");

/// The code block that follows the first mention of `name`.
fn block(name: &str) -> &'static str {
    let after = PAGE.split_once(name).unwrap().1;
    after.split("```").nth(1).unwrap().split_once('\n').unwrap().1
}

fn write(project: &Path, name: &str, text: &str) {
    fs::create_dir_all(project.join(name).parent().unwrap()).unwrap();
    fs::write(project.join(name), text).unwrap();
}

fn build(project: &Path, program: &str, node: &Node) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(project).env("CARGO_TARGET_DIR", TARGET);
    assert!(cargo.args(["build", "--offline", "--bin", program]).status().unwrap().success());
    let mut command = Command::new(format!("{TARGET}/debug/{program}"));
    command.env("WAYPOST_DATA", node.data());
    command
}

#[test]
#[ignore = "compiles the client library once more, which takes a minute"]
fn the_manual_leads_to_a_service_and_a_generated_client_that_calls_it() {
    let (shop, hq) = Node::pair();
    hq.ok("queue delete orders");
    let project = &shop.folder.path().join("bakery");
    write(project, "Cargo.toml", &block("`Cargo.toml`").replace("../waypost", REPOSITORY));
    fs::copy(format!("{REPOSITORY}/Cargo.lock"), project.join("Cargo.lock")).unwrap();
    write(project, "src/bin/service.rs", block("`src/bin/service.rs`"));
    let printed = fs::File::create(hq.path("printed")).unwrap();
    let _service = Process(build(project, "service", &hq).stdout(printed).spawn().unwrap());
    wait_until("the contract is there", || hq.run("contract show orders").status == Some(0));

    let generated = shop.ok("contract generate net.msmq://hq/private/orders --lang rust");
    write(project, "src/lib.rs", &generated);
    write(project, "src/bin/client.rs", block("`src/bin/client.rs`"));
    assert!(build(project, "client", &shop).stdout(Stdio::null()).status().unwrap().success());
    wait_until("it is printed", || hq.read("printed") == "shop orders 40 of rye bread\n");
}
