//! A sink's `key` and `mode`.

use arrow::datatypes::FieldRef;

use super::streams::Understood;
use super::{is_same, stores};
use crate::engine::{Mode, RowShape};
use crate::runtime::{Section, did_you_mean};
use crate::sql::Role;

const MODES: [(&str, Mode); 3] = [
    ("append", Mode::Append),
    ("upsert", Mode::Upsert),
    ("mirror", Mode::Mirror),
];

#[derive(Default)]
pub(super) struct Keyed {
    /// The columns that are the key.
    pub key: Vec<usize>,
    pub mode: Mode,
    /// The same for a store, if the columns are known and there is no mistake.
    pub shape: Option<RowShape>,
}

impl Keyed {
    /// Earlier windows' rows stay, so only a window that fires more than once has any to delete.
    pub fn fit_to(&mut self, Understood { query, window, .. }: &Understood<'_>) {
        let fires_once = !window.accumulates() || window.is_unbounded();
        let is_window_time = |column: &usize| query.roles[*column] == Role::WindowTime;
        if self.mode == Mode::Mirror && fires_once && self.key.iter().any(is_window_time) {
            self.mode = Mode::Upsert;
        }
    }
}

/// For a sink that can only append.
pub(super) fn none(section: &Section<'_>) -> Keyed {
    // A key alone changes nothing in a sink that appends.
    section.list("key");
    if (section.choice("mode", &MODES)).is_some_and(|mode| mode != Mode::Append) {
        section.complain(
            "mode",
            "this kind of sink can only append",
            "remove `mode`, or write to Kafka, PostgreSQL or Redis",
        );
    }
    Keyed::default()
}

/// In a store, a key could as well replace rows as not, so the user must say which.
pub(super) fn of_a_store(section: &Section<'_>, columns: Option<&[FieldRef]>) -> Keyed {
    if section.has("key") && !section.has("mode") {
        section.complain(
            "key",
            "a PostgreSQL or Redis sink with a `key` must state its `mode`",
            "add mode = \"upsert\", or \"mirror\" to delete the keys that leave the result",
        );
    }
    read(section, columns)
}

/// There are no `columns` if the sink's stream has a mistake.
pub(super) fn read(section: &Section<'_>, columns: Option<&[FieldRef]>) -> Keyed {
    let names = section.list("key").unwrap_or_default();
    let mode = section.choice("mode", &MODES).unwrap_or_default();
    let lacks_key = mode != Mode::Append && names.is_empty();
    if lacks_key {
        section.complain("mode", "this mode needs a `key`", "add key = [\"COLUMN\"]");
    }
    let Some(columns) = columns else {
        return Keyed::default();
    };
    let all = || columns.iter().map(|field| field.name().as_str());
    let mut key = Vec::new();
    for name in &names {
        let (cause, hint) = match all().position(|column| is_same(column, name)) {
            Some(column) if !key.contains(&column) => {
                key.push(column);
                continue;
            }
            Some(_) => (format!("`{name}` is named twice"), "remove one".to_owned()),
            None => (
                format!("the stream has no column `{name}`"),
                did_you_mean(name, all()).unwrap_or_else(|| {
                    format!("its columns are {}", Vec::from_iter(all()).join(", "))
                }),
            ),
        };
        section.complain("key", cause, hint);
    }
    let shape = (!lacks_key && key.len() == names.len()).then(|| RowShape {
        mode,
        key: key.iter().map(|at| columns[*at].name().clone()).collect(),
        names: Vec::new(),
        columns: columns.iter().map(stores::signed).collect(),
    });
    Keyed { key, mode, shape }
}
