//! The SQL that takes staged rows to the target. Values are never part of it.
//!
//! A stage is a temporary table with the target's types. Its columns are named `c0`, `c1` and so
//! on after the rows' columns, and `n` gives the rows' order.

use super::names::listed;
use super::target::Target;

/// What one set of statements does. Deletions sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Action {
    pub writes: bool,
    /// A bit for each key column that has a value. The others are NULL, which `=` and
    /// `ON CONFLICT` never match, and `IS NOT DISTINCT FROM` matches only without an index.
    pub present: u64,
}

impl Action {
    /// For keys without NULLs.
    pub fn of_whole_keys(writes: bool, target: &Target) -> Self {
        let present = (1 << target.key.len()) - 1;
        Self { writes, present }
    }

    pub fn stage(self) -> &'static str {
        match self.writes {
            true => "pg_temp.panewise_rows",
            false => "pg_temp.panewise_keys",
        }
    }

    /// The rows' columns that the stage has.
    pub fn columns(self, target: &Target) -> Vec<usize> {
        match self.writes {
            true => (0..target.columns.len()).collect(),
            false => target.key.clone(),
        }
    }

    pub fn create_stage(self, target: &Target) -> String {
        let columns = self.columns(target).into_iter();
        let columns = columns.map(|at| format!("t.{} AS c{at}", target.columns[at].0));
        let (stage, columns) = (self.stage(), listed(columns, ", "));
        // A null of the row type needs no right to read the table.
        format!(
            "CREATE TEMP TABLE {stage} ON COMMIT DELETE ROWS AS \
             SELECT {columns}, 0::bigint AS n FROM unnest(ARRAY[]::{}[]) t WITH NO DATA",
            target.sql_name
        )
    }

    /// `source` is the stage, or a subquery with its columns.
    pub fn statements(self, target: &Target, source: &str) -> Vec<String> {
        let (table, key) = (&target.sql_name, &target.key);
        let name = |at: &usize| target.columns[*at].0.clone();
        let staged = |at: &usize| format!("s.c{at}");
        let is_same = |(bit, at): (usize, &usize)| match self.present & (1 << bit) {
            0 => format!("t.{} IS NULL", name(at)),
            _ => format!("t.{} = {}", name(at), staged(at)),
        };
        let same_key = listed(key.iter().enumerate().map(is_same), " AND ");
        if !self.writes {
            return vec![format!(
                "DELETE FROM {table} t USING {source} s WHERE {same_key}"
            )];
        }
        let all = self.columns(target);
        let insert = format!(
            "INSERT INTO {table} ({}) SELECT {} FROM",
            listed(all.iter().map(name), ", "),
            listed(all.iter().map(staged), ", ")
        );
        if key.is_empty() {
            return vec![format!("{insert} {source} s")];
        }
        // Keys that are written differently may be equal in the table's types.
        let by_key = listed(key.iter().map(staged), ", ");
        let latest = format!(
            "(SELECT DISTINCT ON ({by_key}) * FROM {source} s ORDER BY {by_key}, n DESC) s"
        );
        let others = || all.iter().filter(|at| !key.contains(at));
        let has_others = others().next().is_some();
        if self == Self::of_whole_keys(true, target) {
            let set = others().map(|at| format!("{0} = excluded.{0}", name(at)));
            let update = match has_others {
                true => format!("UPDATE SET {}", listed(set, ", ")),
                false => "NOTHING".to_owned(),
            };
            let key = listed(key.iter().map(name), ", ");
            return vec![format!("{insert} {latest} ON CONFLICT ({key}) DO {update}")];
        }
        let set = others().map(|at| format!("{} = {}", name(at), staged(at)));
        let set = listed(set, ", ");
        let update = format!("UPDATE {table} t SET {set} FROM {latest} WHERE {same_key}");
        let insert =
            format!("{insert} {latest} WHERE NOT EXISTS (SELECT FROM {table} t WHERE {same_key})");
        (has_others.then_some(update).into_iter().chain([insert])).collect()
    }
}
