//! The generated CSV files. Each spans one window, which takes about ten times the limit in memory.

use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::Path;

pub const COLUMNS: &str = "item TEXT, amount BIGINT, ts TIMESTAMP, note TEXT";
pub const SECONDS: u64 = 3000;
/// A multiple of every slide, so that the input fills one window.
const START_MILLIS: u64 = 1_700_001_000_000;
const EVENTS_PER_REFUND: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub struct Input {
    pub keys: u64,
    /// How many words each row's note has.
    pub words: usize,
    /// What a window keeps for each row, by the sizes of its types.
    pub bytes_per_row: u64,
}

/// For aggregates. Nearly every row has a key to itself in its pane.
pub const NARROW: Input = Input {
    keys: 100_000,
    words: 0,
    bytes_per_row: 40,
};

/// For windows that keep their rows.
pub const WIDE: Input = Input {
    keys: 100_000,
    words: 25,
    bytes_per_row: 210,
};

impl Input {
    /// Writes `events.csv`, and `refunds.csv` with a few of its rows. Gives the number of events.
    pub fn generate(self, folder: &Path, window_bytes: u64) -> Result<u64> {
        let create = |name| File::create(folder.join(name)).map(BufWriter::new);
        let (mut events, mut refunds) = (create("events.csv")?, create("refunds.csv")?);
        let mut random = fastrand::Rng::with_seed(1);
        let word = |_| {
            String::from_iter(
                [' ']
                    .into_iter()
                    .chain([(); 7].map(|()| random.lowercase())),
            )
        };
        let words: Vec<String> = (0..1000).map(word).collect();
        let (rows, mut line) = (window_bytes / self.bytes_per_row, Vec::new());
        for row in 0..rows {
            let (key, amount) = (random.u64(..self.keys), random.u32(1..100_000));
            let time = START_MILLIS + row * SECONDS * 1000 / rows;
            line.clear();
            write!(line, "item-{key},{amount},{time},n")?;
            (0..self.words).for_each(|_| line.extend(words[random.usize(..1000)].as_bytes()));
            line.push(b'\n');
            events.write_all(&line)?;
            if row.is_multiple_of(EVENTS_PER_REFUND) {
                refunds.write_all(&line)?;
            }
        }
        events.flush()?;
        refunds.flush().map(|()| rows)
    }
}
