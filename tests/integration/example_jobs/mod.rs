//! The jobs in `config/`, on real servers. Each is killed halfway, and checked against plain Rust.

mod ad_clicks;
mod category_revenue;
mod daily_active_users;
mod error_rate;
mod order_lines;
mod own_tests;
mod trending_hashtags;
mod word_count;

use crate::harness::*;
use crate::many_streams::*;

fn from_config(name: &str) -> Job {
    job_from_toml(&read_from_repository(&format!("config/{name}.toml")))
}

/// The job, with each of these sources on a topic of its own.
fn example(name: &str, sources: &[(&str, &Topic)]) -> Job {
    let mut job = from_config(name).with("parallelism", 2);
    for (source, topic) in sources {
        job.set(&format!("sources.{source}.topics"), json!([topic.name]));
    }
    job
}

fn write_to(job: &mut Job, sink: &str, topic: &Topic) {
    job.set(&format!("sinks.{sink}.topic"), &*topic.name);
}

/// SIGKILL. The next run has another parallelism.
#[track_caller]
fn crash(job: &mut Job, process: Process) {
    process.kill();
    job.set("parallelism", 3);
}

/// For waiting on a result. What a test asserts goes through [`assert_same_rows`].
fn are_same_rows(actual: &[Value], expected: &[Value]) -> bool {
    actual.len() == expected.len() && expected.iter().all(|row| actual.contains(row))
}
