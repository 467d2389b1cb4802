//! The same result, computed in a slow way and in a fast one.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::net::{TcpListener, TcpStream};

use panewise::{Broadcast, DStream, Text, seconds};
use serde::{Deserialize, Serialize};

use crate::timing::{Load, discard};

const USUAL: Load = Load::of(200_000);

fn row(name: &str, load: Load, job: impl FnOnce(DStream<u64>)) {
    let milliseconds = load.time(job).as_secs_f64() * 1000.0;
    println!("| {name} | {} | {milliseconds:.2} |", load.records);
}

pub fn run() {
    println!("| job | records a batch | ms a batch |\n| --- | ---: | ---: |");
    connections();
    top_against_a_sort();
    reducing_against_grouping();
    broadcast_against_a_scan();
    coalesce_after_a_filter();
    rows_against_columns();
    long_windows();
    idle_state();
    text_against_string();
}

fn connections() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            // A greeting stands for a login, and keeps clients from overflowing the backlog.
            connection.write_all(b"!").ok();
            std::thread::spawn(move || io::copy(&mut connection, &mut io::sink()));
        }
    });
    let connect = move || -> io::Result<_> {
        let mut connection = TcpStream::connect(address)?;
        io::Read::read_exact(&mut connection, &mut [0])?;
        Ok(BufWriter::new(connection))
    };
    fn send(connection: &mut impl Write, records: impl IntoIterator<Item = u64>) -> io::Result<()> {
        records
            .into_iter()
            .try_for_each(|n| writeln!(connection, "{n}"))?;
        connection.flush()
    }
    let load = Load::of(1000);
    row("a connection for each record", load, |s| {
        s.foreach(move |n| Ok(send(&mut connect()?, [n])?))
    });
    row("a connection for each partition and batch", load, |s| {
        s.foreach_partition(move |rows| Ok(send(&mut connect()?, rows)?))
    });
    row("a connection for each partition, kept", load, |s| {
        s.foreach_partition_with(move |_| Ok(connect()?), |kept, rows| Ok(send(kept, rows)?))
    });
}

fn top_against_a_sort() {
    row("`sort_by`, then `take(10)`", USUAL, |s| {
        discard(&s.transform(|rdd, _| rdd.sort_by(|n| *n, false).take(10)))
    });
    row("`top(10)`", USUAL, |s| discard(&s.top(10)));
}

fn reducing_against_grouping() {
    for (keys, hot_tenths) in [("1,000 even keys", 0), ("one key with 90%", 9)] {
        let pairs = |s: DStream<u64>| {
            s.map(move |n| {
                (
                    if (n >> 20) % 10 < hot_tenths {
                        0
                    } else {
                        n % 1000
                    },
                    1u64,
                )
            })
        };
        row(&format!("`group_by_key`, then a sum: {keys}"), USUAL, |s| {
            discard(
                &pairs(s)
                    .group_by_key()
                    .map_values(|ones| ones.iter().sum::<u64>()),
            )
        });
        row(&format!("`reduce_by_key`: {keys}"), USUAL, |s| {
            discard(&pairs(s).reduce_by_key(|a, b| a + b))
        });
    }
}

fn broadcast_against_a_scan() {
    let prices = || (0..1000u64).map(|item| (item, item * 7));
    let (list, map) = (
        Broadcast::new(Vec::from_iter(prices())),
        Broadcast::new(HashMap::<_, _>::from_iter(prices())),
    );
    row("a scan of a list of 1,000", USUAL, |s| {
        discard(&s.map_with(&list, |n, list| {
            list.iter().find(|(item, _)| *item == n % 1000).copied()
        }))
    });
    row("a look-up in a broadcast map of 1,000", USUAL, |s| {
        discard(&s.map_with(&map, |n, map| map.get(&(n % 1000)).copied()))
    });
}

fn coalesce_after_a_filter() {
    let (load, folder) = (
        Load {
            partitions: 64,
            ..USUAL
        },
        tempfile::tempdir().unwrap(),
    );
    let (rare, prefix) = (|n: &u64| n.is_multiple_of(1000), folder.path().join("rare"));
    row("`filter`, then text files from 64 partitions", load, |s| {
        s.filter(rare).save_as_text_files(&prefix, "all")
    });
    row("the same, with `coalesce(1, false)`", load, |s| {
        s.filter(rare)
            .coalesce(1, false)
            .save_as_text_files(&prefix, "one")
    });
}

#[derive(Clone, Serialize, Deserialize)]
struct Sale {
    shop: i64,
    item: i64,
    customer: i64,
    cents: i64,
}

fn rows_against_columns() {
    let sales = |s: DStream<u64>| {
        s.map(|n| n as i64).map(|n| Sale {
            shop: n % 1000,
            item: n >> 8,
            customer: n >> 16,
            cents: n >> 36,
        })
    };
    row("rows: `reduce_by_key`", USUAL, |s| {
        discard(
            &sales(s)
                .map(|sale| (sale.shop, sale.cents))
                .reduce_by_key(|a, b| a + b),
        )
    });
    row("rows: `reduce_by_key` inside `transform`", USUAL, |s| {
        discard(&sales(s).transform(|rdd, _| {
            rdd.map(|sale| (sale.shop, sale.cents))
                .reduce_by_key(|a, b| a + b)
        }))
    });
    row("columns: `sql` with GROUP BY", USUAL, |s| {
        discard(&sales(s).sql::<(i64, i64)>("SELECT shop, sum(cents) FROM batch GROUP BY shop"))
    });
    row("columns: `sql` that only counts", USUAL, |s| {
        discard(&sales(s).sql::<i64>("SELECT count(*) FROM batch"))
    });
}

fn long_windows() {
    let pairs = |s: DStream<u64>| s.map(|n| (n % 1000, n));
    for length in [6, 60, 600] {
        let (load, window) = (
            Load {
                warm_up: length,
                timed: 21,
                ..Load::of(10_000)
            },
            seconds(length),
        );
        if length <= 60 {
            row(
                &format!("`window` of {length} batches, then `reduce_by_key`"),
                load,
                |s| discard(&pairs(s).window(window, seconds(1)).reduce_by_key(u64::max)),
            );
        }
        row(
            &format!("`reduce_by_key_and_window` of {length} batches"),
            load,
            |s| discard(&pairs(s).reduce_by_key_and_window(u64::max, window, seconds(1))),
        );
    }
}

fn idle_state() {
    let (load, pairs) = (Load::of(1000), |s: DStream<u64>| {
        s.map(|n| (n % 200_000, ()))
    });
    let known = || (0..200_000).map(|key| (key, 0));
    row("`update_state_by_key` over 200,000 keys", load, |s| {
        discard(
            &pairs(s).update_state_by_key_from(known(), |new, n| Some(n.unwrap_or(0) + new.len())),
        )
    });
    row("`map_with_state` over 200,000 keys", load, |s| {
        let counts = pairs(s).map_with_state(|key, _, state| {
            *state.get_or_insert(0) += 1;
            [*key]
        });
        discard(&counts.initial_state(known()));
    });
}

fn text_against_string() {
    let words = Broadcast::new(Vec::from_iter((0..1000).map(|n| format!("word-{n}"))));
    row("`count_by_value` of `String`", USUAL, |s| {
        discard(
            &s.map_with(&words, |n, words| words[n as usize % 1000].clone())
                .count_by_value(),
        )
    });
    row("`count_by_value` of `Text`", USUAL, |s| {
        discard(
            &s.map_with(&words, |n, words| Text::from(&*words[n as usize % 1000]))
                .count_by_value(),
        )
    });
}
