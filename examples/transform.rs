//! Stamps each word with its batch's time, counts, and sorts by count. It needs no broker.

use panewise::testing::TestDriver;
use panewise::{Feed, Result, seconds};

/// Returns what the job printed.
pub fn run() -> Result<String> {
    let mut driver = TestDriver::new(seconds(2));
    let lines = driver.source(1);
    driver.start(|ssc| {
        ssc.stream("lines", Feed::text(lines.clone()))
            .flat_map(|line| line.words())
            .transform(|words, time| {
                words
                    .map(|word| ((word, time), 1))
                    .reduce_by_key(|a, b| a + b)
                    .sort_by(|(_, count)| *count, false)
            })
            .print();
    })?;
    for line in ["go rust java rust java rust", "go"] {
        lines.send(0, [line]);
        driver.advance(seconds(2))?;
    }
    Ok(driver.take_printed())
}

fn main() -> Result<()> {
    run().map(|printed| print!("{printed}"))
}
