//! Records that a job could not use.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// A record, whole, with where it came from and why it was set aside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    /// The source that held the record, the stream that computed it, or the sink that refused it.
    pub source: String,
    pub position: String,
    pub reason: String,
    /// The one stream that lost the record, if others were able to use it.
    pub stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    /// In place of `record`, when it is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_base64: Option<String>,
}

impl DeadLetter {
    pub fn new(source: &str, position: String, reason: String, record: &[u8]) -> Self {
        let text = str::from_utf8(record).ok();
        Self {
            source: source.to_owned(),
            position,
            reason,
            stream: None,
            record: text.map(str::to_owned),
            record_base64: text.is_none().then(|| STANDARD.encode(record)),
        }
    }

    pub fn of_stream(self, stream: &str) -> Self {
        Self {
            stream: Some(stream.to_owned()),
            ..self
        }
    }

    /// The record as its source held it, unless only part of it was kept.
    #[cfg(feature = "sql")]
    pub fn original(&self) -> Option<Vec<u8>> {
        let decoded = || STANDARD.decode(self.record_base64.as_ref()?).ok();
        let record = self.record.clone().map(String::into_bytes).or_else(decoded);
        record.filter(|_| !self.reason.ends_with(super::limits::CUT_SHORT))
    }

    /// Its fields, as the columns of a table.
    pub fn columns() -> Vec<FieldRef> {
        let names = "source position reason stream record record_base64".split(' ');
        let column = |name| Arc::new(Field::new(name, DataType::Utf8, true));
        names.map(column).collect()
    }

    /// The same letter, for a store whose text cannot hold NUL.
    pub fn without_nul(mut self) -> Self {
        if let Some(record) = self.record.take_if(|record| record.contains('\0')) {
            self.record_base64 = Some(STANDARD.encode(record));
        }
        self.reason = self.reason.replace('\0', "\\0");
        self
    }

    pub fn bytes(&self) -> usize {
        let record = self.record.as_ref().or(self.record_base64.as_ref());
        size_of::<Self>() + self.reason.len() + record.map_or(0, String::len)
    }
}
