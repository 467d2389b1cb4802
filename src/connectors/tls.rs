//! TLS to a store or a registry. The server's certificate is always verified.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use native_tls::{Certificate, Identity, TlsConnector, TlsConnectorBuilder};

use crate::{Error, Result};

/// The PEM files of a TLS client. They are read at each connection, so they can be renewed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate and its chain.
    pub certificate: Option<PathBuf>,
    /// The certificate's private key, unencrypted, as PKCS #8.
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    pub fn connector(&self) -> Result<TlsConnector> {
        self.builder()?.build().map_err(Error::failed)
    }

    pub fn builder(&self) -> Result<TlsConnectorBuilder> {
        let mut builder = TlsConnector::builder();
        builder.min_protocol_version(Some(native_tls::Protocol::Tlsv12));
        if let Some(file) = &self.ca {
            let roots = Certificate::stack_from_pem(&read(file)?).map_err(at(file))?;
            if roots.is_empty() {
                return Err(at(file)("it holds no PEM certificate"));
            }
            builder.disable_built_in_roots(true);
            for root in roots {
                builder.add_root_certificate(root);
            }
        }
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => drop(builder.identity(identity(certificate, key)?)),
            (None, None) => {}
            _ => {
                return Err(Error::failed(
                    "a client certificate and its key must be given together",
                ));
            }
        }
        Ok(builder)
    }
}

fn identity(certificate: &Path, key: &Path) -> Result<Identity> {
    Identity::from_pkcs8(&read(certificate)?, &read(key)?).map_err(|cause| {
        Error::Failed(format!(
            "{} and {} are not a PEM certificate and an unencrypted PKCS #8 key, which \
             `openssl pkey` writes: {cause}",
            certificate.display(),
            key.display()
        ))
    })
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(at(file))
}

fn at<E: Display>(file: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::Failed(format!("{}: {cause}", file.display()))
}

/// Whether `cause`, the text of an error and its sources, says that one side refused the other's
/// certificate. Trying again cannot cure that, unlike a handshake that was cut off.
///
/// The library gives OpenSSL's reasons only as text.
pub(crate) fn is_refusal(cause: &str) -> bool {
    [
        "certificate verify failed",
        "alert certificate",
        "alert bad certificate",
        "alert unknown ca",
        "alert handshake failure",
        "alert protocol version",
        "wrong version number",
    ]
    .iter()
    .any(|reason| cause.contains(reason))
}
