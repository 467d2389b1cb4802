//! Counts how often each kind of closure runs, over 3 batches of 2 partitions of 5 records.
//! It needs no broker.

use std::collections::BTreeMap;
use std::sync::Mutex;

use panewise::testing::TestDriver;
use panewise::{Feed, Result, seconds};

static CALLS: Mutex<BTreeMap<&str, u32>> = Mutex::new(BTreeMap::new());

fn note(place: &'static str) {
    *CALLS.lock().unwrap().entry(place).or_default() += 1;
}

/// Returns how often each place was reached.
pub fn run() -> Result<BTreeMap<&'static str, u32>> {
    let mut driver = TestDriver::new(seconds(2));
    let numbers = driver.source(2);
    driver.start(|ssc| {
        // Code outside the operators' closures only describes the job.
        note("once");
        let numbers = ssc.stream("numbers", Feed::<i32>::json(numbers.clone()));
        let squares = numbers.map(|n| {
            note("per record");
            n * n
        });
        squares.foreach_rdd(|_, _| {
            note("per batch");
            Ok(())
        });
        let connect = |_| {
            note("per partition");
            Ok(())
        };
        squares.foreach_partition_with(connect, |_connection, _rows| {
            note("per partition and batch");
            Ok(())
        });
    })?;
    for _ in 0..3 {
        numbers.send_json(0, 0..5);
        numbers.send_json(1, 5..10);
        driver.advance(seconds(2))?;
    }
    Ok(std::mem::take(&mut CALLS.lock().unwrap()))
}

fn main() -> Result<()> {
    run().map(|calls| println!("{calls:#?}"))
}
