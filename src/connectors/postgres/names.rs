//! Names, and how they are written in SQL so that they stay names.

/// PostgreSQL cuts a longer name short.
const MAX_NAME_BYTES: usize = 63;

/// A string constant, which means the same under any setting of the server.
pub(super) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(format!(
            "{name:?} cannot be a name in PostgreSQL, which takes 1 to {MAX_NAME_BYTES} bytes \
             without NUL"
        ));
    }
    Ok(())
}

pub(super) fn listed(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

/// `table` or `schema.table`.
#[derive(Debug, PartialEq)]
pub(crate) struct TableName {
    pub(super) schema: Option<String>,
    pub(super) table: String,
}

impl TableName {
    /// A part needs double quotes only if it holds a dot.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (first, rest) = first_part(text);
        let (schema, (table, rest)) = match rest {
            Some(rest) => (Some(first), first_part(rest)),
            None => (None, (first, None)),
        };
        if rest.is_some() {
            return Err(format!("`{text}` has more parts than a schema and a table"));
        }
        schema
            .iter()
            .chain([&table])
            .try_for_each(|name| check_name(name))?;
        Ok(Self { schema, table })
    }
}

/// The name at the start of `text`, and what follows the dot after it.
fn first_part(text: &str) -> (String, Option<&str>) {
    if let Some(inside) = text.strip_prefix('"') {
        let mut ends = inside.match_indices('"').map(|(end, _)| end);
        while let Some(end) = ends.next() {
            let (name, rest) = (|| inside[..end].replace("\"\"", "\""), &inside[end + 1..]);
            match rest.chars().next() {
                Some('"') => drop(ends.next()),
                Some('.') => return (name(), Some(&rest[1..])),
                None => return (name(), None),
                Some(_) => break,
            }
        }
    }
    match text.split_once('.') {
        Some((name, rest)) => (name.to_owned(), Some(rest)),
        None => (text.to_owned(), None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_outside_quotes_ends_the_schema() {
        for (text, schema, table) in [
            ("Top ten", None, "Top ten"),
            ("shop.orders", Some("shop"), "orders"),
            (r#""a.b"."c"".d""#, Some("a.b"), r#"c".d"#),
            (r#""; DROP TABLE t; --"#, None, r#""; DROP TABLE t; --"#),
        ] {
            let name = TableName::parse(text).unwrap();
            assert_eq!((name.schema.as_deref(), &*name.table), (schema, table));
        }
        for text in ["", "a.", "a.b.c", "a\0", &"x".repeat(64)] {
            assert!(TableName::parse(text).is_err(), "{text}");
        }
    }
}
