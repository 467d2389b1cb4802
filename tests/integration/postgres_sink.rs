//! What a PostgreSQL sink writes, to new tables and to users' own.

use crate::harness::*;

const ITEMS: &str = "id BIGINT, item TEXT";

fn item(id: impl Into<Value>, item: impl Into<Value>) -> Value {
    json!({"id": id.into(), "item": item.into()})
}

fn column_types(database: &Database, table: &str) -> String {
    let rows = database.query(&format!(
        "SELECT attname || ' ' || format_type(atttypid, atttypmod) AS c FROM pg_attribute \
         WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
    ));
    Vec::from_iter(rows.iter().map(|row| text(row, "c"))).join(", ")
}

/// The record of each dead letter, whose reason must hold `reason`.
#[track_caller]
fn rejected_rows(job: &Job, reason: &str) -> Vec<Value> {
    let letters = job.dead_letters();
    let record = |letter: &Value| {
        assert!(text(letter, "reason").contains(reason), "{letter}");
        serde_json::from_str(text(letter, "record")).unwrap()
    };
    letters.iter().map(record).collect()
}

#[test]
fn a_missing_table_is_created_and_every_value_arrives_as_it_is() {
    let columns = "userId BIGINT, small SMALLINT, note TEXT, ratio DOUBLE, price DECIMAL(30, 2), \
        ok BOOLEAN, day DATE, ts TIMESTAMP, tags TEXT[], place STRUCT<city TEXT, zip INT>";
    let awkward = "\\N \\. \t\r\n \u{1} \"é😀\" '); -- {a,b}";
    let full = json!({
        "userId": 9007199254740993_i64, "small": -3, "note": awkward, "ratio": 1.5e-7,
        "price": 12.5, "ok": true, "day": "2027-01-02", "ts": "2027-01-02T08:00:00.000123Z",
        "tags": [awkward, null, "NULL", ""], "place": {"city": awkward, "zip": null},
    });
    let mut empty = full.clone();
    (empty.as_object_mut().unwrap().values_mut()).for_each(|cell| *cell = Value::Null);
    let mut blank = empty.clone();
    (blank["note"], blank["tags"]) = (json!(""), json!([]));
    let rows = [full, empty, blank];

    let database = Database::new();
    let job = Job::copying(columns, &rows)
        .with("time_zone", "Asia/Kolkata")
        .with("sinks.all", database.sink_keys("appended"))
        .with(
            "sinks.keyed",
            keyed(database.sink_keys("upserted"), "upsert", &["note", "ts"]),
        );
    job.drain();
    assert_eq!(
        column_types(&database, "appended"),
        "userId bigint, small smallint, note text, ratio double precision, price numeric(30,2), \
         ok boolean, day date, ts timestamp with time zone, tags text[], place jsonb"
    );
    assert_same_rows(&database.rows("appended"), &rows);
    assert_same_rows(&database.rows("upserted"), &rows);
    assert_eq!(database.count("appended WHERE ratio = 1.5e-7"), 1);

    // A bad neighbour sends them the way that finds bad rows.
    database.execute("TRUNCATE appended, upserted");
    job.append_rows(&[json!({"note": "\0"})]);
    job.run(&["--drain", "--fresh"]).expect_exit(0);
    assert_same_rows(&database.rows("appended"), &rows);
    assert_same_rows(&database.rows("upserted"), &rows);
}

#[test]
fn plain_types_are_stored_as_the_server_itself_would_read_them() {
    let database = Database::new();
    database.execute(
        "CREATE DOMAIN small AS smallint;
         CREATE TABLE expected (id bigint PRIMARY KEY, n int, s small, x float8, ok bool,
             note varchar(20), ts timestamptz, local timestamp(3));
         CREATE TABLE appended (LIKE expected);
         CREATE TABLE upserted (LIKE expected INCLUDING INDEXES)",
    );
    let row = |id: i64, x: f64, time: &str| {
        json!({
            "id": id, "n": -(id as i32 / 2), "s": id % 9, "x": x, "ok": id % 2 == 0,
            "note": "\\N \\. \t\r\n\"é😀", "ts": time, "local": time,
        })
    };
    let usual = [
        row(i64::MIN, 1.5e-7, "1969-12-31T23:59:59.999999Z"),
        row(i64::MAX, f64::MAX, "0001-01-01T00:00:00Z"),
        row(1, 0.0, "2027-01-02T08:00:00.25Z"),
        json!({"id": 2}),
    ];
    let columns =
        "id BIGINT, n INT, s BIGINT, x DOUBLE, ok BOOLEAN, note TEXT, ts TEXT, local TEXT";
    // Each of these is left to the server, in the middle of a commit.
    for unusual in [
        row(3, 5e-324, "2027-01-02T08:00:00Z"),
        row(3, 1.0, "2016-12-31T23:59:60Z"),
        row(3, 1.0, "2027-01-02T08:00:00.0000009Z"),
        row(3, 1.0, "2027-01-02 08:00:00+01:00"),
    ] {
        let rows = [&usual[..], &[unusual, row(4, -1.0, "2000-01-01T00:00:00Z")]].concat();
        database.execute(&format!(
            "TRUNCATE expected, appended, upserted; INSERT INTO expected \
             SELECT * FROM json_populate_recordset(NULL::expected, $${}$$)",
            json!(rows)
        ));
        let upserts = keyed(database.sink_keys("upserted"), "upsert", &["id"]);
        Job::copying(columns, &rows)
            .with("sinks.all", database.sink_keys("appended"))
            .with("sinks.keyed", upserts)
            .drain();
        let stored = |table| database.query(&format!("SELECT t::text FROM {table} t"));
        assert_same_rows(&stored("appended"), &stored("expected"));
        assert_same_rows(&stored("upserted"), &stored("expected"));
    }
}

#[test]
fn types_that_only_sql_makes_get_columns_too() {
    let database = Database::new();
    let sql = "SELECT row_number() OVER () AS place, ts - (ts + INTERVAL '90000.5 seconds') AS gap, \
        decode('00ff5c', 'hex') AS bytes, [[1], [2, 3]] AS ragged, NULL AS nothing FROM events";
    Job::copying("ts TIMESTAMP", &[json!({"ts": START})])
        .query(sql)
        .with("sinks.db", database.sink_keys("t"))
        .drain();
    assert_eq!(
        column_types(&database, "t"),
        "place bigint, gap interval, bytes bytea, ragged jsonb, nothing text"
    );
    let expected = json!({
        "place": 1, "gap": "-25:00:00.5", "bytes": "\\x00ff5c", "ragged": [[1], [2, 3]],
        "nothing": null,
    });
    assert_same_rows(&database.rows("t"), &[expected]);
}

#[test]
fn an_existing_table_keeps_its_own_types_letter_case_and_defaults() {
    let database = Database::new();
    database.execute(
        "CREATE SCHEMA shop; CREATE TYPE mood AS ENUM ('good', 'bad');
         CREATE DOMAIN short AS varchar(3) NOT NULL;
         CREATE TABLE shop.visits (
             serial bigint GENERATED ALWAYS AS IDENTITY, origin text NOT NULL DEFAULT 'stream',
             \"TS\" timestamp, code short, userid uuid PRIMARY KEY, n int, mood mood, extra json)",
    );
    let id = |last: u8| format!("00000000-0000-0000-0000-00000000000{last:x}");
    let visit = |id: String, code: &str, n: f64| {
        json!({
            "userId": id, "code": code, "n": n, "mood": "good", "extra": "{\"a\":1}",
            "ts": "2027-01-02T08:00:00+01:00",
        })
    };
    let rows = [
        visit(id(10), "old", 1.0),
        // The same key to PostgreSQL.
        visit(id(10).to_uppercase(), "new", 20.0),
        visit(id(2), "too long", 3.0),
        visit(id(3), "abc", 0.5),
    ];
    let columns = "userId TEXT, code TEXT, n DOUBLE, mood TEXT, extra TEXT, ts TIMESTAMP";
    let keys = keyed(database.sink_keys("Shop.Visits"), "mirror", &["userid"]);
    let job = Job::copying(columns, &rows).with("sinks.db", keys);
    job.drain();

    let expected = json!({
        "origin": "stream", "TS": "2027-01-02T07:00:00", "code": "new", "userid": id(10), "n": 20,
        "mood": "good", "extra": {"a": 1},
    });
    let stored = "SELECT origin, \"TS\", code, userid, n, mood, extra FROM shop.visits";
    assert_same_rows(&database.query(stored), &[expected]);
    let reasons = job.dead_letters().into_iter();
    assert_same_rows(
        &Vec::from_iter(reasons.map(|letter| letter["reason"].clone())),
        &[
            json!("value too long for type character varying(3)"),
            json!("invalid input syntax for type integer: \"0.5\""),
        ],
    );
}

#[test]
fn a_table_that_does_not_fit_stops_the_job_at_its_start() {
    let database = Database::new();
    for (columns, cause) in [
        ("id bigint PRIMARY KEY", "no column `item`"),
        ("id bigint PRIMARY KEY, item int", "`item` is integer"),
        ("id date PRIMARY KEY, item text", "`id` is date"),
        (
            "id bigint PRIMARY KEY, item text, x int NOT NULL",
            "`x` is NOT NULL",
        ),
        (
            "id bigint, item text, UNIQUE (id, item)",
            "CREATE UNIQUE INDEX",
        ),
        (
            "id bigint PRIMARY KEY, item text GENERATED ALWAYS AS ('') STORED",
            "\"item\"",
        ),
    ] {
        database.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"
        ));
        let keys = keyed(database.sink_keys("t"), "upsert", &["id"]);
        let job = Job::copying(ITEMS, &[item(1, "a")]).with("sinks.db", keys);
        let stopped = job.run(&[]).expect_exit(1);
        stopped.assert_logged(&["sink `db`", cause]);
        assert!(!stopped.logged("job started"));
    }
    let job = Job::copying(ITEMS, &[]).with("sinks.db", database.sink_keys("nowhere.t"));
    job.run(&[])
        .expect_exit(1)
        .assert_logged(&["no schema `nowhere`"]);
}

#[test]
fn a_user_needs_only_the_rights_that_the_mode_uses() {
    let (database, user) = (Database::new(), random_letters(12));
    database.execute(&format!(
        "CREATE ROLE \"{user}\" LOGIN PASSWORD 'secret';
         CREATE TABLE t (id bigint, item text); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY anyone ON t WITH CHECK (true);
         CREATE TABLE _panewise_steps (
             job text, sink text, life text, step bigint NOT NULL, PRIMARY KEY (job, sink, life));
         GRANT SELECT, INSERT, UPDATE ON _panewise_steps TO \"{user}\""
    ));
    let (_, place) = database.url.rsplit_once('@').unwrap();
    let job = Job::copying(ITEMS, &[item(1, "a"), item(2, "\0")])
        .with("sinks.db", database.sink_keys("t"))
        .with("sinks.db.url", format!("postgres://{user}:secret@{place}"));
    let stopped = job.run(&[]).expect_exit(1);
    stopped.assert_logged(&["permission denied for table t"]);
    assert!(!stopped.logged("job started"));

    database.execute(&format!("GRANT INSERT ON t TO \"{user}\""));
    job.drain();
    assert_same_rows(&database.rows("t"), &[item(1, "a")]);
    // A session outlives its job, and drops its own temporary objects as it ends.
    let sessions = format!("pg_stat_activity WHERE usename = '{user}'");
    poll_until("the sessions to end", || database.count(&sessions) == 0);
    database.execute(&format!("DROP OWNED BY \"{user}\"; DROP ROLE \"{user}\""));
}

#[test]
fn null_in_a_key_is_a_value_like_any_other() {
    let database = Database::new();
    // This index, unlike that of a table which the sink creates, takes any number of NULLs.
    database.execute("CREATE TABLE own (a text, b bigint, n bigint, UNIQUE (b, a))");
    let keys = [
        json!([null, null]),
        json!([null, 1]),
        json!(["\\N", null]),
        json!(["", null]),
        json!(["x", 1]),
    ];
    let row =
        |key: &Value, second: i64| json!({"a": key[0], "b": key[1], "ts": START + second * 1000});
    let rows = |keys: &[Value], second| Vec::from_iter(keys.iter().map(|key| row(key, second)));
    let counted = |keys: &[Value], n: i64| {
        Vec::from_iter(
            keys.iter()
                .map(|key| json!({"a": key[0], "b": key[1], "n": n})),
        )
    };
    let sink = |table| keyed(database.sink_keys(table), "mirror", &["a", "b"]);
    let job = Job::copying("a TEXT, b BIGINT, ts TIMESTAMP", &[])
        .with(
            "sources.events.event_time",
            json!({"column": "ts", "delay": "0s"}),
        )
        .query("SELECT a, b, count(*) AS n FROM events GROUP BY a, b")
        .window(1, 1)
        .with("sinks.own", sink("own"))
        .with("sinks.created", sink("created"));
    // Each run closes the second before its last row.
    job.append_rows(&[rows(&keys, 0), rows(&keys[..1], 1)].concat());
    job.until_end();
    for table in ["own", "created"] {
        assert_same_rows(&database.rows(table), &counted(&keys, 1));
    }
    job.append_rows(&[rows(&keys[1..], 1), rows(&keys, 1), rows(&keys[1..2], 2)].concat());
    job.until_end();
    for table in ["own", "created"] {
        assert_same_rows(&database.rows(table), &counted(&keys, 2));
    }
    job.drain();
    for table in ["own", "created"] {
        assert_same_rows(&database.rows(table), &counted(&keys[1..2], 1));
    }
}

#[test]
fn names_and_values_stay_text() {
    let database = Database::new();
    database.execute("CREATE TABLE victim (n int)");
    let name = "x\"'); DROP TABLE victim; --\\$$";
    let quoted = format!("\"{}\"", name.replace('"', "\"\""));
    let keys = keyed(database.sink_keys(name), "mirror", &[name]);
    // The last three are also names in the function that finds bad rows.
    let sql = format!("SELECT item AS {quoted}, id AS run, id AS done, id AS n FROM events");
    let job = Job::copying(ITEMS, &[item(1, name), item(2, "\0")])
        .query(&sql)
        .with("sinks.db", keys);
    job.drain();
    let expected = json!({name: name, "run": 1, "done": 1, "n": 1});
    assert_same_rows(&database.rows(&quoted), &[expected]);
    assert_eq!(database.count("victim"), 0);
}

#[test]
fn one_row_in_a_thousand_holds_a_nul() {
    let rows: Vec<_> = (0..5000)
        .map(|id| item(id, if id % 1000 == 500 { "a\0b" } else { "ab" }))
        .collect();
    let database = Database::new();
    let job = Job::copying(ITEMS, &rows).with("sinks.db", database.sink_keys("t"));
    job.drain();
    let (good, bad): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row["item"] == "ab");
    assert_same_rows(&database.rows("t"), &good);
    assert_same_rows(&rejected_rows(&job, "invalid byte sequence"), &bad);
    assert_eq!(job.dead_letters()[0]["source"], "db");
}

#[test]
fn most_rows_break_a_constraint() {
    let database = Database::new();
    database.execute(
        "CREATE TABLE parent (id bigint PRIMARY KEY);
         INSERT INTO parent SELECT generate_series(0, 5999, 3);
         CREATE TABLE t (id bigint PRIMARY KEY REFERENCES parent INITIALLY DEFERRED, item text)",
    );
    let rows: Vec<_> = (0..6000).chain([3]).map(|id| item(id, "a")).collect();
    let job = Job::copying(ITEMS, &rows).with("sinks.db", database.sink_keys("t"));
    job.drain();
    let (good, mut bad): (Vec<_>, Vec<_>) =
        (rows[..6000].iter().cloned()).partition(|row| integer(row, "id") % 3 == 0);
    bad.push(item(3, "a"));
    assert_same_rows(&database.rows("t"), &good);
    assert_same_rows(&rejected_rows(&job, "violates"), &bad);
}

#[test]
fn a_refused_row_leaves_the_last_good_one_of_its_key() {
    let database = Database::new();
    database.execute("CREATE TABLE t (item text PRIMARY KEY, id bigint CHECK (id < 2000))");
    // One row a window, all in one commit.
    let events = Vec::from_iter((0..200).map(|second| Event::at(second * 1000, "a")));
    let job = Job::over_file(&events).query(COPY_SQL).with(
        "sinks.db",
        keyed(database.sink_keys("t"), "upsert", &["item"]),
    );
    job.drain();
    assert_same_rows(&database.rows("t"), &reference::copies(&events[1..2]));
    assert_same_rows(
        &rejected_rows(&job, "t_id_check"),
        &reference::copies(&events[2..]),
    );
}

#[test]
fn a_key_that_the_table_cannot_hold_is_not_refused_again_when_it_leaves() {
    let database = Database::new();
    let events = [Event::at(0, "\0"), Event::at(3000, "b")];
    let job = Job::over_file(&events).query(COPY_SQL).with(
        "sinks.db",
        keyed(database.sink_keys("t"), "mirror", &["item"]),
    );
    // The first run closes only the first second.
    job.until_end();
    job.drain();
    assert_same_rows(&database.rows("t"), &reference::copies(&events[1..]));
    let refused = reference::copies(&events[..1]);
    assert_same_rows(&rejected_rows(&job, "invalid byte sequence"), &refused);
}

#[test]
fn dead_letters_go_to_a_table_even_with_a_nul() {
    let database = Database::new();
    let job = Job::copying(ITEMS, &[item(1, "a"), item(2, "\0")])
        .with("sinks.db", database.sink_keys("t"))
        .with("dead_letters", database.sink_keys("letters"))
        .with("dead_letters.from", Value::Null);
    let rows = std::fs::read(job.path("rows.jsonl")).unwrap();
    job.write("rows.jsonl", [&rows[..], b"a\0b\n"].concat());
    job.drain();
    assert_same_rows(
        &database.query("SELECT source, record, record_base64 FROM letters"),
        &[
            json!({"source": "db", "record": item(2, "\0").to_string(), "record_base64": null}),
            json!({"source": "events", "record": null, "record_base64": "YQBi"}),
        ],
    );
}

#[test]
fn mistakes_are_reported_without_connecting() {
    let url = format!("postgres://{}/db", UnusedAddress::reserve().address());
    let keys = json!({"type": "postgres", "from": "results", "url": url, "table": "t"});
    let mut job = Job::copying(ITEMS, &[]).with("sinks.db", keys);
    let validate = |job: &Job| Process::spawn(&mut job.command("validate", &[])).finish();
    validate(&job).expect_exit(0);
    job.set("sinks.db.key", json!(["id", "itme"]));
    job.set("sinks.db.table", "a.b.c");
    job.set("sinks.db.url", format!("{url}?sslmode=sure"));
    validate(&job).expect_exit(2).assert_logged(&[
        "must state its `mode`",
        "did you mean `item`?",
        "more parts than a schema and a table",
        "`sslmode` must be",
    ]);
}
