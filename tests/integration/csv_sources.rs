//! CSV as spreadsheets and programs write it.

use crate::harness::*;

fn job_with(source: Value) -> Job {
    Job::reading(source)
        .with("sources.events.format", "csv")
        .with(
            "sources.events.columns",
            "user_id INT, name TEXT, price DOUBLE",
        )
        .with("batch_interval", "100ms")
        .query("SELECT user_id, name, price FROM events")
        .console_sink()
}

fn job_over(content: impl AsRef<[u8]>) -> Job {
    let job = job_with(json!({"type": "file", "path": "data"}));
    job.write("data/a.csv", content);
    job
}

fn row(id: usize, name: impl Into<Value>, price: impl Into<Value>) -> Value {
    json!({"user_id": id, "name": name.into(), "price": price.into()})
}

/// The reason of each dead letter, after its line or offset.
fn reasons(job: &Job) -> Vec<String> {
    let describe = |letter: &Value| {
        let place = text(letter, "position").rsplit([':', '@']).next().unwrap();
        format!("{place} {}", text(letter, "reason"))
    };
    job.dead_letters().iter().map(describe).collect()
}

#[test]
fn each_file_of_a_folder_may_be_saved_its_own_way() {
    let clean = "user_id,name,price\n1,\"Ann, B\",1.5\n2,Zoë,\n";
    let saved = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        format!("Prices, January\nname,Shop 7\n,,\n\n{clean},,\n\"\",\"\",\"\"\n"),
        "sep=;\nuser_id;name;price\n1;Ann, B;1.5\n2;Zoë;".to_owned(),
        "PRICE\tmore\tName\tUser ID\n1.5\tx\tAnn, B\t1\n\ty\tZoë\t2\n".to_owned(),
        "user_id , name , price\n1 , \"Ann, B\" , 1.5\n2 , Zoë , \n".to_owned(),
        "user_id|name|price|\n1|Ann, B|1.5|\nuser_id|name|price|\n2|Zoë|\n".to_owned(),
    ];
    let job = job_over(clean);
    let mut expected = vec![row(1, "Ann, B", 1.5), row(2, "Zoë", ())];
    for (number, content) in saved.iter().enumerate() {
        job.write(&format!("data/{number}.csv"), content);
        expected.extend_from_within(..2);
    }
    assert_same_rows(&job.drain().rows(), &expected);
    job.assert_no_dead_letters();
}

#[test]
fn only_a_quoted_empty_text_is_not_null() {
    let job = job_over("user_id,name,price\n1,,\n2,\"\",\"\"\n3, a ,\"2\"\n");
    let expected = [row(1, (), ()), row(2, "", ()), row(3, " a ", 2)];
    assert_same_rows(&job.drain().rows(), &expected);
}

#[test]
fn a_row_that_does_not_fit_is_named_with_its_cause() {
    let job = job_over(
        "user_id;name;price\n1;\"a\nb\";1\n2;b;1,5\n3;c\n4;d;e;1\n5;\"e;1\n1.000;f;1\n7;g;1\n",
    );
    assert_same_rows(&job.drain().rows(), &[row(1, "a\nb", 1), row(7, "g", 1)]);
    let reasons = reasons(&job);
    let causes = [
        "decimal_comma",
        "2 fields",
        "4 fields",
        "quote",
        "thousands",
    ];
    assert_eq!(reasons.len(), causes.len(), "{reasons:?}");
    for ((reason, cause), line) in reasons.iter().zip(causes).zip(4..) {
        assert!(
            reason.starts_with(&format!("{line} ")) && reason.contains(cause),
            "{reason}"
        );
    }
}

#[test]
fn a_file_without_a_header_is_read_only_when_the_job_says_so() {
    let job = job_over("1;a;2,5\n2;name;3\n");
    let refused = job.run(&[]).expect_exit(1);
    refused.assert_logged(&["a.csv", "header = false"]);
    let job = job
        .with("sources.events.header", false)
        .with("sources.events.decimal_comma", true);
    assert_same_rows(&job.drain().rows(), &[row(1, "a", 2.5), row(2, "name", 3)]);
}

#[test]
fn a_column_that_the_header_lacks_is_null_and_is_logged() {
    let run = job_over("user_id,price\n1,2\n").drain();
    assert_same_rows(&run.rows(), &[row(1, (), 2)]);
    run.assert_logged(&["the header lacks name"]);
}

#[test]
fn rows_with_line_ends_are_read_once_by_several_workers_across_a_restart() {
    let name = |id| format!("line \"{id}\"\n{id},{}", "x".repeat(id % 90));
    let lines = |ids: std::ops::Range<usize>| -> String {
        ids.map(|id| format!("1;\"{}\";{id}\n", name(id).replace('"', "\"\"")))
            .collect()
    };
    let first = format!("Title\nprice;name;user_id\n{}", lines(0..12_000));
    let job = job_over(&first).with("parallelism", 3);
    let mut rows = job.until_end().rows();
    job.write("data/a.csv", first + &lines(12_000..24_000));
    rows.extend(job.drain().rows());
    let expected: Vec<_> = (0..24_000).map(|id| row(id, name(id), 1)).collect();
    assert_same_rows(&rows, &expected);
}

#[test]
fn a_kafka_message_is_one_row_below_any_header_of_its_own() {
    let cases = [
        (false, ["1,\"a\nb\",2\n", "2,b,3\n3,c,4", ""]),
        (
            true,
            ["price,name,user_id\r\n2,\"a\nb\",1", "a,b\n1,2", "name"],
        ),
    ];
    for (header, messages) in cases {
        let topic = Topic::new(1);
        topic.send_records(messages.map(Record::new));
        let mut job = job_with(topic.source_keys()).with("sources.events.start", "earliest");
        if header {
            job.set("sources.events.header", true);
        }
        assert_same_rows(&job.drain().rows(), &[row(1, "a\nb", 2)]);
        assert_eq!(reasons(&job).len(), 2);
    }
}

#[test]
fn a_value_that_makes_text_of_a_tables_numbers_is_logged() {
    let job = job_over("user_id,name,price\n1,a,2\n")
        .with("tables.rates", json!({"type": "file", "path": "rates.csv"}))
        .query("SELECT rate, fee FROM events JOIN rates USING (name)");
    job.write(
        "rates.csv",
        "name,rate,fee,zip\na,9,$1,10115\nb,10,$2,01067\nc,n/a,$3,20095\n",
    );
    let run = job.drain();
    assert_same_rows(&run.rows(), &[json!({"rate": "9", "fee": "$1"})]);
    run.assert_logged(&["rates.csv:4", "`rate` is TEXT", "`fee` is TEXT"]);
    assert_eq!(run.count_logged("is TEXT"), 2);
}
