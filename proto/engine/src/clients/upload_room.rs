//! Getting the disk space for an upload of known size, for which kept copies may have to give way.
//!
//! Only the disk knows whether a file fits. When it refuses one, the storage evicts copies, but their
//! space comes back a little later. So the upload waits for that and tries again, instead of failing.

use std::collections::BTreeMap;

use waypost_api::Period;
use waypost_storage::{BodyId, Stall, SteadyTime, Step};

use crate::cx::{Cx, Task};
use crate::io::ClientId;

/// The longest wait for the space of evicted copies, which a running backup can hold back.
const LONGEST_WAIT: Period = Period::seconds(10);

/// The clients whose next request begins an upload, and waits for its file.
#[derive(Default)]
pub(super) struct UploadRoom(BTreeMap<ClientId, Attempt>);

struct Attempt {
    file: BodyId,
    /// How many messages had become unprotected when the file was begun.
    given_up_before: u64,
    deadline: SteadyTime,
}

impl UploadRoom {
    /// Begins a file. After a wait it must be called again, or the client's try must be ended.
    pub(super) fn begin_file(
        &mut self,
        client: ClientId,
        size: Option<u64>,
        cx: &mut Cx,
    ) -> Step<BodyId> {
        if let Some(&Attempt { file, given_up_before, deadline }) = self.0.get(&client) {
            let created = Stall::split_refusal(cx.storage.await_body_written(file))?;
            if created.is_err() && cx.storage.is_freeing_space() && cx.env.now.steady < deadline {
                cx.env.schedule.at(deadline, Task::Client(client));
                return Err(Stall::Wait);
            }
            self.0.remove(&client);
            if created.is_ok() || given_up(cx) == given_up_before {
                return Ok(created.map(|()| file)?);
            }
        } else if size.is_none() || cx.state().derived.kept_bytes == 0 {
            return Ok(cx.storage.begin_body(size));
        }
        let (file, deadline) = (cx.storage.begin_body(size), cx.env.now.steady + LONGEST_WAIT);
        self.0.insert(client, Attempt { file, given_up_before: given_up(cx), deadline });
        Err(Stall::Wait)
    }

    /// Whether the client's upload has been admitted, and only waits for its file.
    pub(super) fn is_trying(&self, client: ClientId) -> bool {
        self.0.contains_key(&client)
    }

    pub(super) fn end_try(&mut self, client: ClientId, cx: &mut Cx) {
        if let Some(ended) = self.0.remove(&client) {
            cx.storage.release_body(ended.file);
        }
    }
}

fn given_up(cx: &Cx) -> u64 {
    cx.state().keeping.values().map(|keeping| keeping.unprotected_total).sum()
}
