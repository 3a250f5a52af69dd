//! The store on real files, with the real sled.

use std::fs;
use std::path::Path;
use std::time::Duration;

use waypost_api::{Address, Destination, Message, MessageId, Properties};
use waypost_node::store::{FolderLock, LOG_FOLDER, Store, StoreError, StoreOptions, TABLES_FOLDER};
use waypost_testkit::Cluster;

use crate::support::copy_folder;

/// `hq` with the queue `orders`. A few hundred messages fill its segments and reach its tables.
async fn small_hq() -> Cluster {
    let cluster = Cluster::empty().unwrap();
    let started = cluster.add_with("hq", |options| {
        options.store.segment_bytes = 16 << 10;
        (options.tuning.checkpoint_keys, options.tuning.checkpoint_bytes) = (50, 32 << 10);
    });
    started.await.unwrap();
    cluster.create_queue("hq", "orders").await.unwrap();
    cluster
}

fn order(number: u32) -> Message {
    let key = Some(format!("order {number}"));
    Message::new(number.to_string()).with_properties(Properties { key, ..Default::default() })
}

/// Each message's id, and whether its key was known.
async fn send(cluster: &Cluster, numbers: std::ops::Range<u32>) -> Vec<(MessageId, bool)> {
    let (client, to): (_, Destination) =
        (cluster.client("hq").await.unwrap(), "orders".parse().unwrap());
    let mut sent = Vec::new();
    for batch in Vec::from_iter(numbers).chunks(50) {
        let outcomes = client.send_batch(&to, batch.iter().copied().map(order).collect()).await;
        sent.extend(outcomes.into_iter().map(Result::unwrap).map(|sent| (sent.id, sent.duplicate)));
    }
    client.close().await;
    sent
}

fn alter(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Stops the node once its tables have caught up: after a start, a look-up waits for that.
async fn stop_with_tables(cluster: &Cluster) {
    cluster.restart("hq").await.unwrap();
    assert!(send(cluster, 0..1).await[0].1);
    cluster.stop("hq").await.unwrap();
}

#[tokio::test]
async fn tables_that_are_older_newer_damaged_or_missing_are_built_again_from_the_log() {
    let cluster = small_hq().await;
    let (data, kept) = (cluster.data("hq").unwrap(), tempfile::tempdir().unwrap());
    let (log, tables) = (data.join(LOG_FOLDER), data.join(TABLES_FOLDER));
    let mut first = Vec::new();
    for (state, numbers) in [("older", 0..300), ("current", 300..600), ("newer", 600..900)] {
        first.extend(send(&cluster, numbers).await);
        stop_with_tables(&cluster).await;
        copy_folder(&log, &kept.path().join(format!("{state}-log")));
        copy_folder(&tables, &kept.path().join(state));
        cluster.restart("hq").await.unwrap();
    }

    type Damage = fn(&Path);
    let cases: [(&str, Damage); 7] = [
        ("older", |_| {}),
        ("newer", |_| {}),
        ("current", |tables| fs::remove_dir_all(tables).unwrap()),
        ("current", |tables| alter(&tables.join("db"), |bytes| bytes.truncate(3000))),
        ("current", |tables| {
            alter(&tables.join("db"), |bytes| {
                bytes.iter_mut().step_by(5000).for_each(|byte| *byte ^= 0xff)
            })
        }),
        ("current", |tables| alter(&tables.join("db"), |bytes| bytes[10_000..10_100].fill(0x55))),
        ("current", |tables| fs::write(tables.join("conf"), "not sled's").unwrap()),
    ];
    for (state, damage) in cases {
        cluster.stop("hq").await.unwrap();
        copy_folder(&kept.path().join("current-log"), &log);
        copy_folder(&kept.path().join(state), &tables);
        damage(&tables);
        cluster.restart("hq").await.unwrap();

        let again = send(&cluster, 0..700).await;
        assert!(again[..600].iter().zip(&first).all(|(again, first)| *again == (first.0, true)));
        assert!(
            again[600..].iter().all(|(_, duplicate)| !duplicate),
            "{state} tables were trusted"
        );
        let (client, orders): (_, Address) =
            (cluster.client("hq").await.unwrap(), "orders".parse().unwrap());
        let found = client.receive_by_id(&orders, first[450].0, Duration::ZERO).await.unwrap();
        assert_eq!(found.unwrap().message.body, "450");
        assert_eq!(client.queue("orders".parse().unwrap()).await.unwrap().messages, 700);
        client.close().await;
    }
}

#[tokio::test]
async fn a_key_outlasts_its_message_its_segment_and_sleds_folder() {
    let cluster = small_hq().await;
    let data = cluster.data("hq").unwrap();
    let first = send(&cluster, 0..2000).await;
    let client = cluster.client("hq").await.unwrap();
    assert_eq!(client.purge("orders".parse().unwrap()).await.unwrap(), 2000);
    let oldest = data.join(LOG_FOLDER).join("000000000000.seg");
    cluster.wait_until("the oldest segment is gone", async || Ok(!oldest.exists())).await.unwrap();
    cluster.crash("hq").await.unwrap();
    fs::remove_dir_all(data.join(TABLES_FOLDER)).unwrap();
    cluster.restart("hq").await.unwrap();
    assert_eq!(send(&cluster, 0..1).await, [(first[0].0, true)]);
}

#[tokio::test]
async fn a_node_without_keys_or_a_backlog_never_opens_sled() {
    let cluster = small_hq().await;
    cluster.restart("hq").await.unwrap();
    cluster.stop("hq").await.unwrap();
    assert!(!cluster.data("hq").unwrap().join(TABLES_FOLDER).exists());
}

#[test]
fn a_store_of_an_unknown_format_is_refused_untouched() {
    let data = tempfile::tempdir().unwrap();
    let open = || Store::open(data.path(), StoreOptions::default(), drop).map(drop);
    open().unwrap();
    let anchor = data.path().join(LOG_FOLDER).join("anchor");
    alter(&anchor, |bytes| {
        bytes[8] = 3;
        let checksum = crc32fast::hash(&bytes[..60]);
        bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
    });
    let before = fs::read(&anchor).unwrap();
    assert!(matches!(open(), Err(StoreError::UnknownVersion { found: 3, known: 2, .. })));
    assert_eq!(fs::read(&anchor).unwrap(), before);
}

#[test]
fn a_folder_has_one_lock_at_a_time() {
    let data = tempfile::tempdir().unwrap();
    let first = FolderLock::acquire(data.path()).unwrap();
    assert!(matches!(FolderLock::acquire(data.path()), Err(StoreError::Locked { .. })));
    drop(first);
    FolderLock::acquire(data.path()).unwrap();
}

#[tokio::test]
async fn backups_taken_while_segments_are_recycled_are_sound() {
    let cluster = small_hq().await;
    let (data, client) = (cluster.data("hq").unwrap(), cluster.client("hq").await.unwrap());
    cluster.create_queue("hq", "busy").await.unwrap();
    send(&cluster, 0..100).await;
    let backups = tokio::task::spawn_blocking(move || {
        let folder = tempfile::tempdir().unwrap();
        let back_up = |number: u32| {
            waypost_node::backup::back_up(&data, &folder.path().join(number.to_string()))
        };
        (0..10).map(|number| back_up(number).unwrap().findings).collect::<Vec<_>>()
    });
    let busy: Address = "busy".parse().unwrap();
    while !backups.is_finished() {
        client.send(&busy.clone().into(), Message::new(vec![1; 5000])).await.unwrap();
        client.purge(busy.clone()).await.unwrap();
    }
    for findings in backups.await.unwrap() {
        assert!(findings.damage.is_empty() && findings.messages >= 100, "{findings:?}");
    }
    // What the backups held back is given up afterwards.
    let log = cluster.data("hq").unwrap().join(LOG_FOLDER);
    cluster
        .wait_until("the log has shrunk", async || Ok(fs::read_dir(&log).unwrap().count() < 16))
        .await
        .unwrap();
}
