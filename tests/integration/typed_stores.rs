//! PostgreSQL and Redis sinks in typed jobs.

use panewise::{DStream, Feed, FileSource, Mode, PostgresSink, RedisSink, StreamingContext, Until};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::harness::*;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    id: i64,
    item: String,
    note: Option<String>,
    sizes: Vec<i32>,
}

/// Runs a job over one record for each of `lines`.
fn run<T: DeserializeOwned + panewise::Data>(
    lines: &str,
    build: impl FnOnce(&StreamingContext, DStream<T>),
) -> panewise::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("input.jsonl");
    std::fs::write(&input, lines).unwrap();
    let context = StreamingContext::with_settings(typed::settings(folder.path(), Until::Drained));
    build(
        &context,
        context.stream("input", Feed::json(FileSource::new(input))),
    );
    context.start()?.wait()
}

#[test]
fn structs_tuples_and_plain_values_become_rows() {
    let (database, redis) = (Database::new(), Redis::start());
    let orders = [
        json!({"id": 1, "item": "a", "note": null, "sizes": [1, 2]}),
        json!({"id": 2, "item": "b", "note": "x", "sizes": []}),
    ];
    let lines = format!("{}\n{}\nno order\n", orders[0], orders[1]);
    run(&lines, |context, orders: DStream<Order>| {
        let table = |name| PostgresSink::new(&database.url, name);
        context.dead_letters(table("letters"));
        orders.sink("orders", table("orders").key(Mode::Upsert, ["id"]));
        orders
            .map(|order| order.item)
            .sink("items", table("items").columns(["item"]));
        let ids = orders.map(|order| (order.item, order.id));
        let set = RedisSink::sorted_set(&redis.url, "ids", "id").columns(["item", "id"]);
        ids.sink("set", set.key(Mode::Upsert, ["item"]));
        ids.sink(
            "stream",
            RedisSink::stream(&redis.url, "s").columns(["item", "id"]),
        );
    })
    .unwrap();
    assert_same_rows(&database.rows("orders"), &orders);
    assert_same_rows(
        &database.rows("items"),
        &[json!({"item": "a"}), json!({"item": "b"})],
    );
    assert_eq!(database.count("letters WHERE record = 'no order'"), 1);
    let ids = [json!({"item": "a", "id": 1}), json!({"item": "b", "id": 2})];
    assert_same_rows(&redis.scores("ids", "item", "id"), &ids);
    assert_same_rows(&redis.stream("s"), &ids);
}

#[test]
fn a_type_that_does_not_tell_its_columns_needs_their_names_and_a_table() {
    let database = Database::new();
    let row = json!({"id": 1, "ts": "2027-01-02T08:00:00Z", "extra": {"a": [1]}});
    let write = |columns: &[&str]| {
        run(&format!("{row}\n"), |_, rows: DStream<Value>| {
            let sink = PostgresSink::new(&database.url, "t").columns(columns.iter().copied());
            rows.sink("rows", sink.key(Mode::Upsert, ["id"]));
        })
    };
    let columns = ["id", "ts", "extra"];
    assert!(
        write(&[])
            .unwrap_err()
            .to_string()
            .contains("does not tell its columns")
    );
    assert!(
        write(&columns)
            .unwrap_err()
            .to_string()
            .contains("the table must exist")
    );
    database.execute("CREATE TABLE t (id int PRIMARY KEY, ts timestamptz, extra jsonb)");
    write(&columns).unwrap();
    assert_same_rows(&database.rows("t"), &[row]);
}

#[test]
fn a_key_or_columns_that_do_not_fit_the_type_are_mistakes() {
    let table = || PostgresSink::new("postgres://127.0.0.1:1/db", "t");
    let error = run("", |_, pairs: DStream<(String, i64)>| {
        pairs.sink("a", table());
        pairs.sink(
            "b",
            table().columns(["word", "n"]).key(Mode::Mirror, ["item"]),
        );
        pairs.keyed_sink("c", table(), Mode::Upsert, |(word, _)| word.clone());
    });
    let message = error.unwrap_err().to_string();
    for cause in [
        "2 columns without names",
        "no column `item`",
        "the sink's own `key`",
    ] {
        assert!(message.contains(cause), "{message}");
    }
}
