//! A `postgres://` URL, as settings for the client.

use std::net::IpAddr;

use native_tls::TlsConnector;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::connectors::address::{Address, decode};
use crate::connectors::store::Login;
use crate::connectors::tls::TlsFiles;
use crate::{Error, Result};

const DEFAULT_PORT: &str = "5432";

pub(crate) struct Server {
    pub(super) config: Config,
    /// Names it in messages.
    pub(super) place: String,
    tls: TlsFiles,
    verifies_name: bool,
}

impl Server {
    /// No error quotes the URL.
    pub fn new(login: &Login) -> Result<Self, String> {
        let address = Address::parse(&login.url)?;
        if !["postgres", "postgresql"].contains(&address.scheme) {
            return Err("the URL must start with postgres:// or postgresql://".to_owned());
        }
        let (mut tls, mut mode, mut settings) = (login.tls.clone(), None, String::new());
        let (mut hosts, mut ports) = hosts_and_ports(address.hosts);
        let mut password = address.password();
        let mut follows_password = false;
        for (name, value) in address.parameters() {
            let file = || Some(login.folder.join(&value));
            match &*name {
                "sslmode" => mode = Some(value),
                "sslrootcert" if value == "system" => drop(mode.get_or_insert("require".into())),
                "sslrootcert" => tls.ca = file(),
                "sslcert" => tls.certificate = file(),
                "sslkey" => tls.key = file(),
                "host" => hosts = value,
                "port" => ports = value,
                "password" => (password, follows_password) = (Some(value.into_bytes()), true),
                _ if setting(&name, &value).parse::<Config>().is_ok() => {
                    settings += &setting(&name, &value);
                }
                // It may be the rest of the password.
                _ if follows_password => {
                    return Err("a parameter after `password` is unknown or has a bad value".into());
                }
                _ => return Err(format!("parameter `{name}` is unknown or has a bad value")),
            }
        }
        let mut config: Config = (settings + &setting("host", &hosts) + &setting("port", &ports))
            .parse()
            .map_err(|_| "the URL's host or port is not valid")?;
        if let Some(user) = address.user() {
            config.user(user);
        }
        if let Some(password) = login.password.clone().map(Vec::from).or(password) {
            config.password(password);
        }
        if address.path.len() > 1 {
            config.dbname(decode(&address.path[1..]));
        }
        if config.get_application_name().is_none() {
            config.application_name("panewise");
        }
        let has_files = tls != TlsFiles::default();
        config.ssl_mode(match mode.as_deref() {
            Some("disable") => SslMode::Disable,
            Some("allow" | "prefer") => SslMode::Prefer,
            Some("require" | "verify-full") => SslMode::Require,
            Some("verify-ca") if tls.ca.is_some() => SslMode::Require,
            // Anyone can get a public authority's certificate for some name.
            Some("verify-ca") => return Err("sslmode=verify-ca needs `sslrootcert`".to_owned()),
            Some(_) => {
                let modes = "disable, prefer, require, verify-ca or verify-full";
                return Err(format!("`sslmode` must be {modes}"));
            }
            None if has_files => SslMode::Require,
            None if is_local(&config) => SslMode::Disable,
            None => SslMode::Prefer,
        });
        Ok(Self {
            config,
            place: format!("PostgreSQL at {hosts}:{ports}"),
            tls,
            verifies_name: mode.as_deref() != Some("verify-ca"),
        })
    }

    pub(super) fn tls_connector(&self) -> Result<TlsConnector> {
        let mut builder = self.tls.builder()?;
        builder.danger_accept_invalid_hostnames(!self.verifies_name);
        postgres_native_tls::set_postgresql_alpn(&mut builder);
        builder.build().map_err(Error::failed)
    }
}

/// Each as a list with commas.
fn hosts_and_ports(authority: &str) -> (String, String) {
    let split = |entry| {
        let (host, port) = Address::host_and_port(entry);
        let host = if host.is_empty() { "localhost" } else { host };
        (decode(host), port.unwrap_or(DEFAULT_PORT))
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split).unzip();
    (hosts.join(","), ports.join(","))
}

/// One setting of a connection string.
fn setting(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('\'', r"\'");
    format!("{name}='{value}' ")
}

fn is_local(config: &Config) -> bool {
    let is_loopback = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_loopback)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(url: &str) -> Result<Server, String> {
        Server::new(&Login::new(url))
    }

    #[test]
    fn a_url_gives_hosts_ports_and_credentials() {
        let url = "postgresql://m%40e:p%2Fw@a:1,[::1]/my%20db?connect_timeout=3";
        let config = server(url).unwrap().config;
        let hosts = [Host::Tcp("a".into()), Host::Tcp("::1".into())];
        assert_eq!(config.get_hosts(), hosts);
        assert_eq!(config.get_ports(), [1, 5432]);
        assert_eq!(config.get_user(), Some("m@e"));
        assert_eq!(config.get_password(), Some(&b"p/w"[..]));
        assert_eq!(config.get_dbname(), Some("my db"));

        let config = server("postgres://me@/db?host=/run/pg").unwrap().config;
        assert_eq!(config.get_hosts(), [Host::Unix("/run/pg".into())]);
    }

    #[test]
    fn tls_is_off_only_on_this_machine_or_by_request() {
        for (url, mode) in [
            ("postgres://localhost/db", SslMode::Disable),
            ("postgres://db.invalid/db", SslMode::Prefer),
            ("postgres://db.invalid?sslmode=disable", SslMode::Disable),
            ("postgres://localhost?sslrootcert=ca", SslMode::Require),
            ("postgres://localhost?sslrootcert=system", SslMode::Require),
        ] {
            assert_eq!(server(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn the_rest_of_a_password_is_not_quoted() {
        let cause = server("postgres://h/db?password=a&s3cret").err().unwrap();
        assert!(!cause.contains("s3cret"), "{cause}");
    }
}
