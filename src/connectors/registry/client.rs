//! The requests that are made of a registry, and what each kind of answer means.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::connectors::address::Address;
use crate::connectors::tls::{self, TlsFiles};
use crate::{AvroSchema, Error, Result};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 8 << 20;
const MAX_REFERENCES: usize = 500;
const MAX_MESSAGE_CHARS: usize = 1000;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The way to a schema registry that has Confluent's API.
///
/// ```
/// use panewise::SchemaRegistry;
///
/// let registry = SchemaRegistry::new("https://reader:s3cret@registry.example:8081").ca_file("ca.pem");
/// assert!(!format!("{registry:?}").contains("s3cret"));
/// ```
#[derive(Clone)]
pub struct SchemaRegistry {
    url: String,
    pub(crate) password: Option<String>,
    pub(crate) tls: TlsFiles,
}

impl fmt::Debug for SchemaRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.address().map(|address| address.without_secrets());
        f.debug_tuple("SchemaRegistry").field(&url.ok()).finish()
    }
}

impl SchemaRegistry {
    /// `url` starts with `http://` or `https://`, and may hold a `user:password@`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            password: None,
            tls: TlsFiles::default(),
        }
    }

    /// Sets the password, which unlike one in the URL needs no escapes.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Trusts the authorities in this PEM file, in place of the system's.
    pub fn ca_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.tls.ca = Some(file.into());
        self
    }

    /// Shows the registry a certificate. Both files are PEM, and the key is unencrypted PKCS #8.
    pub fn client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        (self.tls.certificate, self.tls.key) = (Some(certificate.into()), Some(key.into()));
        self
    }

    /// The URL, or what is wrong with it.
    pub(crate) fn address(&self) -> Result<Address<'_>, String> {
        let address = Address::parse(&self.url)?;
        let is = |scheme| address.scheme.eq_ignore_ascii_case(scheme);
        let mistake = if !is("http") && !is("https") {
            "a registry's URL starts with http:// or https://"
        } else if is("http") && self.tls != TlsFiles::default() {
            "certificates are given, but the registry's URL does not start with https://"
        } else if address.parameters().next().is_some() {
            "a registry's URL has no parameters"
        } else if address.hosts.is_empty()
            || address.hosts.contains(',')
            || reqwest::Url::parse(&address.without_secrets()).is_err()
        {
            "a registry's URL names one host"
        } else {
            return Ok(address);
        };
        Err(mistake.to_owned())
    }

    /// Fails if no request could be made, which takes no connection to find out.
    pub(super) fn check(&self) -> Result<Address<'_>> {
        (self.address()).map_err(|cause| Error::invalid(cause, "correct the registry's URL"))
    }

    /// Runs `work` on a thread of its own, since reqwest cannot block on one of tokio's.
    pub(super) fn session<T: Send>(
        &self,
        work: impl FnOnce(&Session<'_>) -> Result<T> + Send,
    ) -> Result<T> {
        let run = || {
            let address = self.check()?;
            let client = Client::builder()
                .tls_backend_preconfigured(self.tls.connector()?)
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REQUEST_TIMEOUT)
                // The password goes to the host that the job names, and to no other.
                .redirect(redirect::Policy::none())
                .no_proxy();
            let client = client.build().map_err(Error::failed)?;
            let in_url = || Some(String::from_utf8_lossy(&address.password()?).into_owned());
            let password = self.password.clone().or_else(in_url);
            work(&Session {
                address,
                password,
                client,
            })
        };
        std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

/// The schemas that another needs, each after its own.
#[derive(Default)]
struct Needed {
    seen: BTreeSet<Reference>,
    texts: Vec<String>,
}

#[derive(Deserialize)]
struct Registration {
    id: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    error_code: u32,
    message: String,
}

pub(super) struct Session<'a> {
    address: Address<'a>,
    password: Option<String>,
    client: Client,
}

impl Session<'_> {
    /// The schema with this `id`, or why it is of no use. `None` if there is none.
    pub fn schema(&self, id: u32) -> Result<Option<Result<AvroSchema, String>>> {
        // A registry takes a larger number for a wrong path, not for an unknown id.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let Some(stored) = self.ask::<Stored>(&format!("schemas/ids/{id}"), None)? else {
            return Ok(None);
        };
        if let Some(kind) = (stored.schema_type.as_ref()).filter(|kind| *kind != "AVRO") {
            return Ok(Some(Err(format!("the schema is {kind}, not Avro"))));
        }
        let mut needed = Needed::default();
        let gathered = self.gather(&stored, &mut needed)?;
        Ok(Some(gathered.and_then(|()| {
            AvroSchema::with_references(&stored.schema, &needed.texts)
        })))
    }

    fn gather(&self, stored: &Stored, needed: &mut Needed) -> Result<Result<(), String>> {
        for reference @ Reference { subject, version } in stored.references.iter().flatten() {
            if !needed.seen.insert(reference.clone()) {
                continue;
            }
            if needed.seen.len() > MAX_REFERENCES {
                return Ok(Err(format!(
                    "the schema refers to over {MAX_REFERENCES} others"
                )));
            }
            let path = format!("{}/versions/{version}?deleted=true", subject_path(subject));
            let Some(other) = self.ask::<Stored>(&path, None)? else {
                return Ok(Err(format!(
                    "the schema refers to version {version} of `{subject}`, which is gone"
                )));
            };
            if let Err(cause) = self.gather(&other, needed)? {
                return Ok(Err(cause));
            }
            needed.texts.push(other.schema);
        }
        Ok(Ok(()))
    }

    /// The id of `schema` under `subject`. It takes the right to write only if the schema is new.
    pub fn register(&self, subject: &str, schema: &AvroSchema) -> Result<u32> {
        let (path, body) = (
            subject_path(subject),
            serde_json::json!({"schema": schema.text()}),
        );
        let post = |path: &str| self.ask::<Registration>(path, Some(body.to_string()));
        let registration = match post(&path)? {
            None => post(&format!("{path}/versions"))?,
            known => known,
        };
        (registration.map(|registration| registration.id))
            .ok_or_else(|| self.refusal("it has no place for the subject"))
    }

    /// A GET, or with a `body` a POST. Gives `None` if the registry itself says that it has no such thing.
    fn ask<T: DeserializeOwned>(&self, path: &str, body: Option<String>) -> Result<Option<T>> {
        let url = format!(
            "{}/{path}",
            self.address.without_secrets().trim_end_matches('/')
        );
        let mut request = match body {
            Some(body) => (self.client.post(url).header(CONTENT_TYPE, MEDIA_TYPE)).body(body),
            None => self.client.get(url),
        };
        let user = self.address.user();
        if user.is_some() || self.password.is_some() {
            request = request.basic_auth(user.unwrap_or_default(), self.password.as_ref());
        }
        let sent = request.header(ACCEPT, MEDIA_TYPE).send();
        let answer = sent.map_err(|error| self.unreachable(&error))?;
        let (status, mut bytes) = (answer.status(), Vec::new());
        let size = answer.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut bytes);
        if size.map_err(|error| self.unreachable(&error))? as u64 > MAX_ANSWER_BYTES {
            let limit = MAX_ANSWER_BYTES >> 20;
            return Err(self.refusal(format!(
                "its answer to /{path} is over the limit of {limit} MiB"
            )));
        }
        if status.is_success() {
            let stray = |_| self.outage(format!("its answer to /{path} is not a registry's"));
            return serde_json::from_slice(&bytes).map(Some).map_err(stray);
        }
        let complaint: Complaint = serde_json::from_slice(&bytes).unwrap_or_default();
        let words: Vec<_> = complaint.message.split_whitespace().collect();
        let message: String = words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect();
        let cause = format!("/{path} gives {status} {message}");
        match status {
            // A proxy, or a wrong path in the URL, gives 404 as well, but none of these codes.
            StatusCode::NOT_FOUND if (40401..=40403).contains(&complaint.error_code) => Ok(None),
            // Its message might repeat what it was sent.
            StatusCode::UNAUTHORIZED => Err(self.refusal(format!(
                "{status}; the user and password are wrong or missing"
            ))),
            StatusCode::NOT_FOUND | StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Err(self.outage(cause.trim_end()))
            }
            _ if status.is_server_error() => Err(self.outage(cause.trim_end())),
            _ => Err(self.refusal(cause.trim_end())),
        }
    }

    fn unreachable(&self, error: &dyn std::error::Error) -> Error {
        let causes = std::iter::successors(Some(error), |error| error.source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        match causes.iter().find(|cause| tls::is_refusal(cause)) {
            Some(cause) => Error::Failed(format!("TLS to {self} fails: {cause}")),
            None => self.outage(&causes[causes.len() - 1]),
        }
    }

    fn outage(&self, cause: impl fmt::Display) -> Error {
        Error::Outage(format!("{self} is not available: {cause}"))
    }

    fn refusal(&self, cause: impl fmt::Display) -> Error {
        Error::Failed(format!("{self} refuses the job: {cause}"))
    }
}

impl fmt::Display for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the schema registry at {}",
            self.address.without_secrets()
        )
    }
}

fn subject_path(subject: &str) -> String {
    format!("subjects/{}", utf8_percent_encode(subject, ESCAPED))
}
