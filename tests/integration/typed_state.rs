//! Keyed state across snapshots, restarts, edits and event time.

use std::collections::BTreeMap;

use panewise::testing::{Batches, TestDriver, TestSource};
use panewise::{DStream, EventTime, Feed, State, StreamingContext, Until, seconds};

fn pairs(ssc: &StreamingContext, source: &TestSource) -> DStream<(u8, i64)> {
    ssc.stream("pairs", Feed::json(source.clone()))
}

/// A running total, which a 0 removes.
fn add(_: &u8, value: Option<i64>, state: &mut State<i64>) -> Option<()> {
    match value? {
        0 => state.remove().map(drop),
        value => {
            *state.get_or_insert(0) += value;
            None
        }
    }
}

#[test]
fn compacted_state_matches_a_model_through_removals_timeouts_and_restarts() {
    let mut driver = TestDriver::new(seconds(1));
    let (source, snapshots) = (driver.source(1), Batches::new());
    let job = |ssc: &StreamingContext| {
        let totals = pairs(ssc, &source).map_with_state(add).timeout(seconds(40));
        snapshots.capture(&totals.initial_state([(7, 100), (250, 1)]).state_snapshots());
    };
    driver.start(job).unwrap();
    let (mut model, mut random) = (
        BTreeMap::from([(7, (100, 0)), (250, (1, 0))]),
        fastrand::Rng::with_seed(4),
    );
    for batch in 1..=400 {
        let records: Vec<_> = (0..random.usize(..8))
            .map(|_| (random.u8(..120), random.i64(0..4)))
            .collect();
        source.send_json(0, &records);
        driver.advance(seconds(1)).unwrap();
        for (key, value) in records {
            let (total, _) = model.remove(&key).unwrap_or_default();
            model.extend((value != 0).then_some((key, (total + value, batch))));
        }
        model.retain(|_, (_, touched)| batch - *touched <= 40);

        let [(_, rows)] = &mut snapshots.take()[..] else {
            panic!("batch {batch} did not run once")
        };
        rows.sort_unstable();
        assert_eq!(
            *rows,
            Vec::from_iter(model.iter().map(|(key, (total, _))| (*key, *total))),
            "batch {batch}"
        );
        if random.u8(..20) == 0 {
            if random.bool() {
                driver.stop().unwrap();
            }
            driver.settings.parallelism = random.usize(1..6);
            driver.start(job).unwrap();
        }
    }
}

#[test]
fn a_named_operator_keeps_its_state_through_an_edit_and_refuses_another_kind() {
    let mut driver = TestDriver::new(seconds(1));
    let (source, totals) = (driver.source(1), Batches::new());
    let sum =
        |new: Vec<i64>, total: Option<i64>| Some(total.unwrap_or(0) + new.iter().sum::<i64>());
    let job = |ssc: &StreamingContext, edited: bool| {
        let pairs = pairs(ssc, &source);
        if edited {
            pairs.update_state_by_key(sum).print();
        }
        totals.capture(&pairs.update_state_by_key(sum).name("totals"));
    };
    for edited in [false, true] {
        driver.start(|ssc| job(ssc, edited)).unwrap();
        source.send_json(0, [(1, 5)]);
        driver.advance(seconds(1)).unwrap();
    }
    assert_eq!(totals.take(), [(1000, vec![(1, 5)]), (2000, vec![(1, 10)])]);

    let other_kind = |ssc: &StreamingContext| {
        pairs(ssc, &source)
            .map_with_state(add)
            .name("totals")
            .print()
    };
    let refusal = driver.start(other_kind).unwrap_err().to_string();
    assert!(refusal.contains("--reset totals"), "{refusal}");
}

#[test]
fn under_event_time_state_runs_through_gaps_and_a_drain_fires_the_timeouts() {
    for parallelism in [1, 4] {
        let mut driver = TestDriver::starting_at(1_000_000, seconds(1));
        (driver.settings.parallelism, driver.settings.until) = (parallelism, Until::Drained);
        let (source, ages, expired) = (driver.source(1), Batches::new(), Batches::new());
        source.send_json(0, [(1, 500), (2, 3500)]);
        let job = |ssc: &StreamingContext| {
            let feed = Feed::json(source.clone())
                .event_time(EventTime::default(), |pair: &(u8, i64)| pair.1);
            let pairs = ssc.stream("pairs", feed);
            let age = pairs.update_state_by_key(|_, age| Some(age.unwrap_or(0) + 1));
            ages.capture(&age.filter(|(key, _)| *key == 1));
            let last_words = pairs.map_with_state(|key, _, state| {
                state.update(());
                state.is_timing_out().then_some((*key, state.time()))
            });
            expired.capture(&last_words.timeout(seconds(60)));
        };
        driver.start(job).unwrap();
        driver.stop().unwrap();
        assert_eq!(
            ages.take(),
            [1, 2, 3, 4].map(|age| (age * 1000, vec![(1, age)]))
        );
        assert_eq!(
            Vec::from_iter(expired.take().into_iter().flat_map(|(_, rows)| rows)),
            [(1, 62_000), (2, 65_000)]
        );
    }
}
