//! A real schema registry, and a small stand-in that can be secured and taken down.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use reqwest::Method;
use reqwest::blocking::Client;

use super::{HANG_DEADLINE, Identity, Record, Value, json};

const REGISTRY_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/registry.sh");

impl Record {
    /// A record for partition 0, as a registry's clients write it.
    pub fn framed(schema_id: u32, value: &[u8]) -> Self {
        Self::new([&[0][..], &schema_id.to_be_bytes(), value].concat())
    }
}

/// Apicurio Registry, for one test.
pub struct Registry {
    pub url: String,
    /// Ends the registry when its stdin closes, so also when the test runner is interrupted.
    janitor: Child,
}

impl Registry {
    pub fn start() -> Self {
        // It lets go of the pipe, so that a registry which fails to start ends the log.
        let script = "trap '' INT; \"$0\" 0 & exec >&-; read -r _; kill -KILL $!";
        let mut janitor = Command::new("bash")
            .args(["-c", script, REGISTRY_SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(janitor.stdout.take().unwrap()).lines();
        let address = log.by_ref().map(Result::unwrap).find_map(|line| {
            eprintln!("  registry | {line:.300}");
            Some(line.split_once("Listening on: ")?.1.trim().to_owned())
        });
        std::thread::spawn(move || log.map_while(Result::ok).count());
        let url = address.expect("the registry did not start") + "/apis/ccompat/v6";
        Self { url, janitor }
    }

    /// Gives the id of the schema that `request` describes.
    pub fn register(&self, subject: &str, request: Value) -> u32 {
        let answer = self.ask(
            Method::POST,
            &format!("subjects/{subject}/versions"),
            request,
        );
        answer["id"].as_u64().unwrap() as u32
    }

    /// The id and the schema of a subject's latest version.
    pub fn latest(&self, subject: &str) -> (u32, Value) {
        let path = format!("subjects/{subject}/versions/latest");
        let answer = self.ask(Method::GET, &path, Value::Null);
        let schema = serde_json::from_str(super::text(&answer, "schema")).unwrap();
        (answer["id"].as_u64().unwrap() as u32, schema)
    }

    pub fn demand_compatibility(&self, subject: &str) {
        let level = json!({"compatibility": "BACKWARD"});
        self.ask(Method::PUT, &format!("config/{subject}"), level);
    }

    #[track_caller]
    fn ask(&self, method: Method, path: &str, body: Value) -> Value {
        let client = Client::builder().no_proxy().timeout(HANG_DEADLINE);
        let mut request = (client.build().unwrap()).request(method, format!("{}/{path}", self.url));
        if !body.is_null() {
            request = (request.header("Content-Type", "application/json")).body(body.to_string());
        }
        let answer = request.send().unwrap();
        let (status, text) = (answer.status(), answer.text().unwrap());
        assert!(status.is_success(), "{path} gave {status}: {text}");
        serde_json::from_str(&text).unwrap()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // Waiting closes the janitor's stdin first.
        let _ = self.janitor.wait();
    }
}

/// How a [`StandInRegistry`] treats requests.
#[derive(Clone, Copy, Default)]
pub enum Health {
    #[default]
    Up,
    HangsUp,
    /// Answers everything with this status, as a proxy before it might.
    Answers(u16),
}

#[derive(Default)]
struct Contents {
    health: Health,
    /// Ids start at 1.
    schemas: Vec<String>,
}

/// Follows the documented API as far as getting a schema by its id, and registering one.
pub struct StandInRegistry {
    pub address: String,
    contents: Arc<Mutex<Contents>>,
}

impl StandInRegistry {
    pub fn start() -> Self {
        Self::serve(None, None)
    }

    /// Speaks TLS as `identity`, and demands this `user:password`.
    pub fn secured(identity: &Identity, login: &str) -> Self {
        let [certificate, key] = [&identity.certificate, &identity.key].map(std::fs::read);
        let identity = native_tls::Identity::from_pkcs8(&certificate.unwrap(), &key.unwrap());
        let tls = native_tls::TlsAcceptor::new(identity.unwrap()).unwrap();
        Self::serve(Some(tls), Some(format!("Basic {}", STANDARD.encode(login))))
    }

    fn serve(tls: Option<native_tls::TlsAcceptor>, login: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            address: listener.local_addr().unwrap().to_string(),
            contents: Arc::default(),
        };
        let contents = registry.contents.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let login = login.as_deref();
                match &tls {
                    None => answer(stream, login, &contents),
                    Some(tls) => {
                        (tls.accept(stream).ok()).and_then(|s| answer(s, login, &contents))
                    }
                };
            }
        });
        registry
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn add(&self, schema: &str) -> u32 {
        self.contents.lock().add(schema)
    }

    pub fn set(&self, health: Health) {
        self.contents.lock().health = health;
    }
}

impl Contents {
    fn add(&mut self, schema: &str) -> u32 {
        if !self.schemas.iter().any(|known| known == schema) {
            self.schemas.push(schema.to_owned());
        }
        1 + self.schemas.iter().position(|s| s == schema).unwrap() as u32
    }

    fn route(&mut self, path: &str, body: &[u8]) -> (u16, Value) {
        let missing = |code: u32| (404, json!({"error_code": code, "message": "Not found"}));
        match path.split('/').collect::<Vec<_>>()[1..] {
            ["schemas", "ids", id] => {
                let schema = (self.schemas).get(id.parse::<usize>().unwrap().wrapping_sub(1));
                schema.map_or(missing(40403), |schema| (200, json!({"schema": schema})))
            }
            ["subjects", _] => missing(40401),
            ["subjects", _, "versions"] => {
                let request = serde_json::from_slice(body).unwrap();
                (
                    200,
                    json!({"id": self.add(super::text(&request, "schema"))}),
                )
            }
            _ => missing(404),
        }
    }
}

fn answer(
    stream: impl Read + Write,
    login: Option<&str>,
    contents: &Mutex<Contents>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
    };
    let mut body = vec![0; header("content-length").map_or(0, |size| size.parse().unwrap())];
    stream.read_exact(&mut body).ok()?;
    let mut contents = contents.lock();
    let (status, json) = match contents.health {
        Health::HangsUp => return None,
        Health::Answers(status) => (status, json!("from a proxy")),
        Health::Up if header("authorization") != login => (401, json!({"error_code": 401})),
        Health::Up => contents.route(head.first()?.split(' ').nth(1)?, &body),
    };
    let size = json.to_string().len();
    let reply =
        format!("HTTP/1.1 {status} \r\nContent-Length: {size}\r\nConnection: close\r\n\r\n{json}");
    stream.get_mut().write_all(reply.as_bytes()).ok()
}
