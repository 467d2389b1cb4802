//! The latest dead letters, cut short.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use super::history::push_bounded;

const FIELD_BYTES: usize = 500;

/// `text` up to `most` bytes, with a mark if more followed.
pub(crate) fn clip(text: &[u8], most: usize) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(most)]);
    if text.len() <= most {
        return start.into_owned();
    }
    // The cut may have split a character.
    format!("{}…", start.trim_end_matches(char::REPLACEMENT_CHARACTER))
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Letter {
    pub source: String,
    pub position: String,
    pub reason: String,
    pub record: String,
}

#[derive(Default)]
pub(crate) struct LatestLetters(Mutex<VecDeque<Letter>>);

impl LatestLetters {
    pub const KEPT: usize = 10;

    pub fn add(&self, source: &str, position: &str, reason: &str, record: &str) {
        let short = |text: &str| clip(text.as_bytes(), FIELD_BYTES);
        let letter = Letter {
            source: short(source),
            position: short(position),
            reason: short(reason),
            record: short(record),
        };
        push_bounded(&mut self.0.lock(), letter, Self::KEPT);
    }

    pub fn newest_first(&self) -> Vec<Letter> {
        self.0.lock().iter().rev().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_leaves_no_half_of_a_character() {
        assert_eq!(clip("aéz".as_bytes(), 2), "a…");
        assert_eq!(clip("aéz".as_bytes(), 4), "aéz");
    }
}
