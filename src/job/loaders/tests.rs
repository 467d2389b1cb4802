use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Float64Array, LargeStringArray, RecordBatch, TimestampSecondArray};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::Result;
use crate::engine::Opening;
use crate::format::row_as_json;
use crate::runtime::Document;

struct Loaded {
    table: Table,
    loader: Box<dyn Source>,
    folder: TempDir,
}

impl Loaded {
    fn open(folder: TempDir, keys: &str, is_kafka: bool) -> Result<Self> {
        let document = Document::parse(Some(&folder.path().join("job.toml")), keys, &[])?;
        let section = document.root();
        let planned = read(&section, &Catalog::new("+01:00"), is_kafka);
        section.finish();
        document.finish()?;
        let (table, mut loader) = planned.unwrap();
        let opening = Opening {
            job: "job".to_owned(),
            ..Opening::default()
        };
        assert!(loader.open(&opening)?.is_empty());
        Ok(Self {
            table,
            loader,
            folder,
        })
    }

    fn file(name: &str, content: impl AsRef<[u8]>, keys: &str) -> Result<Self> {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join(name), content).unwrap();
        Self::open(folder, &format!("path = '{name}'\n{keys}"), false)
    }

    fn rows(&self) -> Value {
        let rows = self.table.rows();
        let json = |row| serde_json::from_slice::<Value>(&row_as_json(&rows, row).unwrap());
        (0..rows.num_rows()).map(|row| json(row).unwrap()).collect()
    }

    fn survey_until(&mut self, expected: &Value) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while self.rows() != *expected {
            assert!(Instant::now() < deadline, "{}", self.rows());
            self.loader.survey().unwrap();
        }
    }
}

#[track_caller]
fn assert_refused(outcome: Result<Loaded>, causes: &[&str]) {
    let message = outcome.err().expect("the table was loaded").to_string();
    for cause in causes {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn inferred_types_lose_nothing() {
    let csv = "n,x,flag,zip,phone,long,code,none\n\
               1,2,TRUE,10115,+4930,12345678901234567890123,12E3,\n\
               -7,0.5,false,01067,+4940,1,13E4,\n";
    let expected = json!([
        {"n": 1, "x": 2.0, "flag": true, "zip": "10115", "phone": "+4930",
         "long": "12345678901234567890123", "code": "12E3", "none": null},
        {"n": -7, "x": 0.5, "flag": false, "zip": "01067", "phone": "+4940",
         "long": "1", "code": "13E4", "none": null},
    ]);
    assert_eq!(Loaded::file("t.csv", csv, "").unwrap().rows(), expected);
    let json = format!("\u{feff}{expected:#}");
    assert_eq!(Loaded::file("t.JSON", json, "").unwrap().rows(), expected);
}

#[test]
fn the_header_is_found_without_declared_columns() {
    let expected = json!([{"page": "a", "n": 1}, {"page": "b", "n": 2}]);
    for content in [
        "\u{feff}page,n\r\na,1\r\n\r\nb,2",
        "Pages\n\npage;n\na;1\n;\nb;2\n",
        "Pages, by section\npage\tn\na\t1\nb\t2\n",
        "Pages,\n,\npage,n\na,1\nb,2\n",
        "sep=|\npage | n\na | 1\nb | 2\n",
        ",page,n\n0,a,1\n1,b,2\n",
    ] {
        let loaded = Loaded::file("t.csv", content, "").unwrap();
        assert_eq!(loaded.rows(), expected, "{content:?}");
    }
    let single = Loaded::file("t.csv", "user\nann\n\"b, c\"\n", "").unwrap();
    assert_eq!(single.rows(), json!([{"user": "ann"}, {"user": "b, c"}]));
}

#[test]
fn a_decimal_comma_is_not_guessed() {
    let csv = "item;price\na;2\nb;1,500\n";
    let causes = ["t.csv:3", "1,500", "decimal_comma"];
    assert_refused(Loaded::file("t.csv", csv, ""), &causes);
    for unclear in ["1.500", "1 234,5"] {
        let csv = csv.replace("1,500", unclear);
        assert_refused(Loaded::file("t.csv", csv, ""), &["t.csv:3", unclear]);
    }
    let pointed = Loaded::file("t.csv", "item;price\na;1.500\nb;2.5\n", "").unwrap();
    assert_eq!(pointed.rows()[0]["price"], 1.5);
    let loaded = Loaded::file("t.csv", csv, "decimal_comma = true").unwrap();
    assert_eq!(loaded.rows()[1], json!({"item": "b", "price": 1.5}));
}

#[test]
fn a_table_is_whole_or_refused() {
    let keys = "columns = 'page TEXT, n INT'";
    let cases = [
        ("t.csv", "page,n\na,1\nb,x\n", ["t.csv:3", "`n`"]),
        ("t.csv", "page,n\na,1,5\n", ["t.csv:2", "3 fields"]),
        ("t.csv", "page,m\na,1\n", ["t.csv", "lacks n"]),
        ("t.csv", "", ["t.csv", "no header"]),
        ("t.jsonl", "{\"n\":1}\n\n{\"n\":", ["t.jsonl:3", "JSON"]),
        ("t.json", "[{\"n\":1},", ["t.json", "not closed"]),
        ("t.dat", "", ["`format` is missing", "csv"]),
    ];
    for (name, content, causes) in cases {
        assert_refused(Loaded::file(name, content, keys), &causes);
    }
    let ragged = Loaded::file("t.csv", "item,price\na,1,5\nb,2,5\nc,3,5\n", "");
    assert_refused(ragged, &["t.csv:2", "3 fields"]);
}

#[test]
fn a_refresh_takes_only_a_sound_change() {
    let mut loaded = Loaded::file("t.csv", "n\n1\n", "refresh = '1ms'").unwrap();
    let path = loaded.folder.path().join("t.csv");
    let version = loaded.table.as_of(None).0;
    for content in ["n\n1\n", "n\n2\nx\n", ""] {
        std::fs::write(&path, content).unwrap();
        let written = Instant::now();
        while written.elapsed() < Duration::from_millis(2) {
            loaded.loader.survey().unwrap();
        }
        loaded.loader.survey().unwrap();
        assert_eq!(loaded.table.as_of(None).0, version, "{content:?}");
    }
    std::fs::write(&path, "n\n2\n").unwrap();
    loaded.survey_until(&json!([{"n": 2}]));
}

#[test]
fn parquet_keeps_its_types_or_takes_declared_ones_exactly() {
    let batch = RecordBatch::try_from_iter([
        (
            "Page",
            Arc::new(LargeStringArray::from(vec!["a", "b"])) as ArrayRef,
        ),
        ("n", Arc::new(Float64Array::from(vec![1.0, 1.9]))),
        (
            "at",
            Arc::new(TimestampSecondArray::from(vec![Some(3600), None])),
        ),
    ])
    .unwrap();
    let mut bytes = Vec::new();
    let mut writer =
        parquet::arrow::ArrowWriter::try_new(&mut bytes, batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

    let load = |keys| Loaded::file("t.parquet", &bytes, keys);
    assert_eq!(
        load("").unwrap().rows()[0],
        json!({"Page": "a", "n": 1.0, "at": "1970-01-01T00:00:00Z"})
    );
    assert_eq!(
        load("columns = 'n TEXT, page TEXT'").unwrap().rows()[1],
        json!({"n": "1.9", "page": "b"})
    );
    assert_refused(load("columns = 'n INT'"), &["row 2", "not a whole number"]);
    assert_refused(load("columns = 'm INT'"), &["no column `m`"]);
}

#[test]
fn a_kafka_table_holds_the_latest_record_of_each_key() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("prices", 2, 1).unwrap();
    let brokers = cluster.bootstrap_servers();
    let mut config = ClientConfig::new();
    let producer: BaseProducer = config.set("bootstrap.servers", &brokers).create().unwrap();
    let send = |records: &[(Option<&str>, Option<&str>)]| {
        for (key, value) in records {
            let mut record = BaseRecord::<str, str>::to("prices");
            (record.key, record.payload) = (*key, *value);
            producer.send(record).unwrap();
        }
        producer.flush(Duration::from_secs(120)).unwrap();
    };
    let (a, b, c) = (Some("a"), Some("b"), Some("c"));
    send(&[(a, Some("1")), (b, Some("2")), (c, None), (c, Some("3"))]);
    send(&[
        (a, Some("4")),
        (b, None),
        (c, Some("bad")),
        (None, Some("5")),
    ]);

    let keys =
        format!("brokers = '{brokers}'\ntopics = 'prices'\nformat = 'csv'\ncolumns = 'n INT'");
    let mut loaded = Loaded::open(TempDir::new().unwrap(), &keys, true).unwrap();
    let row = |key, n| json!({"n": n, "_key": key});
    assert_eq!(loaded.rows(), json!([row("a", 4), row("c", 3)]));

    let version = loaded.table.as_of(None).0;
    loaded.loader.survey().unwrap();
    assert_eq!(loaded.table.as_of(None).0, version);
    send(&[(b, Some("6")), (a, None)]);
    loaded.survey_until(&json!([row("b", 6), row("c", 3)]));
    send(&[(b, None), (c, None)]);
    loaded.survey_until(&json!([]));
}
