//! Where the status page listens, and which names it answers to.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::str::FromStr;

use axum::http::uri::Authority;

use crate::{Error, Result};

const DEFAULT_PORTS: std::ops::Range<u16> = 4040..4140;

/// Where a job serves its status page, `/metrics` and `/healthz`.
///
/// ```
/// use panewise::{Listen, Settings, seconds};
///
/// let mut settings = Settings::new("clicks", seconds(2));
/// settings.listen = "localhost:9100".parse()?;
/// assert_eq!(settings.listen, Listen::At(([127, 0, 0, 1], 9100).into()));
/// # Ok::<(), String>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listen {
    /// Nowhere.
    Off,
    /// At `127.0.0.1:4040`, or the next free port.
    FirstFree,
    /// At exactly this address. The job does not start if it is taken.
    At(SocketAddr),
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let port = lower.strip_prefix("localhost:").unwrap_or(&lower).parse();
        match (&*lower, port, lower.parse()) {
            ("false", ..) => Ok(Self::Off),
            ("true", ..) => Ok(Self::FirstFree),
            (_, Ok(port), _) => Ok(Self::At((Ipv4Addr::LOCALHOST, port).into())),
            (_, _, Ok(address)) => Ok(Self::At(address)),
            _ => Err(format!("\"{text}\" is not an IP address with a port")),
        }
    }
}

impl Listen {
    pub(super) fn bind(self) -> Result<Option<TcpListener>> {
        match self {
            Self::Off => Ok(None),
            Self::At(address) => TcpListener::bind(address).map(Some).map_err(|error| {
                Error::Failed(format!(
                    "cannot listen at {address}: {error}. Set `listen` to another address, or to false"
                ))
            }),
            // A page that nobody asked for is no reason to refuse the job.
            Self::FirstFree => Ok(first_free(DEFAULT_PORTS)
                .inspect_err(|error| tracing::warn!("the job has no status page: {error}"))
                .ok()),
        }
    }
}

/// If all `ports` are taken, the system chooses one.
fn first_free(ports: impl IntoIterator<Item = u16>) -> io::Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let mut attempts = ports.into_iter().map(bind);
    attempts
        .find(|bound| !matches!(bound, Err(error) if error.kind() == ErrorKind::AddrInUse))
        .unwrap_or_else(|| bind(0))
}

/// The Host headers that are answered. Any web site can point a name of its own at this machine,
/// and then read from it through a visitor's browser, so names must be known.
pub(super) struct Hosts {
    pub is_on_loopback: bool,
    pub names: Vec<String>,
}

impl Hosts {
    pub fn allow(&self, header: &[u8]) -> bool {
        let Ok(authority) = Authority::try_from(header) else {
            return false;
        };
        let host = authority.host();
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            _ if header.contains(&b'@') => false,
            Ok(address) if address.is_loopback() || !self.is_on_loopback => true,
            _ => (self.names.iter().map(String::as_str))
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_found_even_if_all_usual_ones_are_taken() {
        let taken = first_free([]).unwrap();
        let port = taken.local_addr().unwrap().port();
        let found = first_free([port]).unwrap().local_addr().unwrap();
        assert!(found.ip().is_loopback() && found.port() != port);
    }

    #[test]
    fn addresses_are_read_in_their_usual_forms() {
        let at = |address: &str| Ok(Listen::At(address.parse().unwrap()));
        assert_eq!("9100".parse(), at("127.0.0.1:9100"));
        assert_eq!("LocalHost:9100".parse(), at("127.0.0.1:9100"));
        assert_eq!("[::1]:80".parse(), at("[::1]:80"));
        assert_eq!("FALSE".parse(), Ok(Listen::Off));
        for wrong in ["", ":9100", "127.0.0.1", "70000", "example.test:80"] {
            assert!(wrong.parse::<Listen>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn only_known_names_are_answered() {
        let hosts = |is_on_loopback| Hosts {
            is_on_loopback,
            names: vec!["jobs.test".to_owned()],
        };
        for known in ["localhost", "127.0.0.1:1", "[::1]:4040", "Jobs.Test:80"] {
            assert!(hosts(true).allow(known.as_bytes()), "{known}");
        }
        for other in [
            "",
            "a.test",
            "localhost.a.test",
            "127.0.0.1.a.test",
            "a@localhost",
        ] {
            assert!(!hosts(false).allow(other.as_bytes()), "{other}");
        }
        assert!(hosts(false).allow(b"192.0.2.1:4040"));
        assert!(!hosts(true).allow(b"192.0.2.1:4040"));
    }
}
