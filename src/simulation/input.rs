//! The records of a trial.

use crate::time::Time;

pub(super) const INTERVAL: Time = 1000;
/// Records are out of order by less than this, so none is late, however partitions interleave.
pub(super) const DELAY: Time = 1500;
const START: Time = 1_700_000_000_000;
/// The wall clock starts after every record's time.
pub(super) const WALL_CLOCK_START: Time = START + 3_600_000;

#[derive(Debug, Clone)]
pub(super) struct Event {
    pub time: Time,
    pub key: String,
    /// Unique in its input.
    pub id: i64,
}

impl Event {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(' ');
        Some(Self {
            time: fields.next()?.parse().ok()?,
            key: fields.next()?.to_owned(),
            id: fields.next()?.parse().ok()?,
        })
    }
}

/// The lines of each partition.
pub(super) type Log = Vec<Vec<String>>;

pub(super) struct Input {
    /// Read by event time. Some lines are no events.
    pub events: Log,
    /// Read by arrival time.
    pub arrivals: Log,
}

impl Input {
    pub fn generate(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events = vec![Vec::new(); random.usize(1..=4)];
        // Dense records make panes of many segments, and sparse ones make many windows.
        let (spacing, mut time) = (random.i64(50..600), START);
        for id in 0..random.i64(20..55) {
            // A pause empties every window.
            time += if random.u32(0..40) == 0 {
                30_000
            } else {
                spacing
            };
            let key = char::from(b'a' + random.u8(0..5).min(random.u8(0..5)));
            let line = match random.u32(0..15) {
                0 => format!("garbage-{id}"),
                _ => format!("{} {key} {id}", time - random.i64(0..DELAY)),
            };
            let partition = random.usize(0..events.len());
            events[partition].push(line);
        }
        let arrivals = |partition| (0..4).map(move |offset| format!("{partition}-{offset}"));
        Self {
            events,
            arrivals: (0..2)
                .map(|partition| arrivals(partition).collect())
                .collect(),
        }
    }
}
