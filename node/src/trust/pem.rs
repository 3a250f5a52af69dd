//! The PEM files that a user names.

use std::path::Path;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::NodeError;
use crate::files::{read_up_to, without_byte_order_mark};

/// A site's revocation list is the longest.
const LONGEST_FILE_BYTES: u64 = 16 << 20;

/// Every `what` in the file, and at least one.
pub(crate) fn read_all<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, NodeError> {
    let text = read_up_to(path, LONGEST_FILE_BYTES)?;
    let all: Result<Vec<T>, _> = T::pem_slice_iter(without_byte_order_mark(&text)).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        NodeError::Invalid(format!("{} holds no {what}; export it as PEM", path.display()))
    })
}

pub(crate) fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, NodeError> {
    Ok(read_all(path, "private key without a password")?.swap_remove(0))
}
