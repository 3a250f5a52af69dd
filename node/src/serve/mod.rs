//! The interfaces through which programs reach the node. They only translate.

pub(crate) mod native;
