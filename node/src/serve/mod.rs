//! The interfaces through which programs reach the node. They only translate.

pub(crate) mod amqp;
pub(crate) mod http;
pub(crate) mod listener;
pub(crate) mod native;
pub(crate) mod settings;
pub(crate) mod tokens;
