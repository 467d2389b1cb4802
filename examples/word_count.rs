//! Counts the words of the topic `lines` over the last 8 seconds, every 2 seconds.

use panewise::{StreamingContext, seconds};

/// Runs until Ctrl-C.
pub fn main() -> panewise::Result<()> {
    let brokers = std::env::var("KAFKA_BROKERS").unwrap_or("localhost:9092".into());
    let ssc = StreamingContext::new("word-count", seconds(2));
    ssc.kafka_stream(brokers, ["lines"])
        .flat_map(|line| line.words())
        .map(|word| (word, 1))
        .reduce_by_key_and_window(|a, b| a + b, seconds(8), seconds(2))
        .print();
    ssc.run()
}
