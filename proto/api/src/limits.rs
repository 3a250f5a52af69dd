//! The limits that are not settings.

use crate::Period;

/// The longest label of a message.
pub const LABEL_CHARS: usize = 249;
/// For an idempotency key, an ordering group and a correlation id.
pub const KEY_BYTES: usize = 512;
/// All of a message's properties and headers together.
pub const PROPERTIES_BYTES: usize = 64 << 10;
/// The default limit of one body.
pub const MESSAGE_BYTES: u64 = 64 << 20;
/// The most that the limit of one body can be set to. So large a body must be uploaded in pieces.
pub const LARGEST_UPLOAD_BYTES: u64 = 64 << 30;
/// The largest body that a commit can carry whole.
pub const LARGEST_MESSAGE_BYTES: u64 = 255 << 20;
/// The most that one command adds to an upload, or reads of a body.
pub const BODY_PIECE_BYTES: u32 = 1 << 20;
/// The largest body that is read from its file for a program or a peer that cannot stream it.
pub const WHOLE_BODY_BYTES: u64 = LARGEST_MESSAGE_BYTES;
/// Uploads that one connection has at a time.
pub const OPEN_UPLOADS: usize = 1024;
/// One commit, and so one transaction.
pub const COMMIT_BYTES: usize = 256 << 20;
/// Copies sent plus messages settled, in one commit.
pub const COMMIT_MESSAGES: usize = 1_000_000;
/// Headers of all a commit's messages together.
pub const COMMIT_HEADERS: usize = 4 * COMMIT_MESSAGES;
/// Queues that one send goes to.
pub const DESTINATIONS: usize = 10_000;
/// Messages in one answer to a receive or a peek.
pub const BATCH_MESSAGES: u32 = 8192;
/// An answer ends with the message that takes it past this.
pub const BATCH_BYTES: usize = 2 << 20;
/// A request or an answer below this size goes on even while the node is short of memory.
pub const SMALL_BYTES: usize = 64 << 10;
/// The text of a failure is cut here.
pub const ERROR_BYTES: usize = 2048;
/// A message's history keeps this many events, the latest ones.
pub const HISTORY_EVENTS: usize = 32;
/// The largest contract that can be published, as JSON.
pub const CONTRACT_BYTES: usize = 1 << 20;
/// Commits of one session whose answers the client has not confirmed.
pub const UNCONFIRMED_COMMITS: usize = 4096;
/// Unanswered requests on one connection.
pub const OPEN_REQUESTS: usize = 65_536;
/// How long a message stays leased if the consumer asks for nothing else.
pub const DEFAULT_LEASE: Period = Period::seconds(60);
/// How long a node remembers a session that stores nothing more.
pub const SESSION_LIFETIME: Period = Period::seconds(86_400);
/// The default of `keep_size`, which bounds the copies that a node keeps of unfinished messages.
pub const KEEP_BYTES: u64 = 1 << 30;
/// The messages that one wait until they are finished may name.
pub const AWAITED_MESSAGES: usize = 10_000;
/// The reason for an outage is cut here.
pub const OUTAGE_BYTES: usize = 1024;
/// The outages that one connection, or the holders of one token, report at a time.
pub const OUTAGES: usize = 1024;
/// The longest that an outage is shown for a program that keeps no connection and reports no more.
pub const LONGEST_OUTAGE_LEASE: Period = Period::seconds(3600);
