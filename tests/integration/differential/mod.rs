//! Generated queries, windows and data, checked against plain DataFusion run on each window's rows.
//!
//! `DIFFERENTIAL_SEEDS=50` tries the first fifty seeds, and `DIFFERENTIAL_SEEDS=17..18` just one.

mod data;
mod from_scratch;
mod queries;
mod windows;

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use crate::harness::*;
use crate::many_streams::*;
use data::Data;
use from_scratch::FromScratch;
use queries::Query;
use windows::{Emit, Window};

const DEFAULT_SEEDS: Range<u64> = 0..2;

fn seeds() -> Range<u64> {
    let Ok(setting) = std::env::var("DIFFERENTIAL_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
    first.parse().unwrap()..end.parse().unwrap()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

struct Stream {
    name: String,
    query: Query,
    window: Window,
    emit: Emit,
}

impl Stream {
    fn keys(&self) -> Value {
        let mut keys = self.window.keys();
        keys["emit"] = json!(self.emit.name());
        keys["sql"] = json!(self.query.for_job());
        keys
    }
}

/// Odd seeds stop part of the way through, and go on at another parallelism.
fn run(seed: u64, random: &mut Rng, data: &Data, streams: &[Stream]) -> Job {
    let mut job = blank_job().with("parallelism", random.u32(1..=4));
    data.declare_in(&mut job);
    for stream in streams {
        add_stream(&mut job, &stream.name, stream.keys());
    }
    if seed % 2 == 1 {
        let stop = random.i64(data::SPAN);
        data.append_arrivals(&job, i64::MIN..stop);
        job.until_end();
        data.append_arrivals(&job, stop..i64::MAX);
        job.set("parallelism", random.u32(1..=4));
    } else {
        data.append_shuffled(&job, random);
    }
    job.drain();
    job
}

/// Reports the first window of `stream` that differs. Returns how many rows were expected.
fn compare(failures: &mut Failures, seed: u64, job: &Job, data: &Data, stream: &Stream) -> usize {
    let expected = FromScratch::new(data).emitted_by(stream);
    let count = expected.len();
    let mut by_tick = BTreeMap::<String, [Vec<Value>; 2]>::new();
    for (side, rows) in [written_by(job, &stream.name), expected]
        .into_iter()
        .enumerate()
    {
        for row in rows {
            by_tick.entry(row["tick"].to_string()).or_default()[side].push(row);
        }
    }
    for (tick, [actual, expected]) in by_tick {
        let subject = format!("seed {seed}, window at {tick}, {:#}", stream.keys());
        if !failures.check(&subject, || assert_same_rows(&actual, &expected)) {
            break;
        }
    }
    count
}

fn check(family: fn(&mut Rng) -> Vec<Query>) {
    let mut failures = Failures::default();
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let data = Data::generate(random);
        let mut streams = Vec::new();
        for (number, query) in family(random).into_iter().enumerate() {
            streams.push(Stream {
                name: format!("query_{number}"),
                window: Window::generate(random, &query),
                emit: Emit::generate(random, &query),
                query,
            });
        }
        let described: Vec<_> = streams.iter().map(Stream::keys).collect();
        let mut job = None;
        failures.check(&format!("seed {seed}, {:#}", json!(described)), || {
            job = Some(run(seed, random, &data, &streams));
        });
        let Some(job) = job else { continue };
        let compared = streams
            .iter()
            .map(|stream| compare(&mut failures, seed, &job, &data, stream));
        assert!(compared.sum::<usize>() > 0, "seed {seed} compared nothing");
        failures.check(&format!("seed {seed}"), || job.assert_no_dead_letters());
    }
    failures.assert_none();
}

#[test]
fn plain_aggregates() {
    check(queries::plain_aggregates);
}

#[test]
fn harder_aggregates() {
    check(queries::harder_aggregates);
}

#[test]
fn rankings() {
    check(queries::rankings);
}

#[test]
fn first_rows() {
    check(queries::first_rows);
}

#[test]
fn rows_and_sets() {
    check(queries::rows_and_sets);
}

#[test]
fn joins() {
    check(queries::joins);
}

#[test]
fn subqueries() {
    check(queries::subqueries);
}

#[test]
fn lookups() {
    check(queries::lookups);
}
