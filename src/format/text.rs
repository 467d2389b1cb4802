//! A string that makes words cheap.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// A string that needs no allocation when it is 24 bytes or shorter.
///
/// It is used as a `&str` is, and compares, hashes and serializes as one. As a key it is about
/// twice as fast as a `String`.
///
/// ```
/// use panewise::Text;
///
/// let line = Text::from("to be  or");
/// assert!(line.starts_with("to"));
/// assert_eq!(line.words().collect::<Vec<_>>(), ["to", "be", "or"]);
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text(CompactString);

impl Text {
    /// The text as a slice.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The pieces between runs of ASCII white space. None is empty.
    #[inline]
    pub fn words(self) -> Pieces {
        Pieces {
            text: self,
            next: 0,
            separator: None,
        }
    }

    /// The pieces between each `separator`, empty ones too.
    ///
    /// ```
    /// let fields: Vec<_> = panewise::Text::from("a,,b").split_on(',').collect();
    /// assert_eq!(fields, ["a", "", "b"]);
    /// ```
    #[inline]
    pub fn split_on(self, separator: char) -> Pieces {
        Pieces {
            text: self,
            next: 0,
            separator: Some(separator),
        }
    }
}

/// The pieces of a [`Text`]. It owns that text, so a `flat_map` closure can return it.
#[derive(Debug, Clone)]
pub struct Pieces {
    text: Text,
    next: usize,
    separator: Option<char>,
}

impl Iterator for Pieces {
    type Item = Text;

    #[inline]
    fn next(&mut self) -> Option<Text> {
        let rest = self.text.get(self.next..)?;
        let (start, end, skip) = if let Some(separator) = self.separator {
            (
                0,
                rest.find(separator).unwrap_or(rest.len()),
                separator.len_utf8(),
            )
        } else {
            let bytes = rest.as_bytes();
            let start = bytes.iter().position(|byte| !byte.is_ascii_whitespace())?;
            let length = bytes[start..].iter().position(u8::is_ascii_whitespace);
            (
                start,
                length.map_or(bytes.len(), |length| start + length),
                1,
            )
        };
        self.next += end + skip;
        Some(Text::from(&rest[start..end]))
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl From<&str> for Text {
    #[inline]
    fn from(text: &str) -> Self {
        Self(CompactString::new(text))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0.into()
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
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

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}
