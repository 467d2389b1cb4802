//! What a sink that stores rows by column knows of them.

use arrow::datatypes::FieldRef;

/// What a sink does with rows that have a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Writes every row.
    #[default]
    Append,
    /// Of the rows of one slide that share a key, writes the last.
    Upsert,
    /// Upserts, and deletes the keys that the slide before had and this one lacks.
    Mirror,
}

/// The columns of a sink's rows, and which of them are its key.
#[derive(Debug, Clone, Default)]
pub struct RowShape {
    pub(crate) mode: Mode,
    pub(crate) key: Vec<String>,
    /// What a typed job calls its columns, if not as its type does.
    pub(crate) names: Vec<String>,
    /// The job sets these before it opens the sink. One of unknown type has Arrow's `Null`.
    pub(crate) columns: Vec<FieldRef>,
}

impl RowShape {
    pub(crate) fn column_names(&self) -> Vec<String> {
        let names = self.columns.iter().map(|column| column.name().clone());
        names.collect()
    }

    /// The column called `name`, in any letter case.
    pub(crate) fn position(&self, name: &str) -> Result<usize, String> {
        let names = self.column_names();
        find_name(&names, name).ok_or_else(|| {
            let all = names.join(", ");
            format!("the rows have no column `{name}`, only {all}")
        })
    }

    pub(crate) fn key_positions(&self) -> Result<Vec<usize>, String> {
        if self.mode != Mode::Append && self.key.is_empty() {
            return Err("this mode needs a key".to_owned());
        }
        self.key.iter().map(|name| self.position(name)).collect()
    }
}

/// Where `name` is, as it is spelt or else in another letter case.
pub(crate) fn find_name(names: &[String], name: &str) -> Option<usize> {
    let is_alike = |other: &String| other.to_lowercase() == name.to_lowercase();
    let exact = names.iter().position(|other| other == name);
    exact.or_else(|| names.iter().position(is_alike))
}
