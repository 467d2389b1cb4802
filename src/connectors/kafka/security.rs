//! Mistakes in TLS and SASL properties that librdkafka lets pass, or does not explain.
//!
//! No message here quotes a value, since a key may have been put where its path belongs.

use std::collections::BTreeMap;

use crate::connectors::tls;
use crate::{Error, Result};

const PROTOCOL: &str = "security.protocol";
/// Those that work without a library from the system, and without a callback.
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

pub(super) const CHECK_PROTOCOL: &str = ". If the broker is up, check security.protocol";

/// A cause and a hint.
pub(crate) type Mistake = (String, &'static str);

/// What to use in place of a property that only Java's client has.
pub(super) fn instead_of(key: &str) -> Option<&'static str> {
    match key {
        "sasl.jaas.config" => Some("sasl.username and sasl.password"),
        _ if key.starts_with("ssl.truststore.") => Some("ssl.ca.location, with a PEM file"),
        _ => None,
    }
}

/// Whether the `value` of `key` is the path of a file or a folder.
pub(crate) fn is_path(key: &str, value: &str) -> bool {
    key.starts_with("ssl.") && key.ends_with(".location") && !["", "probe"].contains(&value)
}

/// Checks what no one property shows by itself.
pub(crate) fn check(brokers: &str, properties: &BTreeMap<String, String>) -> Result<(), Mistake> {
    if brokers.contains('@') {
        return Err((
            "a broker's address cannot hold a user or a password".to_owned(),
            "set the properties sasl.username and sasl.password instead",
        ));
    }
    let get = |key: &str| properties.get(key).map(String::as_str);
    let Some(protocol) = get(PROTOCOL) else {
        let is_security = |key: &&String| key.starts_with("ssl.") || key.starts_with("sasl.");
        return properties.keys().find(is_security).map_or(Ok(()), |key| {
            Err((
                format!("without `{PROTOCOL}`, `{key}` is ignored and nothing is encrypted"),
                "set security.protocol to \"ssl\" or \"sasl_ssl\"",
            ))
        });
    };
    if !protocol.to_lowercase().starts_with("sasl") {
        return Ok(());
    }
    let mechanism = get("sasl.mechanism").or(get("sasl.mechanisms"));
    if !mechanism.is_some_and(|name| MECHANISMS.contains(&name)) {
        return Err((
            "`sasl.mechanism` is missing, or not one that is supported".to_owned(),
            "use \"PLAIN\", \"SCRAM-SHA-256\" or \"SCRAM-SHA-512\"",
        ));
    }
    let is_missing = |key: &&str| get(key).is_none_or(str::is_empty);
    match ["sasl.username", "sasl.password"]
        .into_iter()
        .find(is_missing)
    {
        Some(key) => Err((format!("SASL needs `{key}`"), "add it to the properties")),
        None => Ok(()),
    }
}

/// OpenSSL's own word for a missing file is "BIO lib".
pub(super) fn check_files(properties: &BTreeMap<String, String>) -> Result<()> {
    let uses_tls = (properties.get(PROTOCOL)).is_some_and(|p| p.to_lowercase().ends_with("ssl"));
    let mut paths = (properties.iter()).filter(|(key, value)| uses_tls && is_path(key, value));
    paths.try_for_each(|(key, path)| match std::fs::File::open(path) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::Failed(format!(
            "the file of `{key}` cannot be read: {error}"
        ))),
    })
}

/// librdkafka calls it a failure to authenticate when a broker goes away in mid-handshake.
pub(super) fn is_lost_handshake(reason: &str) -> bool {
    reason.contains("mechanism handshake failed: Local:")
}

/// What to look at, if librdkafka's `reason` does not say or says only half.
pub(super) fn advice(reason: &str) -> &'static str {
    if reason.contains("certificate verify failed") {
        ". The certificate must also be in date, and name the broker's host"
    } else if reason.contains("alert") && tls::is_refusal(reason) {
        ". The broker may want a client certificate, or another one: see ssl.certificate.location"
    } else if reason.contains("Disconnected") && reason.contains("SSL_HANDSHAKE") {
        CHECK_PROTOCOL
    } else {
        ""
    }
}
