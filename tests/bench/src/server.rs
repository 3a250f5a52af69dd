//! A server's process, which ends when it is dropped.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use walkdir::WalkDir;

const LONGEST_START: Duration = Duration::from_secs(60);

pub struct Server {
    command: Command,
    child: Child,
    log: PathBuf,
    ready: &'static str,
}

fn spawn(command: &mut Command, log: &Path) -> anyhow::Result<Child> {
    let file = File::create(log)?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
    command.spawn().with_context(|| format!("cannot run {command:?}"))
}

impl Server {
    /// All its output goes to the file `log`. Returns once that has the text `ready`.
    pub async fn start(command: Command, log: &Path, ready: &'static str) -> anyhow::Result<Self> {
        let mut server = Self::spawn(command, log)?;
        server.ready = ready;
        server.await_output(ready).await?;
        Ok(server)
    }

    /// Like [`Self::start`], for a program that prints nothing when it is ready.
    pub fn spawn(mut command: Command, log: &Path) -> anyhow::Result<Self> {
        let child = spawn(&mut command, log)?;
        Ok(Self { command, child, log: log.into(), ready: "" })
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Starts it again after [`Self::kill`].
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.child = spawn(&mut self.command, &self.log)?;
        self.await_output(self.ready).await.map(drop)
    }

    /// Waits for a whole line of output that holds `text`, and returns what follows it there.
    pub async fn await_output(&mut self, text: &str) -> anyhow::Result<String> {
        let begun = Instant::now();
        loop {
            let output = fs::read_to_string(&self.log)?;
            if let Some((rest, _)) =
                output.split_once(text).and_then(|(_, rest)| rest.split_once('\n'))
            {
                return Ok(rest.into());
            }
            if self.child.try_wait()?.is_some() || begun.elapsed() > LONGEST_START {
                bail!("the server did not start:\n{output}");
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The most memory that it has had at once.
    pub fn peak_mebibytes(&self) -> anyhow::Result<f64> {
        peak_mebibytes(self.child.id())
    }

    pub fn resident_mebibytes(&self) -> anyhow::Result<f64> {
        mebibytes(self.child.id(), "VmRSS:")
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        cpu_seconds(self.child.id())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn peak_mebibytes(process: u32) -> anyhow::Result<f64> {
    mebibytes(process, "VmHWM:")
}

fn mebibytes(process: u32, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let value = value.context("the process has ended")?;
    Ok(value.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The space that a folder's files take. One that its server removes meanwhile takes none.
pub fn disk_bytes(folder: &Path) -> f64 {
    let files = WalkDir::new(folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    files.map(|file| file.blocks() as f64 * 512.0).sum()
}

/// Of this process, and of its children that have ended.
pub fn own_cpu_seconds() -> anyhow::Result<f64> {
    cpu_seconds(std::process::id())
}

/// The sum of fields 14 to 17 in proc_pid_stat(5).
fn cpu_seconds(process: u32) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, from_third) = stat.rsplit_once(") ").context("a process has no name")?;
    let ticks: Result<f64, _> = from_third.split(' ').skip(11).take(4).map(str::parse::<f64>).sum();
    Ok(ticks? / rustix::param::clock_ticks_per_second() as f64)
}

/// For a server that cannot choose its own ports.
pub fn free_ports<const N: usize>() -> anyhow::Result<[u16; N]> {
    let mut listeners = Vec::new();
    let mut ports = [0; N];
    for port in &mut ports {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        *port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok(ports)
}

/// What a program that ends by itself prints.
pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    if !output.status.success() {
        bail!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
