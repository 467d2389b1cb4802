//! The typed API on a real broker, with actors and the wall clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::channel;

use panewise::testing::Batches;
use panewise::{
    DStream, EventTime, Feed, FileFormat, FileSink, KafkaSink, Mode, StoredData, StreamingContext,
    Text, Time, Until, WallClock, seconds,
};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde::{Deserialize, Serialize};

use crate::harness::typed::{from_start, settings};
use crate::harness::{
    Broker, HANG_DEADLINE, OutputFolder, Record, START, Topic, Value, assert_same_rows, json,
};

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    id: i64,
    ts: Time,
    text: Text,
}

/// 20 seconds of lines, dealt over the partitions by their ids.
fn send_lines(topic: &Topic) -> Vec<Line> {
    let line = |id: i64| Line {
        id,
        ts: START + id * 10,
        text: format!("w{} w{} all", id % 7, id / 300).into(),
    };
    let lines: Vec<_> = (0..2000).map(line).collect();
    topic.send_records(lines.iter().map(|line| Record {
        partition: line.id as i32 % topic.partitions,
        ..Record::new(json!(line).to_string())
    }));
    lines
}

/// Each window's words, with the ids of their lines in the order of batch, partition and offset.
fn naive_windows(mut lines: Vec<Line>, partitions: i32) -> Windows<Vec<i64>> {
    lines.sort_by_key(|line| (line.ts / 1000, line.id % i64::from(partitions), line.id));
    let mut windows = Windows::<Vec<i64>>::new();
    for line in lines {
        for end in (1..=4).map(|slide| (line.ts / 2000 + slide) * 2000) {
            line.text
                .clone()
                .words()
                .for_each(|word| windows.entry((end, word)).or_default().push(line.id));
        }
    }
    windows
}

type Windows<V> = BTreeMap<(Time, Text), V>;

fn by_window<V: StoredData>(batches: &Batches<(Text, V)>) -> Windows<V> {
    let mut windows = Windows::new();
    for (end, rows) in batches.take() {
        for (word, value) in rows {
            assert!(
                windows.insert((end, word), value).is_none(),
                "a key came twice at {end}"
            );
        }
    }
    windows
}

#[test]
fn word_counts_match_a_naive_count_at_any_partitions_and_parallelism() {
    for partitions in [1, 8] {
        let topic = Topic::new(partitions);
        let expected = naive_windows(send_lines(&topic), partitions);
        let counts: Windows<usize> = expected
            .iter()
            .map(|(key, ids)| (key.clone(), ids.len()))
            .collect();
        for parallelism in [1, 2, 5] {
            let folder = tempfile::tempdir().unwrap();
            let mut settings = settings(folder.path(), Until::Drained);
            settings.parallelism = parallelism;
            let ssc = StreamingContext::with_settings(settings);
            let feed = Feed::json(from_start(&topic))
                .event_time(EventTime::default(), |line: &Line| line.ts);
            let words = ssc
                .stream("lines", feed)
                .flat_map(|line| line.text.words().map(move |word| (word, line.id)));
            let (window, slide, ones) = (seconds(8), seconds(2), words.map_values(|_| 1));
            let [plain, inverse] = [(); 2].map(|()| Batches::new());
            let [joined, grouped] = [(); 2].map(|()| Batches::new());
            plain.capture(&ones.reduce_by_key_and_window(|a, b| a + b, window, slide));
            inverse.capture(&ones.reduce_by_key_and_window_with_inverse(
                |a, b| a + b,
                |a, b| a - b,
                window,
                slide,
            ));
            joined.capture(&words.map_values(|id| vec![id]).reduce_by_key_and_window(
                |a, b| [a, b].concat(),
                window,
                slide,
            ));
            grouped.capture(&words.window(window, slide).group_by_key());
            ssc.start().unwrap().wait().unwrap();

            let place = format!("{partitions} partitions at parallelism {parallelism}");
            assert!(by_window(&plain) == counts, "plain, {place}");
            assert!(by_window(&inverse) == counts, "with an inverse, {place}");
            assert!(by_window(&joined) == expected, "order-dependent, {place}");
            assert!(by_window(&grouped) == expected, "grouped, {place}");
        }
    }
}

fn texts(ssc: &StreamingContext, topic: &Topic) -> DStream<Text> {
    ssc.stream("lines", Feed::text(from_start(topic)))
}

#[tokio::test]
async fn a_job_runs_inside_a_tokio_program() {
    let (topic, folder) = (Topic::new(3), tempfile::tempdir().unwrap());
    topic.send_records(["a", "b"].map(Record::new));
    for blocks in [false, true] {
        let ssc = StreamingContext::with_settings(settings(
            &folder.path().join(blocks.to_string()),
            Until::End,
        ));
        let partitions = Batches::new();
        partitions.capture(&texts(&ssc, &topic).glom());
        let job = ssc.start().unwrap();
        if blocks { job.wait() } else { job.await }.unwrap();
        let batches = partitions.take();
        assert!(batches.iter().all(|(_, partitions)| partitions.len() == 3));
        assert_eq!(
            Vec::from_iter(batches.into_iter().flat_map(|(_, all)| all.concat())),
            ["a", "b"]
        );
    }
}

#[test]
fn records_expose_their_key_headers_partition_offset_and_timestamp() {
    let (topic, folder) = (Topic::new(2), tempfile::tempdir().unwrap());
    topic.send_records([Record {
        partition: 1,
        ..Record::new("bare")
    }]);
    let producer: BaseProducer = Broker::shared().client_config().create().unwrap();
    let headers = [("trace", Some("t1")), ("trace", Some("")), ("null", None)];
    let add = |all: OwnedHeaders, (key, value)| all.insert(Header::<&str> { key, value });
    let record = BaseRecord::to(&topic.name)
        .partition(1)
        .key("k")
        .payload("v")
        .timestamp(START);
    producer
        .send(record.headers(headers.into_iter().fold(OwnedHeaders::new(), add)))
        .unwrap();
    producer.flush(HANG_DEADLINE).unwrap();

    let (ssc, batches) = (
        StreamingContext::with_settings(settings(folder.path(), Until::End)),
        Batches::new(),
    );
    batches.capture(&ssc.stream("records", Feed::records(from_start(&topic))));
    ssc.start().unwrap().wait().unwrap();

    let records: Vec<_> = batches
        .take()
        .into_iter()
        .flat_map(|(_, rows)| rows)
        .collect();
    let [bare, full] = &records[..] else {
        panic!("{records:?}")
    };
    assert_eq!((&bare.key, bare.headers.len(), bare.offset), (&None, 0, 0));
    assert_eq!(
        (&*full.topic, full.partition, full.offset, full.timestamp),
        (&*topic.name, 1, 1, Some(START))
    );
    assert_eq!(
        (full.key.as_deref(), &*full.value),
        (Some(&b"k"[..]), &b"v"[..])
    );
    assert_eq!(
        full.headers,
        headers.map(|(name, value)| (name.into(), value.map(Vec::from)))
    );
}

#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    word: Text,
    times: i64,
}

#[test]
fn sinks_get_each_row_once_and_state_goes_on_across_a_restart() {
    let (input, output, folder) = (Topic::new(2), Topic::new(2), tempfile::tempdir().unwrap());
    let formats = [
        ("json", FileFormat::Json),
        ("csv", FileFormat::Csv),
        ("parquet", FileFormat::Parquet),
    ];
    let mut settings = settings(folder.path(), Until::End);
    for (words, parallelism) in [(["a", "b", "a"], 2), (["c", "a", "b"], 3)] {
        input.send_records(words.map(Record::new));
        settings.parallelism = parallelism;
        let ssc = StreamingContext::with_settings(settings.clone());
        let seen = texts(&ssc, &input)
            .map(|word| (word, ()))
            .map_with_state(|word, _, state| {
                let times = state.get_or_insert(0);
                *times += 1;
                [Seen {
                    word: word.clone(),
                    times: *times,
                }]
            });
        let kafka = KafkaSink::new(Broker::shared().address, &output.name);
        seen.keyed_sink("kafka", kafka, Mode::Append, |seen| seen.word.clone());
        for (name, format) in formats {
            seen.sink(name, FileSink::new(folder.path().join(name), format));
        }
        ssc.start().unwrap().wait().unwrap();
    }

    let expected = [("a", 1), ("a", 2), ("a", 3), ("b", 1), ("b", 2), ("c", 1)];
    let rows = |number: fn(i64) -> Value| {
        expected.map(|(word, times)| json!({"word": word, "times": number(times)}))
    };
    let files = |name: &str| OutputFolder(folder.path().join(name)).rows();
    assert_same_rows(&output.rows(), &rows(Value::from));
    assert_eq!(output.latest_by_key()["a"]["times"], 3);
    assert_same_rows(&files("json"), &rows(Value::from));
    assert_same_rows(&files("parquet"), &rows(Value::from));
    assert_same_rows(&files("csv"), &rows(|times| times.to_string().into()));
}

#[test]
fn a_wall_clock_that_steps_back_and_forward_repeats_no_window_and_loses_no_record() {
    let (topic, folder) = (Topic::new(2), tempfile::tempdir().unwrap());
    let (mut settings, skew) = (
        settings(folder.path(), Until::Stopped),
        Arc::new(AtomicI64::new(0)),
    );
    let skewed = skew.clone();
    settings.wall_clock = WallClock::new(move || {
        jiff::Timestamp::now().as_millisecond() + skewed.load(Ordering::SeqCst)
    });
    let ssc = StreamingContext::with_settings(settings);
    let ((read, reads), (fired, firings), lines) = (channel(), channel(), texts(&ssc, &topic));
    lines.foreach(move |_| Ok(read.send(())?));
    let counts = lines.count_by_window(seconds(2), seconds(1));
    counts.foreach_rdd(move |rdd, time| Ok(fired.send((time, rdd.collect()?[0]))?));
    let job = ssc.start().unwrap();

    let mut windows: Vec<(Time, u64)> = Vec::new();
    let total = |windows: &[(Time, u64)]| windows.iter().map(|(_, count)| count).sum::<u64>();
    // Each record is in two windows. None can close while the clock is behind.
    for (milliseconds, awaited) in [(0, 20), (-30_000, 0), (3_600_000, 60)] {
        skew.store(milliseconds, Ordering::SeqCst);
        topic.send_records((0..10).map(|n| Record {
            partition: n % 2,
            ..Record::new("x")
        }));
        (0..10).for_each(|_| reads.recv_timeout(HANG_DEADLINE).unwrap());
        while total(&windows) < awaited {
            windows.push(firings.recv_timeout(HANG_DEADLINE).unwrap());
        }
    }
    job.stop();
    job.wait().unwrap();
    windows.extend(firings.try_iter());

    assert_eq!(total(&windows), 60);
    assert!(
        windows.is_sorted_by(|a, b| a.0 < b.0),
        "a window was repeated"
    );
    assert!(windows[windows.len() - 1].0 - windows[0].0 >= 3_600_000);
}
