//! One endpoint of a configuration file, with the names by which a program finds it.

use std::fmt;

use super::Endpoint;

/// An endpoint as a file declares it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Whether the program listens on the endpoint or calls it.
    pub role: Role,
    /// Its name, else its contract, else its service.
    pub name: String,
    /// Its contract and its service, by which it is found too.
    pub other_names: Vec<String>,
    /// In the file's spelling, joined to its base address.
    pub written_address: String,
    /// Its address and settings.
    pub endpoint: Endpoint,
}

/// What a program does with an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It listens there.
    Service,
    /// It sends calls there.
    Client,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Service { "service" } else { "client" })
    }
}
