//! A producer that keeps going while a test disturbs the job.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Event, Job, Record, Topic, assert_same_rows};

const EVENTS_PER_BURST: i64 = 40;
const PAUSE_BETWEEN_BURSTS: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Sent {
    pub events: Vec<Event>,
    bad_records: Vec<String>,
}

impl Sent {
    #[track_caller]
    pub fn assert_each_bad_record_is_one_dead_letter(&self, job: &Job) {
        let letters: Vec<Value> = job
            .dead_letters()
            .iter()
            .map(|letter| letter["record"].clone())
            .collect();
        let expected: Vec<Value> = self
            .bad_records
            .iter()
            .map(|record| json!(record))
            .collect();
        assert_same_rows(&letters, &expected);
    }
}

/// Feeds `topic` with events, and now and then a bad record, for as long as `disturb` runs.
pub fn under_load(topic: &Topic, disturb: impl FnOnce()) -> Sent {
    std::thread::scope(|scope| {
        // Dropped on a panic too, so the feeder always ends.
        let (running, stopped) = mpsc::channel::<()>();
        let feeder = scope.spawn(move || {
            let mut sent = Sent::default();
            loop {
                let first = sent.events.len() as i64;
                let burst: Vec<_> = (first..first + EVENTS_PER_BURST)
                    .map(|id| Event::nth(id, 5))
                    .collect();
                let bad_record = format!("not JSON, after {first}");
                let good_records = burst.iter().map(|event| topic.spread(event));
                topic.send_records(good_records.chain([Record::new(bad_record.clone())]));
                sent.events.extend(burst);
                sent.bad_records.push(bad_record);
                if stopped.recv_timeout(PAUSE_BETWEEN_BURSTS) != Err(RecvTimeoutError::Timeout) {
                    return sent;
                }
            }
        });
        disturb();
        drop(running);
        feeder.join().unwrap()
    })
}

/// A job that stops short of the end of partition 0, until partition 1 gets a record from a minute
/// after the start. A partition may read only so far ahead of a silent one.
pub fn held_backlog() -> (Topic, Job) {
    let topic = Topic::new(2);
    let padding = "x".repeat(20_000);
    topic.send_records((0..1500).map(|number| {
        let mut event = Event::at(number * 10, "a").to_json();
        event["padding"] = padding.as_str().into();
        Record::new(event.to_string())
    }));
    let job = Job::by_event_time(&topic).with("sources.events.event_time.idle", "1h");
    (topic, job.totals(1, 1).console_sink())
}
