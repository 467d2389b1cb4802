//! URLs that may hold a password. No message here quotes one.

use percent_encoding::percent_decode_str;

const ESCAPES: &str = "in a password, write / as %2F, ? as %3F, # as %23, @ as %40 and % as %25";

/// A URL, cut apart so that its secrets stay out of messages.
///
/// General parsers take the start of a password that holds `/`, `?` or `#` for the host and port,
/// which errors then show. This one refuses such a URL.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub scheme: &'a str,
    /// `user`, `user:password` or nothing, still percent-encoded.
    credentials: &'a str,
    /// `host` or `host:port`, or several with commas between them.
    pub hosts: &'a str,
    /// Empty, or from its `/` on.
    pub path: &'a str,
    query: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(url: &'a str) -> Result<Self, String> {
        let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
        let (scheme, rest) = (url.trim().split_once("://"))
            .filter(|(scheme, _)| is_scheme(scheme))
            .ok_or("this is not a URL")?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if rest.contains(['@', '#']) {
            return Err(format!("the URL has @ or # after its host; {ESCAPES}"));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let has_bad_port = |host| {
            (Self::host_and_port(host).1).is_some_and(|port: &str| port.parse::<u16>().is_err())
        };
        if hosts.split(',').any(has_bad_port) {
            return Err("the URL's port is not a number up to 65535".to_owned());
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        if path.contains(['&', '=']) {
            return Err("the URL's parameters must follow a ?".to_owned());
        }
        Ok(Self {
            scheme,
            credentials,
            hosts,
            path,
            query,
        })
    }

    /// Cuts one of the `hosts` in two. An IPv6 address loses its brackets.
    pub fn host_and_port(text: &str) -> (&str, Option<&str>) {
        let in_brackets = text.strip_prefix('[').and_then(|text| text.split_once(']'));
        match (in_brackets, text.split_once(':')) {
            (Some((host, "")), _) => (host, None),
            (Some((host, port)), _) => (host, Some(port.trim_start_matches(':'))),
            (None, Some((host, port))) => (host, Some(port)),
            (None, None) => (text, None),
        }
    }

    /// The URL without its user, password and parameters.
    pub fn without_secrets(&self) -> String {
        format!("{}://{}{}", self.scheme, self.hosts, self.path)
    }

    pub fn user(&self) -> Option<String> {
        let user = self.credentials.split(':').next()?;
        (!user.is_empty()).then(|| decode(user))
    }

    pub fn password(&self) -> Option<Vec<u8>> {
        let (_, password) = self.credentials.split_once(':')?;
        (!password.is_empty()).then(|| percent_decode_str(password).collect())
    }

    /// The names and values after `?`.
    pub fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        let pairs = self.query.split('&').filter(|pair| !pair.is_empty());
        pairs.map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decode(name), decode(value))
        })
    }
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_cut_off() {
        for (url, password) in [
            ("x://me:s3cret@host:1/db", Some("s3cret")),
            ("x://me:s3@c:ret@host:1/db", Some("s3@c:ret")),
            ("x://:s3%2Fcret@host:1/db", Some("s3/cret")),
            ("x://host:1/db?password=s3cret", None),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(address.without_secrets(), "x://host:1/db");
            assert_eq!(address.password(), password.map(Vec::from));
        }
    }

    #[test]
    fn a_password_is_never_taken_for_a_host() {
        for url in [
            "x://me:123/s3cret@host",
            "x://me:123?s3cret@host",
            "x://me:123#s3cret@host",
            "x://me:s3cret",
            "x://host/db&password=s3cret",
            "me:s3cret@x://host",
            "host=h password=s3cret",
        ] {
            let cause = Address::parse(url).err().expect(url);
            assert!(!cause.contains("s3cret"), "{cause}");
        }
    }
}
