//! Typed jobs on threads of their own, inside the test's process.

use std::path::Path;

use panewise::{KafkaSource, Settings, Start, Until, seconds};

use super::{Broker, Topic, unique_name};

/// Batches of a second, and all files under `folder`.
pub fn settings(folder: &Path, until: Until) -> Settings {
    let mut settings = Settings::new(&unique_name("typed"), seconds(1));
    settings.checkpoint = Some(folder.join("checkpoint"));
    settings.dead_letters = folder.join("dead-letters");
    settings.until = until;
    settings
}

/// All of a topic on the shared broker.
pub fn from_start(topic: &Topic) -> KafkaSource {
    KafkaSource::new(Broker::shared().address, [&topic.name]).start(Start::Earliest)
}
