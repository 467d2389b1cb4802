//! The generated files: `events.jsonl`, and `refunds.jsonl`, which repeats a few events later.

use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::Path;

pub const COLUMNS: &str = "id BIGINT, item TEXT, shop INT, amount BIGINT, ts TIMESTAMP";

/// Twice the long window, so that panes also leave it while rows arrive.
const SECONDS: u64 = 600;
const ROWS_PER_SECOND: u64 = 4000;
pub const ROWS: u64 = SECONDS * ROWS_PER_SECOND;

const START_MILLIS: u64 = 1_700_000_040_000;
const SHOPS: u64 = 10;
const EVENTS_PER_REFUND: u64 = 100;
const REFUND_DELAY_MILLIS: u64 = 2000;

pub fn generate(folder: &Path, keys: u64) -> Result<()> {
    let create = |name| File::create(folder.join(name)).map(BufWriter::new);
    let (mut events, mut refunds) = (create("events.jsonl")?, create("refunds.jsonl")?);
    let mut random = fastrand::Rng::with_seed(keys);
    for id in 0..ROWS {
        let (key, amount) = (random.u64(..keys), random.u32(1..=1000));
        let shop = key % SHOPS;
        let fields = format!(r#""id":{id},"item":"item-{key}","shop":{shop},"amount":{amount}"#);
        let time = START_MILLIS + id * 1000 / ROWS_PER_SECOND;
        writeln!(events, r#"{{{fields},"ts":{time}}}"#)?;
        if id.is_multiple_of(EVENTS_PER_REFUND) {
            writeln!(
                refunds,
                r#"{{{fields},"ts":{}}}"#,
                time + REFUND_DELAY_MILLIS
            )?;
        }
    }
    events.flush()?;
    refunds.flush()
}
