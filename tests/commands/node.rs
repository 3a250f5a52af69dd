//! A `waypost serve` process in a temporary folder, and commands run against it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::TempDir;
use waypost_testkit::HeldPort;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_waypost");
pub(crate) const ORDERS_AT_HQ: &str = "net.msmq://hq/private/orders";
const DEADLINE: Duration = Duration::from_secs(40);

pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !condition() {
        assert!(begun.elapsed() < DEADLINE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A process that is killed when a test ends.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Closes its input, and waits for its end.
    pub(crate) fn finish(mut self) -> Ended {
        fn read(pipe: Option<impl std::io::Read + Send + 'static>) -> thread::JoinHandle<Vec<u8>> {
            thread::spawn(|| {
                let mut bytes = Vec::new();
                pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
                bytes
            })
        }
        drop(self.0.stdin.take());
        let (output, errors) = (read(self.0.stdout.take()), read(self.0.stderr.take()));
        wait_until("the command ends", || self.0.try_wait().unwrap().is_some());
        let errors = String::from_utf8_lossy(&errors.join().unwrap()).into();
        Ended { status: self.0.wait().unwrap().code(), output: output.join().unwrap(), errors }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) output: Vec<u8>,
    pub(crate) errors: String,
}

impl Ended {
    /// Its standard output, after checking its exit status.
    #[track_caller]
    pub(crate) fn exits(&self, status: i32) -> String {
        assert_eq!(self.status, Some(status), "{}", self.errors);
        String::from_utf8_lossy(&self.output).into()
    }

    /// Checks that it said one line, which has all the `words`.
    #[track_caller]
    pub(crate) fn says(&self, status: i32, words: &[&str]) {
        self.exits(status);
        assert_eq!(self.errors.lines().count(), 1, "{}", self.errors);
        assert!(
            words.iter().all(|word| self.errors.contains(word)),
            "{words:?} in {}",
            self.errors
        );
    }
}

pub(crate) struct Node {
    process: Option<Process>,
    /// The variable `WAYPOST` may name another build of the program.
    pub(crate) program: PathBuf,
    pub(crate) folder: TempDir,
    name: String,
    pub(crate) listen: String,
    /// The first line of its last start.
    pub(crate) ready: String,
    held_port: Option<HeldPort>,
}

impl Node {
    /// Not started yet.
    pub(crate) fn new(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (name, listen) = (name.into(), "127.0.0.1:0".into());
        let program = std::env::var_os("WAYPOST").map_or(PROGRAM.into(), PathBuf::from);
        Self { process: None, program, folder, name, listen, ready: String::new(), held_port: None }
    }

    /// `hq`, with the queue `orders`.
    pub(crate) fn hq() -> Self {
        let mut hq = Self::new("hq");
        hq.start(&[]);
        hq.ok("queue create orders");
        hq
    }

    /// `shop` and `hq`, each knowing where the other is.
    pub(crate) fn pair() -> (Self, Self) {
        let hq = Self::hq();
        (hq.invite("shop"), hq)
    }

    pub(crate) fn invite(&self, name: &str) -> Self {
        let mut node = Self::new(name);
        let invitation = node.path("invitation");
        self.ok(&format!("invite {name} --via {} --out {invitation}", self.listen));
        node.start(&["--invite", &invitation]);
        // First, so that the two do not dial each other and replace a link that a test is using.
        node.wait_for_link(&self.name);
        self.wait_for_link(name);
        self.ok(&format!("peer set {name} {}", node.listen));
        node
    }

    /// By QUIC, which takes over if a slow machine has let TCP win.
    pub(crate) fn wait_for_link(&self, to: &str) {
        let is_it = |peer: &Value| peer["name"] == to && peer["transport"] == "quic";
        wait_until("the link is up", || {
            self.json("peer list").as_array().unwrap().iter().any(is_it)
        });
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// A file beside the node's folder. Commands run in the folder that holds both.
    pub(crate) fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The files that hold large bodies, finished or not.
    pub(crate) fn body_files(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.data().join("log")).unwrap().map(|file| file.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "body")).collect()
    }

    pub(crate) fn start(&mut self, options: &[&str]) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut serve =
            self.command(&format!("serve --name {} --listen {}", self.name, self.listen));
        let mut process = Process(serve.args(options).stderr(log).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.split_whitespace().find(|word| word.starts_with("127.0.0.1:"));
        self.listen = address.unwrap_or_else(|| panic!("{}", self.read("log"))).into();
        (self.process, self.ready) = (Some(process), line);
    }

    /// With SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process = None;
        self.held_port = Some(HeldPort::new(self.listen.parse().unwrap()));
    }

    /// With SIGTERM, if it runs.
    pub(crate) fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(Signal::TERM);
            process.finish().exits(0);
            self.held_port = Some(HeldPort::new(self.listen.parse().unwrap()));
        }
    }

    /// Ends the node, and deletes its folder with all that it holds. A node that still runs is
    /// stopped cleanly, since its peers would notice a kill only at their next sign of life.
    pub(crate) fn lose_disk(&mut self) {
        self.stop();
        fs::remove_dir_all(self.data()).unwrap();
    }

    /// Like [`Self::lose_disk`], with a new folder that holds only the node's identity.
    pub(crate) fn wipe(&mut self) {
        let (identity, saved) = (self.data().join("identity"), self.path("identity"));
        fs::copy(&identity, &saved).unwrap();
        self.lose_disk();
        fs::create_dir(self.data()).unwrap();
        fs::rename(saved, identity).unwrap();
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        self.start(&[]);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// Returns once it has stopped running. `Signal::CONT` thaws it.
    pub(crate) fn freeze(&self) {
        self.signal(Signal::STOP);
        let pid = Pid::from_child(&self.process.as_ref().unwrap().0);
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(self.folder.path()).env("WAYPOST_DATA", self.data());
        command.args(line.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, line: &str, more: &[&str]) -> Process {
        Process(self.command(line).args(more).spawn().unwrap())
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        self.spawn(line, &[]).finish()
    }

    pub(crate) fn feed(&self, line: &str, input: impl Into<Vec<u8>>) -> Ended {
        let mut process = self.spawn(line, &[]);
        let (mut pipe, input) = (process.0.stdin.take().unwrap(), input.into());
        // A command that refuses its input need not read all of it.
        thread::spawn(move || pipe.write_all(&input));
        process.finish()
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.run(line).exits(0)
    }

    /// Returns the message's id.
    #[track_caller]
    pub(crate) fn send(&self, line: &str) -> String {
        self.ok(&format!("send {line}")).trim().into()
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// One of the counts of kept copies, summed over the outgoing queues.
    #[track_caller]
    pub(crate) fn copies(&self, kind: &str) -> u64 {
        let lanes = self.json("outgoing --all");
        lanes.as_array().unwrap().iter().filter_map(|lane| lane["copies"][kind].as_u64()).sum()
    }

    /// One of the counts that `queue show` gives.
    #[track_caller]
    pub(crate) fn count(&self, queue: &str, kind: &str) -> u64 {
        self.json(&format!("queue show {queue}"))[kind].as_u64().unwrap()
    }
}

/// Bytes without a pattern, which are the same for the same length.
pub(crate) fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut noise);
    noise
}

/// The lines `1` to `count`.
pub(crate) fn numbers(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}
