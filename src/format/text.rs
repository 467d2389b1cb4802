//! A string that makes words cheap.
//!
//! The lengths of words cannot be predicted, so each branch on one costs more than the work itself.
//! Short texts are therefore found, copied, hashed and compared as whole machine words.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Pieces;

/// A text shorter than this is held inline.
pub(crate) const SHORT_BYTES: usize = 24;

/// The first `length` bytes of `buffer`, which must be under [`SHORT_BYTES`], padded with zeros.
#[inline(always)]
pub(crate) fn short_words(buffer: &[u8], length: usize) -> [u64; 3] {
    const MASKS: [[u8; SHORT_BYTES]; 2] = [[0xFF; SHORT_BYTES], [0; SHORT_BYTES]];
    let padded = || {
        let mut padded = [0; SHORT_BYTES];
        padded[..length].copy_from_slice(&buffer[..length]);
        padded
    };
    // Reading past the end and masking is faster than copying exactly.
    let bytes = buffer.first_chunk().copied().unwrap_or_else(padded);
    let mask = &MASKS.as_flattened()[SHORT_BYTES - length..][..SHORT_BYTES];
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
    let masked = |at| word(&bytes, at) & word(mask, at);
    [masked(0), masked(1), masked(2)]
}

/// A string that needs no allocation when it is under 24 bytes long.
///
/// It is used as a `&str` is, and compares and serializes as one. It hashes otherwise than `str`
/// does, so a map with such keys is asked with a `Text`.
///
/// ```
/// use panewise::Text;
///
/// let line = Text::from("to be  or");
/// assert!(line.starts_with("to"));
/// assert_eq!(line.words().collect::<Vec<_>>(), ["to", "be", "or"]);
/// ```
#[derive(Clone)]
pub struct Text(Form);

#[derive(Clone)]
enum Form {
    Short(Short),
    Long(Box<str>),
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Short {
    bytes: [u8; SHORT_BYTES - 1],
    length: Length,
}

/// As an enum, so that its other values can tell a long text, or an absent one, at no cost in size.
#[derive(Clone, Copy)]
#[repr(u8)]
#[rustfmt::skip]
enum Length {
    L0, L1, L2, L3, L4, L5, L6, L7, L8, L9, L10, L11, L12, L13, L14, L15, L16, L17, L18, L19, L20, L21, L22, L23,
}

impl Length {
    #[inline]
    #[rustfmt::skip]
    fn new(length: usize) -> Self {
        use Length::*;
        static ALL: [Length; SHORT_BYTES] = [L0, L1, L2, L3, L4, L5, L6, L7, L8, L9, L10, L11, L12, L13, L14, L15, L16, L17, L18, L19, L20, L21, L22, L23];
        ALL[length]
    }
}

impl Short {
    #[inline]
    fn words(&self) -> (u64, u64, u64) {
        let word =
            |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| self.bytes[at + byte]));
        (word(0), word(8), word(15) >> 8 | (self.length as u64) << 56)
    }
}

impl Text {
    /// The short text of `length` at the start of `buffer`. It must be whole characters.
    #[inline(always)]
    pub(super) fn short(buffer: &[u8], length: usize) -> Self {
        let [a, b, c] = short_words(buffer, length);
        let words = [a.to_le_bytes(), b.to_le_bytes(), c.to_le_bytes()];
        let mut bytes = [0; SHORT_BYTES - 1];
        bytes.copy_from_slice(&words.as_flattened()[..SHORT_BYTES - 1]);
        Self(Form::Short(Short {
            bytes,
            length: Length::new(length),
        }))
    }

    /// The text as a slice.
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Form::Short(_) => str::from_utf8(self.as_bytes()).expect("it was cut from a string"),
            Form::Long(text) => text,
        }
    }

    /// Its UTF-8.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Form::Short(short) => &short.bytes[..short.length as usize],
            Form::Long(text) => text.as_bytes(),
        }
    }

    /// The pieces between runs of ASCII white space. None is empty.
    #[inline]
    pub fn words(self) -> Pieces {
        Pieces::new(self, None)
    }

    /// The pieces between each `separator`, empty ones too.
    ///
    /// ```
    /// let fields: Vec<_> = panewise::Text::from("a,,b").split_on(',').collect();
    /// assert_eq!(fields, ["a", "", "b"]);
    /// ```
    #[inline]
    pub fn split_on(self, separator: char) -> Pieces {
        Pieces::new(self, Some(separator))
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::from("")
    }
}

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Form::Short(a), Form::Short(b)) => {
                let (a, b) = (a.words(), b.words());
                (a.0 ^ b.0) | (a.1 ^ b.1) | (a.2 ^ b.2) == 0
            }
            _ => self.as_bytes() == other.as_bytes(),
        }
    }
}

impl Eq for Text {}

impl Hash for Text {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match &self.0 {
            Form::Short(short) => short.words().hash(hasher),
            Form::Long(text) => text.hash(hasher),
        }
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = compact_str::CompactString::deserialize(deserializer)?;
        Ok(if text.is_heap_allocated() {
            String::from(text).into()
        } else {
            text.as_str().into()
        })
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(text: &str) -> Self {
        if text.len() < SHORT_BYTES {
            Self::short(text.as_bytes(), text.len())
        } else {
            Self(Form::Long(text.into()))
        }
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        if text.len() < SHORT_BYTES {
            text.as_str().into()
        } else {
            Self(Form::Long(text.into()))
        }
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        match text.0 {
            Form::Short(_) => text.as_str().to_owned(),
            Form::Long(text) => text.into(),
        }
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

const _: () = assert!(size_of::<Option<Text>>() == SHORT_BYTES);
