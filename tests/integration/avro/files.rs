//! Container files, as sources and as tables.

use super::*;
use crate::many_streams::in_repository;

const CODECS: [&str; 4] = ["null", "deflate", "snappy", "zstandard"];
const MARKER: &[u8] = b"0123456789abcdef";

fn container(codec: &str) -> Vec<u8> {
    std::fs::read(in_repository(&format!("tests/data/avro/{codec}.avro"))).unwrap()
}

fn rows_of(file: usize) -> Vec<Value> {
    let row = |n| json!({"id": file * 100 + n, "item": format!("{}\n{n}", CODECS[file])});
    (0..30).map(row).collect()
}

/// Where the header ends, and each block.
fn ends(file: &[u8]) -> Vec<usize> {
    let markers = memchr::memmem::find_iter(file, MARKER);
    markers.map(|at| at + MARKER.len()).collect()
}

fn over_folder(columns: &str) -> Job {
    Job::reading(json!({"type": "file", "path": "in", "format": "avro", "columns": columns}))
        .with("batch_interval", "100ms")
        .query("SELECT * FROM events")
        .console_sink()
}

#[test]
fn each_file_has_its_own_codec_and_schema() {
    let job = over_folder("id BIGINT, item TEXT");
    for codec in CODECS {
        job.write(&format!("in/{codec}.avro"), container(codec));
    }
    job.write("in/empty.avro", "");
    let expected: Vec<_> = (0..CODECS.len()).flat_map(rows_of).collect();
    assert_same_rows(&job.drain().rows(), &expected);
    job.assert_no_dead_letters();
}

#[test]
fn a_record_that_does_not_fit_is_named_by_its_number() {
    let job = over_folder("id TINYINT");
    job.write("in/a.avro", container("deflate"));
    assert_eq!(job.drain().rows().len(), 28);
    let letters = job.dead_letters();
    assert_reasons(&letters, &["\"128\" is out of range", "\"129\""]);
    assert!(text(&letters[0], "position").ends_with("a.avro, record 29"));
}

#[test]
fn a_growing_file_is_read_once_wherever_it_was_cut() {
    let job = over_folder("id BIGINT, item TEXT").with("sources.events.follow", true);
    let (file, mut rows) = (container("null"), Vec::new());
    let ends = ends(&file);
    for size in [ends[0] - 5, ends[0], ends[1] + 20, file.len()] {
        job.write("in/a.avro", &file[..size]);
        rows.extend(job.until_end().rows());
    }
    assert_eq!(rows, rows_of(0));
}

#[test]
fn a_damaged_file_stops_the_job_and_is_named() {
    let whole = container("snappy");
    let ends = ends(&whole);
    let flipped = |at: usize| {
        let mut file = whole.clone();
        file[at] ^= 1;
        file
    };
    let huge_block = [&whole[..ends[0]], b"\x02\xfe\xff\xff\xff\x0f"].concat();
    for (file, cause) in [
        (whole[..whole.len() - 1].to_vec(), "the file ends within it"),
        (whole[..ends[0] - 1].to_vec(), "ends within its header"),
        (flipped(ends[1] - 1), "does not end with the file's marker"),
        (flipped(ends[1] - MARKER.len() - 1), "checksum is wrong"),
        (huge_block, "over the limit of 64 MiB"),
        (b"{\"id\": 1}\n".to_vec(), "not an Avro container file"),
    ] {
        let job = over_folder("id BIGINT");
        job.write("in/a.avro", file);
        job.run(&[])
            .expect_exit(1)
            .assert_logged(&["a.avro", cause]);
    }
}

#[test]
fn a_table_takes_its_columns_from_the_file() {
    let source =
        json!({"type": "file", "path": "ids.csv", "format": "csv", "columns": "id BIGINT"});
    let job = Job::reading(source)
        .with(
            "tables.items",
            json!({"type": "file", "path": "items.avro"}),
        )
        .query("SELECT id, item FROM events JOIN items USING (id)")
        .console_sink();
    job.write("ids.csv", "id\n7\n307\n");
    job.write("items.avro", container("zstandard"));
    assert_eq!(job.drain().rows(), rows_of(3)[7..8]);
}
