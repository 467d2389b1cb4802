//! Tells the log of a key whose group keeps one core busy while others wait.

use std::sync::Arc;

use super::KeyData;

/// A smaller group is done too soon to matter.
const LEAST_RECORDS: usize = 10_000;
/// How many keys one instance names, and how much of each.
const MOST_KEYS: usize = 16;
const MOST_CHARACTERS: usize = 200;

pub(super) struct HotKeys<K> {
    operator: Arc<str>,
    named: Vec<K>,
}

impl<K: KeyData> HotKeys<K> {
    pub fn new(operator: Arc<str>) -> Self {
        Self {
            operator,
            named: Vec::new(),
        }
    }

    /// Names `key`, once, if its `records` are most of the `total` that the instance has.
    pub fn note(&mut self, key: &K, records: usize, total: usize) {
        let is_hot = records >= LEAST_RECORDS && records > total / 2;
        if !is_hot || self.named.len() == MOST_KEYS || self.named.contains(key) {
            return;
        }
        self.named.push(key.clone());
        let key = serde_json::to_string(key).unwrap_or_else(|error| format!("({error})"));
        tracing::warn!(
            operator = &*self.operator,
            key = %key.chars().take(MOST_CHARACTERS).collect::<String>(),
            records,
            "a hot key: all its values are grouped on one core, in memory. \
             A reduce would spread them over all cores"
        );
    }
}
