//! Mistakes in a typed job, and failures of the program's own code.

use panewise::sink::{Commit, Outcome, Sink, SinkOpening};
use panewise::source::{Opening, Partition, Polled, Position, Source};
use panewise::testing::TestDriver;
use panewise::{DStream, Error, Feed, StreamingContext, Text, Until, seconds};

use crate::harness::typed::{from_start, settings};
use crate::harness::{Record, Topic};

/// Runs a job that only a failure can end, and returns that.
fn failure_of(job: impl FnOnce(&StreamingContext, DStream<Text>)) -> String {
    let (topic, folder) = (Topic::new(1), tempfile::tempdir().unwrap());
    topic.send_records(["a", "a"].map(Record::new));
    let ssc = StreamingContext::with_settings(settings(folder.path(), Until::Stopped));
    job(&ssc, ssc.stream("lines", Feed::text(from_start(&topic))));
    ssc.start().unwrap().wait().unwrap_err().to_string()
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_panic_in_a_function_stops_the_job_and_names_its_operator() {
    let at = |operator: &str| format!("`{operator} at {}:", file!());
    let failure = failure_of(|_, lines| {
        lines
            .filter(|_| true)
            .map(|_| -> u8 { panic!("boom") })
            .print()
    });
    assert_says(&failure, &[&at("map"), "boom"]);
    let failure = failure_of(|_, lines| {
        lines
            .map(|word| (word, 1))
            .reduce_by_key(|_, _| panic!("boom"))
            .print()
    });
    assert_says(&failure, &["reduce_by_key", "boom"]);
    let failure = failure_of(|_, lines| {
        lines
            .count_by_value()
            .update_state_by_key::<u8>(|_, _| panic!("boom"))
            .print()
    });
    assert_says(&failure, &[&at("update_state_by_key"), "boom"]);
    let failure = failure_of(|_, lines| lines.foreach_partition(|_| Err("refused".into())));
    assert_says(&failure, &[&at("foreach_partition"), "refused"]);
}

/// A source, its one partition, and a sink, that panic once they are put to work.
struct Broken;

impl Source for Broken {
    fn open(&mut self, _: &Opening) -> panewise::Result<Vec<Box<dyn Partition>>> {
        Ok(vec![Box::new(Broken)])
    }
}

impl Partition for Broken {
    fn name(&self) -> String {
        "only".to_owned()
    }

    fn poll(&mut self) -> panewise::Result<Polled> {
        panic!("boom")
    }

    fn offset(&self) -> i64 {
        0
    }

    fn position(&self) -> Position {
        Position::default()
    }
}

impl Sink for Broken {
    fn destination(&self) -> String {
        "nowhere".to_owned()
    }

    fn open(&mut self, _: &SinkOpening) -> panewise::Result<u64> {
        Ok(0)
    }

    fn commit(&mut self, _: &Commit<'_>) -> panewise::Result<Outcome> {
        panic!("boom")
    }
}

#[test]
fn a_panic_in_a_source_or_a_sink_stops_the_job_and_names_it() {
    let failure = failure_of(|ssc, _| ssc.stream("sensor", Feed::text(Broken)).foreach(|_| Ok(())));
    assert_says(&failure, &["sensor", "boom"]);
    assert_says(
        &failure_of(|_, lines| lines.sink("archive", Broken)),
        &["archive", "boom"],
    );
}

#[test]
fn every_mistake_is_reported_at_the_start_with_its_operator_and_line() {
    let mut driver = TestDriver::new(seconds(2));
    let (source, elsewhere) = (
        driver.source(1),
        StreamingContext::with_settings(driver.settings.clone()),
    );
    let error = driver.start(|ssc| {
        let pairs = ssc.stream("pairs", Feed::<(u8, u8)>::json(source.clone()));
        pairs.window(seconds(3), seconds(2));
        pairs.join(&pairs.window(seconds(4), seconds(4)));
        pairs.union(&elsewhere.stream("other", Feed::json(source.clone())));
        pairs.reduce_by_key(u8::max).keep_empty_keys();
        pairs.count().parallelism(2);
        pairs.coalesce(0, false);
        pairs
            .map_with_state(|_, _, state| state.get().copied() as Option<u8>)
            .expire_every(seconds(1));
        pairs.sql::<(u8,)>("SELECT missing FROM batch");
        pairs.sql::<(u8, u8)>("SELECT count(*) FROM batch");
    });
    let Err(Error::Invalid(problems)) = error else {
        panic!("{error:?}")
    };
    let operators: Vec<_> = problems
        .iter()
        .filter_map(|problem| problem.key.as_deref())
        .collect();
    assert_eq!(
        operators,
        [
            "window",
            "join",
            "union",
            "keep_empty_keys",
            "parallelism",
            "coalesce",
            "expire_every",
            "sql",
            "sql"
        ]
    );
    assert!(
        problems
            .iter()
            .all(|problem| problem.file == Some(file!().into()))
    );
    assert!(problems.is_sorted_by(|a, b| a.line < b.line));
}

#[test]
fn collect_past_its_limit_stops_the_job_and_points_to_text_files() {
    let mut driver = TestDriver::new(seconds(1));
    let source = driver.source(1);
    let job = |ssc: &StreamingContext| {
        let numbers = ssc
            .stream("sizes", Feed::<u32>::json(source.clone()))
            .flat_map(|size| 0..size);
        numbers.foreach_rdd(|rdd, _| Ok(rdd.collect().map(drop)?));
    };
    driver.start(job).unwrap();
    source.send_json(0, [1_000_001]);
    assert_says(
        &driver.advance(seconds(1)).unwrap_err().to_string(),
        &["foreach_rdd", "save_as_text_files"],
    );
}
