//! A certificate authority, and what it has signed.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// Stands in for the system's configuration, whose default extensions differ between machines.
const CONFIGURATION: &str = "\
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[server]
basicConstraints = CA:FALSE
extendedKeyUsage = serverAuth
subjectAltName = DNS:localhost, IP:127.0.0.1
[misnamed]
basicConstraints = CA:FALSE
extendedKeyUsage = serverAuth
subjectAltName = DNS:elsewhere.invalid
[client]
basicConstraints = CA:FALSE
extendedKeyUsage = clientAuth
";

/// A certificate and its private key (PKCS #8, not encrypted), as PEM files.
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// PEM files in a folder that only this user can read, deleted when dropped.
pub struct Certificates {
    /// Has signed `server`, `misnamed` and `client`.
    pub ca: PathBuf,
    /// Has signed none of them.
    pub unrelated_ca: PathBuf,
    /// For `localhost` and `127.0.0.1`.
    pub server: Identity,
    /// For a server of another name.
    pub misnamed: Identity,
    /// Its common name is `client`.
    pub client: Identity,
    _folder: TempDir,
}

impl Certificates {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let at = folder.path();
        std::fs::write(at.join("openssl.cnf"), CONFIGURATION).unwrap();
        let authority = |name| issue(at, name, "-extensions authority").certificate;
        let signed = |name| {
            let options = format!("-extensions {name} -CA ca.crt -CAkey ca.key");
            issue(at, name, &options)
        };
        Self {
            ca: authority("ca"),
            unrelated_ca: authority("unrelated-ca"),
            server: signed("server"),
            misnamed: signed("misnamed"),
            client: signed("client"),
            _folder: folder,
        }
    }
}

fn issue(folder: &Path, name: &str, options: &str) -> Identity {
    let arguments = format!(
        "req -x509 -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
         -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
    );
    let output = Command::new("openssl")
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .expect("this test needs openssl; scripts/install-tools.sh installs it");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "openssl {arguments}: {errors}");
    Identity {
        certificate: folder.join(format!("{name}.crt")),
        key: folder.join(format!("{name}.key")),
    }
}
