//! An exactly-once sink in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::Result;
use crate::engine::{Commit, Outcome, Sink, SinkOpening};

#[derive(Debug, Default)]
struct Stored {
    /// The last step, by life.
    committed: BTreeMap<u64, u64>,
    messages: Vec<(Option<String>, Option<String>)>,
}

/// A [`Sink`] that keeps its JSON in memory. Its clones share that, so it outlasts a restart.
#[derive(Debug, Clone, Default)]
pub struct TestSink(Arc<Mutex<Stored>>);

impl TestSink {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every key and value so far. A value of `None` deletes its key.
    pub fn messages(&self) -> Vec<(Option<String>, Option<String>)> {
        self.0.lock().messages.clone()
    }

    /// Every value so far.
    pub fn rows(&self) -> Vec<Value> {
        let values = self.messages().into_iter().filter_map(|(_, value)| value);
        values
            .map(|json| serde_json::from_str(&json).expect("its encoding is JSON"))
            .collect()
    }
}

impl Sink for TestSink {
    fn destination(&self) -> String {
        "a test sink".to_owned()
    }

    fn open(&mut self, opening: &SinkOpening) -> Result<u64> {
        Ok(self
            .0
            .lock()
            .committed
            .get(&opening.life)
            .copied()
            .unwrap_or(0))
    }

    fn commit(&mut self, commit: &Commit<'_>) -> Result<Outcome> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let messages = commit
            .messages
            .iter()
            .map(|m| (m.key.map(text), m.value.map(text)));
        let mut stored = self.0.lock();
        stored.messages.extend(messages);
        stored.committed.insert(commit.id.life, commit.id.sequence);
        Ok(Outcome::Committed)
    }
}
