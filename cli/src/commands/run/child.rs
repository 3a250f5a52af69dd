//! Running the command for one message.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::sync::watch;
use tokio::time;
use waypost_client::{Address, Class, Client, Delivery, MachineName, Period, location};

use crate::output::word;
use crate::reader::Reader;

/// This much of the end of standard error is kept with a failure.
const KEPT_ERROR_BYTES: usize = 1024;
/// A process that the command left behind may keep standard error open for ever.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// `EX_TEMPFAIL` of sysexits.h, with which a command says that something it needs is down.
const UNAVAILABLE_STATUS: i32 = 75;

/// How the command ended for one message. The texts have the end of its standard error.
pub(super) enum Ending {
    Done,
    Failed(String),
    Unavailable(String),
}

pub(super) struct Trigger {
    pub(super) client: Client,
    pub(super) command: Vec<OsString>,
    pub(super) timeout: Option<Period>,
    pub(super) queue: Address,
    /// The name of this machine.
    pub(super) machine: MachineName,
    pub(super) data: PathBuf,
    /// Who reads standard output, which the commands share with this program.
    pub(super) reader: Option<Reader>,
}

impl Trigger {
    /// An error means that the command cannot run, whatever the message.
    pub(super) async fn handle(&self, delivery: &Delivery) -> anyhow::Result<Ending> {
        let mut running = match self.command_for(delivery).spawn() {
            Err(cause) if cause.kind() == io::ErrorKind::ArgumentListTooLong => {
                return Ok(Ending::Failed(
                    "its properties are too large for the environment".into(),
                ));
            }
            spawned => Running(
                spawned.with_context(|| format!("cannot run {}", self.command[0].display()))?,
            ),
        };
        let mut input = running.0.stdin.take();
        let (tail, last_words) = watch::channel(Vec::new());
        let copying = tokio::spawn(copy_errors(running.0.stderr.take(), tail));

        let limit = self.timeout.unwrap_or(Period::MAX);
        let ended = tokio::select! {
            biased;
            ended = time::timeout(limit.into(), running.0.wait()) => {
                ended.map_err(|_| format!("killed at the time limit of {limit}"))
            }
            Err(cause) = self.feed(&mut input, delivery) => {
                Err(format!("killed because its input broke off ({cause})"))
            }
        };
        // The command is killed before its input is closed, so that it cannot take the start of a
        // body for all of it.
        drop(running);
        drop(input);
        let _ = time::timeout(LAST_WORDS, copying).await;
        let (ending, end): (fn(String) -> Ending, _) = match ended {
            Ok(status) => match status.context("cannot wait for the command")? {
                status if status.success() => return Ok(Ending::Done),
                _ if self.reader.as_ref().is_some_and(Reader::has_gone) => {
                    bail!("nobody reads standard output any more")
                }
                status if status.code() == Some(UNAVAILABLE_STATUS) => {
                    (Ending::Unavailable, status.to_string())
                }
                status => (Ending::Failed, status.to_string()),
            },
            Err(killed) => (Ending::Failed, killed),
        };
        Ok(ending(match String::from_utf8_lossy(&last_words.borrow()).trim() {
            "" => end,
            words => format!("{end}: {words}"),
        }))
    }

    /// Writes the body to `input`, and closes it. If the body cannot be read, `input` stays open.
    async fn feed(
        &self,
        input: &mut Option<ChildStdin>,
        delivery: &Delivery,
    ) -> waypost_client::Result<()> {
        let Some(pipe) = input else { return Ok(()) };
        let mut body = self.client.read_body(delivery);
        // A command need not read its input, so a failed write only ends the feeding.
        while let Some(piece) = body.next_piece().await?
            && pipe.write_all(&piece).await.is_ok()
        {}
        // On Windows a write only starts, and this waits for the last one.
        let _ = pipe.flush().await;
        *input = None;
        Ok(())
    }

    fn command_for(&self, delivery: &Delivery) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdin(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C then reaches only this program, which lets running commands finish.
        #[cfg(unix)]
        command.process_group(0);
        #[cfg(windows)]
        command.creation_flags(windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP);
        command.env(location::DATA_VARIABLE, &self.data);
        for (name, value) in self.variables(delivery) {
            // The environment cannot hold a zero byte.
            command.env(name, value.unwrap_or_default().replace('\0', "\u{fffd}"));
        }
        command
    }

    /// Those without a value are set empty, so that none is inherited.
    fn variables(&self, delivery: &Delivery) -> [(&'static str, Option<String>); 19] {
        let properties = delivery.message.properties();
        let class = Some(delivery.class()).filter(|class| *class != Class::Normal);
        let error = delivery.history.as_ref().and_then(|history| history.last_error());
        // A reply is sent with this machine's rights. If another machine could aim it anywhere, that
        // machine could write to queues that are closed to it.
        let may_reply_to = |address: &&Address| {
            delivery.from == self.machine || address.host.name() == delivery.from.as_str()
        };
        let reply_to = properties.reply_to.as_ref().filter(may_reply_to);
        let third_party = properties.reply_to.as_ref().filter(|_| reply_to.is_none());
        [
            ("WAYPOST_QUEUE", Some(self.queue.to_string())),
            ("WAYPOST_MESSAGE_ID", Some(delivery.id.to_string())),
            ("WAYPOST_FROM", Some(delivery.from.to_string())),
            ("WAYPOST_LABEL", Some(properties.label.clone())),
            ("WAYPOST_SENT_AT", Some(delivery.sent_at.to_string())),
            ("WAYPOST_SIZE", Some(delivery.size.to_string())),
            ("WAYPOST_ATTEMPTS", Some(delivery.attempts.to_string())),
            ("WAYPOST_POSSIBLY_DOUBLED", delivery.is_possibly_doubled().then(|| "1".into())),
            ("WAYPOST_PRIORITY", Some(properties.priority.get().to_string())),
            ("WAYPOST_CORRELATION_ID", properties.correlation_id.clone()),
            ("WAYPOST_REPLY_TO", reply_to.map(Address::to_string)),
            ("WAYPOST_THIRD_PARTY_REPLY_TO", third_party.map(Address::to_string)),
            ("WAYPOST_CONTENT_TYPE", properties.content_type.clone()),
            ("WAYPOST_ORDER_GROUP", properties.group.clone()),
            ("WAYPOST_KEY", properties.key.clone()),
            ("WAYPOST_APP_SPECIFIC", Some(properties.app_specific.to_string())),
            ("WAYPOST_HEADERS", serde_json::to_string(&properties.headers).ok()),
            ("WAYPOST_CLASS", class.map(|class| word(class).replace(' ', "_"))),
            ("WAYPOST_LAST_ERROR", error.map(String::from)),
        ]
    }
}

/// Passes standard error on, and keeps its end.
async fn copy_errors(errors: Option<ChildStderr>, tail: watch::Sender<Vec<u8>>) -> Option<()> {
    let mut errors = errors?;
    let mut own = tokio::io::stderr();
    let mut buffer = [0; 4096];
    loop {
        let count = errors.read(&mut buffer).await.ok().filter(|count| *count > 0)?;
        tail.send_modify(|tail| {
            tail.extend_from_slice(&buffer[..count]);
            tail.drain(..tail.len().saturating_sub(KEPT_ERROR_BYTES));
        });
        // The command must not block or die because nobody reads this program's standard error.
        let _ = own.write_all(&buffer[..count]).await.and(own.flush().await);
    }
}

/// Kills the command, and on Unix all that it started, unless it has ended.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Either call fails only if the process has just ended by itself.
        #[cfg(unix)]
        if let Some(group) = self.0.id().and_then(|id| rustix::process::Pid::from_raw(id as i32)) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let _ = self.0.start_kill();
    }
}
