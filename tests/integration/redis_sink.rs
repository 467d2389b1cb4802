//! What a Redis sink writes, in each of its structures.

use std::collections::BTreeMap;

use crate::harness::*;

const COLUMNS: &str = "item TEXT, n BIGINT";

fn row(item: impl Into<Value>, n: impl Into<Value>) -> Value {
    json!({"item": item.into(), "n": n.into()})
}

fn sink(redis: &Redis, structure: &str, prefix: &str, mode: &str) -> Value {
    let mut keys = keyed(redis.sink_keys(structure, prefix), mode, &["item"]);
    if structure == "zset" {
        keys["score"] = json!("n");
    }
    keys
}

#[test]
fn each_structure_holds_a_large_step_and_expires() {
    let redis = Redis::start();
    let mut rows: Vec<_> = (0..20_000).map(|n| row(format!("i{n}"), n)).collect();
    rows.push(row("a:b\r\n\0\"é", -1));
    let mut job = Job::copying(COLUMNS, &rows)
        .with("sinks.hash", sink(&redis, "hash", "h:", "upsert"))
        .with("sinks.json", sink(&redis, "json", "j:", "upsert"))
        .with("sinks.zset", sink(&redis, "zset", "z", "upsert"))
        .with("sinks.stream", redis.sink_keys("stream", "s"));
    job.drain();
    let by_name = |prefix: &str| {
        let named = |row: &Value| (format!("{prefix}{}", text(row, "item")), row.clone());
        BTreeMap::from_iter(rows.iter().map(named))
    };
    assert!(redis.hashes("h:") == by_name("h:"));
    let names = redis.names("j:");
    let words = Vec::from_iter(["MGET"].into_iter().chain(names.iter().map(String::as_str)));
    let strings: Vec<String> = redis.call(&words);
    let parsed = strings
        .iter()
        .map(|json| serde_json::from_str(json).unwrap());
    assert!(BTreeMap::from_iter(names.iter().cloned().zip(parsed)) == by_name("j:"));
    assert_same_rows(&redis.scores("z", "item", "n"), &rows);
    assert_same_rows(&redis.stream("s"), &rows);

    let written = ["h:i0", "j:i0", "z", "s"];
    assert_eq!(
        written.map(|name| redis.call::<i64>(&["TTL", name])),
        [-1; 4]
    );
    for name in ["hash", "json", "zset", "stream"] {
        job.set(&format!("sinks.{name}.ttl"), "1h");
    }
    job.set("sinks.stream.max_length", 5);
    job.write("rows.jsonl", format!("{}\n", rows[0]));
    job.run(&["--fresh"]).expect_exit(0);
    for name in written {
        assert!(
            (1800..=3600).contains(&redis.call::<i64>(&["TTL", name])),
            "{name}"
        );
    }
    assert_eq!(redis.stream("s").len(), 5);
}

#[test]
fn distinct_keys_get_distinct_names() {
    let redis = Redis::start();
    let pairs = [
        (json!("a:b"), json!("c"), r"a\:b:c"),
        (json!("a"), json!("b:c"), "a:b:c"),
        (json!(null), json!("null"), r"\N:null"),
        (json!(r"\N"), json!(null), r"\\N:\N"),
        (json!(""), json!(r"\N"), r":\\N"),
    ];
    let ts = "2027-01-02T08:00:00Z";
    let rows = pairs
        .each_ref()
        .map(|(a, b, _)| json!({"ts": ts, "a": a, "b": b}));
    let keys = keyed(redis.sink_keys("hash", "k:"), "upsert", &["ts", "a", "b"]);
    Job::copying("ts TIMESTAMP, a TEXT, b TEXT", &rows)
        .with("sinks.cache", keys)
        .drain();
    let mut expected = pairs.map(|(.., name)| format!("k:{ts}:{name}"));
    expected.sort();
    assert_eq!(redis.names("k:"), expected);
    assert_eq!(
        redis.hashes("k:")[&format!(r"k:{ts}:\N:null")]["a"],
        Value::Null
    );
}

#[test]
fn a_reader_never_sees_half_a_top_ten() {
    let redis = Redis::start();
    let job = Job::following("item TEXT, n BIGINT, ts TIMESTAMP", &[])
        .with(
            "sources.events.event_time",
            json!({"column": "ts", "delay": "0s"}),
        )
        .with("sources.events.event_time.idle", "1h")
        .query("SELECT item, max(n) AS n FROM events GROUP BY item ORDER BY n DESC LIMIT 10")
        .window(1, 1)
        .with("sinks.top", sink(&redis, "zset", "top", "mirror"));
    let mut process = job.start();
    // Each second has other members, whose scores tell the second.
    for second in 0..12 {
        let entry = |n| json!({"item": format!("{second}/{n}"), "n": second * 100 + n, "ts": START + second * 1000});
        job.append_rows(&Vec::from_iter((0..15).map(entry)));
        let shows_the_second_before = |_: &Output| {
            (0..50).all(|_| {
                let scores = Vec::from_iter(redis.sorted_set("top").iter().map(|(_, n)| *n as i64));
                let shown = scores.first().map_or(-1, |best| best / 100);
                let whole = Vec::from_iter((5..15).rev().map(|n| shown * 100 + n));
                assert!(
                    scores.is_empty() && second < 2 || scores == whole,
                    "{scores:?}"
                );
                shown == second - 1
            })
        };
        process.wait_until("the next ten", shows_the_second_before);
    }
    process.stop();
}

#[test]
fn a_key_of_another_type_and_a_missing_score_are_dead_letters() {
    let redis = Redis::start();
    redis.execute(&["RPUSH", "h:taken", "mine"]);
    redis.execute(&["RPUSH", "j:taken", "mine"]);
    let rows = [row("a", 1), row("taken", 2), row("b", Value::Null)];
    let letters = json!({"type": "redis", "url": redis.url, "prefix": "letters"});
    let job = Job::following(COLUMNS, &rows)
        .with("sinks.hash", sink(&redis, "hash", "h:", "upsert"))
        .with("sinks.json", sink(&redis, "json", "j:", "upsert"))
        .with("sinks.zset", sink(&redis, "zset", "z", "upsert"))
        .with("dead_letters", letters);
    job.drain();
    assert_eq!(redis.names("h:"), ["h:a", "h:b", "h:taken"]);
    assert_eq!(redis.names("j:"), ["j:a", "j:b", "j:taken"]);
    for name in ["h:taken", "j:taken"] {
        assert_eq!(
            redis.call::<Vec<String>>(&["LRANGE", name, "0", "-1"]),
            ["mine"]
        );
    }
    assert_same_rows(&redis.scores("z", "item", "n"), &rows[..2]);
    let mut letters = redis.stream("letters");
    letters.sort_by_key(|letter| letter["source"].to_string());
    let expected = [
        ("hash", "h:taken: WRONGTYPE", &rows[1]),
        ("json", "j:taken: WRONGTYPE", &rows[1]),
        ("zset", "no valid score", &rows[2]),
    ];
    assert_eq!(letters.len(), expected.len());
    for (letter, (source, reason, row)) in letters.iter().zip(expected) {
        assert_eq!(letter["source"], source);
        assert_eq!(letter["record"], row.to_string());
        assert!(text(letter, "reason").contains(reason), "{letter}");
    }
}

#[test]
fn a_key_of_another_type_is_found_among_thousands() {
    let redis = Redis::start();
    redis.execute(&["RPUSH", "j:1500", "mine"]);
    redis.execute(&["SET", "j:2999", "old"]);
    let rows = Vec::from_iter((0..3000).map(|n| row(n.to_string(), n)));
    let job = Job::copying(COLUMNS, &rows).with("sinks.json", sink(&redis, "json", "j:", "upsert"));
    job.drain();
    assert_eq!(redis.names("j:").len(), 3000);
    assert_eq!(redis.call::<String>(&["LINDEX", "j:1500", "0"]), "mine");
    let replaced: String = redis.call(&["GET", "j:2999"]);
    assert_eq!(replaced, rows[2999].to_string());
    let records = job
        .dead_letters()
        .into_iter()
        .map(|it| it["record"].clone());
    assert_eq!(Vec::from_iter(records), [rows[1500].to_string()]);
}

#[test]
fn a_set_or_a_stream_of_another_type_stops_the_job_and_loses_nothing() {
    let redis = Redis::start();
    let job = Job::following(COLUMNS, &[]).with("sinks.log", redis.sink_keys("stream", "s"));
    let process = job.start();
    redis.execute(&["SET", "s", "mine"]);
    job.append_rows(&[row("a", 1)]);
    process
        .finish()
        .expect_exit(1)
        .assert_logged(&["the key `s`", "WRONGTYPE"]);
    assert!(!job.run(&[]).expect_exit(1).logged("job started"));
    assert_eq!(redis.call::<String>(&["GETDEL", "s"]), "mine");
    job.drain();
    assert_same_rows(&redis.stream("s"), &[row("a", 1)]);
}

#[test]
fn a_full_server_is_an_outage() {
    let redis = Redis::start();
    let job = Job::following(COLUMNS, &[]).with("sinks.log", redis.sink_keys("stream", "s"));
    let mut process = job.start();
    redis.execute(&["CONFIG", "SET", "maxmemory", "1"]);
    job.append_rows(&[row("a", 1)]);
    process.wait_for_retry_of("OOM");
    redis.execute(&["CONFIG", "SET", "maxmemory", "0"]);
    process.wait_until("the row", |_| !redis.stream("s").is_empty());
    process.stop();
    assert_same_rows(&redis.stream("s"), &[row("a", 1)]);
}

#[test]
fn a_cluster_is_refused_at_the_start() {
    let redis = Redis::cluster();
    let job = Job::copying(COLUMNS, &[]).with("sinks.log", redis.sink_keys("stream", "s"));
    job.run(&[])
        .expect_exit(1)
        .assert_logged(&["sink `log`", "is a cluster"]);
}

#[test]
fn mistakes_are_reported_without_connecting() {
    let sink = |mut keys: Value| {
        (keys["type"], keys["from"]) = (json!("redis"), json!("results"));
        keys["url"] = json!("redis://127.0.0.1:1");
        keys
    };
    let upserts = |keys| keyed(sink(keys), "upsert", &["item"]);
    let job = Job::copying(COLUMNS, &[])
        .with("sinks.a", sink(json!({})))
        .with("sinks.b", upserts(json!({"as": "zset", "prefix": "z"})))
        .with(
            "sinks.c",
            upserts(json!({"as": "zset", "prefix": "z", "score": "item"})),
        )
        .with("sinks.d", upserts(json!({"as": "stream", "prefix": "s"})))
        .with("sinks.e", sink(json!({"as": "stream"})))
        .with("sinks.f", upserts(json!({"tls": {"ca": "ca.pem"}})));
    let finished = Process::spawn(&mut job.command("validate", &[])).finish();
    finished.expect_exit(2).assert_logged(&[
        "sinks.a.key: rows need a key",
        "sinks.b.score: `score` is missing",
        "sinks.c.score: `item` is neither a number nor a time",
        "sinks.d.mode: a Redis stream can only be appended to",
        "sinks.e.prefix: a sorted set or a stream needs a name",
        "sinks.f.url: certificates need a URL that starts with rediss://",
    ]);
}
