//! Text as TOML and SQL spell it, so that it stays text and cannot steer a terminal.

use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;

use crate::format::quoted_name;

/// `text` as a TOML string.
pub(crate) fn toml_string(text: &str) -> String {
    let escape = |char: char| match char {
        '"' | '\\' | '\n' | '\r' | '\t' => char.escape_default().to_string(),
        _ if char.is_control() => format!("\\u{:04X}", u32::from(char)),
        _ => char.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// `name` as a TOML key.
pub(crate) fn toml_key(name: &str) -> String {
    let is_bare = |char: char| char.is_ascii_alphanumeric() || "_-".contains(char);
    if name.is_empty() || !name.chars().all(is_bare) {
        return toml_string(name);
    }
    name.to_owned()
}

/// `lines` as a TOML string of several lines, unless they fit on one.
pub(super) fn toml_block(lines: &[String]) -> String {
    let joined = lines.join(" ");
    if joined.len() <= 80 || joined.contains(char::is_control) || joined.contains('\'') {
        return toml_string(&joined);
    }
    format!("'''\n{}\n'''", lines.join("\n"))
}

/// `name` in a column's definition, where a keyword is a name like any other.
pub(super) fn declared_name(name: &str) -> String {
    let is_plain = name.starts_with(|char: char| char.is_ascii_alphabetic() || char == '_')
        && name
            .chars()
            .all(|char| char.is_ascii_alphanumeric() || char == '_');
    if is_plain {
        name.to_owned()
    } else {
        quoted_name(name)
    }
}

/// `name` in a query.
pub(super) fn sql_name(name: &str) -> String {
    if ALL_KEYWORDS.contains(&name.to_uppercase().as_str()) {
        return quoted_name(name);
    }
    declared_name(name)
}
