//! A SQL query over each batch of serde rows. It needs no broker.

use panewise::testing::TestDriver;
use panewise::{Feed, Result, seconds};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Sale {
    item: String,
    cents: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Revenue {
    item: String,
    sales: i64,
    cents: i64,
}

/// Returns what the job printed.
pub fn run() -> Result<String> {
    let mut driver = TestDriver::new(seconds(2));
    let sales = driver.source(2);
    driver.start(|ssc| {
        ssc.stream("sales", Feed::<Sale>::json(sales.clone()))
            .sql::<Revenue>(
                "SELECT item, count(*) AS sales, sum(cents) AS cents
                 FROM batch GROUP BY item ORDER BY cents DESC",
            )
            .print();
    })?;
    sales.send(0, [r#"{"item": "tea", "cents": 300}"#]);
    sales.send(1, [r#"{"item": "cake", "cents": 450}"#]);
    sales.send(1, [r#"{"item": "tea", "cents": 250}"#]);
    driver.advance(seconds(2))?;
    Ok(driver.take_printed())
}

fn main() -> Result<()> {
    run().map(|printed| print!("{printed}"))
}
