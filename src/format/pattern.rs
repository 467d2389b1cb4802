//! The named groups of a regular expression into columns.

use regex::{CaptureLocations, Regex};

use super::builder::{Fields, Values};
use super::{TimeFormat, utf8};

pub(super) struct PatternReader {
    regex: Regex,
    /// The number of each column's group.
    groups: Vec<usize>,
    found: CaptureLocations,
}

impl PatternReader {
    pub fn new(regex: &Regex, fields: &Fields) -> Self {
        let group = |name: &str| {
            let group = regex.capture_names().position(|group| group == Some(name));
            group.expect("columns are named after groups")
        };
        Self {
            // A copy has scratch space of its own, for which workers do not contend.
            regex: regex.clone(),
            groups: fields.cells.iter().map(|c| group(c.field.name())).collect(),
            found: regex.capture_locations(),
        }
    }

    /// Adds `record` to `fields`. After an error, the caller truncates them.
    pub fn read(
        &mut self,
        record: &[u8],
        fields: &mut Fields,
        times: &TimeFormat,
    ) -> Result<(), String> {
        let record = utf8(record)?;
        (self.regex.captures_read(&mut self.found, record))
            .ok_or("the record does not match `regex`")?;
        for (cell, group) in fields.cells.iter_mut().zip(&self.groups) {
            match self
                .found
                .get(*group)
                .map(|(start, end)| &record[start..end])
            {
                Some(text) if !text.is_empty() || matches!(cell.values, Values::Text { .. }) => {
                    (cell.push_text(text, times)).map_err(|cause| cell.misfit(text, cause))?
                }
                _ => cell.push_null(),
            }
        }
        Ok(())
    }
}
