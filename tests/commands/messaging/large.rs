//! Bodies that pass through files of the store, from and to the command line.

use std::fs;
use std::io::{Read, Write};

use crate::node::{Node, Process, noise, wait_until};

const MIB: usize = 1 << 20;

/// `hq`, with a file `body` of this many bytes.
fn with_body(bytes: usize) -> (Node, Vec<u8>) {
    let hq = Node::hq();
    let body = noise(bytes);
    fs::write(hq.path("body"), &body).unwrap();
    (hq, body)
}

#[test]
fn a_large_body_comes_out_of_every_command_as_it_went_in() {
    let (mut hq, body) = with_body(5 * MIB + 7);
    let id = hq.send("orders --file body");
    hq.feed("send orders", body.clone()).exits(0);
    let input = fs::File::open(hq.path("body")).unwrap();
    Process(hq.command("send orders").stdin(input).spawn().unwrap()).finish().exits(0);
    hq.send("orders --file body");
    assert_eq!(hq.body_files().len(), 4);
    hq.restart();

    assert!(hq.run("peek orders").output == body);
    assert!(hq.ok("peek orders --table").contains("5.0 MiB"));
    hq.ok("receive orders --out-dir out");
    assert!(fs::read(hq.path(&format!("out/{id}"))).unwrap() == body);
    assert!(hq.run("receive orders").output == body);
    assert_eq!(
        hq.json("receive orders")["body_base64"].as_str().unwrap().len(),
        body.len() / 3 * 4
    );
    let handler = "cat > handled; echo $WAYPOST_SIZE";
    let run = hq.spawn("run orders --until-idle 0 -- sh -c", &[handler]).finish();
    assert_eq!(run.exits(0).trim(), body.len().to_string());
    assert!(fs::read(hq.path("handled")).unwrap() == body);
    wait_until("the files are deleted", || hq.body_files().is_empty());
}

#[test]
fn bodies_around_the_size_at_which_files_begin_keep_their_bytes_and_their_order() {
    let hq = Node::hq();
    let bodies = [MIB - 1, MIB + 1, 0, MIB, 2 * MIB].map(noise);
    for body in &bodies {
        hq.feed("send orders", body.clone()).exits(0);
    }
    let lines = bodies.map(|body| [body, b"\n".into()].concat());
    assert!(hq.run("receive orders --all").output == lines.concat());
}

#[test]
fn a_key_stores_a_large_body_once() {
    let (hq, _) = with_body(2 * MIB);
    let first = hq.send("orders --file body --key scan-1");
    assert_eq!(hq.send("orders --file body --key scan-1"), first);
    hq.feed("send orders --key scan-1", vec![0; 2 * MIB]).says(1, &["key"]);
    assert_eq!(hq.count("orders", "messages"), 1);
    wait_until("the unused files are deleted", || hq.body_files().len() == 1);
}

#[test]
fn a_file_is_stored_once_wherever_in_its_send_the_node_is_killed() {
    const SIZE: usize = 24 * MIB;
    let (mut hq, body) = with_body(SIZE);
    // The last kills fall into the fsync or the commit, or come after the answer.
    for written in [1, SIZE / 2, SIZE, SIZE, SIZE] {
        let mut send = hq.spawn("send orders --file body", &[]);
        wait_until("the upload has come so far", || {
            let mut files = hq.body_files().into_iter().filter_map(|path| path.metadata().ok());
            files.any(|file| file.len() >= written as u64) || send.0.try_wait().unwrap().is_some()
        });
        hq.restart();
        send.finish().exits(0);
        assert_eq!(hq.count("orders", "messages"), 1);
        assert!(hq.run("receive orders").output == body);
        wait_until("the files are deleted", || hq.body_files().is_empty());
    }
}

#[test]
fn a_pipe_cannot_be_uploaded_again_and_says_that_nothing_was_stored() {
    let mut hq = Node::hq();
    let mut send = hq.spawn("send orders", &[]);
    send.0.stdin.as_mut().unwrap().write_all(&noise(3 * MIB)).unwrap();
    wait_until("the upload has begun", || !hq.body_files().is_empty());
    hq.restart();
    send.finish().says(1, &["nothing was stored", "cannot be read twice"]);
    assert_eq!(hq.count("orders", "messages"), 0);
    wait_until("the file is deleted", || hq.body_files().is_empty());
}

#[test]
fn a_signal_ends_an_upload_and_leaves_nothing() {
    let hq = Node::hq();
    let mut send = hq.spawn("send orders", &[]);
    let mut input = send.0.stdin.take().unwrap();
    input.write_all(&noise(3 * MIB)).unwrap();
    wait_until("the upload has begun", || !hq.body_files().is_empty());
    send.signal(rustix::process::Signal::INT);
    send.finish().says(1, &["nothing was stored", "signal"]);
    wait_until("the file is deleted", || hq.body_files().is_empty());
}

#[test]
fn a_message_stays_if_its_body_is_not_written_whole() {
    let (hq, body) = with_body(8 * MIB);
    hq.send("orders --file body");

    let mut receive = hq.spawn("receive orders", &[]);
    receive.0.stdout.take().unwrap().read_exact(&mut vec![0; 2 * MIB]).unwrap();
    receive.finish().says(1, &["went back to the queue"]);
    #[cfg(target_os = "linux")]
    {
        let full = fs::File::create("/dev/full").unwrap();
        let receive = Process(hq.command("receive orders").stdout(full).spawn().unwrap());
        receive.finish().says(1, &["No space", "went back to the queue"]);
    }
    assert!(hq.run("receive orders").output == body);
}

#[test]
fn a_damaged_body_is_neither_saved_nor_given_to_a_command_as_whole() {
    let (mut hq, _) = with_body(8 * MIB);
    hq.ok("queue set orders --retries 0 --retry-cycles 0");
    hq.send("orders --file body");
    hq.send("orders --file body");
    hq.kill();
    for path in hq.body_files() {
        let mut bytes = fs::read(&path).unwrap();
        bytes[6 * MIB] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    hq.start(&[]);

    hq.run("receive orders --out-dir out").says(1, &["broke off"]);
    assert_eq!(fs::read_dir(hq.path("out")).unwrap().count(), 0);
    let handler = "cat > /dev/null; echo whole";
    let run = hq.spawn("run orders --until-idle 0 -- sh -c", &[handler]).finish();
    assert_eq!(run.exits(0), "");
    assert!(run.errors.contains("its input broke off"), "{}", run.errors);
}
