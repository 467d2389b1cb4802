use tempfile::NamedTempFile;

use super::*;
use crate::engine::Records;
use crate::format::Dialect;

fn csv() -> Framing {
    let dialect = Dialect {
        delimiter: None,
        header: true,
        decimal_comma: false,
    };
    Framing::Csv(dialect, vec!["id".to_owned(), "note".to_owned()])
}

/// Each record that is not blank, after the number of its line.
fn drain(reader: &mut Reader) -> Vec<String> {
    let mut all = Vec::new();
    while let Some(block) = reader.next(0).unwrap() {
        for record in block.records().iter().filter(|r| !r.value.is_empty()) {
            let place = block.locate(record.offset);
            let line = place.rsplit(':').next().unwrap();
            all.push(format!("{line} {}", String::from_utf8_lossy(record.value)));
        }
    }
    all
}

fn read(framing: &Framing, bytes: &[u8]) -> Vec<String> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    match Reader::open(file.path(), framing, Mark::default(), true).unwrap() {
        Opened::Reader(mut reader) => drain(&mut reader),
        _ => panic!("the file has no records"),
    }
}

#[test]
fn every_line_end_and_byte_order_mark_reads_alike() {
    let utf16 = "\u{feff}é\r\n\r\nb".encode_utf16();
    let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
    for bytes in [
        "é\n\nb\n".as_bytes(),
        "\u{feff}é\r\n\r\nb".as_bytes(),
        "é\r\rb\r".as_bytes(),
        &utf16,
    ] {
        assert_eq!(read(&Framing::Lines, bytes), ["1 é", "3 b"], "{bytes:?}");
    }
}

#[test]
fn a_block_may_end_at_any_byte_of_a_row() {
    let rows = "1,\"a\"\"\r\nb\" \r\n2,c";
    for into_rows in 0..rows.len() {
        let long = "x".repeat(BLOCK_BYTES - "id,note\n\n".len() - into_rows);
        let records = read(&csv(), format!("id,note\n{long}\n{rows}").as_bytes());
        assert_eq!(
            records[1..],
            ["3 1,\"a\"\"\r\nb\" ", "5 2,c"],
            "{into_rows}"
        );
    }
}

#[test]
fn a_stray_quote_or_a_cut_off_object_spoils_no_other_record() {
    assert_eq!(
        read(
            &csv(),
            b"id,note\n1,\"open\n2,5\" nail\n3,\"b\"\n4,\"open\n5,c"
        ),
        [
            "2 1,\"open",
            "3 2,5\" nail",
            "4 3,\"b\"",
            "5 4,\"open",
            "6 5,c"
        ]
    );
    assert_eq!(
        read(&Framing::Json, b"// title\n{\n\"a\": \"cut\n{\n\"a\": {}}"),
        ["1 // title", "2 {\n\"a\": \"cut\n", "4 {\n\"a\": {}}"]
    );
    assert_eq!(
        read(&Framing::Json, b"{\"a\": 1,\n{\"a\": 2}"),
        ["1 {\"a\": 1,", "2 {\"a\": 2}"]
    );
}

#[test]
fn a_file_written_byte_by_byte_reads_as_it_does_whole() {
    let rows = "1,\"two\r\nlines, é\"\r\n2,\"\"\"\"\r\n".repeat(12);
    let objects = "{\n \"a\": \"}\\\"\",\n \"b\": [{}]\n},\n".repeat(12);
    for (framing, content) in [
        (csv(), format!("\u{feff}A title\r\n\r\nid,note\r\n{rows}")),
        (Framing::Lines, rows),
        (Framing::Json, format!("[\n{objects}{{}}]")),
    ] {
        // Every visit is a restart, or else goes on from the bookmark where it can.
        for restarts in [true, false] {
            let file = NamedTempFile::new().unwrap();
            let (mut all, mut mark, mut bookmark, mut resumed) = (vec![], Mark::default(), None, 0);
            for byte in content.bytes() {
                io::Write::write_all(&mut file.as_file(), &[byte]).unwrap();
                let quick = (bookmark.take().filter(|_| !restarts))
                    .and_then(|bookmark| Reader::resume(file.path(), mark, bookmark).unwrap());
                resumed += usize::from(quick.is_some());
                let open = || Reader::open(file.path(), &framing, mark, false).unwrap();
                if let Opened::Reader(mut reader) = quick.map_or_else(open, Opened::Reader) {
                    all.extend(drain(&mut reader));
                    mark = reader.mark;
                    bookmark = Some(reader.close());
                }
            }
            assert_eq!(all, read(&framing, content.as_bytes()));
            assert_eq!(resumed == 0, restarts);
        }
    }
}

#[test]
fn a_file_that_grew_goes_on_and_one_that_changed_does_not() {
    let file = NamedTempFile::new().unwrap();
    let open = |content: &str, mark| {
        std::fs::write(&file, content).unwrap();
        match Reader::open(file.path(), &Framing::Lines, mark, true).unwrap() {
            Opened::Reader(mut reader) => Some((drain(&mut reader), reader.mark)),
            _ => None,
        }
    };
    let (_, mark) = open("a\nb", Mark::default()).unwrap();
    assert_eq!(open("a\nb\nc\n", mark).unwrap().0, ["3 c"]);
    assert_eq!(open("A\nb\nc\n", mark), None);
    assert_eq!(open("a\n", mark), None);
}
