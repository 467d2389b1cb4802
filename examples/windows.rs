//! Each window operator, on an 8-second window over 2-second batches. It needs no broker.

use panewise::testing::TestDriver;
use panewise::{DStream, Feed, Result, StoredData, Text, seconds};

fn job(lines: &DStream<Text>) {
    let (window, slide) = (seconds(8), seconds(6));
    let (add, subtract) = (|a, b| a + b, |a, b| a - b);
    let words = lines.flat_map(|line| line.words());
    let pairs = words.map(|word| (word, 1));
    let lengths = words.map(|word| word.len() as i32);

    show("window", &words.window(window, slide));
    show("count_by_window", &words.count_by_window(window, slide));
    show(
        "count_by_value_and_window",
        &words.count_by_value_and_window(window, slide),
    );
    show(
        "reduce_by_window",
        &words.reduce_by_window(|a, b| format!("{a}:{b}").into(), window, slide),
    );
    show(
        "reduce_by_window_with_inverse",
        &lengths.reduce_by_window_with_inverse(add, subtract, window, slide),
    );
    show(
        "reduce_by_key_and_window",
        &pairs.reduce_by_key_and_window(add, window, slide),
    );
    let sums = pairs.reduce_by_key_and_window_with_inverse(add, subtract, window, slide);
    show("reduce_by_key_and_window_with_inverse", &sums);
    show("keep_empty_keys", &sums.keep_empty_keys());
    let repeated =
        pairs.reduce_by_key_and_window_with_filter(add, subtract, window, slide, |(_, n)| *n > 1);
    show("reduce_by_key_and_window_with_filter", &repeated);
    show(
        "group_by_key_and_window",
        &pairs.group_by_key_and_window(window, slide),
    );
}

/// Prints each batch as one sorted line.
fn show<T: StoredData + Ord + std::fmt::Debug>(operator: &'static str, stream: &DStream<T>) {
    let sorted =
        stream.transform(move |rdd, _| [(operator, Vec::from_iter(rdd.sort_by(T::clone, true)))]);
    sorted.print();
}

/// Returns what the job printed.
pub fn run() -> Result<String> {
    let mut driver = TestDriver::new(seconds(2));
    let lines = driver.source(1);
    driver.start(|ssc| job(&ssc.stream("lines", Feed::text(lines.clone()))))?;
    for line in ["java", "java go", "go", "rust", "", "rust rust"] {
        lines.send(0, [line]);
        driver.advance(seconds(2))?;
    }
    Ok(driver.take_printed())
}

fn main() -> Result<()> {
    run().map(|printed| print!("{printed}"))
}
