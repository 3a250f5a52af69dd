//! The settings file.

use waypost_client::api::Machines;
use waypost_client::{ErrorCode, Message, Period};
use waypost_node::{NodeError, SETTINGS_FILE, Settings};
use waypost_testkit::{Cluster, Result};

fn read(text: impl AsRef<[u8]>) -> std::result::Result<Settings, NodeError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(SETTINGS_FILE), text).unwrap();
    Settings::of_folder(folder.path())
}

fn manuals_example() -> &'static str {
    let page = include_str!("../../../docs/settings.md");
    page.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_manuals_example_reads_the_same_however_it_is_saved() {
    let settings = read(manuals_example()).unwrap();
    assert_eq!(settings.max_store_bytes, Some(20 << 30));
    assert_eq!(settings.key_window, Some(Period::seconds(48 * 3600)));
    let orders = &settings.queues[&"orders".parse().unwrap()];
    assert_eq!((orders.quota_bytes, orders.retries), (Some(1 << 30), 3));
    assert_eq!(orders.allow_read, Machines::All);
    let from_notepad = format!("\u{feff}{}", manuals_example().replace('\n', " \r\n"));
    assert_eq!(read(from_notepad).unwrap(), settings);
}

#[test]
fn all_and_none_mean_what_they_do_on_the_command_line() {
    let queue =
        |lines: &str| read(format!("[queues.a]\n{lines}")).unwrap().queues.pop_first().unwrap().1;
    let lists = queue("allow_send = ['none']\nallow_read = [' All']");
    assert_eq!((lists.allow_send, lists.allow_read), (Machines::Only(Vec::new()), Machines::All));
    let limits = queue("quota = 'none'\njournal_size = 'None'\njournal_age = 'none'");
    assert_eq!((limits.quota_bytes, limits.journal_bytes, limits.journal_age), (None, None, None));
    let limits = queue("journal_size = 4096\njournal_age = '1m'");
    assert_eq!((limits.journal_bytes, limits.journal_age), (Some(4096), Some(Period::seconds(60))));
}

#[test]
fn on_error_is_read_in_any_case() {
    assert_eq!(
        read("[queues.a]\non_error = ' Fault'").unwrap(),
        read("[queues.a]\non_error = 'fault'").unwrap()
    );
}

#[test]
fn a_keep_size_of_none_keeps_nothing() {
    let keep_bytes = |line: &str| read(line).unwrap().keep_bytes;
    assert_eq!(keep_bytes(""), None);
    assert_eq!(keep_bytes("keep_size = '4 GiB'"), Some(4 << 30));
    assert_eq!(keep_bytes("keep_size = ' None'"), Some(0));
}

#[test]
fn a_mistake_is_refused_with_file_line_and_cause() {
    for (text, line, words) in [
        ("\nlisten_on = 1", 2, "unknown field `listen_on`"),
        ("[queues.a]\n\nretrys = 1", 3, "unknown field `retrys`"),
        ("name = \"a b\"", 1, "not a machine name"),
        ("\nmax_message_size = \"65 GiB\"", 2, "64.0 GiB"),
        ("max_store_size = \"lots\"", 1, "lots"),
        ("\nkeep_size = \"lots\"", 2, "lots"),
        ("max_clients = 0", 1, "allow nothing"),
        ("key_window = \"soon\"", 1, "not a duration"),
        ("[queues.Orders]\n[queues.orders]", 2, "twice"),
        ("\n[queues.a]\nquota = 0", 2, "quota of 0"),
        ("[queues.a]\nallow_send = [\"b c\"]", 2, "not a machine name"),
        ("[queues.a]\nallow_send = [\"b\", \"all\"]", 2, "give it alone"),
        ("[queues.a]\njournal_size = \"lots\"", 2, "lots"),
        ("[queues.\"system$\"]", 1, "node's own"),
        ("[groups.a]\nmembers = []", 2, "from 1 to 10000 members"),
        ("[groups.a]\nmembers = [\"b c\"]", 2, "not a machine name"),
        ("[queues.a]\non_error = \"skip\"", 2, "expected one of `move`"),
        ("[groups.a]", 1, "missing field `members`"),
        ("[peers.HQ]\n[peers.hq]", 2, "the peer hq is declared twice"),
        ("[peers.hq]\naddress = \"hq:port\"", 2, "port"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(&format!("{SETTINGS_FILE}, line {line}: ")), "{text}: {error}");
        assert!(error.contains(words) && !error.contains('\n'), "{text}: {error}");
    }
    assert!(read(b"\xff\xfen\0").unwrap_err().to_string().contains("save it as UTF-8"));
}

#[test]
fn a_windows_path_in_double_quotes_is_told_to_use_single_ones() {
    let complaint = |line: &str| read(format!("[http]\r\n{line}\r\n")).err().map(|e| e.to_string());
    for path in [r"C:\data", r"C:\Users\zoë", r"C:\tls\node.pem", r"C:\"] {
        let error = complaint(&format!("key = \"{path}\"")).unwrap();
        assert!(error.contains("single quotes") && !error.contains('\n'), "{path}: {error}");
        assert_eq!(complaint(&format!("key = '{path}'")), None);
    }
    assert!(!complaint(r#"kye = "C:\\data""#).unwrap().contains("single quotes"));
}

#[tokio::test]
async fn declared_queues_and_limits_take_effect() -> Result {
    let declared = read("max_message_size = \"1 KiB\"\n[queues.orders]\nretries = 1")?;
    let cluster = Cluster::empty()?;
    cluster
        .add_with("hq", |hq| {
            hq.settings =
                Settings { name: hq.settings.name.take(), listen: hq.settings.listen, ..declared };
        })
        .await?;
    let hq = cluster.client("hq").await?;
    assert_eq!(hq.queue("orders".parse()?).await?.settings.retries, 1);
    hq.send(&"orders".parse()?, Message::new(vec![0; 1024])).await?;
    let refusal = hq.send(&"orders".parse()?, Message::new(vec![0; 1025])).await.unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::TooLarge));
    Ok(())
}
