//! Feeds a job batches of numbers, and times them.

use std::hint::black_box;
use std::time::{Duration, Instant};

use panewise::testing::TestDriver;
use panewise::{DStream, Data, Feed, StreamingContext, seconds};

/// What a job is fed.
#[derive(Clone, Copy)]
pub struct Load {
    pub records: u64,
    pub partitions: u64,
    /// How many batches go untimed, to fill windows and state.
    pub warm_up: u64,
    pub timed: u64,
}

impl Load {
    pub const fn of(records: u64) -> Self {
        Self {
            records,
            partitions: 4,
            warm_up: 4,
            timed: 7,
        }
    }

    /// The median time of a batch. Records are scrambled numbers that never repeat.
    pub fn time(self, job: impl FnOnce(DStream<u64>)) -> Duration {
        let mut driver = TestDriver::new(seconds(1));
        let source = driver.source(self.partitions as usize);
        // One input record stands for a range, so that reading and decoding cost nothing.
        let build = |ssc: &StreamingContext| {
            let ranges = ssc.stream("ranges", Feed::<(u64, u64)>::json(source.clone()));
            job(ranges.flat_map(|(start, end)| (start..end).map(scramble)));
        };
        driver.start(build).unwrap();
        let share = self.records / self.partitions;
        let batch = |number: u64| {
            for partition in 0..self.partitions {
                let start = (number * self.partitions + partition) * share;
                source.send_json(partition as usize, [(start, start + share)]);
            }
            let began = Instant::now();
            driver.advance(seconds(1)).unwrap();
            began.elapsed()
        };
        let mut times: Vec<_> = (0..self.warm_up + self.timed).map(batch).collect();
        let timed = &mut times[self.warm_up as usize..];
        timed.sort();
        timed[timed.len() / 2]
    }
}

fn scramble(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) >> 16
}

/// An output that does nothing, in a way that the compiler cannot see through.
pub fn discard<T: Data>(stream: &DStream<T>) {
    stream.foreach(|record| {
        black_box(record);
        Ok(())
    });
}
