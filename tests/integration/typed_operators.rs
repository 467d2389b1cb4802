//! What the recorded cases leave out: large batches, chained partition operators, text files.

use std::fs;

use panewise::testing::{TestDriver, run, run_two};
use panewise::{Feed, StreamingContext, seconds};
use proptest::collection::vec;
use proptest::proptest;

use crate::harness::json;

#[test]
fn batches_of_many_slices_keep_their_order() {
    let all: Vec<u32> = (0..7000).chain(0..3000).collect();
    let records = || [[7000, 3000]];
    assert_eq!(
        run(records(), |s| s
            .flat_map(|n| 0..n)
            .window(seconds(2), seconds(1))),
        std::slice::from_ref(&all)
    );
    assert_eq!(
        run(records(), |s| s
            .flat_map(|n| 0..n)
            .coalesce(1, false)
            .glom()),
        [[all.clone()]]
    );
    assert_eq!(
        run(records(), |s| s
            .flat_map(|n| 0..n)
            .map(|n| ((), n))
            .group_by_key()),
        [[((), all)]]
    );
    let sizes = run(records(), |s| {
        s.flat_map(|n: u32| 0..n)
            .coalesce(3, true)
            .map_partitions(|rows| [rows.len()])
    });
    assert_eq!(sizes, [[3334, 3333, 3333]]);
}

#[test]
fn unions_and_windows_have_the_partitions_of_all_their_parts() {
    let united = run_two([[1]], [[2, 3]], |a, b| a.union(&b).union(&a).glom());
    assert_eq!(
        united,
        [[vec![1], vec![], vec![2], vec![3], vec![1], vec![]]]
    );
    let windows = run([vec![1, 2], vec![3]], |s| {
        s.window(seconds(2), seconds(1)).glom()
    });
    assert_eq!(
        windows,
        [
            vec![vec![1], vec![2]],
            vec![vec![1], vec![2], vec![3], vec![]]
        ]
    );
}

#[test]
fn a_union_of_a_source_and_a_shuffle_reduces_left_to_right() {
    let joined = run([['a', 'b']], |s| {
        let letters = s.map(String::from);
        letters
            .count()
            .map(|n| n.to_string())
            .union(&letters)
            .reduce(|a, b| a + &b)
    });
    assert_eq!(joined, [["2ab"]]);
}

proptest! {
    #[test]
    fn top_is_the_start_of_a_stable_sort(scores in vec(0..8u8, 0..60), n in 0..12usize) {
        let mut rows: Vec<_> = scores.into_iter().enumerate().collect();
        let top = run([rows.clone()], |s| s.top_by(n, |a, b| a.1.cmp(&b.1)));
        rows.sort_by_key(|(_, score)| std::cmp::Reverse(*score));
        rows.truncate(n);
        assert_eq!(top, [rows]);
    }
}

#[test]
fn a_refused_record_is_a_dead_letter_that_names_its_operator_even_behind_a_shuffle() {
    let mut driver = TestDriver::new(seconds(1));
    let source = driver.source(1);
    let job = |ssc: &StreamingContext| {
        let counts = ssc
            .stream("words", Feed::text(source.clone()))
            .count_by_value();
        counts
            .try_filter(|(_, n)| if *n > 1 { Err("too many") } else { Ok(true) })
            .print();
    };
    driver.start(job).unwrap();
    source.send(0, ["a", "b", "a"]);
    driver.advance(seconds(1)).unwrap();
    let [letter] = &driver.dead_letters()[..] else {
        panic!("{:?}", driver.dead_letters())
    };
    assert_eq!(
        [&letter["record"], &letter["reason"]],
        [&json!(r#"["a",2]"#), &json!("too many")]
    );
    assert!(
        letter["source"]
            .as_str()
            .unwrap()
            .starts_with("try_filter at ")
    );
}

#[test]
fn text_files_hold_each_batch_once_after_crashes() {
    let (mut driver, folder) = (TestDriver::new(seconds(1)), tempfile::tempdir().unwrap());
    let source = driver.source(2);
    let job = |ssc: &StreamingContext| {
        let numbers = ssc
            .stream("sizes", Feed::<u32>::json(source.clone()))
            .flat_map(|size| 0..size);
        numbers.save_as_text_files(folder.path().join("out/n"), "");
    };
    for size in [3000, 0] {
        driver.start(job).unwrap();
        source.send_json(1, [size]);
        driver.advance(seconds(1)).unwrap();
    }
    let files = glob::glob(&format!("{}/out/*/*", folder.path().display()))
        .unwrap()
        .map(Result::unwrap);
    let lines = |path: std::path::PathBuf| {
        let name = path
            .strip_prefix(folder.path())
            .unwrap()
            .display()
            .to_string();
        (name, fs::read_to_string(path).unwrap().lines().count())
    };
    let expected = [
        ("out/n-1000/_SUCCESS", 0),
        ("out/n-1000/part-00000", 0),
        ("out/n-1000/part-00001", 3000),
        ("out/n-2000/_SUCCESS", 0),
        ("out/n-2000/part-00000", 0),
        ("out/n-2000/part-00001", 0),
    ];
    assert_eq!(
        Vec::from_iter(files.map(lines)),
        expected.map(|(name, lines)| (name.to_owned(), lines))
    );
}
