//! Text as a job file spells it, on one line and with nothing that could steer a terminal.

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
