//! Both formats of configuration, and `waypost import`.

use std::fs;

use serde_json::{Value, json};
use waypost_client::api::OnError;
use waypost_client::{Configuration, Period};

use crate::node::{Ended, Node};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/configs");

fn case(name: &str) -> String {
    format!("{CASES}/{name}")
}

fn table(name: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(case(name)).unwrap();
    text.lines().map(|line| line.split('\t').map(Into::into).collect()).collect()
}

fn import(node: &Node, options: &str, path: &str) -> Ended {
    node.spawn(&format!("import {options}"), &[path]).finish()
}

#[test]
fn each_case_reads_as_the_table_says_and_needs_no_node() {
    let (table, no_node) = (table("expected.tsv"), Node::new("none"));
    let (columns, rows) = table.split_first().unwrap();
    for expected in rows.chunk_by(|one, other| one[0] == other[0]) {
        let printed = import(&no_node, "--dry-run --json", &case(&expected[0][0])).exits(0);
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let cells = |row: &Value| columns.iter().map(|column| cell(&row[column])).collect();
        let read: Vec<Value> = serde_json::from_str(&printed).unwrap();
        assert_eq!(read.iter().map(cells).collect::<Vec<Vec<String>>>(), expected);
    }
}

#[test]
fn a_broken_file_names_file_line_and_cause() {
    let no_node = Node::new("none");
    for row in &table("refused.tsv")[1..] {
        let place = format!("{}, line {}:", row[0], row[1]);
        import(&no_node, "--dry-run", &case(&row[0])).says(1, &[&place, &row[2]]);
    }
    for (text, line, cause) in [
        ("[service.a]\naddress = 'a'\nretrys = 1", 3, "retrys"),
        ("[service.a]\naddress = 'a'\n\nretries = 10001", 4, "10000"),
        ("[service.a]\naddress = 'a'\non_error = 'skip'", 3, "Move"),
        ("[client.a]\naddress = 'a'\ntime_to_live = 'soon'", 3, "duration"),
        ("\n[client.a]\naddress = 'net.msmq://hq/a'", 3, "public"),
        ("[service.a]\naddress = 'a'\nmax_message_size = 0", 3, "every call"),
        ("[client.a]\naddress = \".\\private$\\a\"", 2, "single quotes"),
        ("\n[client.a]\n", 2, "address"),
    ] {
        fs::write(no_node.path("a.toml"), text).unwrap();
        no_node.run("import a.toml --dry-run").says(1, &[&format!("a.toml, line {line}:"), cause]);
    }
}

#[test]
fn huge_and_deep_files_are_refused() {
    let no_node = Node::new("none");
    for (name, text, cause) in [
        ("huge.config", " ".repeat(2 << 20), "1 MiB"),
        ("deep.config", "<a>".repeat(300_000), "ends before"),
        ("names.config", "<a xmlns:b='c'>".repeat(1001), "1000 namespaces"),
        ("deep.toml", format!("a = {}", "[".repeat(500_000)), "line 1"),
    ] {
        fs::write(no_node.path(name), text).unwrap();
        no_node.run(&format!("import {name} --dry-run")).says(1, &[cause]);
    }
}

#[test]
fn import_creates_the_queues_and_lists_what_has_no_effect() {
    let hq = Node::hq();
    let ended = import(&hq, "", &case("visual-studio.config"));
    ended.exits(0);
    for note in [
        "line 8: maxRetryCycles=\"2147483647\" counts as 10000",
        "line 9: exactlyOnce=\"True\" has no effect",
        "line 9: sendTimeout=",
        "line 10: maxDepth=",
        "line 11: mode=",
        "line 12: msmqProtectionLevel=",
        "line 15: receiveRetryCount=\"0\" has no effect: a subqueue",
        "line 23: <identity>",
        "line 25: the mex endpoint",
        "line 31: <behaviors>",
        "64 KiB",
    ] {
        assert!(ended.errors.contains(note), "{note} in {}", ended.errors);
    }
    assert!(!ended.errors.contains("retryCycleDelay") && !ended.errors.contains("timeToLive"));
    let settings = &hq.json("queue show zgłoszenia")["settings"];
    let retry = ["retries", "retry_cycles", "retry_delay", "on_error"].map(|name| &settings[name]);
    assert_eq!(json!(retry), json!([3, 10_000, "20s", "move"]));
    assert_eq!(hq.count("undelivered", "messages"), 0);
}

#[test]
fn the_wcf_defaults_that_bite_are_pointed_out_and_can_be_replaced() {
    let (hq, file) = (Node::hq(), case("defaults.config"));
    let policy = || hq.json("queue show weights")["settings"]["on_error"].clone();
    let warnings = import(&hq, "", &file).errors;
    assert!(["Fault", "one day", "64 KiB"].iter().all(|it| warnings.contains(it)), "{warnings}");
    assert_eq!(policy(), "fault");

    let ended = import(&hq, "--waypost-defaults --json", &file);
    let rows: Value = serde_json::from_str(&ended.exits(0)).unwrap();
    assert_eq!(rows[0]["maxReceivedMessageSize"], 64 << 20);
    assert_eq!(rows[1]["timeToLiveSeconds"], "infinite");
    assert!(!ended.errors.contains("WCF's default"), "{}", ended.errors);
    assert_eq!(policy(), "move");
}

#[test]
fn a_queue_of_another_machine_is_not_created() {
    let hq = Node::hq();
    fs::write(hq.path("a.toml"), "[service.a]\naddress = 'net.msmq://old/private/a'").unwrap();
    hq.run("import a.toml").says(1, &["not created", "waypost peer alias old hq"]);
    hq.ok("peer alias old hq");
    hq.run("import a.toml").says(0, &["queue a is created"]);
}

#[test]
fn endpoints_are_found_by_name_contract_or_service() {
    let file = Configuration::load(case("visual-studio.config")).unwrap();
    assert_eq!(file.service("tickets").unwrap().effective_on_error(), OnError::Move);
    let properties = file.client("IArchive").unwrap().properties();
    assert_eq!(properties.time_to_be_received, Some(Period::seconds(4 * 3600)));
    assert_eq!(properties.dead_letter_queue.unwrap().as_str(), "undelivered");
    assert!(properties.journal);
    assert!(file.service("ITickets").unwrap_err().text.contains("several"));
    assert!(file.service("IArchive").unwrap_err().text.contains("there are Failed, Tickets"));
    let by_service =
        Configuration::load(case("base-addresses.config")).unwrap().service("Dairy.Lab");
    assert_eq!(by_service.unwrap().address.queue.name.as_str(), "samples");
}

#[test]
fn a_toml_file_saved_on_windows_has_waypost_defaults() {
    let folder = Node::new("none");
    let text = "\u{feff}[service.b]\r\naddress = 'b'\r\nordered = false\r\nconcurrency = 4\r\n\
                on_error = 'Drop'\r\nmax_message_size = '1 MiB'\r\n[client.a]\r\naddress = 'a'\r\n";
    fs::write(folder.path("e.TOML"), text).unwrap();
    let file = Configuration::load(folder.path("e.TOML")).unwrap();
    assert_eq!([&file.entries[0].name, &file.entries[1].name], ["b", "a"]);
    let b = file.service("b").unwrap();
    assert_eq!((b.ordered, b.concurrency.get(), b.max_message_bytes), (false, 4, Some(1 << 20)));
    assert_eq!(b.queue_settings().on_error, OnError::Drop);
    assert_eq!(file.client("a").unwrap().effective_time_to_live(), None);
}
