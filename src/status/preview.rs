//! The start of a sink's latest output.

use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::json::LineDelimitedWriter;
use serde::Serialize;

use crate::engine::{Encoding, Message, Output};
use crate::metrics::clip;
use crate::time::Time;

const ROWS: usize = 10;
const TEXT_BYTES: usize = 4 << 10;
/// Arrow cannot be cut short without decoding it, and steps have no time for that.
const ARROW_BYTES: usize = 256 << 10;

/// What a step keeps of its output. It costs the same however many rows there are.
#[derive(Clone)]
pub(super) enum Sample {
    Text(String),
    Arrow(Vec<u8>),
}

/// A [`Sample`] as the page shows it.
#[derive(Serialize)]
pub(super) struct Preview {
    pub time: Time,
    pub text: String,
}

impl Sample {
    pub fn of(output: &Output, encoding: Option<Encoding>) -> Self {
        let mut messages = Output::messages(&output.0);
        if encoding == Some(Encoding::Arrow) {
            return match messages.find_map(|message| message.value) {
                Some(rows) if rows.len() <= ARROW_BYTES => Self::Arrow(rows.to_vec()),
                _ => Self::Text("(too many rows at once to show)".to_owned()),
            };
        }
        let has_header =
            matches!(encoding, Some(Encoding::Csv { header_in_key, .. }) if header_in_key);
        let mut text = Vec::new();
        let mut add = |bytes: &[u8]| {
            let room = (TEXT_BYTES + 1).saturating_sub(text.len());
            text.extend_from_slice(&bytes[..bytes.len().min(room)]);
        };
        for Message { key, value } in messages.by_ref().take(ROWS) {
            match (key, value) {
                (Some(header), Some(row)) if has_header => [header, b"\n", row].map(&mut add),
                (_, Some(row)) => [row, b"", b""].map(&mut add),
                (key, None) => [b"(deleted) ", key.unwrap_or_default(), b""].map(&mut add),
            };
            add(b"\n");
        }
        if messages.next().is_some() {
            add("…".as_bytes());
        }
        Self::Text(clip(&text, TEXT_BYTES))
    }

    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Arrow(bytes) => first_rows(&bytes).map_or_else(
                |error| format!("(the rows cannot be shown: {error})"),
                |json| clip(&json, TEXT_BYTES),
            ),
        }
    }
}

fn first_rows(stream: &[u8]) -> Result<Vec<u8>, ArrowError> {
    let mut json = LineDelimitedWriter::new(Vec::new());
    if let Some(batch) = StreamReader::try_new(stream, None)?.next().transpose()? {
        json.write(&batch.slice(0, batch.num_rows().min(ROWS)))?;
    }
    Ok(json.into_inner())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::format::encode_values;

    #[derive(Serialize, Deserialize)]
    struct Row {
        word: String,
    }

    fn shown(rows: usize, word: &str, encoding: Encoding) -> String {
        let row = |_| Row {
            word: word.to_owned(),
        };
        let output = encode_values(&Vec::from_iter((0..rows).map(row)), &[], encoding).unwrap();
        Sample::of(&output, Some(encoding)).into_text()
    }

    #[test]
    fn every_encoding_shows_its_first_rows() {
        let csv = Encoding::Csv {
            header_in_key: true,
            escape_formulas: true,
        };
        let ten = "{\"word\":\"a\"}\n".repeat(10);
        assert_eq!(shown(11, "a", Encoding::Json), format!("{ten}…"));
        assert_eq!(shown(11, "a", Encoding::Arrow), ten);
        assert_eq!(shown(2, "a", csv), "word\na\na\n");
    }

    #[test]
    fn huge_rows_are_cut_short() {
        for encoding in [Encoding::Json, Encoding::Arrow] {
            for length in [10_000, 1_000_000] {
                let text = shown(3, &"x".repeat(length), encoding);
                assert!(text.len() <= TEXT_BYTES + '…'.len_utf8());
            }
        }
    }
}
