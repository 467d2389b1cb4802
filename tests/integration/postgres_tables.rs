//! Looking rows up in the result of a query to PostgreSQL.

use crate::harness::*;

const LOOKUP_SQL: &str = "SELECT item, label FROM events LEFT JOIN labels USING (item)";

fn lookup_job(url: &str, query: &str) -> Job {
    let table = json!({"type": "postgres", "url": url, "query": query});
    Job::copying("item TEXT", &[json!({"item": "a"})])
        .with("tables.labels", table)
        .query(LOOKUP_SQL)
        .console_sink()
}

#[test]
fn columns_keep_the_servers_types_unless_they_are_declared() {
    let database = Database::new();
    database.execute(
        "CREATE TABLE t (item char(3), \"bigId\" bigint, price numeric(20, 2), ratio float8,
             ok bool, day date, ts timestamptz, tags text[], id uuid, extra jsonb);
         INSERT INTO t VALUES ('a', 9007199254740993, 123456789012345678.91, 0.1, true,
             '2027-01-02', '2027-01-02 08:00:00.5+01', '{x,NULL}',
             '00000000-0000-0000-0000-000000000001', '{\"n\": 2}');
         INSERT INTO t (item) SELECT 'z' FROM generate_series(1, 9000)",
    );
    let job = lookup_job(&database.url, "SELECT * FROM t -- all of it\n;").query(
        "SELECT bigid, CAST(price * 2 AS TEXT) AS twice, ratio, ok, day, ts, tags, id, extra \
         FROM events JOIN labels USING (item)",
    );
    let expected = json!({
        "bigId": 9007199254740993_i64, "twice": "246913578024691357.82", "ratio": 0.1, "ok": true,
        "day": "2027-01-02", "ts": "2027-01-02T07:00:00.500Z", "tags": ["x", null],
        "id": "00000000-0000-0000-0000-000000000001", "extra": "{\"n\": 2}",
    });
    let finished = job.drain();
    finished.assert_logged(&["rows=9001"]);
    assert_same_rows(&finished.rows(), &[expected]);

    let job = job
        .with(
            "tables.labels.columns",
            "item TEXT, big_id TEXT, extra STRUCT<n INT>",
        )
        .query("SELECT big_id, extra.n AS n FROM events JOIN labels USING (item)");
    let expected = json!({"big_id": "9007199254740993", "n": 2});
    assert_same_rows(&job.drain().rows(), &[expected]);
}

#[test]
fn a_refresh_sees_changes_and_a_failed_one_keeps_the_old_rows() {
    let database = Database::new();
    database.execute("CREATE TABLE t AS SELECT 'a' AS item, 'old' AS label");
    let job = lookup_job(&database.url, "SELECT * FROM t")
        .with("tables.labels.refresh", "100ms")
        .with("sources.events.follow", true)
        .with("batch_interval", "100ms");
    let mut process = job.start();
    process.wait_for_rows(1);
    database.execute("UPDATE t SET label = 'new'");
    process.wait_until("a reload", |log| log.count_logged("table loaded") == 2);
    database.execute("DROP TABLE t");
    process.wait_for_log("keeps its old contents");
    job.append_rows(&[json!({"item": "a"})]);
    process.wait_for_rows(2);
    let expected = ["old", "new"].map(|label| json!({"item": "a", "label": label}));
    assert_eq!(process.stop().rows(), expected);
}

#[test]
fn a_query_that_is_wrong_or_writes_stops_the_job() {
    let database = Database::new();
    database.execute("CREATE SEQUENCE s");
    for (query, cause) in [
        ("SELECT * FROM missing", "\"missing\" does not exist"),
        ("SELECT 'a' AS item", "no column `label`"),
        ("SELECT 'a' AS item, 1.5 AS label", "row 1 of the query"),
        ("SELECT 'a' AS item, nextval('s') AS label", "read-only"),
    ] {
        let job =
            lookup_job(&database.url, query).with("tables.labels.columns", "item TEXT, label INT");
        job.run(&[])
            .expect_exit(1)
            .assert_logged(&["labels", cause]);
    }
    let job = lookup_job(&database.url, "SELECT * FROM missing");
    job.run(&[])
        .expect_exit(2)
        .assert_logged(&["tables.labels.query", "does not exist"]);
}

#[test]
fn validate_does_not_connect_and_run_waits_for_the_server() {
    let postgres = PrivatePostgres::start();
    postgres.kill();
    let mut job = lookup_job(&postgres.database.url, "SELECT 'a' AS item, 'x' AS label");
    let validate = |job: &Job| Process::spawn(&mut job.command("validate", &[])).finish();
    validate(&job)
        .expect_exit(0)
        .assert_logged(&["declare its `columns`"]);

    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(postgres.database.address());
    postgres.restart();
    let rows = process.finish().expect_exit(0).rows();
    assert_same_rows(&rows, &[json!({"item": "a", "label": "x"})]);

    job.set("tables.labels.columns", "item TEXT, name TEXT");
    validate(&job)
        .expect_exit(2)
        .assert_logged(&["no column `label`"]);
}
