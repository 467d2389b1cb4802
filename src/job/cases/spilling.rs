//! Holds each kind of query, with next to no memory, to what it gives with plenty.

use serde_json::json;

use super::Test;
use crate::engine::Output;
use crate::runtime::Document;
use crate::state::Memory;
use crate::testing::replay;

const JOIN: &str = "FROM a JOIN b ON a.k = b.k";

fn queries() -> Vec<(&'static str, String)> {
    let all = |sql: &str| ("all", sql.to_owned());
    vec![
        all(
            "SELECT k, count(*) AS n, sum(v) AS s, max(v) AS m, sum(v / 4.0) AS f FROM a GROUP BY k",
        ),
        all("SELECT count(DISTINCT k) AS d, median(v) AS p, min(t) AS m FROM a"),
        all("SELECT k, v FROM a"),
        all("SELECT k, t FROM a ORDER BY v DESC LIMIT 4 OFFSET 1"),
        all("SELECT k, row_number() OVER (PARTITION BY k ORDER BY v) AS r FROM a"),
        all(
            "SELECT a.k, count(b.v) AS n, sum(a.v) AS s FROM a LEFT JOIN b ON a.k = b.k GROUP BY a.k",
        ),
        all("SELECT a.v, b.t FROM a FULL JOIN b ON a.k = b.k"),
        all("SELECT v FROM (SELECT v FROM a UNION ALL SELECT max(v) FROM b) ORDER BY v LIMIT 3"),
        all(&format!("SELECT a.v, b.t {JOIN}")),
        all(&format!(
            "SELECT a.t, count(*) AS n, max(b.v) AS m {JOIN} GROUP BY a.t"
        )),
        ("changes", format!("SELECT a.v, b.v AS w {JOIN}")),
    ]
}

fn job(seed: u64, emit: &str, sql: &str) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let (window, slide) = [(9, 1), (6, 4), (5, 5), (3, 7)][seed as usize % 4];
    let mut rows = || {
        let row = |_| {
            let (k, v, ts) = (random.u8(..30), random.u16(..999), random.u64(..20_000));
            json!({"k": k, "v": v, "t": format!("t{}", v % 7), "ts": 1_700_000_000_000 + ts})
        };
        Vec::from_iter((0..80).map(row))
    };
    let source = json!({
        "type": "file", "path": "unread.jsonl", "format": "json", "event_time": {"column": "ts"},
        "columns": "k BIGINT, v BIGINT, t TEXT, ts TIMESTAMP",
    });
    let (mut sources, mut input) = (json!({"a": source}), json!({"a": rows()}));
    if sql.contains(" b") {
        (sources["b"], input["b"]) = (source, json!(rows()));
    }
    let (window, slide) = (format!("{window}s"), format!("{slide}s"));
    let job = json!({
        "parallelism": 1 + seed % 3,
        "sources": sources,
        "streams": {"r": {"window": window, "slide": slide, "emit": emit, "sql": sql}},
        "tests": [{"name": "rows", "input": input, "expect": {"r": []}}],
    });
    toml::to_string(&job).unwrap()
}

fn rows(job: &str, memory: std::sync::Arc<Memory>) -> Vec<String> {
    let document = Document::parse(None, job, &[]).unwrap();
    let Test { job, arrivals, .. } = Test::read_all(&document, "job").unwrap().remove(0);
    let outputs = replay(job.graph, job.settings, memory, arrivals).unwrap();
    let values = Output::messages(&outputs[0].0).filter_map(|message| message.value);
    let mut rows: Vec<_> = values
        .map(|it| String::from_utf8_lossy(it).into())
        .collect();
    rows.sort();
    rows
}

#[test]
fn spilling_changes_no_result() {
    for (emit, sql) in queries() {
        for (seed, bytes) in [(0, 0), (4, 30_000), (1, 8000), (2, 0), (3, 0)] {
            let (job, scratch) = (job(seed, emit, &sql), tempfile::tempdir().unwrap());
            let folder = scratch.path().join("spill");
            let expected = rows(&job, Memory::unlimited());
            let found = rows(&job, Memory::cramped(bytes, vec![folder.clone()]));
            assert!(
                !expected.is_empty() && found == expected,
                "seed {seed}: {sql}"
            );
            assert!(bytes > 0 || folder.exists(), "nothing spilled: {sql}");
        }
    }
}
