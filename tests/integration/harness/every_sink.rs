//! A job that writes to every kind of sink, on servers of its own, for tests that disturb it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::load::Sent;
use super::*;

pub struct EverySink {
    pub job: Job,
    pub input: Topic,
    pub copies_topic: Topic,
    totals_topic: Topic,
    pub broker: PrivateBroker,
    pub postgres: PrivatePostgres,
    pub redis: Redis,
}

pub fn number_from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn file_keys(stream: &str, path: &str, format: &str) -> Value {
    json!({"type": "file", "from": stream, "path": path, "format": format, "roll": "500ms"})
}

impl EverySink {
    pub fn start() -> Self {
        let broker = PrivateBroker::start();
        let (postgres, redis) = (PrivatePostgres::start(), Redis::durable());
        let database = &postgres.database;
        let (input, totals_topic, copies_topic) =
            (broker.topic(4), broker.topic(2), broker.topic(2));
        let job = Job::by_event_time(&input)
            // The producer may come back to one partition long before another.
            .with("sources.events.event_time.idle", "1h")
            .with("report_interval", "1h")
            .totals(10, 2)
            .kafka_sink(&totals_topic)
            .with(
                "sinks.totals_files",
                file_keys("results", "totals", "parquet"),
            )
            .with("streams.copies.sql", COPY_SQL)
            .with("sinks.copies_topic", copies_topic.sink_keys())
            .with("sinks.copies_topic.from", "copies")
            .with("sinks.copies_files", file_keys("copies", "copies", "json"))
            .with("sinks.copies_table", database.sink_keys("copies"))
            .with("sinks.copies_table.from", "copies")
            .with("sinks.copies_stream", redis.sink_keys("stream", "copies"))
            .with("sinks.copies_stream.from", "copies")
            .with(
                "sinks.totals_table",
                keyed(database.sink_keys("totals"), "upsert", &["until", "item"]),
            )
            .with(
                "sinks.totals_hashes",
                keyed(
                    redis.sink_keys("hash", "totals:"),
                    "upsert",
                    &["until", "item"],
                ),
            )
            .with(
                "streams.top",
                json!({"window": "10s", "slide": "2s", "sql": TOP_SQL}),
            )
            .with(
                "sinks.top_table",
                keyed(database.sink_keys("top"), "mirror", &["item"]),
            )
            .with("sinks.top_table.from", "top")
            .with(
                "sinks.top_set",
                keyed(redis.sink_keys("zset", "top"), "mirror", &["item"]),
            )
            .with("sinks.top_set.from", "top")
            .with("sinks.top_set.score", "total");

        Self {
            job,
            input,
            copies_topic,
            totals_topic,
            broker,
            postgres,
            redis,
        }
    }

    fn folders(&self) -> [OutputFolder; 2] {
        ["totals", "copies"].map(|name| OutputFolder(self.job.path(name)))
    }

    /// No reader ever sees half a result. `sizes` are those of the files seen so far.
    pub fn assert_nothing_half_written(&self, sizes: &mut BTreeMap<PathBuf, u64>) {
        assert!(self.redis.sorted_set("top").len() <= 3);
        for file in self.folders().iter().flat_map(OutputFolder::finished) {
            let size = file.metadata().unwrap().len();
            let first_seen = *sizes.entry(file.clone()).or_insert(size);
            assert_eq!(size, first_seen, "{} changed while in view", file.display());
        }
    }

    /// Waits for a process to end by itself, for as long as there is more output now and then.
    pub fn finish(&self, mut process: Process) {
        let mut ends = Vec::new();
        while process.runs_until("more output", |_| {
            let now = self.copies_topic.end_offsets();
            std::mem::replace(&mut ends, now) != ends
        }) {}
        process.finish().expect_exit(0);
    }

    /// For a job that has drained.
    pub fn assert_has_every_row_once(&self, sent: &Sent) {
        let Self {
            job,
            copies_topic,
            totals_topic,
            redis,
            ..
        } = self;
        let ([totals_files, copies_files], database) = (self.folders(), &self.postgres.database);
        let totals = reference::totals(&sent.events, 10, 2);
        assert_same_rows(&totals_topic.rows(), &totals);
        assert_same_rows(&totals_files.rows(), &totals);
        let copies = reference::copies(&sent.events);
        assert_same_rows(&copies_topic.rows(), &copies);
        assert_same_rows(&copies_files.rows(), &copies);
        assert_same_rows(&database.rows("copies"), &copies);
        assert_same_rows(&redis.stream("copies"), &copies);
        assert_same_rows(&database.rows("totals"), &totals);
        assert_same_rows(
            &Vec::from_iter(redis.hashes("totals:").into_values()),
            &totals,
        );
        // A drain ends with the last window that holds a row.
        let (_, last) = reference::windows(&sent.events, 10, 2).pop_last().unwrap();
        let top = reference::top(last, 3);
        assert_same_rows(&database.rows("top"), &top);
        assert_same_rows(&redis.scores("top", "item", "total"), &top);
        sent.assert_each_bad_record_is_one_dead_letter(job);
    }
}
