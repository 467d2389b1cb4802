use std::collections::BTreeMap;

use super::{crash, example, write_to};
use crate::harness::*;

/// 2024-05-02T00:00:00+05:30, in Unix milliseconds.
const MIDNIGHT: i64 = 1_714_588_200_000;
const HOUR: i64 = 3_600_000;
const DELAY: i64 = 5000;

struct Launch {
    user: u32,
    device: &'static str,
    /// After [`MIDNIGHT`]. No two are alike.
    millis: i64,
}

impl Launch {
    fn day(&self) -> &'static str {
        ["2024-05-01", "2024-05-02"][usize::from(self.millis >= 0)]
    }

    fn row(&self) -> Value {
        json!({"user_id": self.user, "device": self.device, "ts": timestamp(MIDNIGHT + self.millis)})
    }

    fn record(&self) -> Record {
        Record::new(self.row().to_string())
    }
}

/// A minute around 23:00 and one around midnight, out of order by less than the delay.
fn launches() -> Vec<Launch> {
    let mut random = fastrand::Rng::with_seed(2);
    // Odd, so that no time has a trailing zero, which `timestamp` would leave out.
    let minute = |middle: i64| (middle - 29_999..middle + 30_000).step_by(20);
    let mut launches: Vec<_> = minute(-HOUR)
        .chain(minute(0))
        .map(|millis| Launch {
            user: random.u32(..2000).min(random.u32(..2000)),
            device: ["phone", "tablet", "watch"][random.usize(..3)],
            millis,
        })
        .collect();
    launches
        .chunks_mut(100)
        .for_each(|near| random.shuffle(near));
    launches
}

/// The first launches before `end`, and the hashes that count them.
fn results(launches: &[Launch], end: i64) -> (Vec<Value>, BTreeMap<String, Value>) {
    let mut in_order: Vec<_> = launches.iter().filter(|it| it.millis < end).collect();
    in_order.sort_by_key(|launch| launch.millis);
    let mut firsts = BTreeMap::new();
    for launch in in_order {
        firsts.entry((launch.day(), launch.user)).or_insert(launch);
    }
    let mut hashes = BTreeMap::new();
    for launch in firsts.values() {
        let (day, hour) = (launch.day(), launch.millis.div_euclid(HOUR).rem_euclid(24));
        for (name, empty) in [
            (format!("active:{day}"), json!({"day": day, "users": 0})),
            (
                format!("arrivals:{day}:{hour}"),
                json!({"day": day, "hour": hour, "users": 0}),
            ),
        ] {
            let hash = hashes.entry(name).or_insert(empty);
            hash["users"] = json!(integer(hash, "users") + 1);
        }
    }
    (firsts.into_values().map(Launch::row).collect(), hashes)
}

#[test]
fn each_user_counts_once_a_day_and_before_the_day_ends() {
    let (input, output, redis) = (Topic::new(1), Topic::new(2), Redis::start());
    let mut job = example("daily-active-users", &[("launches", &input)])
        .with("sinks.daily_hashes.url", &*redis.url)
        .with("sinks.hourly_hashes.url", &*redis.url);
    write_to(&mut job, "first_launch_topic", &output);
    let counts = || {
        let mut hashes = redis.hashes("active:");
        hashes.extend(redis.hashes("arrivals:"));
        hashes
    };
    let launches = launches();
    let (before, after) = launches.split_at(2000);
    input.send_records(before.iter().map(Launch::record));
    let mut process = job.start();
    let watermark = before.iter().map(|launch| launch.millis).max().unwrap() - DELAY;
    let (_, so_far) = results(&launches, watermark.div_euclid(1000) * 1000);
    process.wait_until("the counts so far", |_| counts() == so_far);
    input.send_records(after.iter().map(Launch::record));
    crash(&mut job, process);
    job.drain();

    let (firsts, hashes) = results(&launches, i64::MAX);
    assert_same_rows(&output.rows(), &firsts);
    assert_eq!(counts(), hashes);
    job.assert_no_dead_letters();
}
