//! The text around the values of one JSON object, which the next record mostly repeats.
//!
//! Comparing that text is much cheaper than parsing it. Whatever differs goes to the parser.

use std::ops::Range;

/// After so many misses in a row, the pause between two tries stops growing.
const MOST_MISSES: u32 = 8;

/// A run of bytes to expect.
pub(super) struct Literal {
    bytes: Vec<u8>,
    /// The same as one word and its mask, if it is that short.
    short: Option<(u128, u128)>,
}

impl Literal {
    fn new(bytes: &[u8]) -> Self {
        let word = |word: u128, byte: &u8| word << 8 | u128::from(*byte);
        let short = (1..=16).contains(&bytes.len()).then(|| {
            let mask = u128::MAX >> (128 - 8 * bytes.len());
            (bytes.iter().rev().fold(0, word), mask)
        });
        Self {
            bytes: bytes.to_vec(),
            short,
        }
    }

    /// Where it ends, if it stands in `record` at `start`.
    #[inline(always)]
    pub fn end_in(&self, record: &[u8], start: usize) -> Option<usize> {
        let rest = record.get(start..)?;
        let is_there = match (self.short, rest.first_chunk()) {
            (Some((word, mask)), Some(next)) => u128::from_le_bytes(*next) & mask == word,
            _ => rest.starts_with(&self.bytes),
        };
        is_there.then_some(start + self.bytes.len())
    }
}

#[derive(Default)]
pub(super) struct Template {
    /// What precedes each value, and the cell that takes it. Empty if nothing is known.
    pub members: Vec<(Literal, Option<usize>)>,
    /// What follows the last value.
    pub ending: Vec<u8>,
    pub fills_every_cell: bool,
    misses: u32,
    /// How many records go straight to the parser before the next try.
    pause: u32,
}

impl Template {
    /// Whether it is worth trying on the next record.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let is_due = self.pause == 0;
        self.pause = self.pause.saturating_sub(1);
        is_due
    }

    #[inline]
    pub fn note_hit(&mut self) {
        self.misses = 0;
    }

    /// Takes the shape of a sound `record`, given the place of each value and its cell, if any.
    ///
    /// Records that keep changing their shape make tries rarer, so that those cost next to nothing.
    pub fn learn(&mut self, record: &[u8], values: &[(Range<usize>, Option<usize>)], cells: usize) {
        self.pause = (1 << self.misses) - 1;
        self.misses = (self.misses + 1).min(MOST_MISSES);
        self.members.clear();
        let (mut is_filled, mut end) = (vec![false; cells], 0);
        for (place, cell) in values {
            if cell.is_some_and(|cell| std::mem::replace(&mut is_filled[cell], true)) {
                // Which of two keys for one column wins is the parser's business.
                return self.members.clear();
            }
            self.members
                .push((Literal::new(&record[end..place.start]), *cell));
            end = place.end;
        }
        record[end..].clone_into(&mut self.ending);
        self.fills_every_cell = !is_filled.contains(&false);
    }
}

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Where the string that opens before `start` closes, unless it has an escape or a control character.
#[inline(always)]
pub(super) fn plain_string_end(record: &[u8], start: usize) -> Option<usize> {
    // The lowest byte that this marks is the first that is below `limit`.
    let below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let mut at = start;
    while let Some(word) = record.get(at..)?.first_chunk() {
        let word = u64::from_le_bytes(*word);
        let special = equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
        if special != 0 {
            at += special.trailing_zeros() as usize / 8;
            return (record[at] == b'"').then_some(at);
        }
        at += 8;
    }
    at += (record[at..].iter()).position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (record[at] == b'"').then_some(at)
}

/// The number at `start` and its end, if it is at most 16 plain digits.
///
/// The lengths of numbers cannot be predicted, so digits are counted and summed eight at a time.
#[inline(always)]
pub(super) fn plain_integer(record: &[u8], start: usize) -> Option<(i64, usize)> {
    const POWERS: [u64; 9] = [
        1,
        10,
        100,
        1_000,
        10_000,
        100_000,
        1_000_000,
        10_000_000,
        100_000_000,
    ];
    let (mut number, mut count) = eight_digits(record, start)?;
    if count == 8 {
        let (low, more) = eight_digits(record, start + 8)?;
        (number, count) = (number * POWERS[more] + low, count + more);
    }
    let goes_on = matches!(record.get(start + count)?, b'0'..=b'9' | b'.' | b'e' | b'E');
    let is_padded = record[start] == b'0' && count > 1;
    (count > 0 && !goes_on && !is_padded).then_some((number as i64, start + count))
}

/// The value of up to eight digits at `start`, and how many they are.
#[inline(always)]
fn eight_digits(record: &[u8], start: usize) -> Option<(u64, usize)> {
    let word = match record.get(start..)?.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => {
            let overlap = 8 - (record.len() - start) as u32;
            u64::from_le_bytes(*record.last_chunk()?).checked_shr(8 * overlap)?
        }
    };
    let values = word ^ (ONES * u64::from(b'0'));
    let not_digits = (values.wrapping_add(ONES * 118) | values) & (ONES << 7);
    let count = not_digits.trailing_zeros() / 8;
    let digits = values.checked_shl(64 - 8 * count).unwrap_or(0);
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    let number = (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF;
    Some((number, count as usize))
}
