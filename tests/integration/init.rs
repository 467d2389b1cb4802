//! `panewise init` writes a job that runs.

use std::fs;

use tempfile::TempDir;

use crate::harness::*;

struct Folder(TempDir);

impl Folder {
    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.0.path().join(name), content).unwrap();
        folder
    }

    fn panewise(&self, arguments: &[&str]) -> Finished {
        let mut command = panewise();
        command
            .args(arguments)
            .current_dir(&self.0)
            .env("CLIENT", "s3cret");
        Process::spawn(&mut command).finish()
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The source's keys in the job that `init` writes, and that job's results.
    #[track_caller]
    fn init(&self, arguments: &[&str]) -> (Value, Vec<Value>) {
        self.panewise(&[&["init", "job.toml"], arguments].concat())
            .expect_exit(0);
        eprintln!("{}", self.text("job.toml"));
        let job: Value = toml::from_str(&self.text("job.toml")).unwrap();
        let mut source = job["sources"]["events"].clone();
        if let Some(Value::String(columns)) = source.get_mut("columns") {
            *columns = columns.trim().replace(",\n", ", ");
        }
        let settings = [
            "--set=sinks.screen.format=json",
            "--set=dead_letters.type=console",
            "--set=listen=false",
        ];
        let run = self.panewise(&[&["run", "job.toml", "--drain"][..], &settings].concat());
        (source, run.expect_exit(0).rows())
    }
}

fn of_file(name: &str, content: &str) -> (Value, Vec<Value>) {
    Folder::with(name, content).init(&["--file", name])
}

#[test]
fn json_gives_nested_types_and_the_likeliest_time() {
    let line = |id: i64, page: &str| {
        json!({
            "id": 1_700_000_000 + id, "born": "1990-01-02", "expires_at": "2999-01-01T00:00:00Z", "page": page,
            "meta": {"eventTime": START + id, "ok": true}, "price": id as f64 / 2.0, "tags": ["a"], "none": null,
        })
    };
    let (source, rows) = of_file(
        "in.log",
        &format!("{}\n{}\n{}\n", line(1, "a"), line(2, "a"), line(3, "b")),
    );
    assert_eq!(
        source["columns"],
        "id BIGINT, born DATE, expires_at TIMESTAMP, page TEXT, \
         meta STRUCT<eventTime TIMESTAMP, ok BOOLEAN>, price DOUBLE, tags TEXT[], none TEXT"
    );
    assert_eq!(source["event_time"]["column"], "meta.eventTime");
    let until = timestamp(START + 60_000);
    assert_eq!(
        rows,
        [
            json!({"until": until, "page": "a", "n": 2}),
            json!({"until": until, "page": "b", "n": 1})
        ]
    );
}

#[test]
fn a_spreadsheets_csv_gives_its_header_decimal_comma_and_time_format() {
    let csv = "\u{feff}Sales\r\n\r\nShop Name;Amount;Zip;Sold\r\nnorth;1,5;01067;02.01.2024 08:00\r\nnorth;20;01067;02.01.2024 08:00\r\n";
    let (source, rows) = of_file("sales.csv", csv);
    assert_eq!(
        source["columns"],
        "Shop_Name TEXT, Amount DOUBLE, Zip TEXT, Sold TIMESTAMP"
    );
    assert_eq!(
        rows,
        [json!({"until": "2024-01-02T08:01:00Z", "Shop_Name": "north", "n": 2})]
    );
}

#[test]
fn what_could_be_read_two_ways_stays_text() {
    let folder = Folder::with(
        "in.csv",
        format!(
            "day,amount,price\n{}",
            "01/02/2024,\"1,500\",$5\n".repeat(2)
        ),
    );
    let (source, rows) = folder.init(&["--file", "in.csv"]);
    assert_eq!(source["columns"], "day TEXT, amount TEXT, price TEXT");
    assert_eq!(rows.last(), Some(&json!({"day": "01/02/2024", "n": 2})));
    let job = folder.text("job.toml");
    assert!(job.contains("%m/%d/%Y") && job.contains("thousands"));
    assert!(job.contains("\"price\" is TEXT, though"));
}

#[test]
fn a_first_row_of_values_is_counted_and_prose_is_text() {
    let (source, rows) = of_file("in.csv", "a\t2024-01-02 08:00:00\na\t2024-01-02 08:00:01\n");
    assert_eq!(source["columns"], "c1 TEXT, c2 TIMESTAMP");
    assert_eq!(
        rows,
        [json!({"until": "2024-01-02T08:01:00Z", "c1": "a", "n": 2})]
    );

    let (source, rows) = of_file(
        "app.log",
        &"2024-01-02 08:00:00,123 INFO started\n".repeat(3),
    );
    assert_eq!(source["format"], "text");
    assert_eq!(rows.last().unwrap()["n"], 3);
}

#[test]
fn sampled_names_stay_text() {
    let names = [
        "select",
        "n",
        "${HOME}",
        "a\" TEXT, \"b",
        "'''\n[sinks.x]\n\"\"\"",
        "x) FROM events --\\",
        "\u{1b}[2J.größe",
    ];
    for name in names {
        let (time, inner) = (format!("{name} ts"), json!({name: 1}));
        let record = json!({name: "v", time: START, "inner": inner});
        let (_, rows) = of_file("in.json", &format!("{record}\n{record}\n"));
        let count = if name == "n" { "n_" } else { "n" };
        assert_eq!(
            rows,
            [json!({"until": timestamp(START + 60_000), name: "v", count: 2})]
        );
    }
}

#[test]
fn nothing_is_overwritten_and_nothing_is_written_for_what_cannot_be_sampled() {
    let folder = Folder::with("in.jsonl", json_lines(&events(3, 10)));
    fs::write(folder.0.path().join("in.toml"), "mine").unwrap();
    folder
        .panewise(&["init", "--file", "in.jsonl"])
        .expect_exit(2)
        .assert_logged(&["in.toml exists"]);
    assert_eq!(folder.text("in.toml"), "mine");

    for (content, cause) in [("", "no record"), ("a,a\nx,y\n", "twice")] {
        let folder = Folder::with("in.csv", content);
        folder
            .panewise(&["init", "--file", "in.csv"])
            .expect_exit(1)
            .assert_logged(&[cause]);
        assert!(!folder.0.path().join("in.toml").exists());
    }
}

#[test]
fn a_job_in_another_folder_finds_its_file() {
    let folder = Folder::with("in.jsonl", json_lines(&events(3, 10)));
    fs::create_dir(folder.0.path().join("jobs")).unwrap();
    folder
        .panewise(&["init", "jobs/in.toml", "--file", "in.jsonl"])
        .expect_exit(0);
    folder
        .panewise(&["validate", "jobs/in.toml"])
        .expect_exit(0);
}

#[test]
fn a_topic_gives_a_delay_that_covers_its_disorder() {
    let (topic, brokers) = (Topic::new(2), Broker::shared().address);
    topic.send_to(0, &[Event::at(30_000, "a"), Event::at(0, "a")]);
    let folder = Folder::with("unused", "");
    let arguments = [
        "--topic",
        &topic.name,
        "--brokers",
        &brokers,
        "--property",
        "client.id=${CLIENT}",
    ];
    let (source, rows) = folder.init(&arguments);
    assert_eq!(source["columns"], Event::COLUMNS);
    assert_eq!(
        source["event_time"],
        json!({"column": "ts", "delay": "60s"})
    );
    assert!(rows.contains(&json!({"until": timestamp(START + 60_000), "item": "a", "n": 2})));
    assert!(!folder.text("job.toml").contains("s3cret"));
}

#[test]
fn a_topic_of_text_is_timed_by_kafka_and_an_empty_one_is_refused() {
    let (topic, brokers) = (Topic::new(1), Broker::shared().address);
    let (folder, arguments) = (
        Folder::with("unused", ""),
        ["--topic", &topic.name, "--brokers", &brokers],
    );
    folder
        .panewise(&[&["init"][..], &arguments].concat())
        .expect_exit(1)
        .assert_logged(&["no record"]);
    topic.send_records([Record::new("hello")]);
    let (source, rows) = folder.init(&arguments);
    assert_eq!(source["event_time"]["column"], "_timestamp");
    assert_eq!(
        (&rows[0]["value"], &rows[0]["n"]),
        (&json!("hello"), &json!(1))
    );
}
