//! The ranges of body files that are being read.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_api::{Error, Period};

use crate::io::{BodyJob, BodySpan, ReadFailure, StoreJob};
use crate::parts::env::{Chore, Env};
use crate::schedule::{Stall, Step};
use crate::units::SteadyTime;

/// With this many bytes requested and not yet taken, further reads wait.
const HELD_BYTES: u64 = 16 << 20;
/// A result that nobody takes for this long is dropped, because its reader has gone.
const KEPT_FOR: Period = Period::seconds(2);

enum Read {
    InFlight,
    Done { result: Result<Bytes, ReadFailure>, until: SteadyTime },
}

/// Holds each result until the stalled work that asked for it runs again.
///
/// Invariant: `held_bytes` is the length of all ranges in `reads`.
#[derive(Default)]
pub(crate) struct Reads {
    reads: BTreeMap<BodySpan, Read>,
    held_bytes: u64,
    /// A read has been put off for lack of memory.
    has_waiters: bool,
}

impl Reads {
    /// Requests `range`, and passes once it can be taken.
    pub(crate) fn request(&mut self, range: BodySpan, env: &mut Env) -> Step<()> {
        let end = range.offset.checked_add(range.len.into());
        assert!(end.is_some_and(|end| end <= range.file.content.len), "a read lies in its body");
        match self.reads.get(&range) {
            Some(Read::Done { .. }) => return Ok(()),
            Some(Read::InFlight) => {}
            None if self.held_bytes >= HELD_BYTES => self.has_waiters = true,
            None => {
                self.reads.insert(range, Read::InFlight);
                self.held_bytes += u64::from(range.len);
                env.submit(StoreJob::Body(BodyJob::Read(range)));
            }
        }
        Err(Stall::Wait)
    }

    pub(crate) fn take(&mut self, range: BodySpan, env: &mut Env) -> Step<Bytes> {
        self.request(range, env)?;
        let Read::Done { result, .. } = self.remove(range, env) else {
            unreachable!("the request has passed");
        };
        Ok(result.map_err(Error::from)?)
    }

    fn remove(&mut self, range: BodySpan, env: &mut Env) -> Read {
        self.held_bytes -= u64::from(range.len);
        if self.held_bytes < HELD_BYTES && std::mem::take(&mut self.has_waiters) {
            env.unstall();
        }
        self.reads.remove(&range).expect("the caller has found the read")
    }

    pub(super) fn on_read(
        &mut self,
        range: BodySpan,
        result: Result<Bytes, ReadFailure>,
        env: &mut Env,
    ) {
        let read = self.reads.get_mut(&range).expect("the store answers each read once");
        *read = Read::Done { result, until: env.now.steady + KEPT_FOR };
        env.run_after(KEPT_FOR, Chore::Bodies);
    }

    pub(super) fn expire(&mut self, env: &mut Env) {
        let mut expired = Vec::new();
        for (range, read) in &self.reads {
            match read {
                Read::Done { until, .. } if *until <= env.now.steady => expired.push(*range),
                Read::Done { until, .. } => env.schedule.at(*until, Chore::Bodies),
                Read::InFlight => {}
            }
        }
        for range in expired {
            self.remove(range, env);
        }
    }
}
