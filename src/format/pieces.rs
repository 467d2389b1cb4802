//! Splits a [`Text`], finding the separators of 64 bytes at once.

use super::Text;
use super::text::SHORT_BYTES;

const BLOCK: usize = 64;

/// The pieces of a [`Text`]. It owns that text, so a `flat_map` closure can return it.
#[derive(Debug, Clone)]
pub struct Pieces {
    text: Text,
    /// `None` is white space.
    separator: Option<char>,
    /// Where the next piece starts.
    next: usize,
    /// A copy of the text from `block_start` on, with room to read a short piece past its end.
    block: [u8; BLOCK + SHORT_BYTES],
    block_start: usize,
    /// A bit for each byte of the block at which a piece that is yet to come ends.
    ends: u64,
}

/// A bit for each of `flags`, which are 0 or 1.
#[inline]
fn bits(flags: [u8; BLOCK]) -> u64 {
    // The product gathers the low bits of eight bytes in its top byte.
    let gather =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags
        .as_chunks()
        .0
        .iter()
        .rev()
        .fold(0, |bits, eight| bits << 8 | gather(eight))
}

/// Where `separator` stands in `bytes`. It is faster than a search for each, where they are many.
#[cfg(feature = "sql")]
pub(crate) fn places_of(separator: u8, bytes: &[u8]) -> Vec<u32> {
    let mut places = Vec::with_capacity(bytes.len() / 4);
    let (blocks, rest) = bytes.as_chunks::<BLOCK>();
    let mut last = [!separator; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    for (block, start) in blocks.iter().chain([&last]).zip((0..).step_by(BLOCK)) {
        let mut found = bits(block.map(|byte| (byte == separator).into()));
        places.extend((0..found.count_ones()).map(|_| {
            let place = start + found.trailing_zeros();
            found &= found - 1;
            place
        }));
    }
    places
}

fn is_space(byte: u8) -> bool {
    (byte == b' ') | (byte.wrapping_sub(b'\t') < 5)
}

impl Pieces {
    #[inline]
    pub(super) fn new(text: Text, separator: Option<char>) -> Self {
        Self {
            text,
            separator,
            next: 0,
            block: [0; BLOCK + SHORT_BYTES],
            block_start: 0,
            ends: 0,
        }
    }

    /// Reads the block that starts at the next piece. `None` if the text is used up.
    #[inline]
    fn refill(&mut self) -> Option<()> {
        let rest = self.text.as_bytes().get(self.next..)?;
        let length = rest.len().min(BLOCK);
        self.block[..length].copy_from_slice(&rest[..length]);
        self.block_start = self.next;
        let block: [u8; BLOCK] = std::array::from_fn(|at| self.block[at]);
        self.ends = match self.separator {
            None => bits(block.map(|byte| is_space(byte).into())),
            Some(separator) if separator.is_ascii() => {
                bits(block.map(|byte| (byte == separator as u8).into()))
            }
            Some(_) => return Some(()),
        };
        if length < BLOCK {
            // The end of the text ends a piece, and what follows it is stale.
            self.ends = self.ends & ((1 << length) - 1) | 1 << length;
        }
        Some(())
    }

    /// The next piece, when it fills a whole block or the separator is several bytes.
    #[cold]
    fn search(&mut self) -> Text {
        let rest = &self.text[self.next..];
        let end = match self.separator {
            Some(separator) => rest.find(separator),
            None => rest.bytes().position(is_space),
        };
        let piece = &rest[..end.unwrap_or(rest.len())];
        self.next += piece.len() + self.separator.map_or(1, char::len_utf8);
        piece.into()
    }
}

impl Iterator for Pieces {
    type Item = Text;

    #[inline(always)]
    fn next(&mut self) -> Option<Text> {
        loop {
            if self.ends == 0 {
                self.refill()?;
                if self.ends == 0 {
                    return Some(self.search());
                }
            }
            let (start, end) = (
                self.next,
                self.block_start + self.ends.trailing_zeros() as usize,
            );
            (self.next, self.ends) = (end + 1, self.ends & (self.ends - 1));
            if end - start >= SHORT_BYTES {
                return Some(self.text[start..end].into());
            }
            if end > start || self.separator.is_some() {
                return Some(Text::short(
                    &self.block[start - self.block_start..],
                    end - start,
                ));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn pieces_are_those_that_the_standard_library_finds() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let sparseness = random.usize(1..60);
            let char = |_| match random.usize(..sparseness) {
                0 => [' ', '\t', ',', '→'][random.usize(..4)],
                _ => ['a', 'é', '\0', 'z'][random.usize(..4)],
            };
            let line: String = (0..sparseness * 7 % 200).map(char).collect();
            let text = Text::from(line.as_str());
            // Made another way, so that this checks equality and hashing too.
            let words: Vec<Text> = line.split_ascii_whitespace().map(Text::from).collect();
            assert_eq!(text.clone().words().collect::<Vec<_>>(), words);
            assert_eq!(
                text.clone()
                    .words()
                    .chain(words)
                    .collect::<HashSet<_>>()
                    .len(),
                line.split_ascii_whitespace().collect::<HashSet<_>>().len()
            );
            for separator in [',', '→', '\0'] {
                let pieces: Vec<String> =
                    text.clone().split_on(separator).map(String::from).collect();
                assert_eq!(pieces, line.split(separator).collect::<Vec<_>>());
            }
        }
    }
}
