//! The same rows as a CSV file, and as Redis commands.

use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::Path;

pub const ROWS: usize = 2_000_000;
pub const FILE: &str = "events.csv";
pub const COLUMNS: &str = "id BIGINT, item TEXT, amount BIGINT, ts TIMESTAMP";

fn rows() -> impl Iterator<Item = [String; 4]> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..ROWS as i64).map(move |id| {
        let time = jiff::Timestamp::from_millisecond(1_700_000_000_000 + id).unwrap();
        [
            id.to_string(),
            format!("item-{}", random.u32(0..10_000)),
            random.u32(0..100_000).to_string(),
            format!("{time:.3}"),
        ]
    })
}

pub fn write_rows(path: &Path) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "id,item,amount,ts")?;
    rows().try_for_each(|row| writeln!(file, "{}", row.join(",")))?;
    file.into_inner()?.sync_all()
}

/// One command for each row, which stores what a sink with `as = structure` does.
pub fn write_commands(path: &Path, structure: &str) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for [id, item, amount, ts] in rows() {
        let name = format!("e:{id}");
        let json = format!(r#"{{"id":{id},"item":"{item}","amount":{amount},"ts":"{ts}"}}"#);
        let fields = ["id", &id, "item", &item, "amount", &amount, "ts", &ts];
        let words = match structure {
            "hash" => [&["HSET", &name][..], &fields].concat(),
            "json" => vec!["SET", &name, &json],
            "zset" => vec!["ZADD", "e:", &amount, &id],
            _ => [&["XADD", "e:", "*"][..], &fields].concat(),
        };
        write!(file, "*{}\r\n", words.len())?;
        for word in words {
            write!(file, "${}\r\n{word}\r\n", word.len())?;
        }
    }
    file.into_inner()?.sync_all()
}
