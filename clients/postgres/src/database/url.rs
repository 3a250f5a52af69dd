//! Reading a database's URL. The driver parses it, except for the parameters about TLS.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use waypost_api::text::trimmed;

use super::tls::TlsFiles;
use crate::error::{self, Error, Result};

const DEFAULT_PORT: u16 = 5432;
/// A server that has vanished is given up after about this long.
const SILENCE: Duration = Duration::from_secs(20);

/// One of a URL's hosts. Each is tried by itself, so that each has a timeout and a cause of its own.
pub(super) struct Server {
    /// The host and the port, for people.
    pub(super) name: String,
    pub(super) config: Config,
}

impl Server {
    pub(super) fn uses_tls(&self) -> bool {
        self.config.get_ssl_mode() != SslMode::Disable
    }
}

/// What a URL says about TLS.
#[derive(Default)]
struct TlsChoice {
    /// `None` leaves it to where the host is.
    is_wanted: Option<bool>,
    files: TlsFiles,
}

pub(super) fn parse(url: &str) -> Result<(Vec<Server>, TlsFiles)> {
    let (rest, tls) = split_off_tls(&tidied(url)?);
    let all: Config = rest.parse().map_err(|error| Error::Setup(error::describe(&error)))?;
    let (hosts, ports, addresses) = (all.get_hosts(), all.get_ports(), all.get_hostaddrs());
    if hosts.is_empty() {
        return Err(Error::Setup("it names no host, and no folder with a socket".into()));
    }
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err(Error::Setup("write each port after its host, as HOST:PORT".into()));
    }
    let servers = hosts.iter().enumerate().map(|(index, host)| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        server(&all, host, port, addresses.get(index).copied(), &tls)
    });
    Ok((servers.collect(), tls.files))
}

/// The URL with the scheme that the driver knows, and without spaces around its hosts.
fn tidied(url: &str) -> Result<String> {
    let (scheme, rest) = trimmed(url).split_once("://").unwrap_or(("", ""));
    if !["postgresql", "postgres"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) {
        return Err(Error::Setup("write it as postgresql://USER@HOST/DATABASE".into()));
    }
    let (login, place) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
    // The driver ends the login at the first `@`. It would take the rest of a password for a host,
    // whose name goes to the name server, the log and the status.
    if place.contains('@') || login.contains("password=") {
        return Err(Error::Setup("write each @ as %40, except the one before the host".into()));
    }
    let (hosts, path) = place.split_at(place.find(['/', '?']).unwrap_or(place.len()));
    let hosts: Vec<&str> = hosts.split(',').map(str::trim).collect();
    Ok(format!("postgresql://{login}{}{path}", hosts.join(",")))
}

fn split_off_tls(url: &str) -> (String, TlsChoice) {
    // A password may hold a question mark.
    let after_login = url.find('@').unwrap_or(0);
    let query_start = url[after_login..].find('?').map_or(url.len(), |at| after_login + at);
    let (base, query) = url.split_at(query_start);
    let mut tls = TlsChoice::default();
    let mut others = Vec::new();
    for parameter in query.trim_start_matches('?').split('&').filter(|it| !it.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let path = || Some(percent_decode_str(value).decode_utf8_lossy().into_owned().into());
        match (key, value) {
            ("sslmode", "disable") => tls.is_wanted = Some(false),
            ("sslmode", "require" | "verify-ca" | "verify-full") => tls.is_wanted = Some(true),
            ("sslmode", "allow" | "prefer") => tls.is_wanted = None,
            ("sslrootcert", "system") => tls.files.authorities = None,
            ("sslrootcert", _) => tls.files.authorities = path(),
            ("sslcert", _) => tls.files.certificate = path(),
            ("sslkey", _) => tls.files.key = path(),
            _ => others.push(parameter),
        }
    }
    (format!("{base}?{}", others.join("&")), tls)
}

/// The settings of `all`, for one of its hosts.
fn server(
    all: &Config,
    host: &Host,
    port: u16,
    address: Option<IpAddr>,
    tls: &TlsChoice,
) -> Server {
    let mut config = Config::new();
    let (name, uses_tls) = match host {
        Host::Tcp(name) => {
            config.host(name);
            let ip = address.or(name.parse().ok());
            let is_here = ip.map_or(name.eq_ignore_ascii_case("localhost"), |ip| ip.is_loopback());
            let by_default = !is_here || tls.files != TlsFiles::default();
            (name.clone(), tls.is_wanted.unwrap_or(by_default))
        }
        #[cfg(unix)]
        Host::Unix(folder) => {
            config.host_path(folder);
            (folder.display().to_string(), false)
        }
    };
    config
        .port(port)
        .ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable })
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .application_name(all.get_application_name().unwrap_or("waypost"))
        .keepalives_idle(SILENCE / 2)
        .keepalives_interval(SILENCE / 6)
        .keepalives_retries(3)
        .tcp_user_timeout(all.get_tcp_user_timeout().copied().unwrap_or(SILENCE));
    address.into_iter().for_each(|address| _ = config.hostaddr(address));
    all.get_user().into_iter().for_each(|user| _ = config.user(user));
    all.get_password().into_iter().for_each(|password| _ = config.password(password));
    all.get_dbname().into_iter().for_each(|name| _ = config.dbname(name));
    all.get_options().into_iter().for_each(|options| _ = config.options(options));
    all.get_connect_timeout().into_iter().for_each(|limit| _ = config.connect_timeout(*limit));
    Server { name: format!("{name}:{port}"), config }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(url: &str) -> Vec<(String, bool)> {
        let (servers, _) = parse(url).unwrap();
        servers.iter().map(|server| (server.name.clone(), server.uses_tls())).collect()
    }

    #[test]
    fn tls_is_the_default_except_on_this_machine() {
        let expected = [("db1:5432".into(), true), ("127.0.0.1:5433".into(), false)];
        assert_eq!(servers("postgresql://app@db1,127.0.0.1:5433/shop"), expected);
        assert_eq!(servers("postgresql://app@db1,127.0.0.1:5433/shop?sslmode=prefer"), expected);
        assert!(!servers("postgres://db1/shop?sslmode=disable")[0].1);
        assert!(servers("postgres://localhost/shop?sslmode=verify-full")[0].1);
        assert!(servers("postgres://localhost/shop?sslrootcert=ca.pem")[0].1);
    }

    #[test]
    fn the_case_of_the_scheme_and_spaces_around_hosts_change_nothing() {
        assert_eq!(
            servers("PostgreSQL://app@db1:5433 , localhost /shop"),
            servers("postgresql://app@db1:5433,localhost/shop")
        );
    }

    #[test]
    fn the_other_parameters_reach_the_driver() {
        let url = " postgresql://app:a?b@db/shop?sslrootcert=my%20ca.pem&connect_timeout=3\r\n";
        let (servers, files) = parse(url).unwrap();
        let config = &servers[0].config;
        assert_eq!(files.authorities, Some("my ca.pem".into()));
        assert_eq!(config.get_password(), Some(&b"a?b"[..]));
        assert_eq!(config.get_dbname(), Some("shop"));
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(3)));
    }

    #[test]
    fn an_error_does_not_repeat_the_password() {
        for url in [
            "mysql://a:secret@db",
            "postgres://a:secret@db:x",
            "postgres://a:secret@/db",
            "postgres://a:top@secret@db/shop",
            "postgres://db/shop?user=a&password=top@secret",
        ] {
            let Err(error) = parse(url) else { panic!("{url} was accepted") };
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }
}
