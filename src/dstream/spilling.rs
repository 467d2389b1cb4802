//! Holds each kind of operator, with next to no memory, to what it gives with plenty.

use std::sync::Arc;

use crate::state::Memory;
use crate::testing::{Batches, TestDriver};
use crate::time::Time;
use crate::{DStream, EventTime, Feed, State, StreamingContext, seconds};

type Pairs = DStream<(u8, String)>;

fn concatenate(older: String, newer: String) -> String {
    older + &newer
}

/// In each, a value shows the order of the records behind it.
const JOBS: [fn(Pairs) -> Pairs; 6] = [
    |pairs| pairs.reduce_by_key_and_window(concatenate, seconds(9), seconds(1)),
    |pairs| {
        pairs
            .window(seconds(6), seconds(2))
            .reduce_by_key(concatenate)
    },
    |pairs| {
        let groups = pairs.group_by_key_and_window(seconds(20), seconds(20));
        groups.map_values(|values| values.concat())
    },
    |pairs| {
        let window = pairs.window(seconds(4), seconds(1));
        window.join(&pairs).map_values(|(old, new)| old + &new)
    },
    |pairs| {
        let window = pairs.window(seconds(5), seconds(5));
        window.map_partitions(|rows| [(0, rows.map(|(_, value)| value).collect())])
    },
    |pairs| {
        let trail = |key: &u8, value: Option<String>, state: &mut State<String>| {
            let trail = state.get_or_insert(String::new());
            trail.push_str(&value?);
            Some((*key, trail.clone()))
        };
        let window = pairs.window(seconds(2), seconds(2));
        window.map_with_state(trail).into()
    },
];

/// Runs `job` for `count` batches, with a crash in about one of `calm`. `seed` chooses the rest.
fn batches(
    job: fn(Pairs) -> Pairs,
    (seed, count, calm): (u64, usize, u8),
    memory: Arc<Memory>,
) -> Vec<(Time, Vec<(u8, String)>)> {
    let (mut driver, mut random) = (TestDriver::new(seconds(1)), fastrand::Rng::with_seed(seed));
    driver.memory = memory;
    let (source, output) = (driver.source(2), Batches::new());
    let build = |ssc: &StreamingContext| {
        output.capture(&job(ssc.stream("pairs", Feed::json(source.clone()))));
    };
    for batch in 0..count {
        if batch == 0 || random.u8(..calm) == 0 {
            driver.settings.parallelism = random.usize(1..4);
            driver.start(build).unwrap();
        }
        for partition in 0..2 {
            let count = random.usize(..8);
            let pair = |_| (random.u8(..12), format!("{};", random.u16(..)));
            source.send_json(partition, (0..count).map(pair));
        }
        driver.advance(seconds(1)).unwrap();
    }
    let mut batches = output.take();
    batches.iter_mut().for_each(|(_, rows)| rows.sort());
    batches
}

#[test]
fn snapshots_compact_state_in_shares_that_fit() {
    let jobs: [fn(Pairs) -> Pairs; 2] = [
        |pairs| pairs.reduce_by_key_and_window(concatenate, seconds(300), seconds(300)),
        |pairs| {
            let last = |_: &u8, value: Option<String>, state: &mut State<String>| {
                match value.filter(|value| !value.starts_with('1')) {
                    Some(value) => state.update(value),
                    None => drop(state.remove()),
                }
                None::<()>
            };
            pairs.map_with_state(last).state_snapshots()
        },
    ];
    for job in jobs {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::cramped(3000, vec![folder.path().to_owned()]);
        let expected = batches(job, (4, 300, 90), Memory::unlimited());
        assert!(!expected.is_empty() && batches(job, (4, 300, 90), memory) == expected);
    }
}

#[test]
fn spilling_changes_no_batch() {
    for (number, job) in JOBS.into_iter().enumerate() {
        for (seed, bytes) in [(1, 0), (2, 3000), (3, 20_000)] {
            let scratch = tempfile::tempdir().unwrap();
            let folder = scratch.path().join("spill");
            let expected = batches(job, (seed, 45, 12), Memory::unlimited());
            let found = batches(
                job,
                (seed, 45, 12),
                Memory::cramped(bytes, vec![folder.clone()]),
            );
            assert!(expected.iter().any(|(_, rows)| !rows.is_empty()));
            assert!(found == expected, "job {number}, seed {seed}");
            assert!(bytes > 0 || folder.exists(), "job {number} did not spill");
        }
    }
}

#[test]
fn a_pane_so_large_that_it_merges_as_it_loads_keeps_its_order() {
    let mut driver = TestDriver::starting_at(100_000, seconds(1));
    driver.settings.parallelism = 1;
    let (source, output) = (driver.source(2), Batches::new());
    let build = |ssc: &StreamingContext| {
        let time = |(time, _): &(Time, String)| *time;
        let feed = Feed::json(source.clone()).event_time(EventTime::default(), time);
        let texts = ssc.stream("texts", feed).map(|(_, text)| (0, text));
        let groups = texts.group_by_key_and_window(seconds(10), seconds(10));
        let initials = |texts: Vec<String>| String::from_iter(texts.iter().map(|it| &it[..1]));
        output.capture(&groups.map(move |(_, texts)| initials(texts)));
    };
    // The journal has the partitions in turns, and the window wants one after the other.
    driver.start(build).unwrap();
    for (partition, initial) in [(0, "a"), (1, "c"), (1, "d"), (0, "b")] {
        source.send_json(partition, [(100, initial.repeat(1_500_000))]);
        driver.advance(seconds(1)).unwrap();
    }
    let send_to_both = |time: Time| (0..2).for_each(|it| source.send_json(it, [(time, "z")]));
    send_to_both(8000);
    driver.advance(seconds(1)).unwrap();
    driver.start(build).unwrap();
    send_to_both(15_000);
    driver.advance(seconds(1)).unwrap();
    assert_eq!(output.take(), [(10_000, vec!["abcdzz".to_owned()])]);
}

#[test]
fn the_log_names_a_hot_key_once_whether_or_not_it_spills() {
    let scratch = tempfile::tempdir().unwrap();
    let cramped = Memory::cramped(100_000, vec![scratch.path().to_owned()]);
    for memory in [Memory::unlimited(), cramped] {
        let path = scratch.path().join("log");
        let log = tracing_subscriber::fmt().with_writer(std::fs::File::create(&path).unwrap());
        let _logging = tracing::subscriber::set_default(log.finish());
        let mut driver = TestDriver::new(seconds(1));
        driver.memory = memory;
        let source = driver.source(1);
        let build = |ssc: &StreamingContext| {
            let lines = ssc.stream("lines", Feed::text(source.clone()));
            let groups = lines.map(|line| (line, ())).group_by_key();
            groups.foreach(|_| Ok(()));
        };
        driver.start(build).unwrap();
        for _ in 0..2 {
            source.send(0, ["popular"].repeat(10_000));
            source.send(0, ["rare"].repeat(100));
            driver.advance(seconds(1)).unwrap();
        }
        let log = std::fs::read_to_string(path).unwrap();
        assert_eq!(log.matches("popular").count(), 1, "{log}");
        assert!(log.contains("group_by_key at ") && !log.contains("rare"));
    }
}
