use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;
use crate::format::{Fields, TimeFormat, row_as_json};
use crate::sql::Catalog;

const ZONE: &str = "Europe/Berlin";

/// A record whose one field, `x`, has the type `of`.
fn holding(of: &Value) -> AvroSchema {
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "x", "type": of}]});
    AvroSchema::parse(&schema.to_string()).unwrap()
}

fn logical(of: &str, name: &str) -> Value {
    json!({"type": of, "logicalType": name})
}

fn encode(schema: &AvroSchema, row: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    encode_json(schema, &serde_json::to_vec(row).unwrap(), &mut bytes).map(|()| bytes)
}

/// Reads `record` into `columns`, and gives its row as JSON.
fn read(schema: &AvroSchema, columns: &str, record: &[u8]) -> Result<String, String> {
    let columns = Catalog::new(ZONE).columns(columns).ok().unwrap();
    let mut fields = Fields::new(&columns, |_| true).unwrap();
    let times = TimeFormat::new(ZONE, None).unwrap();
    AvroReader::new(Some(Writers::One(schema.clone()))).read(record, &mut fields, 0, &times)?;
    let batch = RecordBatch::try_new(Arc::new(Schema::new(columns)), fields.finish().unwrap());
    Ok(String::from_utf8(row_as_json(&batch.unwrap(), 0).unwrap()).unwrap())
}

fn read_typed<T: serde::de::DeserializeOwned>(
    schema: &AvroSchema,
    bytes: &[u8],
) -> Result<T, String> {
    decode_value(&mut SchemaFinder::new(Writers::One(schema.clone())), bytes)
}

#[test]
fn values_become_the_declared_type_or_are_refused() {
    let counts = json!({"type": "map", "values": "int"});
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    let uuid = json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"});
    let millis = logical("long", "timestamp-millis");
    let local = logical("long", "local-timestamp-millis");
    let nil = "00000000-0000-0000-0000-00000000000f";
    #[rustfmt::skip]
    let cases = [
        (json!("string"), json!("42"), "BIGINT", Ok("42")),
        (json!("double"), json!(42.0), "INT", Ok("42")),
        (json!("double"), json!(1.9), "INT", Err("is not a whole number")),
        (json!("double"), json!(1e300), "REAL", Err("is not a finite number")),
        (json!("long"), json!(300), "TINYINT", Err("is out of range")),
        (json!("long"), json!(1_700_000_000), "TIMESTAMP", Ok("\"2023-11-14T22:13:20Z\"")),
        (json!("bytes"), json!([255, 0]), "TEXT", Ok("\"0xff00\"")),
        (json!(["long", "string"]), json!("a"), "TEXT", Ok("\"a\"")),
        (millis.clone(), json!(1500), "BIGINT", Ok("1500")),
        (millis.clone(), json!(1500), "TEXT", Ok("\"1970-01-01T00:00:01.500Z\"")),
        (millis, json!(i64::MAX), "TIMESTAMP", Err("not in the years")),
        (logical("long", "timestamp-nanos"), json!(-1), "TIMESTAMP", Ok("\"1969-12-31T23:59:59.999999Z\"")),
        (local, json!("2024-07-01T12:00:00"), "TIMESTAMP", Ok("\"2024-07-01T10:00:00Z\"")),
        (logical("int", "date"), json!("2024-01-02"), "TIMESTAMP", Ok("\"2024-01-01T23:00:00Z\"")),
        (logical("int", "date"), json!(i32::MAX), "DATE", Err("not in the years")),
        (logical("int", "unheard-of"), json!(7), "TEXT", Ok("\"7\"")),
        (decimal.clone(), json!(-1.28), "DECIMAL(5, 3)", Ok("-1.280")),
        (decimal.clone(), json!(-0.05), "TEXT", Ok("\"-0.05\"")),
        (decimal.clone(), json!(3), "INT", Ok("3")),
        (decimal, json!(1000), "DECIMAL(5, 2)", Err("is out of range")),
        (uuid, json!(nil), "TEXT", Ok(&format!("\"{nil}\""))),
        (counts.clone(), json!({"a": 1, "A": 2, "z": 3}), "STRUCT<a INT, b INT>", Ok(r#"{"a":1,"b":null}"#)),
        (counts.clone(), json!({"a": 1}), "STRUCT<key TEXT, value INT>[]", Ok(r#"[{"key":"a","value":1}]"#)),
        (counts, json!({"a": 1}), "INT[]", Err("is not an array")),
    ];
    for (of, value, column, expected) in cases {
        let schema = holding(&of);
        let record = encode(&schema, &json!({"x": value})).unwrap();
        match (read(&schema, &format!("x {column}"), &record), expected) {
            (Ok(row), Ok(cell)) => assert_eq!(row, format!("{{\"x\":{cell}}}")),
            (Err(reason), Err(cause)) => assert!(reason.contains(cause), "{reason}"),
            (found, _) => panic!("{of} as {column} gave {found:?}"),
        }
    }
}

#[test]
fn blocks_may_state_their_size() {
    let schema = holding(&json!({"type": "array", "items": "int"}));
    let row = read(&schema, "x INT[]", &[3, 4, 2, 4, 2, 6, 0]);
    assert_eq!(row.unwrap(), r#"{"x":[1,2,3]}"#);
}

#[test]
fn what_a_record_only_claims_to_hold_is_refused() {
    let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    // Each level holds two of the one below, and none takes a byte.
    let doubling = (0..20).fold(json!("null"), |inner, level| {
        let again = inner.get("name").unwrap_or(&inner).clone();
        json!({"type": "record", "name": format!("L{level}"), "fields": [
            {"name": "a", "type": inner}, {"name": "b", "type": again},
        ]})
    });
    #[rustfmt::skip]
    let cases: [(Value, &[u8], &str); 10] = [
        (json!("string"), huge, "ends too soon"),
        (json!("string"), b"\x01", "a length is negative"),
        (json!("long"), &[0xff; 11], "more than 64 bits"),
        (json!("int"), huge, "more than 32 bits"),
        (json!("boolean"), b"\x02", "neither 0 nor 1"),
        (json!(["null", "int"]), b"\x04", "no union branch number 2"),
        (json!({"type": "array", "items": "null"}), huge, "too many values"),
        (doubling, b"", "too many values"),
        (json!(["null", "R"]), &[2; 100_000], "nested deeper than the limit of 100"),
        (json!("R"), b"", "nested deeper than the limit of 100"),
    ];
    for (of, record, cause) in cases {
        let schema = holding(&of);
        let outcomes = [
            read(&schema, "x TEXT", record).map(drop),
            read(&schema, "other TEXT", record).map(drop),
            read_typed::<Value>(&schema, record).map(drop),
        ];
        for reason in outcomes.map(Result::unwrap_err) {
            assert!(reason.contains(cause) && reason.len() < 300, "{reason}");
        }
    }
}

#[test]
fn a_record_from_a_registrys_client_is_recognised() {
    let reason = read(&holding(&json!("int")), "x INT", &[0, 0, 0, 0, 1, 2]).unwrap_err();
    assert!(reason.contains("need a registry"), "{reason}");
}

#[test]
fn a_union_is_an_enum_whose_variants_are_named_as_its_branches() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Event {
        Opened { by: String },
        Closed { by: String },
        Long(i64),
    }
    let record = |name| json!({"type": "record", "name": name, "fields": [{"name": "by", "type": "string"}]});
    let schema = json!([record("shop.Opened"), record("shop.Closed"), "long"]);
    let schema = AvroSchema::parse(&schema.to_string()).unwrap();
    let closed = Event::Closed { by: "a".into() };
    for (event, bytes) in [(closed, &b"\x02\x02a"[..]), (Event::Long(-1), b"\x04\x01")] {
        assert_eq!(encode(&schema, &event).unwrap(), bytes);
        assert_eq!(read_typed::<Event>(&schema, bytes).unwrap(), event);
    }
    assert_eq!(
        read(&schema, "by TEXT", b"\x02\x02a").unwrap(),
        r#"{"by":"a"}"#
    );
}

#[test]
fn nothing_of_a_row_is_dropped_to_fit_a_schema() {
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1});
    for (row, cause) in [
        (json!({"x": 1, "y": 2}), "field `y`: the schema lacks it"),
        (json!({}), "field `x`: it has no value"),
        (json!({"x": 0.25}), "does not fit the type decimal"),
        (json!({"x": 100}), "does not fit the type decimal"),
    ] {
        let reason = encode(&holding(&price), &row).unwrap_err();
        assert!(reason.contains(cause), "{reason}");
    }
}

proptest! {
    #[test]
    fn no_bytes_make_a_reader_panic(record in prop::collection::vec(prop_oneof![0..6_u8, any::<u8>()], 0..40)) {
        let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 3});
        let branches = json!([
            "null", "R", decimal, logical("int", "date"), logical("long", "time-micros"),
            {"type": "map", "values": "double"},
        ]);
        let schema = holding(&json!({"type": "array", "items": branches}));
        let as_text = read(&schema, "x TEXT", &record);
        let typed = read_typed::<Value>(&schema, &record);
        prop_assert!(as_text.is_err() || typed.is_ok(), "{typed:?}");
    }

    #[test]
    fn decimals_of_any_size_come_back(number in any::<i128>(), shift in 2..127_u32) {
        let text = (number >> shift).to_string();
        for size in [json!({"type": "bytes"}), json!({"type": "fixed", "name": "F", "size": 20})] {
            let mut of = json!({"logicalType": "decimal", "precision": 38});
            of.as_object_mut().unwrap().extend(size.as_object().unwrap().clone());
            let schema = AvroSchema::parse(&of.to_string()).unwrap();
            prop_assert_eq!(&read_typed::<String>(&schema, &encode(&schema, &text).unwrap()).unwrap(), &text);
        }
    }
}
