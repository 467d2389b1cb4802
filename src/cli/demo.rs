//! `panewise demo`: the word count job on librdkafka's embedded broker, with a feed of lines.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord};

use crate::job::Job;
use crate::runtime::{Document, JobHandle, init_logging};
use crate::{Error, Result};

const JOB: &str = include_str!("../../config/word-count.toml");
const TOPIC: &str = "lines";
/// Few enough that a typed word makes the rows shown, and slow enough that it can lead.
const WORDS: [&str; 6] = ["kafka", "window", "slide", "pane", "rust", "stream"];
const LINE_EVERY: Duration = Duration::from_millis(400);

pub(super) fn run() -> Result<()> {
    let cluster = MockCluster::new(1).map_err(Error::failed)?;
    cluster.create_topic(TOPIC, 2, 1).map_err(Error::failed)?;
    let address = cluster.bootstrap_servers();
    let sets = [
        ("sources.lines.brokers", &*address),
        ("sources.lines.start", "earliest"),
        ("checkpoint", "false"),
        ("dead_letters.type", "console"),
        ("report_interval", "1m"),
    ];
    let document = Document::parse(
        None,
        JOB,
        &sets.map(|(key, value)| (key.to_owned(), value.to_owned())),
    )?;
    let Job {
        settings, graph, ..
    } = Job::read(&document, "demo")?;
    init_logging(settings.log_format);
    super::say(format!(
        "Counting the words of the last 10 seconds, every 2 seconds. Ctrl-C stops.\n\
         The embedded broker is at {address}. Type lines into it from another terminal:\n\n    \
         kcat -P -b {address} -t {TOPIC}\n"
    ));

    let producer = ClientConfig::new()
        .set("bootstrap.servers", &address)
        .create()
        .map_err(Error::failed)?;
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(move || feed(&producer, &ended));
        let job = JobHandle::start(graph, settings, true)?;
        if let Some(page) = job.status_address() {
            super::say(format!("Watch the job in a browser, at http://{page}\n"));
        }
        job.wait()
    })
}

fn feed(producer: &BaseProducer, ended: &Receiver<()>) {
    while ended.recv_timeout(LINE_EVERY) == Err(RecvTimeoutError::Timeout) {
        // The lesser of two draws makes the first words the most common.
        let word = || WORDS[fastrand::usize(..WORDS.len()).min(fastrand::usize(..WORDS.len()))];
        let line = [word(), word(), word()].join(" ");
        if let Err((error, _)) = producer.send(BaseRecord::<(), _>::to(TOPIC).payload(&line)) {
            tracing::warn!("the demo's feed could not send a line: {error}");
        }
        producer.poll(Duration::ZERO);
    }
}
