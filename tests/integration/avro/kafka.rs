//! Job files on a real broker, with a real registry or a schema of their own.

use super::*;

#[test]
fn a_topic_whose_schema_changes_is_read_and_written_through_a_registry() {
    let (registry, input, output) = (Registry::start(), Topic::new(1), Topic::new(1));
    let (first, second, result) = (case("order_1"), case("order_2"), case("result"));
    registry.register("buyer", json!({"schema": case("buyer").schema}));
    let references = json!([{"name": "shop.Buyer", "subject": "buyer", "version": 1}]);
    let old = registry.register("orders", json!({"schema": first.schema}));
    let new = json!({"schema": second.schema, "references": references});
    let new = registry.register("orders", new);
    let protobuf = json!({"schemaType": "PROTOBUF", "schema": "syntax = \"proto3\"; message M {}"});
    let protobuf = registry.register("other", protobuf);
    let order = &first.values[0];
    input.send_records([
        Record::framed(old, &order[..order.len() - 1]),
        Record::framed(old, order),
        Record::framed(9999, order),
        Record::framed(u32::MAX, order),
        Record::framed(protobuf, order),
        Record::new("{}"),
        Record::framed(old, &[&order[..order.len() - 1], b"\xff"].concat()),
        Record::framed(old, &[order, &b"x"[..]].concat()),
        Record::framed(new, &second.values[1]),
        Record::framed(new, &second.values[0]),
    ]);
    let mut job = reading(&input)
        .with("parallelism", 1)
        .with("sources.events.registry", &*registry.url)
        .kafka_sink(&output)
        .with("sinks.publish.format", "avro")
        .with("sinks.publish.registry", &*registry.url);

    let second_order = json!({
        "id": 1_i64 << 40, "item": "rice", "price": -0.1, "ts": "2024-02-29T12:00:00.000007Z",
        "note": null, "buyer": {"city": "Lyon"},
    });
    assert_same_rows(&job.until_end().rows(), &[first_order(), second_order]);
    let causes = [
        "field `note`: the record ends too soon",
        "no schema with the id 9999",
        "no schema with the id 4294967295",
        "PROTOBUF, not Avro",
        "does not start with a zero byte",
        "field `note`: a string is not UTF-8",
        "1 bytes follow the record",
        "field `price`: \"0.001\" has more decimal places",
    ];
    assert_reasons(&job.dead_letters(), &causes);
    let subject = format!("{}-value", output.name);
    let (id, schema) = registry.latest(&subject);
    assert_eq!(schema.to_string(), result.schema.replace(' ', ""));
    let framed = |value: &Vec<u8>| Record::framed(id, value).value.unwrap();
    assert_eq!(
        values(&output),
        Vec::from_iter(result.values.iter().map(framed))
    );

    registry.demand_compatibility(&subject);
    job.set("streams.results.sql", "SELECT item AS id FROM events");
    let refused = job.run(&["--until-end", "--fresh"]).expect_exit(1);
    refused.assert_logged(&["409 Conflict", "Incompatible", &subject]);
    job.set("streams.results.sql", "SELECT id, 1 AS added FROM events");
    job.run(&["--until-end", "--fresh"]).expect_exit(0);
    assert_ne!(registry.latest(&subject).0, id);
}

#[test]
fn every_type_gets_a_column_and_is_written_back_as_it_came() {
    let (input, output, every) = (Topic::new(1), Topic::new(1), case("every_type"));
    input.send_records(every.values.iter().cloned().map(Record::new));
    let job = reading(&input)
        .with("sources.events.columns", Value::Null)
        .with("sources.events.schema", "schemas/every.avsc")
        .kafka_sink(&output)
        .with("sinks.publish.format", "avro")
        .with("sinks.publish.schema", &*every.schema);
    job.write("schemas/every.avsc", format!("\u{feff}{}", every.schema));
    let expected = [
        json!({
            "id": 9_007_199_254_740_993_i64, "small": 64, "flag": true, "ratio": 1.5, "score": 0.1,
            "name": "größer \"東京\"", "note": "a note", "raw": "plain", "code": "de",
            "state": "PAID", "price": 1.28, "total": 12_345_678_901.234_5,
            "uid": "123e4567-e89b-12d3-a456-426614174000", "day": "2024-02-29",
            "clock": "23:59:59.999", "millis": "2024-02-29T12:00:00.123Z",
            "micros": "2024-02-29T12:00:00.123456Z", "wall": "2024-02-29T12:00:00.123Z",
            "tags": ["a", ""], "counts": r#"{"x":1,"y":-2}"#,
            "place": {"city": "Oslo", "point": {"x": -2.5}},
            "lines": [{"sku": "p", "quantity": 1}, {"sku": "q", "quantity": 2}],
            "chain": {"n": 1, "next": r#"{"n":2,"next":null}"#},
        }),
        json!({
            "id": i64::MIN, "small": i32::MIN, "flag": false, "ratio": -0.25, "score": 1e300,
            "name": "", "note": null, "raw": "", "code": "no",
            "state": "NEW", "price": -99_999_999.99, "total": -0.0001,
            "uid": "00000000-0000-0000-0000-000000000000", "day": "1969-12-31",
            "clock": "00:00:01", "millis": "1970-01-01T00:00:01Z",
            "micros": "1969-12-31T23:59:59.999999Z", "wall": "1970-01-01T00:00:00Z",
            "tags": [], "counts": "{}", "place": {"city": "", "point": null},
            "lines": [], "chain": null,
        }),
    ];
    assert_eq!(job.until_end().rows(), expected);
    job.assert_no_dead_letters();
    assert_eq!(values(&output), every.values);
}

#[test]
fn a_row_that_the_sinks_schema_cannot_hold_is_a_dead_letter() {
    let output = Topic::new(1);
    let schema = json!({"type": "record", "name": "R", "fields": [
        {"name": "ID", "type": "int"}, {"name": "unit", "type": "string", "default": "kg"},
    ]});
    let source =
        json!({"type": "file", "path": "ids.jsonl", "format": "json", "columns": "id BIGINT"});
    let job = Job::reading(source)
        .query("SELECT id FROM events")
        .kafka_sink(&output)
        .with("sinks.publish.format", "avro")
        .with("sinks.publish.schema", schema.to_string());
    job.write(
        "ids.jsonl",
        "{\"id\":1}\n{\"id\":3000000000}\n{\"id\":null}\n{\"id\":-2}\n",
    );
    job.drain();
    assert_eq!(values(&output), [b"\x02\x04kg", b"\x03\x04kg"]);
    let letters = job.dead_letters();
    assert_reasons(
        &letters,
        &["`ID`: \"3000000000\" does not fit the type int", "\"null\""],
    );
    assert_eq!(letters[0]["record"], r#"{"id":3000000000}"#);
}

#[test]
fn a_kafka_table_reads_avro() {
    let (registry, orders, first) = (StandInRegistry::start(), Topic::new(1), case("order_1"));
    orders.send_records([Record {
        key: Some("k".to_owned()),
        ..Record::framed(registry.add(&first.schema), &first.values[0])
    }]);
    let job = Job::reading(json!({"type": "file", "path": "keys.txt", "format": "text"}))
        .with("tables.orders", orders.source_keys())
        .with("tables.orders.format", "avro")
        .with("tables.orders.columns", "item TEXT")
        .with("tables.orders.registry", registry.url())
        .query("SELECT value, item FROM events JOIN orders ON value = _key")
        .console_sink();
    job.write("keys.txt", "k\nother\n");
    registry.set(Health::Answers(503));
    let mut process = job.spawn(&[]);
    process.wait_for_retry_of(&registry.address);
    registry.set(Health::Up);
    let rows = process.finish().expect_exit(0).rows();
    assert_eq!(rows, [json!({"value": "k", "item": "tea"})]);
}

#[test]
fn mistakes_in_the_keys_are_named_without_connecting() {
    let kafka = |more: Value| {
        let mut keys = json!({"type": "kafka", "brokers": "127.0.0.1:1", "format": "avro"});
        let more = more.as_object().unwrap().clone();
        keys.as_object_mut().unwrap().extend(more);
        keys
    };
    let source = |more| {
        let job = Job::reading(kafka(more)).with("sources.events.topics", "t");
        (job.with("sources.events.start", "latest"))
            .query("SELECT 1 FROM events")
            .console_sink()
    };
    let sink = |sql: &str, more| {
        let job = Job::over_file(&[])
            .query(sql)
            .with("sinks.out", kafka(more));
        job.with("sinks.out.topic", "t")
            .with("sinks.out.from", "results")
    };
    let (url, ids) = ("http://127.0.0.1:1", "SELECT id FROM events");
    let schema = |of: &str| {
        json!({"type": "record", "name": "R", "fields": [{"name": "id", "type": of}]}).to_string()
    };
    let secret_in = |url: &str| source(json!({"columns": "id INT", "registry": url}));
    for (job, cause) in [
        (
            source(json!({"columns": "id INT"})),
            "needs a `registry` or a `schema`",
        ),
        (source(json!({"registry": url})), "`columns` is missing"),
        (
            source(json!({"registry": url, "schema": schema("int")})),
            "names its own schema",
        ),
        (
            source(json!({"schema": schema("integer")})),
            "field `id`: there is no type `integer`",
        ),
        (source(json!({"schema": "absent.avsc"})), "absent.avsc"),
        (
            secret_in("http://me:hunter/2@127.0.0.1:1"),
            "write / as %2F",
        ),
        (secret_in("ftp://me:hunter@127.0.0.1:1"), "starts with http"),
        (
            secret_in(url).with("sources.events.registry_tls.ca", "ca.pem"),
            "start with https",
        ),
        (sink(ids, json!({})), "needs a `registry` or a `schema`"),
        (
            sink("SELECT count(*) FROM events", json!({"registry": url})),
            "cannot name an Avro field",
        ),
        (
            sink(ids, json!({"schema": schema("boolean")})),
            "`id` cannot be written as the type boolean",
        ),
        (
            sink(
                "SELECT id, item FROM events",
                json!({"schema": schema("long")}),
            ),
            "column `item`",
        ),
    ] {
        let run = Process::spawn(&mut job.command("validate", &[]))
            .finish()
            .expect_exit(2);
        run.assert_logged(&[cause]);
        assert!(!run.logged("hunter") && !run.logged("unknown key"));
    }
}
