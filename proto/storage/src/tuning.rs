//! The sizes that only tests change.

/// Sizes that the simulator shrinks, so that a short run reaches every path.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Index entries in a page.
    pub page_entries: usize,
    /// Pages kept in memory beyond those in use.
    pub cached_pages: usize,
    /// Bytes of the log kept in memory beyond those in use.
    pub cached_bytes: usize,
    /// Log written between checkpoints.
    pub checkpoint_bytes: u64,
    /// Index entries changed between checkpoints.
    pub checkpoint_entries: usize,
    /// Idempotency keys gathered between checkpoints.
    pub checkpoint_keys: usize,
    /// Bytes that one lane may have unacknowledged on a short link.
    pub lane_credit: u64,
    /// Flow-control credit that all busy links together are given at a time.
    pub link_credit: u64,
    /// Marks of one lane's earlier epochs kept in memory.
    pub remembered_epochs: usize,
    /// Memory for the large batches that peers have announced, beyond the first of them.
    pub promised_bytes: u64,
    /// Lanes that a sender keeps open on one link. A receiver takes 100,000.
    pub open_lanes: usize,
    /// A body of more bytes than this belongs in a file. A partial file is synced as often.
    pub body_file_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            page_entries: 1024,
            cached_pages: 32,
            cached_bytes: 7 << 20,
            checkpoint_bytes: 32 << 20,
            checkpoint_entries: 48_000,
            checkpoint_keys: 16_384,
            lane_credit: 8 << 20,
            link_credit: 3 << 20,
            remembered_epochs: 16,
            promised_bytes: 128 << 20,
            open_lanes: 65_536,
            body_file_bytes: 1 << 20,
        }
    }
}
