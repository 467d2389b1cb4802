//! Comparing result rows.

use std::collections::BTreeMap;

use serde_json::Value;

#[track_caller]
pub fn integer(row: &Value, column: &str) -> i64 {
    row[column]
        .as_i64()
        .unwrap_or_else(|| panic!("{column} is no integer in {row}"))
}

#[track_caller]
pub fn text<'a>(row: &'a Value, column: &str) -> &'a str {
    row[column]
        .as_str()
        .unwrap_or_else(|| panic!("{column} is no text in {row}"))
}

/// Asserts that both hold the same rows equally often, in any order. Integers must match exactly,
/// floats to six decimal places.
#[track_caller]
pub fn assert_same_rows(actual: &[Value], expected: &[Value]) {
    let mut surplus = BTreeMap::<String, i64>::new();
    for (rows, weight) in [(actual, 1), (expected, -1)] {
        for row in rows {
            *surplus.entry(canonical(row)).or_default() += weight;
        }
    }
    let describe = |sign: i64| {
        let rows: Vec<_> = surplus
            .iter()
            .filter(|(_, count)| count.signum() == sign)
            .collect();
        let examples: String = rows
            .iter()
            .take(8)
            .map(|(row, count)| format!("\n  {count:+} {row:.300}"))
            .collect();
        format!("{}{examples}", rows.len())
    };
    assert!(
        surplus.values().all(|count| *count == 0),
        "got {} rows, expected {}\nmissing: {}\nunexpected or repeated: {}",
        actual.len(),
        expected.len(),
        describe(-1),
        describe(1),
    );
}

fn canonical(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields
                .iter()
                .map(|(name, value)| format!("{name}={}", canonical(value)))
                .collect();
            fields.sort();
            fields.join(" ")
        }
        Value::Number(number) if number.is_f64() => {
            let rounded = format!("{:.6}", number.as_f64().unwrap());
            rounded
                .trim_end_matches('0')
                .trim_end_matches('.')
                .to_owned()
        }
        other => other.to_string(),
    }
}
