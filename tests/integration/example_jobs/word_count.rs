use super::example;
use crate::harness::*;

#[test]
fn ranks_the_words_of_new_lines() {
    let input = Topic::new(1);
    input.send_records([Record::new("old old old old old")]);
    let job = example("word-count", &[("lines", &input)])
        .with("sinks.screen.format", "json")
        .with("sinks.screen.rows", Value::Null);
    let mut process = job.start();
    input.send_records([Record::new(" be or\tbe  not or be ")]);
    process.wait_for_rows(3);
    let expected =
        [("be", 3), ("or", 2), ("not", 1)].map(|(word, n)| json!({"word": word, "n": n}));
    assert_eq!(process.stop().rows()[..3], expected);
}
